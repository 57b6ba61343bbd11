"""The attention kernel, and the choice of its tile."""

from dataclasses import dataclass

from rlxbench.backends.wgpu._dispatch import Dispatch, Target, workgroup_needs
from rlxbench.backends.wgpu._views import View, ceil_div


@dataclass(frozen=True)
class Tile:
    """A workgroup's queries and its step along the keys. `across` threads share `thread_queries` queries."""

    queries: int
    keys: int
    thread_queries: int
    across: int
    unroll: int = 16
    prefetch: bool = True
    lanes: str = "z84"

    @property
    def threads(self) -> int:
        return self.queries // self.thread_queries * self.across

    def padded(self, depth: int) -> int:
        """Each of the threads across takes whole quads of a head's columns."""
        return ceil_div(depth, 4 * self.across) * 4 * self.across

    def needs(self, depth: int) -> dict[str, int]:
        floats = (self.queries + self.keys) * self.padded(depth) + self.queries * self.keys
        return workgroup_needs(self.threads, 4 * floats)

    def groups(self, heads: int, seq: int) -> int:
        return heads * ceil_div(seq, self.queries)


_TILES = (Tile(64, 64, 4, 16), Tile(32, 32, 4, 8), Tile(8, 16, 4, 4))


def choose_tile(target: Target, heads: int, seq: int, depth: int) -> Tile:
    return next((tile for tile in _TILES if not target.broken_limit(tile.needs(depth))), _TILES[-1])


def attention(target: Target, out: View, q: View, k: View, v: View) -> Dispatch:
    batch, heads, seq, depth = q.shape
    tile = choose_tile(target, batch * heads, seq, depth)
    target.require(f"attention with heads of {depth}", tile.needs(depth))
    groups = tile.groups(batch * heads, seq)
    return target.dispatch("attention", groups, {"q": q, "k": k, "v": v}, {"out": out}, tile=tile)
