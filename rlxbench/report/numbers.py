"""Figures, counts and long texts as people read them."""

import math
import re
from collections.abc import Sequence

from rlxbench.core.secrets import without_secrets
from rlxbench.core.units import is_rate, is_time
from rlxbench.core.verdict import factor_of

_TIME_UNITS = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
_ENERGY_UNITS = ((1, "J"), (1e-3, "mJ"), (1e-6, "µJ"))
_SIZE_UNITS = ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
_COUNT_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""))
_PREFIXED_UNIT = re.compile(r"[kKMGTP]i?[A-Z]")  # such as GFLOP/s and MiB/s
_LONGEST_TEXT = 300  # characters. Chosen by hand, to keep a report short.
_LARGE_FACTOR = 2  # A change of this size is told as a factor. Nobody can picture +7615 %.
_ROUNDS_TO_ONE = 0.9995  # at three digits, so that a time is shown as "1.00 ms" and never as "1000 µs"


def significant(value: float, digits: int = 3) -> str:
    """Return the value rounded to that many digits, with no exponent. A large number keeps all of its whole part."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    rounded = float(f"{value:.{digits}g}")
    magnitude = math.floor(math.log10(abs(rounded)))
    decimals = max(0, digits - 1 - magnitude)
    return f"{value:.{decimals}f}"


def duration(seconds: float) -> str:
    """Return a time in the unit that suits it, such as "1.25 ms"."""
    return _scaled(seconds, _TIME_UNITS)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 cell" or "3 cells"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def describe_change(change: float, unit: str = "seconds") -> str:
    """Return a relative change in a cost, such as "+12.5 %", or "2.3× slower" if it is large."""
    if not _is_large(change):
        return f"{100 * change:+.1f} %"
    return f"{_as_factor(change)} {directions_of(unit)[change < 0]}"


def has_size(before: float | None, after: float | None) -> bool:
    """Return whether the change between them has a size. One from, to or across zero has only a direction."""
    return before is None or after is None or before == after or min(before, after) > 0


def describe_change_between(before: float | None, after: float | None, change: float, unit: str) -> str:
    return describe_change(change, unit) if has_size(before, after) else directions_of(unit)[change < 0]


def describe_interval(interval: tuple[float, float], unit: str = "seconds") -> str:
    """Return an interval of such changes, such as "-1.0 % to +2.5 %" or "1.9× to 2.5× slower"."""
    near, far = sorted(interval, key=abs)
    if near * far > 0 and _is_large(far) and _as_factor(near) != "1.0×":
        return f"{_as_factor(near)} to {describe_change(far, unit)}"
    return " to ".join(describe_change(end, unit) for end in interval)


def directions_of(unit: str) -> tuple[str, str]:
    """Return the words for a change for the worse and for the better. A rate has the same as its time."""
    if is_time(unit) or is_rate(unit) or unit == "ratio":
        return "slower", "faster"
    return ("larger", "smaller") if unit in ("bytes", "joules") else ("higher", "lower")


def _is_large(change: float) -> bool:
    return change > -1 and factor_of(change) >= _LARGE_FACTOR


def _as_factor(change: float) -> str:
    return f"{significant(factor_of(change), 2)}×"


def times(factor: float) -> str:
    """Return a factor, such as "1.25×"."""
    return f"{significant(factor)}×"


def figure(value: float, unit: str, *, with_unit: bool = False) -> str:
    """Return a series' value. A time, an energy or a size in bytes always has a unit that suits it."""
    if unit == "seconds":
        return duration(value)
    if unit == "joules":
        return _scaled(value, _ENERGY_UNITS)
    if unit == "bytes":
        return _scaled(value, _SIZE_UNITS)
    if is_rate(unit) and not unit.isalpha() and not _PREFIXED_UNIT.match(unit):
        text = _scaled(value, _COUNT_PREFIXES)
    else:
        text = str(value) if isinstance(value, int) else significant(value)
    # A user wrote the unit, and it must stay on its line.
    return " ".join([text, *unit.split()]) if with_unit else text


def _scaled(value: float, units: Sequence[tuple[float, str]]) -> str:
    """Return the value in the first of the units that it fills, or else in the last, such as "12.3 k"."""
    scale, unit = next((each for each in units if value >= _ROUNDS_TO_ONE * each[0]), units[-1])
    return f"{significant(value / scale)} {unit}".rstrip()


def shorten(text: str, longest: int = _LONGEST_TEXT) -> str:
    """Return the text in at most `longest` characters, ending in an ellipsis if it was cut."""
    text = without_secrets(text)
    return text if len(text) <= longest else text[: longest - 1] + "…"
