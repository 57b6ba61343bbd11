"""The operations that patterns are written against."""

from typing import Any, Protocol

Tensor = Any
"""A backend's own array, or its stand-in for one. A pattern only passes it from one op to the next."""


class Ops(Protocol):
    """One backend's operations under one policy.

    Ops are pure, and shapes are fixed for a cell. So a backend may run them at once, trace them for a
    compiler, or record them, fuse them and replay the plan.
    """

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        """a + b, of one shape."""

    def gelu(self, x: Tensor) -> Tensor:
        """The erf form."""

    def matmul(self, x: Tensor, w: Tensor) -> Tensor:
        """x[m, k] · w[k, n]."""

    def linear(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        """x[m, k] · w[k, n] + b[n]."""

    def layer_norm(self, x: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
        """Normalise each row of x[m, n], then apply scale[n] and shift[n]."""

    def attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """softmax(q·kᵀ/√d)·v on [batch, heads, S, d], with no mask."""

    def split_heads(self, x: Tensor, batch: int, heads: int) -> Tensor:
        """[batch·S, heads·d] as [batch, heads, S, d]."""

    def merge_heads(self, x: Tensor) -> Tensor:
        """[batch, heads, S, d] as [batch·S, heads·d]."""
