"""The attention kernel, and the choice of its tile."""

from dataclasses import dataclass

from rlxbench.backends.wgpu.dispatch import Dispatch, Target, workgroup_needs
from rlxbench.backends.wgpu.views import View, ceil_div


@dataclass(frozen=True)
class AttentionTile:
    """How the attention kernel divides its work among workgroups and threads."""

    queries: int  # per workgroup
    keys: int  # per step of the workgroup's loop
    thread_queries: int  # per team of threads
    across: int  # the threads in a team, which divide the keys and then the head's columns among them

    def __post_init__(self) -> None:
        if self.thread_queries % 4 or self.queries % max(8, self.thread_queries) or self.keys % max(8, 4 * self.across):
            raise ValueError(f"the threads of {self} cannot share it evenly")

    def __str__(self) -> str:
        return f"tile {self.queries}×{self.keys}, {self.thread_queries} queries per {self.across} threads"

    @property
    def threads(self) -> int:
        return self.queries // self.thread_queries * self.across

    def padded(self, depth: int) -> int:
        """Return a head's width, rounded up so that each thread of a team has whole quads of it."""
        return ceil_div(depth, 4 * self.across) * 4 * self.across

    def needs(self, depth: int) -> dict[str, int]:
        """Return what the tile needs of each adapter limit."""
        floats = (self.queries + self.keys) * self.padded(depth) + self.queries * self.keys
        return workgroup_needs(self.threads, 4 * floats)

    def groups(self, heads: int, seq: int) -> int:
        """Return the number of workgroups for this many heads and tokens."""
        return heads * ceil_div(seq, self.queries)


# Largest first. They were tuned on an H200 and on no other card, with studies/wgpu_against_torch.py.
TILES = (AttentionTile(64, 64, 4, 16), AttentionTile(32, 32, 4, 8), AttentionTile(8, 16, 4, 4))
# The largest tile is used only if it leaves enough workgroups to occupy a GPU, and the heads are wide enough to keep
# its threads busy. WebGPU does not report a GPU's size, so both were chosen by hand.
_ENOUGH_GROUPS = 64
_NARROW_HEAD = 32


def choose_tile(target: Target, heads: int, seq: int, depth: int) -> AttentionTile:
    """Return the largest tile that suits the shape and fits the adapter.

    The largest needs 48 KiB of workgroup memory for heads of 64, which not every adapter has.
    """
    largest, middle, smallest = TILES
    candidates = [middle]
    if largest.groups(heads, seq) >= _ENOUGH_GROUPS and depth > _NARROW_HEAD:
        candidates.insert(0, largest)
    return next((tile for tile in candidates if not target.exceeded_limit(tile.needs(depth))), smallest)


def attention(target: Target, out: View, q: View, k: View, v: View) -> Dispatch:
    """Return the dispatch that computes attention on [batch, heads, seq, depth]."""
    batch, heads, seq, depth = q.shape
    tile = choose_tile(target, batch * heads, seq, depth)
    target.require(f"attention with heads of {depth}", tile.needs(depth))
    groups = tile.groups(batch * heads, seq)
    return target.dispatch("attention", groups, {"q": q, "k": k, "v": v}, {"out": out}, tile=tile)
