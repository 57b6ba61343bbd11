"""Whether two commits compute the same thing, and a sketch of an output that is small enough for the log.

Each stored run holds its output against its anchor's. That tells two runs apart unless both differ from the anchor,
and so a run that differs also keeps sketches. A sketch is a count sketch: the elements get random signs and are summed
into a few bins, which keeps the distance between two arrays to within about an eighth.
"""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlxbench.core.model_check import HUGE
from rlxbench.core.pattern import relative_error

_BINS = 31  # A prime, so that no column of a matrix falls into one bin.
_MOST_SKETCHES = 4  # Further outputs share the last one. Chosen by hand, to keep the log small.


@dataclass(frozen=True)
class OutputChange:
    """What came of holding one side's output against the other's."""

    how: str | None = None  # they differ. It is None if they do not, and the other fields are then too.
    sketches: tuple[str, str] | None = None  # of the other side's output, and of this one's
    limit: float | None = None  # the relative distance beyond which two outputs differ


class AnchoredOutput(NamedTuple):
    """How a stored run's output stood to its anchor's."""

    anchor: str
    edition: str | None  # of the benchmarks
    change: OutputChange


def has_output_changed(before: AnchoredOutput | None, after: AnchoredOutput | None) -> bool | None:
    """Return whether two stored runs computed different things, or None if that cannot be told."""
    if not (before and after) or before.anchor != after.anchor:
        return None
    old, new = before.change, after.change
    if not old.how:
        return bool(new.how)
    if not new.how:  # Other benchmarks may simply no longer reach what differs.
        return True if before.edition == after.edition else None
    if not (old.sketches and new.sketches and old.limit and new.limit):
        return None
    limit = max(old.limit, new.limit)
    try:
        has_anchor_moved = _are_apart(old.sketches[0], new.sketches[0], limit)
        has_moved = _are_apart(old.sketches[1], new.sketches[1], limit)
    except ValueError:  # The log is damaged.
        return None
    # The anchor's code is the same, so if its output has moved, then the inputs or a framework have.
    return None if has_anchor_moved else has_moved


def sketch(arrays: Sequence[np.ndarray]) -> str:
    """Return a digest of the arrays' shapes, and their sketches, as text."""
    rng = np.random.default_rng(0)
    bins = np.zeros((min(len(arrays), _MOST_SKETCHES), _BINS))
    for number, array in enumerate(arrays):
        values = _as_numbers(array)
        signed = values * (rng.integers(2, size=values.size, dtype=np.int8) * 2 - 1)
        bins[min(number, _MOST_SKETCHES - 1)] += np.pad(signed, (0, -signed.size % _BINS)).reshape(-1, _BINS).sum(0)
    shapes = zlib.crc32(repr([array.shape for array in arrays]).encode())
    return f"{shapes:08x}-{base64.b64encode(bins.astype('<f4').tobytes()).decode()}"


def _as_numbers(array: np.ndarray) -> np.ndarray:
    """Return the elements as real numbers. A value that masks becomes its sign, as it would drown all others."""
    flat = array.reshape(-1)
    if flat.dtype.kind in "SU":
        return np.array([zlib.crc32(repr(text).encode()) / 2**32 for text in flat.tolist()])
    values = np.concatenate([flat.real, flat.imag]) if flat.dtype.kind == "c" else flat
    values = np.nan_to_num(values.astype(np.float64))
    return np.where(np.abs(values) < HUGE, values, np.sign(values))


def _are_apart(one: str, other: str, limit: float) -> bool:
    (shapes, _, old), (other_shapes, _, new) = one.partition("-"), other.partition("-")
    if shapes != other_shapes:
        return True
    old_bins, new_bins = (np.frombuffer(base64.b64decode(text), "<f4").reshape(-1, _BINS) for text in (old, new))
    return any(relative_error(after, before) > limit for before, after in zip(old_bins, new_bins, strict=True))
