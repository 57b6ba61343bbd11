"""`Ops` that compute nothing: they record a graph."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    shape: tuple[int, ...]
    inputs: tuple["Node", ...] = ()
    setting: Any = None  # an input's name, or an op's own constant


def count_uses(outputs: Iterable[Node]) -> Counter[Node]:
    uses: Counter[Node] = Counter()
    pending = list(outputs)
    while pending:
        node = pending.pop()
        uses[node] += 1
        if uses[node] == 1:
            pending.extend(node.inputs)
    return uses


def _require(fits: bool, op: str, *operands: Node) -> None:
    """The kernels trust these shapes, so a mismatch must stop here."""
    if not fits:
        raise ValueError(f"{op} cannot take shapes {', '.join(str(list(x.shape)) for x in operands)}")


class GraphOps:
    def add(self, a: Node, b: Node) -> Node:
        _require(a.shape == b.shape, "add", a, b)
        return Node("add", a.shape, (a, b))

    def gelu(self, x: Node) -> Node:
        return Node("gelu", x.shape, (x,))

    def matmul(self, x: Node, w: Node) -> Node:
        _require(len(x.shape) == len(w.shape) == 2 and x.shape[1] == w.shape[0], "matmul", x, w)
        return Node("matmul", (x.shape[0], w.shape[1]), (x, w))

    def linear(self, x: Node, w: Node, b: Node) -> Node:
        _require(b.shape == w.shape[1:], "linear", x, w, b)
        return Node("matmul", self.matmul(x, w).shape, (x, w, b))

    def layer_norm(self, x: Node, scale: Node, shift: Node, eps: float) -> Node:
        _require(len(x.shape) == 2 and scale.shape == shift.shape == x.shape[1:], "layer_norm", x, scale, shift)
        return Node("layer_norm", x.shape, (x, scale, shift), eps)

    def attention(self, q: Node, k: Node, v: Node) -> Node:
        _require(len(q.shape) == 4 and q.shape == k.shape == v.shape, "attention", q, k, v)
        return Node("attention", q.shape, (q, k, v))

    def split_heads(self, x: Node, batch: int, heads: int) -> Node:
        _require(len(x.shape) == 2 and x.shape[0] % batch == x.shape[1] % heads == 0, "split_heads", x)
        return Node("split_heads", (batch, heads, x.shape[0] // batch, x.shape[1] // heads), (x,))

    def merge_heads(self, x: Node) -> Node:
        batch, heads, seq, depth = x.shape
        return Node("merge_heads", (batch * seq, heads * depth), (x,))
