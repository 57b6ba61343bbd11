"""Operators that replace the evaluator's own, which round to float32 or loop over every pixel in Python.

The evaluator finds each by its class's name, and passes a node's attributes as keywords.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun
from scipy.special import erf


class Erf(OpRun):
    def _run(self, x: np.ndarray) -> tuple[np.ndarray]:
        return (np.asarray(erf(x)),)


class LayerNormalization(OpRun):
    def _run(
        self, x: np.ndarray, scale: np.ndarray, shift: np.ndarray | None = None, **attributes: Any
    ) -> tuple[np.ndarray, ...]:
        axes = tuple(range(attributes["axis"] % x.ndim, x.ndim))
        mean = x.mean(axes, keepdims=True)
        inverse_deviation = 1 / np.sqrt(x.var(axes, keepdims=True) + attributes["epsilon"])
        scaled = (x - mean) * inverse_deviation * scale
        return scaled if shift is None else scaled + shift, mean, inverse_deviation


class MaxPool(OpRun):
    def _run(self, x: np.ndarray, **attributes: Any) -> tuple[np.ndarray]:
        if len(self.onnx_node.output) > 1:
            raise NotImplementedError("MaxPool's indices")
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        return (functools.reduce(np.maximum, _taps(x, lowest, lowest, attributes)),)


class AveragePool(OpRun):
    def _run(self, x: np.ndarray, **attributes: Any) -> tuple[np.ndarray]:
        counts = sum(_taps(np.ones_like(x[:1, :1]), attributes["count_include_pad"], 0, attributes))
        return (np.asarray(sum(_taps(x, 0, 0, attributes)) / counts),)


def _taps(x: np.ndarray, padding: float, beyond: float, attributes: dict[str, Any]) -> Iterator[np.ndarray]:
    """Yield, for each position in a pooling window, the element at that position in every window.

    The pads hold `padding`. With `ceil_mode`, a last window may reach past them, and there it finds `beyond`.
    """
    kernel = attributes["kernel_shape"]
    strides = attributes["strides"] or [1] * len(kernel)
    dilations = attributes.get("dilations") or [1] * len(kernel)
    pads = attributes["pads"] or [0] * 2 * len(kernel)
    untouched = [(0, 0), (0, 0)]  # the batch and the channels
    padded = []
    overhangs = []
    slices = []  # by axis, and then by position in the window
    for axis, length in enumerate(x.shape[2:]):
        stride = strides[axis]
        extent = (kernel[axis] - 1) * dilations[axis] + 1
        before, after = _pads_of_axis(attributes["auto_pad"], length, extent, stride) or pads[axis :: len(kernel)]
        steps = (before + length + after - extent) / stride
        windows = math.floor(steps) + 1
        if attributes["ceil_mode"] and windows * stride < before + length:  # No window starts in the last pad.
            windows = math.ceil(steps) + 1
        reach = (windows - 1) * stride + 1
        padded.append((before, after))
        overhangs.append((0, max(reach + extent - 1 - before - length - after, 0)))
        slices.append([slice(start, start + reach, stride) for start in range(0, extent, dilations[axis])])
    x = np.pad(x, untouched + padded, constant_values=padding)
    x = np.pad(x, untouched + overhangs, constant_values=beyond)
    return (x[:, :, *position] for position in itertools.product(*slices))


def _pads_of_axis(auto_pad: str, length: int, extent: int, stride: int) -> Sequence[int] | None:
    """Return the pads that `auto_pad` asks for before and after an axis, or None if they are explicit."""
    if not auto_pad.startswith("SAME"):
        return None
    total = max((math.ceil(length / stride) - 1) * stride + extent - length, 0)
    smaller = total // 2
    return (smaller, total - smaller) if auto_pad == "SAME_UPPER" else (total - smaller, smaller)


REPLACEMENTS = [Erf, LayerNormalization, MaxPool, AveragePool]
