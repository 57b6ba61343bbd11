"""Reading a user's ONNX file. This needs only the onnx package, so that a command can vet a file before it measures."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, external_data_helper, helper

from rlxbench.core.errors import UsageError
from rlxbench.core.graph_inputs import GraphInput
from rlxbench.core.policy import Policy

_DAMAGED = "{} is damaged, or is no ONNX model. Export or download it again."
_LFS_POINTER = b"version https://git-lfs"
_TORCH_SCOPES = "pkg.torch.onnx.name_scopes"  # Its value reads like "['', 'ffn', 'ffn.up', 'linear_2']".
# An input that passes through these on its way to a Gather still holds the same indices.
_KEEPS_VALUES = ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_RANDOM_OPS = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_QUANTIZING_OPS = (
    "ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul", "QuantizeLinear",
)  # fmt: skip


class GraphFile:
    """An ONNX file. Weights that are in files beside it are read only by `with_weights`."""

    def __init__(self, path: Path) -> None:
        """Raises `UsageError` if the file is missing or damaged, or if the graph takes or returns no numbers."""
        self.path = path
        self._model = _parse(path)
        try:
            self._rows = _rows_indexed_by(self._model.graph)
            for declared in self._inputs():
                self._require_numbers("input", declared)
            for declared in self._model.graph.output:
                if declared.HasField("type"):  # The runtime can infer it.
                    self._require_numbers("output", declared)
        except LookupError:  # A node lacks an input, or a type is unknown.
            raise UsageError(_DAMAGED.format(path)) from None
        for tensor in _tensors_in(self._model.graph):
            if external_data_helper.uses_external_data(tensor):
                self._require_data_of(tensor)

    def signature(self) -> list[GraphInput]:
        """Return the inputs that a call needs. An unnamed dimension is named after its input and its axis."""
        signature = []
        for declared in self._inputs():
            tensor = declared.type.tensor_type
            shape = [
                size.dim_value if size.dim_value > 0 else size.dim_param or f"{declared.name}.{axis}"
                for axis, size in enumerate(tensor.shape.dim)
            ]
            known_shape = tuple(shape) if tensor.HasField("shape") else None
            signature.append(
                GraphInput(declared.name, _numpy_type(declared), known_shape, self._rows.get(declared.name))
            )
        return signature

    def modules(self) -> dict[str, str]:
        """Return the module that torch exported each node from, by the name of the node and of each of its outputs."""
        modules = {}
        for node in nodes_in(self._model.graph):
            scopes = next((entry.value for entry in node.metadata_props if entry.key == _TORCH_SCOPES), "")
            paths = re.findall(r"'([^']*)'", scopes)[:-1]
            if paths and paths[-1]:
                modules.update(dict.fromkeys((node.name, *node.output), paths[-1]))
        return modules

    def has_op(self, *ops: str) -> bool:
        return any(node.op_type in ops for node in nodes_in(self._model.graph))

    @property
    def is_random(self) -> bool:
        return self.has_op(*_RANDOM_OPS)

    @property
    def own_policy(self) -> Policy:
        """The policy that the graph is in as it stands."""
        graph = self._model.graph
        if any(map(_is_in_8_bits, nodes_in(graph))):
            return Policy.INT8
        sizes = dict.fromkeys((TensorProto.FLOAT, TensorProto.FLOAT16), 0)
        for tensor in _tensors_in(graph):
            if tensor.data_type in sizes:
                sizes[tensor.data_type] += math.prod(tensor.dims)
        if any(sizes.values()):
            return Policy.F16 if sizes[TensorProto.FLOAT16] > sizes[TensorProto.FLOAT] else Policy.F32
        is_half = any(each.type.tensor_type.elem_type == TensorProto.FLOAT16 for each in graph.input)
        return Policy.F16 if is_half else Policy.F32

    def with_weights(self, *, least_opset: int = 0) -> ModelProto:
        """Return a copy of the model with all its weights and its inferred types, in that opset or a later one."""
        # Both steps serialise the model, which cannot be done once it holds over 2 GB.
        model = self._model
        opset = max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)
        if 0 < opset < least_opset:
            model = onnx.version_converter.convert_version(model, least_opset)
            model.ir_version = max(model.ir_version, helper.find_min_ir_version_for(model.opset_import, True))
        model = onnx.shape_inference.infer_shapes(model)
        for tensor in _tensors_in(model.graph):
            self._load_if_linked(tensor)
        onnx.load_external_data_for_model(model, str(self.path.parent))
        return model

    def _load_if_linked(self, tensor: TensorProto) -> None:
        """Load weights that a link leads to, as in Hugging Face's cache. They must lie beside the graph's real file."""
        for entry in tensor.external_data:
            if entry.key == "location" and (link := self.path.parent / entry.value).is_symlink():
                folder = self.path.resolve().parent
                entry.value = os.path.relpath(link.resolve(), folder)
                external_data_helper.load_external_data_for_tensor(tensor, str(folder))
                tensor.data_location = TensorProto.DEFAULT
                del tensor.external_data[:]
                return

    def _inputs(self) -> list[ValueInfoProto]:
        graph = self._model.graph
        weights = {tensor.name for tensor in graph.initializer}  # Older files list these as inputs too.
        return [declared for declared in graph.input if declared.name not in weights]

    def _require_numbers(self, role: str, declared: ValueInfoProto) -> None:
        if _numpy_type(declared):
            return
        element = declared.type.tensor_type.elem_type
        found = f"a tensor of {TensorProto.DataType.Name(element).lower()}" if element else "no tensor"
        raise UsageError(
            f"The {role} {declared.name} of {self.path.name} is {found}. rlxbench needs tensors of NumPy's numbers."
        )

    def _require_data_of(self, tensor: TensorProto) -> None:
        place = {entry.key: entry.value for entry in tensor.external_data}
        data = self.path.parent / place.get("location", "")
        if not data.is_file():
            raise UsageError(f"{self.path.name} keeps its weights in {data}, which is missing.")
        if data.stat().st_size < int(place.get("offset", 0)) + int(place.get("length", 0)):
            raise UsageError(f"{self.path.name} keeps its weights in {data}, which is cut short.")


def nodes_in(graph: GraphProto) -> Iterator[NodeProto]:
    """Yield the graph's nodes, and those of its branches and loops."""
    return (node for each in _graphs_in(graph) for node in each.node)


def _parse(path: Path) -> ModelProto:
    if not path.is_file():
        raise UsageError(f"There is no file at {path}.")
    content = path.read_bytes()
    if content.startswith(_LFS_POINTER):
        raise UsageError(f"{path} is a Git LFS pointer, and not the model itself. Run `git lfs pull`.")
    try:
        model = ModelProto.FromString(content)
    except DecodeError:
        model = ModelProto()
    # The opsets come last in a file, so one that ends between two fields lacks them.
    if not (model.graph.output and model.opset_import):
        raise UsageError(_DAMAGED.format(path))
    return model


def _is_in_8_bits(node: NodeProto) -> bool:
    if node.op_type == "MatMulNBits":  # Its weights have few bits, but only this level computes in int8.
        return any((attribute.name, attribute.i) == ("accuracy_level", 4) for attribute in node.attribute)
    return node.op_type in _QUANTIZING_OPS


def _numpy_type(declared: ValueInfoProto) -> str:
    """Return the name of a tensor's type, or nothing unless that is one of NumPy's own numbers."""
    element = declared.type.tensor_type.elem_type
    if not element:
        return ""
    dtype = helper.tensor_dtype_to_np_dtype(element)
    return dtype.name if dtype.kind in "biuf" and dtype.isbuiltin == 1 else ""


def _graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs_in(attribute.g)


def _tensors_in(graph: GraphProto) -> Iterator[TensorProto]:
    """Yield the weights and the constants."""
    for each in _graphs_in(graph):
        yield from each.initializer
        yield from (attribute.t for node in each.node for attribute in node.attribute if attribute.HasField("t"))


def _rows_indexed_by(graph: GraphProto) -> dict[str, int]:
    """Return, for each input that indexes tables of weights, the rows of the smallest of them."""
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    origins = {each.name: each.name for each in graph.input}  # the input whose values each tensor holds
    rows: dict[str, int] = {}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            shapes[node.output[0]] = node.attribute[0].t.dims
        elif node.op_type in ("Identity", "Cast", "QuantizeLinear", "DequantizeLinear") and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
        elif node.op_type in _KEEPS_VALUES and node.input[0] in origins:
            origins[node.output[0]] = origins[node.input[0]]
        elif node.op_type == "Gather" and shapes.get(node.input[0]) and node.input[1] in origins:
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
            count = shapes[node.input[0]][axis]
            origin = origins[node.input[1]]
            rows[origin] = min(count, rows.get(origin, count))
    return rows
