"""Evaluating a user's graph in float64, with the onnx package's NumPy evaluator.

The runtime cannot do this, as it lacks float64 kernels for Conv, Erf and others. The evaluator shares no code with it.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from rlxbench.backends.ort.graph_file import GraphFile, nodes_in
from rlxbench.backends.ort.reference_ops import REPLACEMENTS
from rlxbench.core.nudge import Nudge

# Before this opset, Softmax and BatchNormalization had other meanings, which the evaluator does not follow.
_LEAST_OPSET = 14
_NARROW_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def evaluate_in_float64(
    graph: GraphFile, inputs: Mapping[str, np.ndarray], nudge: Nudge | None = None
) -> list[np.ndarray]:
    """Return the graph's outputs. The evaluator raises errors of many types for an op that it lacks."""
    model = graph.with_weights(least_opset=_LEAST_OPSET)
    for node in nodes_in(model.graph):
        for attribute in node.attribute:
            if (node.op_type, attribute.name) == ("Cast", "to") and attribute.i in _NARROW_FLOATS:
                attribute.i = TensorProto.DOUBLE
    evaluator = _Float64Evaluator(model, new_ops=REPLACEMENTS)
    if nudge:  # A lone number or a list may be an exponent or a shape's scale, which no rounding moves.
        evaluator.rt_inits_ |= {name: nudge.applied_to(x) for name, x in evaluator.rt_inits_.items() if x.ndim > 1}
    with np.errstate(all="ignore"):
        outputs = evaluator.run(None, dict(inputs))
    return [np.asarray(output) for output in outputs]


class _Float64Evaluator(ReferenceEvaluator):
    """Widens whatever real numbers reach a node. Branches, loops and functions get an evaluator of this class too."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for node in self.rt_nodes_:
            node.run = _with_wide_inputs(node.run)


def _with_wide_inputs(run: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs, **options: run(*map(_widened, inputs), **options)


def _widened(value: Any) -> Any:
    is_narrow = isinstance(value, np.ndarray) and value.dtype.name in ("float32", "float16", "bfloat16")
    return value.astype(np.float64) if is_narrow else value
