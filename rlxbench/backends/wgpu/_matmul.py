"""The matmul kernel, and the choice of its tile."""

from dataclasses import dataclass

from rlxbench.backends.wgpu._dispatch import Dispatch, Target, workgroup_needs
from rlxbench.backends.wgpu._views import View, ceil_div


@dataclass(frozen=True)
class Tile:
    """A workgroup's share of the output, its step along k, and one thread's share."""

    m: int
    n: int
    k: int
    thread_m: int
    thread_n: int
    stages: int = 1
    prefetch: bool = True
    a: str = "t"
    lanes: str = "z84"
    unroll: int = 0
    packed: bool = False
    run: int = 16
    order: str = "r"
    ahead: bool = False

    @property
    def threads(self) -> int:
        return self.m // self.thread_m * (self.n // self.thread_n)

    def needs(self, target: Target) -> dict[str, int]:
        size = 2 if self.packed and target.policy.operand == "float16" else 4
        return workgroup_needs(self.threads, self.stages * self.k * (self.m + 4 + self.n) * size)

    def groups(self, m: int, n: int) -> int:
        return ceil_div(m, self.m) * ceil_div(n, self.n)


# Largest first, each with the fewest workgroups that keep a big GPU busy. WebGPU does not tell its size.
_TILES = ((Tile(128, 128, 16, 8, 8), 240), (Tile(64, 64, 16, 8, 4), 180), (Tile(32, 32, 16, 4, 4), 0))


def choose_tile(target: Target, m: int, k: int, n: int) -> Tile:
    fitting = (tile for tile, fewest in _TILES if tile.groups(m, n) >= fewest)
    return next((tile for tile in fitting if not target.broken_limit(tile.needs(target))), _TILES[-1][0])


def matmul(target: Target, out: View, a: View, b: View, bias: View | None = None, *, gelu: bool = False) -> Dispatch:
    (m, k), n = a.shape, b.shape[1]
    tile = choose_tile(target, m, k, n)
    target.require("the matmul kernel", tile.needs(target))
    reads = {"a": a, "b": b} | ({"bias": bias.reshaped((1, n))} if bias else {})
    finish = "gelu" if gelu else "copy"
    return target.dispatch("matmul", tile.groups(m, n), reads, {"out": out}, tile=tile, finish=finish)
