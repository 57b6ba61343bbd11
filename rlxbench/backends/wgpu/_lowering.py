"""From a graph to a list of dispatches, fusing where a kernel can."""

from collections.abc import Mapping, Sequence

from rlxbench.backends.wgpu._attention import attention
from rlxbench.backends.wgpu._dispatch import Dispatch, Target
from rlxbench.backends.wgpu._graph import Node, count_uses
from rlxbench.backends.wgpu._matmul import matmul
from rlxbench.backends.wgpu._streaming import elementwise, layer_norm
from rlxbench.backends.wgpu._views import View


class Lowering:
    """Each method named for an op emits that op's dispatches, and returns where its result lies."""

    def __init__(self, target: Target, inputs: Mapping[Node, View], outputs: Sequence[Node]) -> None:
        self._target = target
        self._uses = count_uses(outputs)
        self._views = dict(inputs)
        self.dispatches: list[Dispatch] = []
        self.outputs = [self._dense(self._view(node)) for node in outputs]

    def _view(self, node: Node) -> View:
        if node not in self._views:
            self._views[node] = getattr(self, f"_{node.op}")(node)
        return self._views[node]

    def _operands(self, node: Node) -> list[View]:
        return [self._view(operand) for operand in node.inputs]

    def _absorbs(self, node: Node, op: str) -> bool:
        """Whether the node's first operand is an `op` that nothing else needs stored."""
        return node.inputs[0].op == op and self._uses[node.inputs[0]] == 1

    def _new(self, shape: tuple[int, ...]) -> View:
        return View.new(shape, self._target.policy.storage)

    def _dense(self, view: View) -> View:
        return view if view.is_dense else self._elementwise("copy", view)

    def _elementwise(self, op: str, *operands: View) -> View:
        out = self._new(operands[0].shape)
        self.dispatches.append(elementwise(self._target, op, out, *operands))
        return out

    def _add(self, node: Node) -> View:
        return self._elementwise("add", *self._operands(node))

    def _gelu(self, node: Node) -> View:
        if self._absorbs(node, "matmul"):
            return self._matmul(node.inputs[0], gelu=True)
        return self._elementwise("gelu", *self._operands(node))

    def _matmul(self, node: Node, *, gelu: bool = False) -> View:
        out = self._new(node.shape)
        self.dispatches.append(matmul(self._target, out, *self._operands(node), gelu=gelu))
        return out

    def _layer_norm(self, node: Node) -> View:
        x, residual = node.inputs[0].inputs if self._absorbs(node, "add") else (node.inputs[0], None)
        out, added = self._new(node.shape), self._view(residual) if residual else None
        scale, shift = map(self._view, node.inputs[1:])
        self.dispatches.append(layer_norm(self._target, out, self._view(x), added, scale, shift, node.setting))
        return out

    def _attention(self, node: Node, out: View | None = None) -> View:
        out = out or self._new(node.shape)
        self.dispatches.append(attention(self._target, out, *self._operands(node)))
        return out

    def _split_heads(self, node: Node) -> View:
        return _by_head(self._dense(self._view(node.inputs[0])), node.shape)

    def _merge_heads(self, node: Node) -> View:
        (heads,) = node.inputs
        if not self._absorbs(node, "attention"):
            return self._dense(self._view(heads).permuted(0, 2, 1, 3)).reshaped(node.shape)
        out = self._new(node.shape)
        self._attention(heads, _by_head(out, heads.shape))
        return out


def _by_head(tokens: View, shape: tuple[int, ...]) -> View:
    batch, heads, seq, depth = shape
    return tokens.reshaped((batch, seq, heads, depth)).permuted(0, 2, 1, 3)
