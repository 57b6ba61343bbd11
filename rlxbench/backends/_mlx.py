"""MLX, compiled, on the CPU, Metal and CUDA."""

import math
import os
from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np

from rlxbench._ops import Ops, Tensor
from rlxbench._policy import Policy
from rlxbench.backends import _cuda
from rlxbench.backends._base import Absent, ArrayBackend, NeedsFreshProcess, Unsupported, expect_probe


class MlxOps:
    def __init__(self, policy: Policy) -> None:
        self._storage = getattr(mx, policy.storage)
        self._operand = getattr(mx, policy.operand)

    def _product(self, function: Callable[..., Tensor], *operands: Tensor, **options: float) -> Tensor:
        return function(*(x.astype(self._operand) for x in operands), **options).astype(self._storage)

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def gelu(self, x: Tensor) -> Tensor:
        return x * (1 + mx.erf(x / math.sqrt(2))) / 2

    def matmul(self, x: Tensor, w: Tensor) -> Tensor:
        return self._product(mx.matmul, x, w)

    def linear(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return self._product(mx.addmm, b, x, w)

    def layer_norm(self, x: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
        return mx.fast.layer_norm(x, scale, shift, eps)

    def attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return self._product(mx.fast.scaled_dot_product_attention, q, k, v, scale=q.shape[-1] ** -0.5)

    def split_heads(self, x: Tensor, batch: int, heads: int) -> Tensor:
        return x.reshape(batch, -1, heads, x.shape[-1] // heads).swapaxes(1, 2)

    def merge_heads(self, x: Tensor) -> Tensor:
        return x.swapaxes(1, 2).reshape(-1, x.shape[1] * x.shape[3])


class MlxBackend(ArrayBackend):
    def start(self) -> None:
        if self.hardware != "cpu" and not getattr(mx, self.hardware).is_available():
            raise Absent(f"mlx {mx.__version__} is not built for {self.hardware}")
        # MLX reads this once a process, and its default is on.
        self._tf32 = self.hardware == "cuda" and self.options.get("policy") == Policy.TF32
        os.environ["MLX_ENABLE_TF32"] = str(int(self._tf32))
        mx.set_default_device(mx.cpu if self.hardware == "cpu" else mx.gpu)
        ones = mx.ones((8, 8))
        expect_probe((ones @ ones).sum().item())

    def describe(self) -> dict[str, str]:
        if self.hardware == "cpu":
            return {}
        driver = {"driver": _cuda.driver_version()} if self.hardware == "cuda" else {}
        return {"device": str(mx.device_info()["device_name"]), **driver}

    def ops(self, policy: Policy) -> Ops:
        if policy is Policy.TF32 and self.hardware != "cuda":
            raise Unsupported("this device has no TF32 units")
        old_card = self.hardware == "cuda" and int(mx.device_info()["compute_capability_major"]) < 8
        if old_card and policy in (Policy.TF32, Policy.BF16):
            raise Unsupported(f"{policy} needs compute capability 8.0")
        if (policy is Policy.TF32) != self._tf32:
            raise NeedsFreshProcess("MLX_ENABLE_TF32 is read once a process")
        return MlxOps(policy)

    def upload(self, array: np.ndarray, dtype: str) -> Tensor:
        return mx.array(array).astype(getattr(mx, dtype))

    def download(self, tensor: Tensor) -> np.ndarray:
        return np.array(tensor.astype(mx.float32) if tensor.dtype == mx.bfloat16 else tensor)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return mx.compile(function)

    def wait(self, result: Any) -> None:
        # Each call builds a new graph. Evaluating the same arrays again would do nothing.
        mx.eval(result)

    def drain(self) -> None:
        mx.synchronize()

    def release(self) -> None:
        mx.clear_cache()


BACKEND = MlxBackend
