"""The matmul kernel, and the choice of its tile."""

import math
from dataclasses import dataclass

from rlxbench.backends.wgpu.dispatch import Dispatch, Target, workgroup_needs
from rlxbench.backends.wgpu.views import View, ceil_div


@dataclass(frozen=True)
class MatmulTile:
    """How the matmul kernel divides its work among workgroups and threads."""

    m: int  # rows of the output per workgroup
    n: int  # columns of the output per workgroup
    k: int  # the step along the inner dimension
    thread_m: int  # rows of the output per thread
    thread_n: int  # columns of the output per thread

    def __post_init__(self) -> None:
        # The kernel moves whole quads, and every thread must compute and load the same number of them.
        multiples = [
            (self.thread_m, 4),
            (self.thread_n, 4),
            (self.k, 4),
            (self.m, self.thread_m),
            (self.n, self.thread_n),
            (self.threads, 4 * self.k),
            (self.threads, self.n // 4),
            (self.m * self.k, 4 * self.threads),
            (self.n * self.k, 4 * self.threads),
        ]
        if any(value % divisor for value, divisor in multiples):
            raise ValueError(f"the threads of {self} cannot share its loads evenly")

    def __str__(self) -> str:
        return f"tile {self.m}×{self.n}×{self.k}, {self.thread_m}×{self.thread_n} per thread"

    @property
    def threads(self) -> int:
        return self.m // self.thread_m * (self.n // self.thread_n)

    def needs(self, target: Target) -> dict[str, int]:
        """Return what the tile needs of each adapter limit."""
        elements = self.k * (self.m + 4 + self.n)  # The kernel pads each row of its tile of `a` by 4.
        return workgroup_needs(self.threads, elements * (2 if target.is_half else 4))

    def groups(self, m: int, n: int) -> int:
        """Return the number of workgroups for an output of m × n."""
        return ceil_div(m, self.m) * ceil_div(n, self.n)


# Largest first. They were tuned on an H200 and on no other card, with studies/wgpu_against_torch.py.
TILES = (MatmulTile(128, 128, 16, 8, 8), MatmulTile(64, 64, 16, 8, 4), MatmulTile(32, 32, 16, 4, 4))
# In half precision, a longer step spreads the cost of adding each partial f16 sum to the f32 total.
HALF_TILES = (MatmulTile(128, 128, 64, 8, 8), MatmulTile(64, 64, 64, 4, 4), MatmulTile(32, 32, 16, 4, 4))
# WebGPU does not report a GPU's size. With fewer workgroups than this, the next smaller tile was faster on an H200.
_ENOUGH_GROUPS = 180


def choose_tile(target: Target, m: int, n: int) -> MatmulTile:
    """Return the largest tile that leaves enough workgroups and fits the adapter."""
    *larger, smallest = HALF_TILES if target.is_half else TILES
    for tile in larger:
        if tile.groups(m, n) >= _ENOUGH_GROUPS and not target.exceeded_limit(tile.needs(target)):
            return tile
    return smallest


def matmul(target: Target, out: View, a: View, b: View, bias: View | None = None, *, gelu: bool = False) -> Dispatch:
    """Return the dispatch that computes a · b, optionally adding a bias and then applying GELU."""
    *batch, m, n = out.shape
    tile = choose_tile(target, m, n)
    target.require("the matmul kernel", tile.needs(target))
    reads = {"a": a, "b": b}
    if bias:
        reads["bias"] = bias.reshaped((1, n))
    groups = math.prod(batch) * tile.groups(m, n)
    return target.dispatch("matmul", groups, reads, {"out": out}, tile=tile, epilogue="gelu" if gelu else "copy")
