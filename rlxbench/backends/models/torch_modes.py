"""Watching and steering the ops that torch dispatches, in calls that are not timed."""

import math
from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.flop_counter import flop_registry

_aten = torch.ops.aten
_ATTENTION_PREFIX = "_scaled_dot_product_"
_WITH_A_VECTOR = (_aten.mv, _aten.addmv)
_WITH_INT8_ROWS = (_aten._int_mm, _aten._weight_int8pack_mm)
_RECURRENT_LAYER = (_aten.mkldnn_rnn_layer, _aten.mkldnn_rnn_layer_backward)
_RECURRENT_STACK = (_aten._cudnn_rnn, _aten._cudnn_rnn_backward, _aten.miopen_rnn, _aten.miopen_rnn_backward)
_QUANTIZED_RECURRENT_STACK = (_aten.quantized_lstm, _aten.quantized_gru)
_DRAWS = (
    _aten.bernoulli, _aten.bernoulli_, _aten.cauchy_, _aten.exponential_, _aten.geometric_, _aten.log_normal_,
    _aten.multinomial, _aten.normal, _aten.normal_, _aten.poisson, _aten.rand, _aten.rand_like, _aten.randint,
    _aten.randint_like, _aten.randn, _aten.randn_like, _aten.random_, _aten.randperm, _aten.uniform_,
    _aten._sample_dirichlet, _aten._standard_gamma,
)  # fmt: skip


class ProductCounter(TorchDispatchMode):
    """Counts the FLOPs of matrix products by their operands' type, and notes the CUDA streams that ops run on.

    torch's own counter knows no types, and misses the CPU's fused attention, recurrent layers and 8-bit products.
    """

    supports_higher_order_operators = True

    def __init__(self, *, on_cuda: bool) -> None:
        super().__init__()
        self.flops: Counter[str] = Counter()
        self.streams: set[int] = set()
        self._on_cuda = on_cuda

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        packet = getattr(op, "overloadpacket", op)
        if packet not in flop_registry and hasattr(op, "decompose"):
            # In inference mode, an op such as `linear` arrives whole.
            with self:
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if self._on_cuda:
            self.streams.add(torch.cuda.current_stream().cuda_stream)
        result = op(*args, **kwargs)
        if flops := _flops(packet, args, kwargs, result):
            self.flops[_operand_type(packet, args)] += flops
        return result


def _flops(packet: Any, args: Any, kwargs: Any, result: Any) -> int:
    """Return the FLOPs of an op, or 0 if it is no matrix product."""
    name = packet.__name__
    is_backward = "backward" in name
    if name.startswith(_ATTENTION_PREFIX):
        query, key, value = args[1:4] if is_backward else args[:3]
        forward = 2 * math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])
        return 2 * forward if is_backward else forward
    if packet in _RECURRENT_LAYER or packet in _RECURRENT_STACK:
        weights = args[1:3] if packet in _RECURRENT_LAYER else args[1]
        forward = 2 * math.prod(args[0].shape[:-1]) * sum(weight.numel() for weight in weights if weight.dim() == 2)
        return 2 * forward if is_backward else forward
    if packed := _packed_recurrent_weights(packet, args):
        return 2 * math.prod(args[0].shape[:-1]) * sum(weights.unpack()[0].numel() for weights in packed)
    if packet is _aten.convolution_backward:  # torch's formula for the weights' gradient ignores groups.
        output, image, weight = args[:3]
        is_transposed = args[7]
        forward = 2 * (image if is_transposed else output).numel() * weight[0].numel()
        return forward * sum(args[10][:2])  # once for the input's gradient and once for the weights', if wanted
    if packet in flop_registry:
        return flop_registry[packet](*args, **kwargs, out_val=result)
    if packet in _WITH_A_VECTOR:
        return 2 * args[-2].numel()
    if packet in _WITH_INT8_ROWS or _is_quantized_linear(packet):
        return 2 * result.numel() * args[0].shape[-1]
    if _is_quantized_convolution(packet):
        return 2 * result.numel() * args[1].weight()[0].numel()
    return 0


def _operand_type(packet: Any, args: Any) -> str:
    """Return the type of a product's narrowest matrix, in the words of `Policy.operand`."""
    if _is_quantized_linear(packet) or _is_quantized_convolution(packet):
        return "float16" if "fp16" in packet.__name__ else "int8"
    if packed := _packed_recurrent_weights(packet, args):
        return "int8" if packed[0].unpack()[0].is_quantized else "float16"
    tensors = [x for x in tree_leaves(args) if isinstance(x, torch.Tensor) and x.dtype != torch.bool]
    name = str(min(tensors[:3], key=torch.Tensor.element_size).dtype).removeprefix("torch.")
    return "float8" if name.startswith("float8") else name.removeprefix("u")


def _packed_recurrent_weights(packet: Any, args: Any) -> list[Any]:
    """Return the packed matrices of a quantised recurrent layer, or none if the op is no such layer."""
    if packet in _QUANTIZED_RECURRENT_STACK:
        cells = [x for x in tree_leaves(args) if isinstance(x, torch.ScriptObject)]
        # Only its pickled form shows a cell's matrices, as the last of five fields.
        return [weights for cell in cells for weights in cell.__getstate__()[0][4]]
    return list(args[2:4]) if packet.__name__.endswith("_cell_dynamic") else []


def _is_quantized_linear(packet: Any) -> bool:
    return str(packet).startswith(("quantized.linear", "onednn.qlinear")) and "pack" not in packet.__name__


def _is_quantized_convolution(packet: Any) -> bool:
    return str(packet) in {f"quantized.conv{n}d{fused}" for n in (1, 2, 3) for fused in ("", "_relu")}


class PortableDraws(TorchDispatchMode):
    """Makes every random op draw on one device in float32, as each device and type has its own numbers for a seed."""

    supports_higher_order_operators = True

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.were_made = False
        self._device = device

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op is _aten.native_dropout.default and args[2] is not False:
            return self._dropout(*args[:2])
        if getattr(op, "overloadpacket", None) in _DRAWS:
            return self._draw(op, args, kwargs)
        return op(*args, **kwargs)

    def _dropout(self, x: torch.Tensor, share: float) -> tuple[torch.Tensor, torch.Tensor]:
        """Do on a GPU what the CPU's dropout does."""
        kept = self._draw(_aten.bernoulli_.float, (torch.empty_like(x, dtype=torch.float32), 1 - share), {}).bool()
        return x * kept / (1 - share), kept

    def _draw(self, op: Any, args: Any, kwargs: Any) -> torch.Tensor:
        """Return a random op's result, with the device and the type that it would have had."""
        self.were_made = True
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        device = kwargs.get("device") or (tensors[0].device if tensors else "cpu")
        dtype = kwargs.get("dtype") or (tensors[0].dtype if tensors else None)

        moved_args, moved_kwargs = tree_map_only(torch.Tensor, self._moved, (args, dict(kwargs)))
        if "device" in kwargs:
            moved_kwargs["device"] = self._device
        if "dtype" in kwargs and dtype and dtype.is_floating_point:
            moved_kwargs["dtype"] = torch.float32
        if kwargs.get("pin_memory"):
            moved_kwargs["pin_memory"] = False
        if kwargs.get("generator") and kwargs["generator"].device.type != self._device.type:
            moved_kwargs["generator"] = None
        drawn = op(*moved_args, **moved_kwargs)

        drawn = drawn.to(device)  # A copy from MPS cannot also convert to float64.
        if "out" in kwargs:
            return kwargs["out"].resize_(drawn.shape).copy_(drawn)
        if op._schema.is_mutable:
            return args[0].copy_(drawn)
        return drawn.to(dtype) if dtype and drawn.is_floating_point() else drawn

    def _moved(self, x: torch.Tensor) -> torch.Tensor:
        # Numbers are drawn in the order of memory, which therefore must not depend on the device.
        return (x.float() if x.is_floating_point() else x).to(self._device).contiguous()
