"""CuPy: cuBLAS for products, and small kernels for the rest."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupy_backends.cuda.libs import cublas

from rlxbench._ops import Ops, Tensor
from rlxbench._policy import Policy
from rlxbench.backends import _cuda
from rlxbench.backends._base import ArrayBackend, Unsupported, expect_probe

_CUDA_TYPES = {"float32": 0, "float16": 2, "bfloat16": 14}  # cudaDataType_t
_COMPUTE_DEFAULT, _COMPUTE_TF32 = 1, 7  # CuPy's own codes, which it does not export

_gelu = cupy.ElementwiseKernel("T x", "T y", "float v = x; y = T(v * normcdff(v))", "gelu")

# One warp a row. CuPy's own reductions would take a launch and a pass over memory for each step.
_ROW_KERNELS = r"""
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#define EACH(i) for (int i = threadIdx.x; i < n; i += 32)
#define ROW long long row = 1LL * blockIdx.x * blockDim.y + threadIdx.y; if (row >= rows) return; \
    x += row * n; y += row * n;

__device__ float warp_sum(float v) {
    for (int step = 16; step; step /= 2) v += __shfl_xor_sync(~0u, v, step);
    return v;
}

template <class In, class Out>
__global__ void softmax(const In* x, Out* y, int rows, int n) {
    ROW
    float top = -3.4e38f, total = 0;
    EACH(i) top = fmaxf(top, float(x[i]));
    for (int step = 16; step; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
    EACH(i) total += expf(float(x[i]) - top);
    total = warp_sum(total);
    EACH(i) y[i] = Out(expf(float(x[i]) - top) / total);
}

template <class In, class Out>
__global__ void layer_norm(const In* x, Out* y, int rows, int n, const In* scale, const In* shift, float eps) {
    ROW
    float mean = 0, variance = 0;
    EACH(i) mean += float(x[i]);
    mean = warp_sum(mean) / n;
    EACH(i) variance += (float(x[i]) - mean) * (float(x[i]) - mean);
    float gain = rsqrtf(warp_sum(variance) / n + eps);
    EACH(i) y[i] = Out((float(x[i]) - mean) * gain * float(scale[i]) + float(shift[i]));
}
"""
_C_TYPES = {"float32": "float", "float16": "__half", "bfloat16": "__nv_bfloat16"}

_stall = cupy.RawKernel(
    'extern "C" __global__ void stall(long long cycles) '
    "{ for (long long start = clock64(); clock64() - start < cycles;); }",
    "stall",
)


@cache
def _row_kernel(name: str, source: np.dtype, target: np.dtype) -> Any:
    name = f"{name}<{_C_TYPES[source.name]}, {_C_TYPES[target.name]}>"
    return cupy.RawModule(code=_ROW_KERNELS, name_expressions=[name]).get_function(name)


def _by_rows(name: str, x: Tensor, dtype: np.dtype, *arguments: Any) -> Tensor:
    out, n = cupy.empty(x.shape, dtype), x.shape[-1]
    rows = x.size // n
    launch = _row_kernel(name, x.dtype, dtype)
    launch((-(-rows // 4),), (32, 4), (cupy.ascontiguousarray(x), out, np.int32(rows), np.int32(n), *arguments))
    return out


def _dtype(name: str) -> np.dtype:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise Unsupported("CuPy needs the ml_dtypes package for bfloat16") from None
    return np.dtype(ml_dtypes.bfloat16)


class CupyOps:
    def __init__(self, policy: Policy) -> None:
        self._storage = _dtype(policy.storage)
        self._operand = _dtype(policy.operand)
        self._types = _CUDA_TYPES[policy.operand], _CUDA_TYPES[policy.storage]
        tf32 = policy is Policy.TF32
        self._compute = cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if tf32 else cublas.CUBLAS_COMPUTE_32F

    def _batched(self, a: Tensor, b: Tensor, *, transpose_b: bool = False, scale: float = 1.0) -> Tensor:
        """scale · a · b over leading axes. `cupy.matmul` does these in plain float32, whatever the policy."""
        a, b = (x.astype(self._operand, order="C", copy=False) for x in (a, b))
        (m, k), n = a.shape[-2:], b.shape[-2 if transpose_b else -1]
        out = cupy.empty((*a.shape[:-1], n), self._storage)
        alpha, beta = np.array(scale, np.float32), np.array(0, np.float32)
        operand, storage = self._types
        # cuBLAS is column-major, so this asks for outᵀ = bᵀ · aᵀ.
        cublas.gemmStridedBatchedEx(
            cupy.cuda.device.get_cublas_handle(), int(transpose_b), 0, n, m, k, alpha.ctypes.data,
            b.data.ptr, operand, b.shape[-1], k * n,
            a.data.ptr, operand, k, m * k, beta.ctypes.data,
            out.data.ptr, storage, n, m * n,
            a.size // (m * k), self._compute, cublas.CUBLAS_GEMM_DEFAULT,
        )  # fmt: skip
        return out

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def gelu(self, x: Tensor) -> Tensor:
        return _gelu(x)

    def matmul(self, x: Tensor, w: Tensor) -> Tensor:
        x, w = x.astype(self._operand, copy=False), w.astype(self._operand, copy=False)
        return cupy.matmul(x, w).astype(self._storage, copy=False)

    def linear(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        out = self.matmul(x, w)
        out += b
        return out

    def layer_norm(self, x: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
        return _by_rows("layer_norm", x, x.dtype, scale, shift, np.float32(eps))

    def attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = self._batched(q, k, transpose_b=True, scale=1 / math.sqrt(q.shape[-1]))
        return self._batched(_by_rows("softmax", scores, self._operand), v)

    def split_heads(self, x: Tensor, batch: int, heads: int) -> Tensor:
        return x.reshape(batch, -1, heads, x.shape[-1] // heads).swapaxes(1, 2)

    def merge_heads(self, x: Tensor) -> Tensor:
        return x.swapaxes(1, 2).reshape(-1, x.shape[1] * x.shape[3])


class CupyBackend(ArrayBackend):
    def start(self) -> None:
        ones = cupy.ones((8, 8), np.float32)
        expect_probe(float((ones @ ones).sum()))

    def describe(self) -> dict[str, str]:
        name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"]
        return {"device": name.decode(), "driver": _cuda.driver_version()}

    def ops(self, policy: Policy) -> Ops:
        if policy in (Policy.TF32, Policy.BF16) and int(cupy.cuda.Device().compute_capability) < 80:
            raise Unsupported(f"{policy} needs compute capability 8.0")
        # The documented switch, CUPY_TF32, is read once a process.
        cupy._core.set_compute_type(np.float32, _COMPUTE_TF32 if policy is Policy.TF32 else _COMPUTE_DEFAULT)
        return CupyOps(policy)

    def upload(self, array: np.ndarray, dtype: str) -> Tensor:
        return cupy.asarray(array).astype(_dtype(dtype), copy=False)

    def download(self, tensor: Tensor) -> np.ndarray:
        return (tensor.astype(np.float32) if tensor.dtype.name == "bfloat16" else tensor).get()

    def device_times(self, launch: Callable[[], Any], count: int) -> list[float] | None:
        return _cuda.event_times(
            launch,
            count,
            start=cupy.cuda.Event(),
            end=cupy.cuda.Event(),
            stall=lambda cycles: _stall((1,), (1,), (np.int64(cycles),)),
            has_passed=lambda event: event.done,
            milliseconds=cupy.cuda.get_elapsed_time,
        )

    def drain(self) -> None:
        cupy.cuda.runtime.deviceSynchronize()

    def release(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()


BACKEND = CupyBackend
