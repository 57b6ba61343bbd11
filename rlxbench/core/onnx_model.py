"""The base class for a pattern that times an ONNX graph on ONNX Runtime."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from rlxbench.core.errors import UsageError
from rlxbench.core.graph_inputs import (
    GraphInput,
    dimensions_of,
    format_dimensions,
    make_inputs,
    parse_dimensions,
    require_drawable,
    symbolic_dimensions,
)
from rlxbench.core.model import Model
from rlxbench.core.pattern import Draw
from rlxbench.core.policy import Policy
from rlxbench.core.series import COMPILE_TIME, GFLOPS, MEAN, P95, TIME, Series

SUFFIX = ".onnx"
GRAPH_POLICIES = (Policy.F32, Policy.TF32, Policy.F16, Policy.INT8)
"""The policies that a graph can be converted to."""


@dataclass(frozen=True)
class OnnxModel(Model):
    """A pattern for an ONNX graph. A subclass either names the `file` that each commit holds, or can `export` one.

    Its sizes set the graph's symbolic dimensions by name. Inputs that `inputs` does not supply are drawn.
    """

    backend = "ort"
    sizes: ClassVar[Mapping[str, Mapping[str, int]]] = {"default": {}}  # type: ignore[assignment]
    policies: ClassVar[tuple[Policy, ...]] = tuple(policy for policy in GRAPH_POLICIES if not policy.is_quantized)
    series: ClassVar[tuple[Series, ...]] = (TIME, GFLOPS, P95, MEAN, COMPILE_TIME)

    file: ClassVar[str | Path | None] = None  # from the top of the project's code
    # export(path) writes the graph there. It runs in a worker, once for each commit and size.
    export: ClassVar[Callable[..., Any] | None] = None

    assigned: tuple[tuple[str, int], ...] = field(default=(), kw_only=True)  # the size's dimensions
    # That of the commit's graph. The runner fills it in, as only a worker can open that graph.
    signature: tuple[GraphInput, ...] = field(default=(), kw_only=True)

    @classmethod
    def of_file(cls, name: str, path: Path, **attributes: Any) -> type[Self]:
        """Return the pattern for a file that a user has named, and that no class describes."""
        return type(name, (cls,), {"name": name, "version": 1, "file": path, "policies": GRAPH_POLICIES, **attributes})

    def build(self) -> None:
        """Do nothing, as the backend builds a session from the graph."""

    def inputs(self, draw: Draw) -> dict[str, Any]:
        """Return those inputs that are not to be drawn from the graph's signature, by name."""
        return {}

    def all_inputs(self, draw: Draw) -> dict[str, Any]:
        """Raises `UsageError` if the size or the supplied inputs do not fit the graph."""
        supplied = {name: np.asarray(value) for name, value in self.inputs(draw).items()}
        return make_inputs(self.signature, supplied, self.fitted_dimensions(supplied), draw)

    def fitted_dimensions(self, supplied: Mapping[str, np.ndarray]) -> dict[str, int]:
        """Return the value of every symbolic dimension, or raise `UsageError`."""
        if not self.signature:
            raise UsageError("The graph has no inputs, so the runtime would compute its outputs only once.")
        symbolic = symbolic_dimensions(self.signature)
        unknown = [name for name in self.dimension_values() if name not in symbolic]
        if unknown and not self.export:  # An export may fix its shapes by the size.
            choices = f"Its symbolic dimensions are: {', '.join(symbolic)}" if symbolic else "All its shapes are fixed"
            raise UsageError(f"The graph has no dimension called {unknown[0]!r}. {choices}.")
        require_drawable(self.signature, supplied)
        dimensions = dimensions_of(self.signature, supplied, self.dimension_values())
        if missing := [name for name in symbolic if name not in dimensions]:
            example = shlex.quote(format_dimensions(self.dimension_values() | dict.fromkeys(missing, 1)))
            raise UsageError(f"The graph needs a value for {' and '.join(missing)}, as in --size {example}.")
        return dimensions

    @property
    def inputs_key(self) -> str:
        return f"{self.variant} {self.assigned} {self.signature}"

    def dimension_values(self) -> dict[str, int]:
        return dict(self.assigned)

    @classmethod
    def of_shape(cls, shape: Mapping[str, int], **options: Any) -> Self:
        return cls(assigned=tuple(shape.items()), **options)

    @classmethod
    def at(cls, size: str, variant: str | None = None) -> Self:
        """Return the pattern at a named size, or at dimensions such as `batch=1,sequence=128`."""
        is_named = ("=" not in size and not size[:1].isdecimal()) or size in cls.sizes
        shape = cls.sizes[cls.resolve_size(size)] if is_named else parse_dimensions(size)
        return cls.of_shape(shape, variant=variant or cls.variants[0])
