"""NumPy and SciPy."""

import math

import numpy as np
import scipy.special
import threadpoolctl

from rlxbench._ops import Ops, Tensor
from rlxbench._policy import Policy
from rlxbench.backends._base import ArrayBackend, Unsupported, expect_probe


class NumpyOps:
    """Scalars here are Python floats: a NumPy float64 would promote the whole chain."""

    def __init__(self, policy: Policy) -> None:
        self._storage = np.dtype(policy.storage)
        self._operand = np.dtype(policy.operand)

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def gelu(self, x: Tensor) -> Tensor:
        out = scipy.special.ndtr(x, dtype=np.float32)
        out *= x
        return out.astype(x.dtype, copy=False)

    def matmul(self, x: Tensor, w: Tensor) -> Tensor:
        x, w = x.astype(self._operand, copy=False), w.astype(self._operand, copy=False)
        return np.matmul(x, w).astype(self._storage, copy=False)

    def linear(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        out = self.matmul(x, w)
        out += b
        return out

    def layer_norm(self, x: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
        out = x - x.mean(axis=-1, keepdims=True, dtype=np.float32)
        out /= np.sqrt(np.vecdot(out, out)[..., None] / x.shape[-1] + eps)
        out *= scale
        out += shift
        return out.astype(x.dtype, copy=False)

    def attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        weights = self.matmul(q / math.sqrt(q.shape[-1]), k.swapaxes(-1, -2))
        weights -= weights.max(axis=-1, keepdims=True)
        np.exp(weights, out=weights)
        out = self.matmul(weights, v)
        out /= weights.sum(axis=-1, keepdims=True, dtype=np.float32)
        return out

    def split_heads(self, x: Tensor, batch: int, heads: int) -> Tensor:
        return x.reshape(batch, -1, heads, x.shape[-1] // heads).swapaxes(1, 2)

    def merge_heads(self, x: Tensor) -> Tensor:
        return x.swapaxes(1, 2).reshape(-1, x.shape[1] * x.shape[3])


class NumpyBackend(ArrayBackend):
    def start(self) -> None:
        ones = np.ones((8, 8), np.float32)
        expect_probe(float((ones @ ones).sum()))

    def describe(self) -> dict[str, str]:
        pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        return {"threads": str(max(pools))} if pools else {}

    def ops(self, policy: Policy) -> Ops:
        if policy in (Policy.TF32, Policy.BF16):
            raise Unsupported(f"NumPy has no {policy} arithmetic")
        return NumpyOps(policy)

    def upload(self, array: np.ndarray, dtype: str) -> Tensor:
        # NumPy aligns to 16 bytes, so whether vector loads straddle cache lines would be luck.
        size = array.size * np.dtype(dtype).itemsize
        raw = np.empty(size + 64, np.uint8)
        start = -raw.ctypes.data % 64
        tensor = raw[start : start + size].view(dtype).reshape(array.shape)
        tensor[...] = array
        return tensor

    def download(self, tensor: Tensor) -> np.ndarray:
        return np.asarray(tensor)

    def drain(self) -> None:
        """NumPy has finished when it returns."""

    def release(self) -> None:
        """NumPy caches nothing."""


BACKEND = NumpyBackend
