"""Reading JSON files that anyone may have written, within limits."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

# Chosen by hand, far beyond any real result file. They keep a damaged one from exhausting the memory or the stack.
_MOST_BYTES = 64 << 20
_MOST_LEVELS = 32
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


class Damaged(Exception):
    """What is wrong with a file, without its name."""


def load_object(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file. Raises `Damaged`."""
    try:
        if not path.is_file():
            raise Damaged("it is not a plain file")
        if path.stat().st_size > _MOST_BYTES:
            raise Damaged(f"it is over the limit of {_MOST_BYTES >> 20} MiB")
        return parse_object(path.read_bytes())
    except OSError as error:
        raise Damaged(f"it cannot be read: {error.strerror}") from None


def parse_object(data: bytes) -> dict[str, Any]:
    """Return the JSON object in those bytes. Raises `Damaged`."""
    if _depth(data) > _MOST_LEVELS:
        raise Damaged(f"it is nested past the limit of {_MOST_LEVELS} levels")
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Damaged(f"it is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise Damaged("it does not hold a JSON object")
    return parsed


def _depth(data: bytes) -> int:
    """Return how deeply the JSON is nested, without parsing it."""
    without_escapes = re.sub(rb"\\.", b"", data)
    marks = np.frombuffer(without_escapes.translate(None, _NOT_STRUCTURE), np.uint8)
    is_quote = marks == ord('"')
    is_in_a_string = np.logical_xor.accumulate(is_quote)
    brackets = marks[~is_in_a_string & ~is_quote]
    is_opening = (brackets == ord("[")) | (brackets == ord("{"))
    steps = np.where(is_opening, np.int8(1), np.int8(-1))
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))
