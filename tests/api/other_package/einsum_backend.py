"""A small backend, as another package would write it: NumPy's einsum, with no BLAS."""

import numpy as np
from scipy.special import ndtr

from rlxbench import Policy
from rlxbench.extend import ArrayBackend, PartialOps, Unsupported

UNARY = {"gelu": lambda x: x * ndtr(x), "relu": lambda x: np.maximum(x, 0)}


class EinsumOps(PartialOps):
    def matmul(self, x, w):
        return np.einsum("mk,kn->mn", x, w)

    def linear(self, x, w, b):
        return self.matmul(x, w) + b

    def unary(self, name, x):
        if name not in UNARY:
            raise Unsupported(f"einsum has no {name}")
        return UNARY[name](x)


class EinsumBackend(ArrayBackend):
    def start(self):
        np.einsum("i,i", [1.0], [1.0])

    def ops(self, policy):
        if policy is not Policy.F32:
            raise Unsupported("einsum runs only in f32")
        return EinsumOps()

    def upload(self, array, dtype):
        return array.astype(dtype)

    def download(self, tensor):
        return tensor

    def drain(self):
        """It has finished when it returns."""

    def release(self):
        """It caches nothing."""


BACKEND = EinsumBackend
