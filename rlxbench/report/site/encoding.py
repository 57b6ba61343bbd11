"""The compact forms in which the pages get figures. `static/types.d.ts` describes all of their data."""

import base64
import math
import string
from typing import Any

import numpy as np

# These two were chosen by hand.
_SPARKLINE_RUNS = 20
_MIN_SPARKLINE_SPAN = 0.2  # The full height stands for at least about 20 %, so that a steady series looks steady.

_DIGITS = 9  # So many more than are shown that rounding twice all but never changes a shown digit
_LARGEST_FLOAT = 1e300  # JSON has no infinity.
# Between these, a float32 keeps seven digits, and every whole number.
_FLOAT32_RANGE = (float(np.finfo(np.float32).tiny), 2.0**24)


def number(value: float | None) -> float | None:
    """Return the value as JSON can hold it. NaN becomes None."""
    if value is None or math.isnan(value):
        return None
    if float(value).is_integer():
        return float(value)
    return float(f"{min(max(value, -_LARGEST_FLOAT), _LARGEST_FLOAT):.{_DIGITS}g}")


def packed(values: np.ndarray) -> str:
    """Return the values in base64, as float32 if that holds them well and otherwise as float64."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    low, high = _FLOAT32_RANGE
    fits = ((low <= sizes) & (sizes <= high)).all()
    return base64.b64encode(values.astype("<f4" if fits else "<f8").tobytes()).decode()


def sparkline(values: np.ndarray) -> str:
    """Return the latest values as one letter each, from "a" for the bottom of a small graph to "z" for its top."""
    recent = values[-_SPARKLINE_RUNS:] / (np.abs(values[-_SPARKLINE_RUNS:]).max() or 1)
    middle = (recent.max() + recent.min()) / 2
    heights = 0.5 + (recent - middle) / max(np.ptp(recent), _MIN_SPARKLINE_SPAN)
    letters = string.ascii_lowercase
    return "".join(letters[round((len(letters) - 1) * height)] for height in heights)


def without_blanks(**fields: Any) -> dict[str, Any]:
    """Return the fields that are neither None nor False. Most of a figure's are."""
    return {name: value for name, value in fields.items() if value is not None and value is not False}
