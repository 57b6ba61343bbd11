"""PyTorch, eager, on the CPU, CUDA, ROCm and Apple's MPS."""

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from rlxbench._ops import Ops, Tensor
from rlxbench._policy import Policy
from rlxbench.backends import _cuda
from rlxbench.backends._base import Absent, ArrayBackend, Unsupported, Unusable, expect_probe


class TorchOps:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def _product(self, function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
        if self._policy is Policy.MIXED:
            return function(*(operand.half() for operand in operands)).float()
        return function(*operands)

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def gelu(self, x: Tensor) -> Tensor:
        return functional.gelu(x)

    def matmul(self, x: Tensor, w: Tensor) -> Tensor:
        return self._product(torch.mm, x, w)

    def linear(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return self._product(torch.addmm, b, x, w)

    def layer_norm(self, x: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], scale, shift, eps)

    def attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if self._policy is Policy.TF32:
            # The fused float32 kernel ignores the TF32 switch, and would give an f32 figure.
            return torch.softmax((q / math.sqrt(q.shape[-1])) @ k.mT, dim=-1) @ v
        return self._product(functional.scaled_dot_product_attention, q, k, v)

    def split_heads(self, x: Tensor, batch: int, heads: int) -> Tensor:
        return x.view(batch, -1, heads, x.shape[-1] // heads).transpose(1, 2)

    def merge_heads(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2).reshape(-1, x.shape[1] * x.shape[3])


class TorchBackend(ArrayBackend):
    def start(self) -> None:
        built = {
            "cpu": True,
            "cuda": torch.version.cuda is not None,
            "rocm": torch.version.hip is not None,
            "mps": torch.backends.mps.is_built(),
        }
        if not built[self.hardware]:
            raise Absent(f"torch {torch.__version__} is not built for {self.hardware}")
        if self.hardware == "rocm":
            os.environ["HIPBLASLT_ALLOW_TF32"] = "1"  # Up to torch 2.9, the TF32 switch does nothing without it.
        # ROCm calls itself "cuda".
        self._device = torch.device("cuda" if self.hardware == "rocm" else self.hardware)
        self._module = getattr(torch, self._device.type)
        if self.hardware == "mps" and not torch.backends.mps.is_available():
            raise Unusable("torch is built for mps, but this Mac or its macOS does not offer it")
        ones = torch.ones(8, 8, device=self._device)
        expect_probe((ones @ ones).sum().item())

    def describe(self) -> dict[str, str]:
        if self._device.type != "cuda":
            return {"threads": str(torch.get_num_threads())}
        driver = _cuda.driver_version() if self.hardware == "cuda" else f"HIP {torch.version.hip}"
        return {"device": torch.cuda.get_device_name(), "driver": driver}

    def ops(self, policy: Policy) -> Ops:
        cuda = self._device.type == "cuda"
        if policy is Policy.TF32 and not (cuda and torch.cuda.is_tf32_supported()):
            raise Unsupported("this device has no TF32 units")
        if policy is Policy.BF16 and cuda and not torch.cuda.is_bf16_supported(including_emulation=False):
            raise Unsupported("this GPU has no bfloat16 units")
        if policy is Policy.BF16 and self.hardware == "mps" and not torch.backends.mps.is_macos_or_newer(14, 0):
            raise Unsupported("bfloat16 on mps needs macOS 14")
        # Mixing these two with the newer `fp32_precision` switches can raise.
        torch.set_float32_matmul_precision("high" if policy is Policy.TF32 else "highest")
        torch.backends.cudnn.allow_tf32 = policy is Policy.TF32
        return TorchOps(policy)

    def upload(self, array: np.ndarray, dtype: str) -> Tensor:
        return torch.tensor(array, device=self._device).to(getattr(torch, dtype))

    def download(self, tensor: Tensor) -> np.ndarray:
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()

    def device_times(self, launch: Callable[[], Any], count: int) -> list[float] | None:
        if self._device.type != "cuda":
            return None
        return _cuda.event_times(
            launch,
            count,
            start=torch.cuda.Event(enable_timing=True),
            end=torch.cuda.Event(enable_timing=True),
            stall=torch.cuda._sleep,
            has_passed=torch.cuda.Event.query,
            milliseconds=torch.cuda.Event.elapsed_time,
        )

    def drain(self) -> None:
        self._module.synchronize()

    def release(self) -> None:
        if self.hardware != "cpu":
            self._module.empty_cache()


BACKEND = TorchBackend
