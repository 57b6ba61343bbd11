"""The optimizer step for NumPy.

NumPy cannot fuse ops, so Adam makes about a dozen passes over its arrays. Updating one block at a time, in place,
keeps those passes in cache. On 8 Mi elements, that is four times as fast as the whole-array formula.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from rlxbench.core.ops import Rule

_BLOCK_ELEMENTS = 1 << 15  # Five float32 arrays of this size fit in a 1 MB cache.
# Chosen by hand. With smaller blocks, threads would spend their time handing over the interpreter's lock.
_THREADED_BLOCK_ELEMENTS = 4 * _BLOCK_ELEMENTS


class BlockedOptimizer:
    """An optimizer that updates its parameter in place, block by block, on one thread or several.

    The moments are kept as plain decayed sums, without their factors of 1 − β. That saves one pass per moment.
    """

    def __init__(self, rule: Rule, param: np.ndarray, threads: int) -> None:
        self._rule = rule
        self._param = param
        self._steps = 0
        self._moments = [np.zeros_like(param) for _ in range(2 if rule.kind == "adam" else 1)]
        if threads == 1:
            self._block_size = _BLOCK_ELEMENTS
        else:
            self._block_size = min(_THREADED_BLOCK_ELEMENTS, math.ceil(param.size / threads))
        starts = range(0, param.size, self._block_size)
        self._starts_by_thread = [starts[thread::threads] for thread in range(min(threads, len(starts)))]
        # Each thread has one row for temporary values. In float64, it also has rows for copies of the gradient, the
        # parameter and each moment.
        scratch_rows = 3 + len(self._moments) if rule.is_wide else 1
        dtype = np.float64 if rule.is_wide else np.float32
        self._scratch = [np.empty((scratch_rows, self._block_size), dtype) for _ in self._starts_by_thread]
        self._pool = ThreadPoolExecutor(max(1, len(self._starts_by_thread) - 1))

    def step(self, grad: np.ndarray) -> np.ndarray:
        """Update the parameter and return it. The calling thread does the work of thread 0."""
        self._steps += 1
        threads = range(1, len(self._starts_by_thread))
        futures = [self._pool.submit(self._update_blocks, thread, grad) for thread in threads]
        self._update_blocks(0, grad)
        for future in futures:
            future.result()
        return self._param

    def _update_blocks(self, thread: int, grad: np.ndarray) -> None:
        """Update the blocks that belong to one thread."""
        update = getattr(self, f"_{self._rule.kind}")
        for start in self._starts_by_thread[thread]:
            blocks = [array[start : start + self._block_size] for array in (grad, self._param, *self._moments)]
            temporary, *float64_copies = self._scratch[thread][:, : len(blocks[0])]  # no copies in float32
            for copy, block in zip(float64_copies, blocks, strict=False):
                copy[...] = block
            update(temporary, *(float64_copies or blocks))
            for copy, block in zip(float64_copies[1:], blocks[1:], strict=False):  # all but the gradient
                block[...] = copy

    # Each of these updates one block in place, given a temporary t, the gradient g, the parameter p and the moments.

    def _adam(self, t: np.ndarray, g: np.ndarray, p: np.ndarray, m: np.ndarray, v: np.ndarray) -> None:
        rule = self._rule
        # These restore the factors of 1 − β and apply the bias correction.
        m_scale = (1 - rule.beta1) / (1 - rule.beta1**self._steps)
        sqrt_v_scale = math.sqrt((1 - rule.beta2) / (1 - rule.beta2**self._steps))
        m *= rule.beta1
        m += g
        v *= rule.beta2
        v += np.square(g, out=t)
        np.sqrt(v, out=t)
        t += rule.eps / sqrt_v_scale
        np.divide(m, t, out=t)
        t *= rule.rate * m_scale / sqrt_v_scale
        if rule.decay:
            p *= 1 - rule.rate * rule.decay
        p -= t

    def _sgd(self, t: np.ndarray, g: np.ndarray, p: np.ndarray, m: np.ndarray) -> None:
        m *= self._rule.beta1
        m += g
        p -= np.multiply(m, self._rule.rate, out=t)

    def _lion(self, t: np.ndarray, g: np.ndarray, p: np.ndarray, m: np.ndarray) -> None:
        rule = self._rule
        # This is Lion's β₁·m + (1 − β₁)·g divided by 1 − β₁, which has the same sign.
        np.multiply(m, rule.beta1 * (1 - rule.beta2) / (1 - rule.beta1), out=t)
        t += g
        np.sign(t, out=t)
        t *= rule.rate
        p -= t
        m *= rule.beta2
        m += g
