"""What every pattern provides."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np

from rlxbench._errors import UsageError, choose
from rlxbench._policy import Policy
from rlxbench._series import GFLOPS, KERNEL_TIME, P95, TIME, Series


class Draw:
    """Seeded, dense float32 inputs. Zeros and constants run faster than real data and hide wrong indexing."""

    def __init__(self, seed: str) -> None:
        self.rng = np.random.default_rng(zlib.crc32(seed.encode()))

    def activation(self, *shape: int) -> np.ndarray:
        return self.rng.standard_normal(shape, dtype=np.float32)

    def weight(self, fan_in: int, fan_out: int) -> np.ndarray:
        return self.activation(fan_in, fan_out) * np.float32(fan_in**-0.5)

    def bias(self, n: int) -> np.ndarray:
        """Large enough that leaving it out fails under every policy."""
        return self.activation(n) * np.float32(0.25)

    def scale(self, n: int) -> np.ndarray:
        return 1 + self.bias(n)


@dataclass(frozen=True)
class Pattern(ABC):
    """A workload at one shape. A subclass's fields are its dimensions.

    Only `forward` comes from the commit under test. The rest is the harness's, from the working tree.
    """

    name: ClassVar[str]
    # Raise it when the work that a cell stands for changes: old and new figures are then kept apart.
    version: ClassVar[int]
    sizes: ClassVar[Mapping[str, tuple[int, ...]]]
    variants: ClassVar[tuple[str, ...]] = ("default",)
    policies: ClassVar[tuple[Policy, ...]] = tuple(Policy)
    series: ClassVar[tuple[Series, ...]] = (TIME, GFLOPS, P95, KERNEL_TIME)

    # forward(ops, **inputs) on a backend's tensors: the code that is timed.
    forward: ClassVar[Callable[..., Any]]
    # reference(**inputs) on float64 arrays. It shares no code with `forward`, so one slip cannot pass both.
    reference: ClassVar[Callable[..., Any]]

    variant: str = field(default="default", kw_only=True)

    @abstractmethod
    def inputs(self, draw: Draw) -> dict[str, np.ndarray]:
        """The arguments of `forward` and `reference`, by name."""

    @property
    def flops(self) -> int | None:
        """Floating-point operations a call."""
        return None

    @property
    def bytes_moved(self) -> int | None:
        """The fewest bytes that a call can read and write."""
        return None

    def error(self, outputs: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> float:
        """The figure that is held against the policy's limit."""
        return float(np.max([relative_error(*pair) for pair in zip(outputs, references, strict=True)]))

    @property
    def shape(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in self.dimensions()}

    @classmethod
    def dimensions(cls) -> list[str]:
        return [f.name for f in fields(cls) if f.name != "variant"]

    @classmethod
    def at(cls, size: str, variant: str = "default") -> Self:
        """The pattern at a named size, or at a shape such as `512x768x3072`."""
        parts = size.lower().replace("×", "x").split("x")
        if not all(part.isdecimal() for part in parts):
            return cls(*cls.sizes[choose(f"size of {cls.name}", size, cls.sizes)], variant=variant)
        shape = [int(part) for part in parts]
        if len(shape) != len(cls.dimensions()) or not all(shape):
            raise UsageError(f"A shape of {cls.name} is {' x '.join(cls.dimensions())}, each at least 1.")
        return cls(*shape, variant=variant)


def relative_error(output: np.ndarray, reference: np.ndarray) -> float:
    """‖out − ref‖ / ‖ref‖, in blocks that stay in cache, and without waking the BLAS threads."""
    out, ref = output.reshape(-1), reference.reshape(-1)
    off = size = 0.0
    with np.errstate(all="ignore"):
        for start in range(0, ref.size, 1 << 16):
            block = slice(start, start + (1 << 16))
            off += np.square(np.abs(out[block] - ref[block])).sum()
            size += np.square(np.abs(ref[block])).sum()
        return 0.0 if off == 0 else float(np.sqrt(off / size))
