"""The base class of all patterns, the generator of their inputs, and the default check of their outputs."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np

from rlxbench.core.errors import UsageError, choose
from rlxbench.core.ops import Execution
from rlxbench.core.policy import FLOAT_POLICIES, Policy
from rlxbench.core.series import ELEMENT_TIME, GBPS, GFLOPS, KERNEL_COLD, KERNEL_TIME, P95, PEAK_MEMORY, TIME, Series

# Chosen by hand, so that a block of float64 elements (512 KiB) stays in cache.
_ERROR_BLOCK_ELEMENTS = 1 << 16


class Draw:
    """A seeded generator of dense float32 inputs.

    Inputs are random because zeros and constants run faster than real data, and hide wrong indexing.
    """

    def __init__(self, seed: str) -> None:
        self.rng = np.random.default_rng(zlib.crc32(seed.encode()))

    def activation(self, *shape: int) -> np.ndarray:
        """Return values from N(0, 1)."""
        return self.rng.standard_normal(shape, dtype=np.float32)

    def uniform(self, low: float, high: float, *shape: int) -> np.ndarray:
        """Return values spread evenly from `low` to `high`."""
        return self.rng.random(shape, dtype=np.float32) * np.float32(high - low) + np.float32(low)

    def weight(self, fan_in: int, fan_out: int) -> np.ndarray:
        """Return a matrix from N(0, 1) / √fan_in, so that a product with it keeps its input's variance."""
        return self.activation(fan_in, fan_out) * np.float32(fan_in**-0.5)

    def bias(self, n: int) -> np.ndarray:
        """Return a vector from 0.25 · N(0, 1), which is large enough that omitting it fails under every policy."""
        return self.activation(n) * np.float32(0.25)

    def scale(self, n: int) -> np.ndarray:
        """Return a vector of gains near 1, as for LayerNorm."""
        return 1 + self.bias(n)


class Mismatch(Exception):
    """The output failed its check. `error` is its numerical error, if it has one."""

    def __init__(self, reason: str, error: float | None = None) -> None:
        super().__init__(reason)
        self.error = error


@dataclass(frozen=True)
class Terms:
    """The terms on which an output is checked."""

    policy: Policy
    limit: float  # the largest relative error that passes
    against: str  # the reference's name in messages, such as "float64"
    # What the reference gives when its weights are nudged, once for each nudge. Only a training step has these.
    nudged: Sequence[Sequence[np.ndarray]] = ()
    are_exact: bool = False  # whether neither output was rounded to the policy's type, so that no near tie excuses it

    def require(self, error: float, what: str = "the error") -> float:
        """Return the error, or raise `Mismatch` if it is too large."""
        if not np.isfinite(error):
            raise Mismatch("the output holds NaN or infinity")
        if error > self.limit:
            allowance = f"{self.policy} allows {self.limit:.3g}"
            raise Mismatch(f"{what} against {self.against} is {error:.2g}, and {allowance}", error)
        return error


@dataclass(frozen=True)
class Pattern(ABC):
    """A workload at one shape. A subclass's fields are its dimensions.

    Only `forward` comes from the commit under test. Everything else comes from the working tree, so a commit cannot
    change the inputs, the reference or the limits that judge it.
    """

    name: ClassVar[str]
    # Increase this when the work of a cell changes, so that old and new figures are never compared.
    version: ClassVar[int]
    sizes: ClassVar[Mapping[str, tuple[int, ...]]]  # named shapes, with one number per field
    aliases: ClassVar[Mapping[str, str]] = {}  # other names for sizes
    backend: ClassVar[str | None] = None  # set if the pattern runs on only one backend
    variants: ClassVar[tuple[str, ...]] = ("default",)
    policies: ClassVar[tuple[Policy, ...]] = FLOAT_POLICIES
    series: ClassVar[tuple[Series, ...]] = (TIME, GFLOPS, P95, KERNEL_TIME, KERNEL_COLD, PEAK_MEMORY)
    # By series key. Increase one when that series comes to mean something else, so that only its history splits.
    series_versions: ClassVar[Mapping[str, int]] = {}
    checked: ClassVar[bool] = True  # Only a model may switch the check of its output off.

    # forward(ops, **inputs) on a backend's tensors: the code that is timed.
    forward: ClassVar[Callable[..., Any]]
    # reference(**inputs) on float64 arrays. It shares no code with `forward`, so one bug cannot be in both.
    reference: ClassVar[Callable[..., Any]]

    # For a pattern with state: the input that changes at each step of the check, and the number of steps.
    steps: ClassVar[tuple[str, int] | None] = None
    # Whether each output element depends only on the same element of the inputs. A slice can then be checked alone.
    is_elementwise: ClassVar[bool] = False
    # Whether reports show its sizes as a grid, with the first dimension down and the second across.
    is_grid: ClassVar[bool] = False
    # Whether the reference starts from inputs that are already rounded to the policy's storage type.
    rounds_inputs: ClassVar[bool] = False

    variant: str = field(default="default", kw_only=True)
    # Whether this is the lighter call that an `OVERHEAD` series is relative to, such as a forward pass alone.
    is_baseline: bool = field(default=False, kw_only=True)

    @abstractmethod
    def inputs(self, draw: Draw) -> dict[str, Any]:
        """Return the arguments of `forward` and `reference`, by name. Only a model's may be other than arrays."""

    def all_inputs(self, draw: Draw) -> dict[str, Any]:
        """Return `inputs`, together with any that the pattern's base class makes up."""
        return self.inputs(draw)

    @property
    def flops(self) -> int | None:
        """The floating-point operations per call, for the GFLOP/s series."""
        return None

    def bytes_moved(self, policy: Policy) -> int | None:
        """Return the fewest bytes that a call must read and write, for the GB/s series."""
        return None

    @property
    def elements(self) -> int | None:
        """The elements processed per call, for the series of time per element."""
        return None

    @property
    def items_per_call(self) -> int | None:
        """The tokens, images or other items that one call processes, for a model's throughput series."""
        return None

    def restated_series(self, policy: Policy, counted_flops: int | None = None) -> dict[Series, tuple[float, int]]:
        """Return the series that restate the time in another unit, as (scale, power) in `scale * seconds ** power`.

        `counted_flops` is the framework's own count, which is used if the pattern states none.
        """
        restated = {}
        flops = self.flops or counted_flops
        if flops:
            restated[GFLOPS] = (flops / 1e9, -1)
        bytes_moved = self.bytes_moved(policy)
        if bytes_moved:
            restated[GBPS] = (bytes_moved / 1e9, -1)
        if self.elements:
            restated[ELEMENT_TIME] = (1e9 / self.elements, 1)
        return restated

    @property
    def execution(self) -> Execution:
        """Whether the backend must fuse the ops, keep them apart, or do as it usually does."""
        return Execution.USUAL

    @property
    def reads_back(self) -> bool:
        """Whether the result is copied to the host inside the timed call."""
        return False

    @property
    def is_serial(self) -> bool:
        """Whether a CPU device must use one thread."""
        return False

    @property
    def inputs_key(self) -> str:
        """Variants with equal keys have the same inputs, which are then generated only once."""
        return self.variant

    @property
    def reference_key(self) -> str:
        """Variants with equal keys and inputs have the same reference, which is then computed only once."""
        return self.variant

    @property
    def slower_variant(self) -> str | None:
        """The variant that this one should beat. Reports show the speed-up over it."""
        return None

    def varied_input(self, names: Collection[str]) -> str | None:
        """Return which of those inputs to change, so as to expose a program that remembers its answer."""
        return next(iter(names), None)

    def error_limit(self, policy: Policy) -> float:
        """Return the largest `error` that passes the check."""
        return policy.error_limit

    def error(self, outputs: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> float:
        """Return the largest relative error among the outputs, or raise `Mismatch`."""
        require_shapes(outputs, [reference.shape for reference in references])
        errors = [relative_error(output, reference) for output, reference in zip(outputs, references, strict=True)]
        return float(np.max(errors))  # Unlike Python's max, this never drops a NaN.

    def check(self, outputs: Sequence[np.ndarray], references: Sequence[np.ndarray], terms: Terms) -> float:
        """Return the error of the outputs, or raise `Mismatch`."""
        return terms.require(self.error(outputs, references))

    @property
    def shape(self) -> dict[str, int]:
        """The value of each dimension, by name. A subclass may use this name for something of its own."""
        return self.dimension_values()

    def dimension_values(self) -> dict[str, int]:
        """Return the value of each dimension, by name."""
        return {name: getattr(self, name) for name in self.dimensions()}

    @classmethod
    def dimensions(cls) -> list[str]:
        """Return the names of the dimensions, in the order that sizes give them."""
        return [each.name for each in fields(cls) if not each.kw_only]

    @classmethod
    def of_shape(cls, shape: Mapping[str, Any], **options: Any) -> Self:
        """Return the pattern that has these `dimension_values`."""
        return cls(**shape, **options)

    @classmethod
    def resolve_size(cls, name: str) -> str:
        """Return the key of `sizes` that a name or an alias stands for, or raise `UsageError`."""
        name = choose(f"size of {cls.name}", name, [*cls.sizes, *cls.aliases])
        return cls.aliases.get(name, name)

    @classmethod
    def at(cls, size: str, variant: str | None = None) -> Self:
        """Return the pattern at a named size, or at a shape such as `512x768x3072`."""
        variant = variant or cls.variants[0]
        parts = size.lower().replace("×", "x").split("x")
        if not all(part.isdecimal() for part in parts):
            return cls(*cls.sizes[cls.resolve_size(size)], variant=variant)
        shape = [int(part) for part in parts]
        if len(shape) != len(cls.dimensions()) or not all(shape):
            raise UsageError(f"A shape of {cls.name} is {' x '.join(cls.dimensions())}, each at least 1.")
        return cls(*shape, variant=variant)


def require_shapes(outputs: Sequence[np.ndarray], expected: Sequence[tuple[int, ...]]) -> None:
    """Raise `Mismatch` unless the outputs have exactly the expected shapes."""
    shapes = [output.shape for output in outputs]
    if shapes != list(expected):
        raise Mismatch(f"the output has shape {_describe_shapes(shapes)}, not {_describe_shapes(expected)}")


def _describe_shapes(shapes: Sequence[tuple[int, ...]]) -> str:
    return " and ".join(str(list(shape)) for shape in shapes) or "none"


def relative_error(output: np.ndarray, reference: np.ndarray) -> float:
    """Return ‖output − reference‖ / ‖reference‖ in the Euclidean norm.

    This avoids `np.linalg.norm`, which would wake the BLAS threads and take cores from a worker.
    """
    output = output.reshape(-1)
    reference = reference.reshape(-1)
    squared_error = 0.0
    squared_reference = 0.0
    with np.errstate(all="ignore"):
        for start in range(0, reference.size, _ERROR_BLOCK_ELEMENTS):
            block = slice(start, start + _ERROR_BLOCK_ELEMENTS)
            exact = reference[block].astype(np.result_type(reference, np.float64), copy=False)
            error = output[block] - exact
            squared_error += np.einsum("i,i", error, error.conj()).real
            squared_reference += np.einsum("i,i", exact, exact.conj()).real
        return 0.0 if squared_error == 0 else float(np.sqrt(squared_error / squared_reference))
