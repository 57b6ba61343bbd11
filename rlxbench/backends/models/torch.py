"""Models in PyTorch."""

import contextlib
import gc
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from rlxbench.backends.base import Unsupported
from rlxbench.backends.models.framework import (
    DEFAULT_LEARNING_RATE,
    FLOAT32,
    FLOAT64,
    FLOAT64_ON_HOST,
    LOSS_SCALE,
    Arguments,
    Draws,
    Framework,
    Loss,
    Observation,
    Setting,
    Trainer,
)
from rlxbench.backends.models.instance import Instance
from rlxbench.backends.models.results import held_by, map_nested
from rlxbench.backends.models.torch_memory import bytes_of_live_tensors, peak_on_cpu
from rlxbench.backends.models.torch_modes import PortableDraws, ProductCounter
from rlxbench.backends.torch import TorchBackend
from rlxbench.backends.torch_ops import list_ops, uncompiled
from rlxbench.core.model import Model
from rlxbench.core.ops import Tensor
from rlxbench.core.policy import Policy

_ROCM_WITH_FP8 = ("gfx94", "gfx95", "gfx12")  # the MI300 and MI350 series, and RDNA4


class TorchTrainer(Trainer):
    def __init__(self, module: Any, optimizer: Any, loss: Loss, scaler: Any, backend: TorchBackend) -> None:
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"build() must return a torch.nn.Module to train, not {type(module).__name__}")
        self._module = module
        self._loss = loss
        self._scaler = scaler
        self._backend = backend
        if optimizer is None:
            optimizer = torch.optim.SGD(module.parameters(), DEFAULT_LEARNING_RATE)
        self._optimizer = optimizer
        self._scale_before = 0.0

    def step(self, arguments: Arguments) -> Tensor:
        loss = self.forward_and_backward(arguments)
        self.update()
        return loss

    def step_with_gradients(self, arguments: Arguments) -> tuple[Tensor, Mapping[str, np.ndarray]]:
        self._scale_before = self._scaler.get_scale()
        loss = self.forward_and_backward(arguments)
        self._scaler.unscale_(self._optimizer)
        gradients = {
            name: np.array(self._backend.download(weight.grad.to_dense()))
            for name, weight in self.weights().items()
            if weight.grad is not None
        }
        self.update()
        return loss, gradients

    def has_dropped_step(self) -> bool:
        return self._scaler.get_scale() < self._scale_before

    def weights(self) -> Mapping[str, Tensor]:
        named = self._module.named_parameters()
        # Compiling a module must not rename its parameters.
        return {name.replace("_orig_mod.", ""): weight for name, weight in named if weight.requires_grad}

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        with torch.no_grad():
            for name, weight in self.weights().items():
                weight.copy_(torch.from_numpy(weights[name]))

    def loss(self, arguments: Arguments) -> Tensor:
        return self._loss(self._module, arguments)  # A loss may itself need gradients, as a penalty on them does.

    def forward_and_backward(self, arguments: Arguments) -> Tensor:
        self._optimizer.zero_grad()
        loss = self._loss(self._module, arguments)
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise TypeError(f"loss() must return one number as a tensor, not {getattr(loss, 'shape', type(loss))}")
        if loss.requires_grad:  # If not, the check says that no gradient arrives.
            self._scaler.scale(loss).backward()
        return loss.detach()

    def update(self) -> None:
        self._scaler.step(self._optimizer)
        self._scaler.update()


class TorchFramework(Framework):
    backend: TorchBackend

    def __init__(self, backend: TorchBackend, model: Model, policy: Policy) -> None:
        self._on_cuda = backend.device.type == "cuda"
        super().__init__(backend, model, policy)
        self._graphs_before = _compiled_graphs()
        if self._on_cuda:
            torch._C._cuda_clearCublasWorkspaces()  # Those of earlier cells would count as this one's memory.

    def require(self, policy: Policy) -> None:
        if policy is not Policy.MIXED:
            super().require(policy)
        if policy.is_quantized and self.backend.hardware == "mps":
            raise Unsupported(f"mps has no {policy} products")

    def has_fp8_units(self) -> bool:
        if self.backend.hardware == "rocm":
            return torch.cuda.get_device_properties(self.backend.device).gcnArchName.startswith(_ROCM_WITH_FP8)
        return super().has_fp8_units()

    def reference_settings(self) -> list[Setting]:
        if not self._on_cuda:
            return [FLOAT64_ON_HOST, FLOAT32]
        # The CPU shares no kernel with the device, but it is too slow for the many passes that check a step.
        return [FLOAT64, FLOAT64_ON_HOST, FLOAT32] if self.trains else [FLOAT64_ON_HOST, FLOAT64, FLOAT32]

    def seed(self) -> None:
        super().seed()
        torch.manual_seed(0)

    def upload(self, array: np.ndarray, dtype: str, setting: Setting) -> Tensor:
        if not setting.on_host:
            return self.backend.upload(array, dtype)
        return torch.tensor(array).to(torch.int64 if dtype == "int32" else getattr(torch, dtype))

    def convert(self, code: Any, setting: Setting) -> Any:
        def convert_one(part: Any) -> Any:
            if inspect.ismethod(part):  # such as `model.generate`
                convert_one(part.__self__)
            if not isinstance(part, torch.nn.Module):
                return part
            # The weights are not frozen for inference, because `matmul` picks other kernels for frozen ones.
            part.train(self.trains)
            return _moved(part, self._device_of(setting), getattr(torch, setting.dtype))

        return map_nested(convert_one, code)

    def wrap(self, function: Callable[..., Any], setting: Setting) -> Callable[..., Any]:
        return torch.no_grad()(self._with_autocast(function, setting))

    @contextlib.contextmanager
    def computing(self, setting: Setting) -> Iterator[None]:
        with super().computing(setting), uncompiled():
            yield

    @contextlib.contextmanager
    def portable_draws(self) -> Iterator[Draws]:
        draws = Draws()
        with _UnfusedDropout(), PortableDraws(self.backend.device) as mode:
            yield draws
        draws.were_made = mode.were_made

    def trainer(self, code: Any, optimizer: Any, loss: Loss, setting: Setting) -> Trainer:
        scales = self.mixed_dtype(setting) == "float16"  # bfloat16 has the range of float32.
        scaler = torch.amp.GradScaler(self._device_of(setting).type, init_scale=LOSS_SCALE, enabled=scales)
        return TorchTrainer(code, optimizer, self._with_autocast(loss, setting), scaler, self.backend)

    def has_compiled(self) -> bool:
        return _compiled_graphs() > self._graphs_before

    def tunes_itself(self) -> bool:
        triton = sys.modules.get("triton.runtime.autotuner")
        has_autotuner = triton and any(issubclass(type(each), triton.Autotuner) for each in gc.get_objects())
        return bool(torch.backends.cudnn.benchmark or has_autotuner)

    def observe(self, instance: Instance) -> Observation:
        instance.prepare()
        with uncompiled(), _without_fast_path(), ProductCounter(on_cuda=self._on_cuda) as counter:
            if isinstance(instance.trainer, TorchTrainer):
                instance.trainer.forward_and_backward(instance.take_arguments())
                by_type = dict(counter.flops)  # The policy does not bind an optimizer's own products, such as Muon's.
                instance.trainer.update()
            else:
                instance.run()
                by_type = dict(counter.flops)
        self.backend.drain()
        other_streams = counter.streams - {torch.cuda.current_stream().cuda_stream} if self._on_cuda else ()
        return Observation(counter.flops.total(), by_type, bool(other_streams))

    def list_ops(self, instance: Instance) -> list[str]:
        instance.prepare()
        # A graph break changes no op, but it does change the number of graphs.
        return [*list_ops(instance.run), f"{_compiled_graphs() - self._graphs_before} compiled graphs"]

    def module_paths(self, code: Any) -> dict[int, str]:
        """A model's own path is the name of its class. Several models' paths start with their keys or classes."""
        parts = code.items() if isinstance(code, Mapping) else [("", getattr(code, "__self__", code))]
        models = [(str(key), model) for key, part in parts for model in held_by(part, torch.nn.Module)]
        paths = {}
        for key, compiled_or_not in models:
            model = getattr(compiled_or_not, "_orig_mod", compiled_or_not)
            name = key or type(model).__name__
            for path, module in model.named_modules(prefix=name if len(models) > 1 else ""):
                paths[id(module)] = path.replace("._orig_mod", "") or name
        return paths

    def bytes_in_use(self) -> int:
        return torch.cuda.memory_allocated() if self._on_cuda else bytes_of_live_tensors()

    def peak_memory(self, instance: Instance) -> int | None:
        def settle() -> None:
            instance.result = None
            instance.prepare()

        if self.backend.hardware == "cpu":
            return peak_on_cpu(instance.run, settle)
        if not self._on_cuda:
            return None
        settle()
        torch.cuda.reset_peak_memory_stats()
        instance.run()
        return torch.cuda.max_memory_allocated()

    def _device_of(self, setting: Setting) -> torch.device:
        return torch.device("cpu") if setting.on_host else self.backend.device

    def _with_autocast(self, function: Callable[..., Any], setting: Setting) -> Callable[..., Any]:
        dtype = self.mixed_dtype(setting)
        return torch.autocast(self._device_of(setting).type, getattr(torch, dtype))(function) if dtype else function


class _UnfusedDropout(torch.overrides.TorchFunctionMode):
    """Keeps attention with dropout out of the fused kernels, which draw their own random numbers."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_attention = function is torch.nn.functional.scaled_dot_product_attention
        has_dropout = is_attention and (args[4] if len(args) > 4 else kwargs.get("dropout_p"))
        # Other attention is called from within this function, where the mode cannot see it.
        is_multi_head = function is torch.nn.functional.multi_head_attention_forward
        with sdpa_kernel(SDPBackend.MATH) if has_dropout or is_multi_head else contextlib.nullcontext():
            return function(*args, **kwargs)


def _moved(module: torch.nn.Module, device: torch.device, dtype: torch.dtype) -> torch.nn.Module:
    """Move the module and convert its tensors, but for those that converting would spoil."""
    spared = [
        (part, name, tensor.data)
        for part in module.modules()
        for name, tensor in chain(part.named_parameters(recurse=False), part.named_buffers(recurse=False))
        if tensor.is_complex() or _is_rotary_frequency(part, name)
    ]
    # A blocking copy converts on the host, where the threads of workers that load side by side would fight for cores.
    module = module.to(device, dtype, non_blocking=device.type == "cuda")
    for part, name, data in spared:
        getattr(part, name).data = data.to(device, torch.promote_types(data.dtype, dtype))
    return module


def _is_rotary_frequency(module: torch.nn.Module, name: str) -> bool:
    """Return whether transformers keeps this tensor in float32, as distant positions need its precision."""
    return name.endswith("inv_freq") and type(module).__module__.startswith("transformers")


def _compiled_graphs() -> int:
    utils = sys.modules.get("torch._dynamo.utils")
    return utils.counters["stats"]["unique_graphs"] if utils else 0


@contextlib.contextmanager
def _without_fast_path() -> Iterator[None]:
    """Keep torch's own transformer layers from running as one op, whose products cannot be seen."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


FRAMEWORK = TorchFramework
