"""The `Ops` that build an ONNX graph, from standard operators alone, so that every provider may take it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from rlxbench.backends.base import PartialOps, as_sequence, storage_dtype
from rlxbench.core.policy import Policy

_OPSET = 20  # the first with Gelu
_IR_VERSION = 9  # the first that allows that opset. An older runtime refuses the newest.


@dataclass(frozen=True)
class Value:
    """A tensor in the graph."""

    name: str
    shape: tuple[int, ...]


def graph_of(forward: Callable[..., Any], inputs: Mapping[str, np.ndarray], policy: Policy) -> bytes:
    """Return a pattern's `forward` as a serialised model. Its weights are inputs too, as on every other backend."""
    ops = GraphOps(policy)
    results = forward(ops, **{name: Value(name, array.shape) for name, array in inputs.items()})
    declared = [_declare(name, storage_dtype(array, policy), array.shape) for name, array in inputs.items()]
    outputs = [_declare(value.name, policy.storage, value.shape) for value in as_sequence(results)]
    return _serialised(helper.make_graph(ops.nodes, "pattern", declared, outputs, ops.constants))


def probe_graph() -> bytes:
    """Return a serialised model that squares the 8 × 8 matrix `ones`. It avoids `GraphOps`, as `Backend.start` asks."""
    ones, square = (_declare(name, "float32", (8, 8)) for name in ("ones", "square"))
    product = helper.make_node("MatMul", ["ones", "ones"], ["square"])
    return _serialised(helper.make_graph([product], "probe", [ones], [square]))


def _serialised(graph: GraphProto) -> bytes:
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
    return model.SerializeToString()


def _declare(name: str, dtype: str, shape: Sequence[int]) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


class GraphOps(PartialOps):
    """Each op appends its nodes, and returns the value that they compute."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, a: Value, b: Value) -> Value:
        return self._node("Add", a, b)

    def mul(self, a: Value, b: Value) -> Value:
        return self._node("Mul", a, b)

    def unary(self, name: str, x: Value) -> Value:
        match name:
            case "rsqrt":
                return self._node("Reciprocal", self._node("Sqrt", x))
            case "silu":
                return self.mul(x, self._node("Sigmoid", x))
            case "gelu_approx":
                return self._node("Gelu", x, approximate="tanh")
        return self._node(name.capitalize(), x)

    def softmax(self, x: Value) -> Value:
        return self._node("Softmax", x, axis=-1)

    def matmul(self, x: Value, w: Value) -> Value:
        shape = (*x.shape[:-1], w.shape[-1])
        if self._policy is not Policy.MIXED:
            return self._node("MatMul", x, w, shape=shape)
        halves = [self._node("Cast", operand, to=TensorProto.FLOAT16) for operand in (x, w)]
        return self._node("Cast", self._node("MatMul", *halves, shape=shape), to=TensorProto.FLOAT)

    def linear(self, x: Value, w: Value, b: Value) -> Value:
        return self.add(self.matmul(x, w), b)

    def layer_norm(self, x: Value, scale: Value, shift: Value, eps: float) -> Value:
        return self._node("LayerNormalization", x, scale, shift, axis=-1, epsilon=eps)

    def attention(self, q: Value, k: Value, v: Value) -> Value:
        scale = self._constant(np.array(q.shape[-1] ** -0.5, self._policy.storage))
        scores = self.mul(self.matmul(q, self._transpose(k, 0, 1, 3, 2)), scale)
        return self.matmul(self.softmax(scores), v)

    def split_heads(self, x: Value, batch: int, heads: int) -> Value:
        tokens, width = x.shape
        return self._transpose(self._reshape(x, batch, tokens // batch, heads, width // heads), 0, 2, 1, 3)

    def merge_heads(self, x: Value) -> Value:
        batch, heads, length, depth = x.shape
        return self._reshape(self._transpose(x, 0, 2, 1, 3), batch * length, heads * depth)

    def _transpose(self, x: Value, *axes: int) -> Value:
        return self._node("Transpose", x, shape=tuple(x.shape[axis] for axis in axes), perm=axes)

    def _reshape(self, x: Value, *shape: int) -> Value:
        return self._node("Reshape", x, self._constant(np.array(shape, np.int64)), shape=shape)

    def _constant(self, array: np.ndarray) -> Value:
        name = f"constant.{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return Value(name, array.shape)

    def _node(self, op: str, *inputs: Value, shape: tuple[int, ...] | None = None, **attributes: Any) -> Value:
        """Append a node. Unless `shape` is given, its result has the shape of its first input."""
        name = f"{op}.{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [value.name for value in inputs], [name], name, **attributes))
        return Value(name, inputs[0].shape if shape is None else shape)
