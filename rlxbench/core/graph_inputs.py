"""An ONNX graph's signature, and making seeded inputs that fit it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlxbench.core.errors import UsageError
from rlxbench.core.pattern import Draw

_NAME_OF_A_LENGTH = re.compile(r"(^|_|seq)len(gth)?s?($|_)", re.IGNORECASE)


class GraphInput(NamedTuple):
    """One input of a graph. It passes between processes as JSON."""

    name: str
    dtype: str
    shape: Sequence[int | str] | None  # with the name of each symbolic dimension. None if even its rank is unknown.
    rows: int | None  # of the table that it indexes, as token ids do


def parse_dimensions(size: str) -> dict[str, int]:
    """Return the dimensions in a size such as `batch=1,sequence=128`, or raise `UsageError`."""
    dimensions = {}
    for assignment in size.split(","):
        name, _, value = (part.strip() for part in assignment.rpartition("="))
        if not name or not value.isdecimal() or name in dimensions:
            raise UsageError(f"{size!r} is no size of a graph. Name each dimension once, as in batch=1,sequence=128.")
        dimensions[name] = int(value)
    return dimensions


def format_dimensions(dimensions: Mapping[str, object]) -> str:
    """Return the dimensions as `parse_dimensions` takes them."""
    return ",".join(f"{name}={value}" for name, value in dimensions.items())


def symbolic_dimensions(signature: Sequence[GraphInput]) -> list[str]:
    return list(dict.fromkeys(size for each in signature for size in each.shape or () if isinstance(size, str)))


def dimensions_of(
    signature: Sequence[GraphInput], supplied: Mapping[str, np.ndarray], given: Mapping[str, int]
) -> dict[str, int]:
    """Return the given dimensions and those of the supplied inputs. Raises `UsageError` unless all fit the graph."""
    by_name = {each.name: each for each in signature}
    dimensions = dict(given)
    for name, array in supplied.items():
        if name not in by_name:
            raise UsageError(f"The graph has no input called {name!r}. Its inputs are: {', '.join(by_name)}.")
        declared = by_name[name].shape
        if declared is None:
            continue
        for size, actual in zip(declared, array.shape, strict=False):
            if isinstance(size, str):
                dimensions.setdefault(size, actual)
        expected = [dimensions.get(size, size) if isinstance(size, str) else size for size in declared]
        if list(array.shape) != expected:
            shape = ", ".join(map(str, expected))
            raise UsageError(f"The input {name} has the shape {list(array.shape)}, and the graph needs [{shape}].")
    return dimensions


def make_inputs(
    signature: Sequence[GraphInput], supplied: Mapping[str, np.ndarray], dimensions: Mapping[str, int], draw: Draw
) -> dict[str, np.ndarray]:
    """Return every input in the graph's own type, drawing those that are not supplied."""
    return {
        each.name: (supplied[each.name] if each.name in supplied else _draw(each, signature, dimensions, draw)).astype(
            each.dtype
        )
        for each in signature
    }


def require_drawable(signature: Sequence[GraphInput], supplied: Mapping[str, Any]) -> None:
    """Raise `UsageError` if an input must be supplied and is not, or is supplied in a type that does not convert."""
    for each in signature:
        if each.name not in supplied:
            if each.shape is None:
                raise UsageError(f"The graph gives no shape for its input {each.name}, so you must supply that input.")
        elif not _can_become(supplied[each.name].dtype, np.dtype(each.dtype)):
            raise UsageError(f"The input {each.name} is {supplied[each.name].dtype}, and the graph needs {each.dtype}.")


def _can_become(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    return source.kind in ("biuf" if target.kind == "f" else "biu")


def _length_told_by(declared: GraphInput, signature: Sequence[GraphInput], dimensions: Mapping[str, int]) -> int:
    """Return the size of the one dimension whose length an input such as `input_lengths` can give."""
    sizes = {dimensions[name] for name in symbolic_dimensions(signature) if name not in (declared.shape or ())}
    if len(sizes) != 1:
        raise UsageError(f"The input {declared.name} seems to be a length, so you must supply it.")
    return sizes.pop()


def _draw(
    declared: GraphInput, signature: Sequence[GraphInput], dimensions: Mapping[str, int], draw: Draw
) -> np.ndarray:
    shape = [dimensions[size] if isinstance(size, str) else size for size in declared.shape or ()]
    dtype = np.dtype(declared.dtype)
    if declared.rows:
        return np.asarray(draw.rng.integers(declared.rows, size=shape))
    if dtype.kind in "iu" and len(shape) <= 1 and _NAME_OF_A_LENGTH.search(declared.name):
        return np.full(shape, _length_told_by(declared, signature, dimensions))
    if "mask" not in declared.name.lower():
        if dtype.kind == "f":
            return np.asarray(draw.activation(*shape))
        if dtype.kind in "iu" and dtype.itemsize == 1:  # pixels, or quantised values
            return np.asarray(draw.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True))
    return np.ones(shape)  # A mask then hides nothing, and a count is valid.
