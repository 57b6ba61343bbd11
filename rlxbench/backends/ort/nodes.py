"""The nodes that a call ran, as the runtime's profile tells them, and what follows from them."""

import bisect
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlxbench.backends.base import Unsupported
from rlxbench.core.ops_digest import describe_tensor
from rlxbench.core.policy import OTHER_SHARE_IN_8_BITS, Policy

# These match the runtime's fused and quantised ops too, such as FusedMatMul and QLinearConv.
_PRODUCT = re.compile(r"MatMul|Gemm|Conv|Attention|Einsum|LSTM|GRU|RNN")
_IN_8_BITS = re.compile(r"Integer|^Q[A-Z]|^DynamicQuantize")
_TYPE_NAMES = {"float": "float32", "double": "float64"}
# A provider leaves arithmetic on shapes to the CPU, where its results are needed. A shape has at most this many.
_MOST_DIMENSIONS = 8
_MOST_NAMED = 5  # nodes in a message


class Operand(NamedTuple):
    dtype: str
    shape: Sequence[int]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Node:
    """One run of one node."""

    name: str
    op: str
    provider: str
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    start: int  # in nanoseconds since the call began
    end: int

    @property
    def operands(self) -> str:
        return ", ".join(describe_tensor(*operand) for operand in self.inputs)

    @property
    def is_product(self) -> bool:
        return bool(_PRODUCT.search(self.op))

    @property
    def arithmetic(self) -> str | None:
        """The type that it computes in, or None if it takes no real numbers."""
        if self.is_product and _IN_8_BITS.search(self.op):
            return "int8"
        return next((operand.dtype for operand in self.inputs if "float" in operand.dtype), None)

    @property
    def is_tiny(self) -> bool:
        return all(operand.size <= _MOST_DIMENSIONS for operand in (*self.inputs, *self.outputs))


def calls_in(events: Sequence[Mapping[str, Any]]) -> list[list[Node]]:
    """Return the nodes of each call in a profile, whose times are in microseconds."""
    starts = sorted(event["ts"] for event in events if event["name"] == "model_run")
    calls: list[list[Node]] = [[] for _ in starts]
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            call = bisect.bisect(starts, event["ts"]) - 1
            if call >= 0:
                calls[call].append(_node(event, starts[call]))
    return calls


def _node(event: Mapping[str, Any], origin: int) -> Node:
    details = event["args"]

    def operands(key: str) -> list[Operand]:
        pairs = [pair for each in details.get(key, ()) for pair in each.items()]
        return [Operand(_TYPE_NAMES.get(dtype, dtype), shape) for dtype, shape in pairs]

    return Node(
        name=event["name"].removesuffix("_kernel_time"),
        op=details["op_name"],
        provider=details["provider"],
        inputs=operands("input_type_shape"),
        outputs=operands("output_type_shape"),
        start=1000 * (event["ts"] - origin),
        end=1000 * (event["ts"] - origin + event["dur"]),
    )


def place_of(name: str, modules: Mapping[str, str]) -> str:
    """Return a node's module, or else its name. A module outlasts an edit, after which an exporter renumbers nodes."""
    stem = name
    # The runtime names a fused node by adding to the name of one of its parts, as in node_7/MatMulAddFusion.
    while stem and stem not in modules:
        stem = re.sub(r"[/_]?[^/_]*\Z", "", stem, count=1)
    return modules[stem] if stem else re.sub(r"_token_\d+", "", name)  # That tells the runtime's own nodes apart.


def require_provider(nodes: Sequence[Node], provider: str) -> None:
    """Raise `Unsupported` if part of the work ran elsewhere, which can only be the CPU."""
    elsewhere = [node for node in nodes if node.provider != provider]
    # A graph that is all tiny has no shapes to compute.
    if len(elsewhere) < len(nodes):
        elsewhere = [node for node in elsewhere if not node.is_tiny]
    if elsewhere:
        raise Unsupported(f"{provider} would leave {_some_of(elsewhere)} to the CPU")


def require_policy(nodes: Sequence[Node], policy: Policy) -> None:
    """Raise `Unsupported` if the products ran in another type than the policy's. With no product, all nodes count."""
    products = [node for node in nodes if node.is_product and node.arithmetic]
    judged = products or [node for node in nodes if node.op != "Cast" and node.arithmetic]
    expected = policy.operand if products or policy.is_quantized else policy.storage
    others = [node for node in judged if node.arithmetic != expected]
    if policy.is_quantized:
        # No profile shows this op's type. `GraphFile.own_policy` has read that from the graph.
        others = [node for node in others if node.op != "MatMulNBits"]
    allowed = OTHER_SHARE_IN_8_BITS * sum(map(_work, judged)) if policy.is_quantized else 0
    if sum(map(_work, others)) > allowed:
        types = " and ".join(sorted({str(node.arithmetic) for node in others}))
        raise Unsupported(f"ONNX Runtime would compute it in {types}, and not in {expected}")


def count_flops(nodes: Sequence[Node]) -> int | None:
    """Return the FLOPs of a graph's products, or None if it has none, or one that cannot be counted."""
    counts = [_multiplications(node) for node in nodes if node.is_product]
    return None if None in counts else 2 * sum(filter(None, counts)) or None


def _work(node: Node) -> float:
    """Return a node's multiplications. Where they are unknown, each row of its data is taken to meet every weight."""
    data, *weights = node.inputs or [Operand("", ())]
    return _multiplications(node) or max(1, math.prod(data.shape[:-1]) * sum(each.size for each in weights))


def _multiplications(node: Node) -> int | None:
    if not (node.inputs and node.outputs):
        return None
    data = node.inputs[0]
    output = node.outputs[0]
    match node.op:
        case "MatMul" | "MatMulInteger" | "QLinearMatMul" | "MatMulNBits" | "FusedMatMul":
            return output.size * data.shape[-1]
        case "Gemm" | "FusedGemm" | "QGemm":  # Either operand may be transposed.
            return data.size * output.shape[-1]
        case "Conv" | "FusedConv" | "ConvInteger":
            return output.size * math.prod(node.inputs[1].shape[1:])
        case "QLinearConv":
            return output.size * math.prod(node.inputs[3].shape[1:])
        case "ConvTranspose":
            return data.size * math.prod(node.inputs[1].shape[1:])
    return None


def _some_of(nodes: Sequence[Node]) -> str:
    names = list(dict.fromkeys(f"{node.name} ({node.op})" for node in nodes))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
