"""JAX, under `jit`, on the CPU, CUDA and TPUs."""

import math
import os
import pkgutil
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlxbench._ops import Ops, Tensor
from rlxbench._policy import Policy
from rlxbench.backends import _cuda
from rlxbench.backends._base import Absent, ArrayBackend, Unsupported, Unusable, expect_probe


class JaxOps:
    def __init__(self, policy: Policy, has_cudnn_attention: bool) -> None:
        self._storage = jnp.dtype(policy.storage)
        self._operand = jnp.dtype(policy.operand)
        self._has_cudnn_attention = has_cudnn_attention

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def gelu(self, x: Tensor) -> Tensor:
        return jax.nn.gelu(x, approximate=False)

    def matmul(self, x: Tensor, w: Tensor) -> Tensor:
        x, w = x.astype(self._operand), w.astype(self._operand)
        return jnp.matmul(x, w, preferred_element_type=self._storage)

    def linear(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return self.matmul(x, w) + b

    def layer_norm(self, x: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
        normal = jax.nn.standardize(x.astype(jnp.float32), epsilon=eps)
        return (normal * scale + shift).astype(x.dtype)

    def attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        seq, depth = q.shape[-2:]
        if self._has_cudnn_attention and self._operand.itemsize == 2 and depth in range(8, 129, 8) and seq > 1:
            q, k, v = (x.astype(self._operand).swapaxes(1, 2) for x in (q, k, v))
            out = jax.nn.dot_product_attention(q, k, v, implementation="cudnn")
            return out.swapaxes(1, 2).astype(self._storage)
        # This is what `dot_product_attention` does without cuDNN, but that refuses float16 on the CPU.
        q, k = q.astype(self._operand), k.astype(self._operand)
        scores = jnp.matmul(q, k.mT, preferred_element_type=jnp.float32) / math.sqrt(depth)
        return self.matmul(jax.nn.softmax(scores), v)

    def split_heads(self, x: Tensor, batch: int, heads: int) -> Tensor:
        return x.reshape(batch, -1, heads, x.shape[-1] // heads).swapaxes(1, 2)

    def merge_heads(self, x: Tensor) -> Tensor:
        return x.swapaxes(1, 2).reshape(-1, x.shape[1] * x.shape[3])


class _Launch:
    """Passes for a jitted function, so that JAX's profiler calls it as it is and keeps no outputs."""

    lower = trace = NotImplemented

    def __init__(self, launch: Callable[[], Any]) -> None:
        self._launch = launch

    def __call__(self) -> None:
        jax.block_until_ready(self._launch())


def _has_plugin(hardware: str) -> bool:
    if hardware == "tpu":
        return find_spec("libtpu") is not None
    spec = find_spec("jax_plugins")
    plugins = pkgutil.iter_modules(spec.submodule_search_locations) if spec else []
    return any(hardware in plugin.name for plugin in plugins)


class JaxBackend(ArrayBackend):
    def start(self) -> None:
        if self.hardware != "cpu" and not _has_plugin(self.hardware):
            raise Absent(f"jax has no {self.hardware} plugin installed")
        # By default JAX takes three quarters of the GPU's memory, and falls back to the CPU.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        jax.config.update("jax_platforms", self.hardware)
        try:
            self._device = jax.devices()[0]
        except AssertionError as error:  # how JAX reports a plugin that found no card
            raise Unusable(f"jax has a {self.hardware} plugin, but it found no device") from error
        self._ampere = self.hardware == "cuda" and float(self._device.compute_capability) >= 8
        ones = jnp.ones((8, 8))
        expect_probe(float((ones @ ones).sum()))

    def describe(self) -> dict[str, str]:
        if self.hardware == "cpu":
            return {}
        cuda = self.hardware == "cuda"
        driver = _cuda.driver_version() if cuda else self._device.client.platform_version
        return {"device": self._device.device_kind, "driver": driver}

    def ops(self, policy: Policy) -> Ops:
        if policy is Policy.TF32 and not self._ampere:
            raise Unsupported("this device has no TF32 units")
        if policy is Policy.BF16 and self.hardware == "cuda" and not self._ampere:
            raise Unsupported("this GPU has no bfloat16 units")
        if policy.operand == "float16" and self.hardware == "tpu":
            raise Unsupported("a TPU has no float16 units")
        # Left alone, a float32 product runs in TF32 on a GPU and in bfloat16 on a TPU.
        precision = {Policy.F32: "highest", Policy.TF32: "tensorfloat32"}.get(policy)
        jax.config.update("jax_default_matmul_precision", precision)
        return JaxOps(policy, has_cudnn_attention=self._ampere)

    def upload(self, array: np.ndarray, dtype: str) -> Tensor:
        return jax.device_put(array.astype(jnp.dtype(dtype)), self._device)

    def download(self, tensor: Tensor) -> np.ndarray:
        array = np.asarray(tensor)
        return array.astype(np.float32) if tensor.dtype == jnp.bfloat16 else array

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(function)

    def wait(self, result: Any) -> None:
        jax.block_until_ready(result)

    def device_times(self, launch: Callable[[], Any], count: int) -> list[float] | None:
        """JAX gives no access to its stream, so this is the sum of the kernels' times, from CUPTI."""
        if self.hardware != "cuda":
            return None
        from jax.experimental.mosaic.gpu import profiler

        _, milliseconds = profiler.measure(_Launch(launch), iterations=count)()
        return milliseconds and [time / 1e3 for time in milliseconds]

    def drain(self) -> None:
        jax.block_until_ready(jax.live_arrays())

    def release(self) -> None:
        jax.clear_caches()


BACKEND = JaxBackend
