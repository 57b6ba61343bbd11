"""Converting a user's graph to a policy, with ONNX Runtime's own tools."""

import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from rlxbench.backends.base import Unsupported
from rlxbench.backends.ort.graph_file import GraphFile
from rlxbench.backends.ort.providers import CPU, Provider
from rlxbench.core.policy import Policy

_FILE = "model.onnx"
_PRODUCTS = ["Conv", "Gemm", "MatMul"]
_FIRST_OPSET_WITH_CHANNEL_SCALES = 13


def written_once(folder: Path, write: Callable[[Path], object]) -> Path:
    """Return the path of the graph in that folder. If the folder is absent, `write` is first given a path to fill."""
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=folder.parent))  # A worker may be killed halfway.
        write(unfinished / _FILE)
        unfinished.rename(folder)
    return folder / _FILE


def converted(
    graph: GraphFile, policy: Policy, provider: Provider, inputs: Mapping[str, np.ndarray], folder: Path
) -> Path:
    """Return the file of the graph under the policy, which may be kept in `folder`. Raises `Unsupported`."""
    own = graph.own_policy
    if provider.compiles and graph.has_op("DynamicQuantizeLinear"):
        raise Unsupported(f"the graph is quantised dynamically, and {provider.hardware_name()} needs fixed scales")
    if policy is own or (policy, own) == (Policy.TF32, Policy.F32):
        return graph.path
    if own is not Policy.F32:
        raise Unsupported(f"the graph is in {own} already. Select that policy, which a class must list in `policies`")
    if policy.is_quantized and graph.has_op("MatMulNBits"):
        raise Unsupported("the graph's weights are quantised already, and its products compute in float32")
    nothing_to_convert = Unsupported(f"the graph has nothing that {policy} would change")
    if policy.is_quantized and not graph.has_op(*_PRODUCTS):
        raise nothing_to_convert
    write = partial(_in_float16, graph) if policy is Policy.F16 else partial(_in_int8, graph, provider, inputs)
    path = written_once(folder / policy, write)
    if GraphFile(path).own_policy is not policy:
        raise nothing_to_convert
    return path


def _in_float16(graph: GraphFile, path: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(graph.with_weights(), disable_shape_infer=True)
    onnx.save(model, path, save_as_external_data=True, location=f"{_FILE}.data")


def _in_int8(graph: GraphFile, provider: Provider, inputs: Mapping[str, np.ndarray], path: Path) -> None:
    """Quantise the graph, with a scale for each channel of a weight.

    The runtime's manual advises scales that each call finds for transformers, and fixed ones for convolutions. Only the
    CPU's provider has the first kind. The fixed scales are calibrated on the cell's own inputs.
    """
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([dict(inputs)])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.batches, None)

    model = graph.with_weights(least_opset=_FIRST_OPSET_WITH_CHANNEL_SCALES)
    needs_7_bit_weights = not provider.is_integer_only and _products_overflow()
    options = {"per_channel": True, "reduce_range": needs_7_bit_weights, "use_external_data_format": True}
    if provider.name == CPU and not graph.has_op("Conv"):
        quantization.quantize_dynamic(model, path, op_types_to_quantize=["MatMul"], **options)
    else:
        quantization.quantize_static(
            model,
            path,
            Calibration(),
            op_types_to_quantize=None if provider.is_integer_only else _PRODUCTS,
            activation_type=quantization.QuantType.QUInt8,
            extra_options={} if provider.is_integer_only else {"OpTypesToExcludeOutputQuantization": ["MatMul"]},
            **options,
        )


def _products_overflow() -> bool:
    """Return whether this CPU adds pairs of 8-bit products in only 16 bits, as an x86 without VNNI does."""
    graph = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 13]>
        g (uint8[2, 2] x) => (int32[2, 1] y) <int8[2, 1] w = {127, 127}> { y = MatMulInteger(x, w) }
    """)
    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=[CPU])
    (sums,) = session.run(None, {"x": np.full((2, 2), 255, np.uint8)})
    return bool((sums != 2 * 255 * 127).any())
