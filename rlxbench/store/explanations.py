"""The explanations that `track` has stored for a rig's findings, in results/<rig>/explanations.jsonl."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rlxbench.core.explanation import Explanation
from rlxbench.store.journal import append_lines, parse_lines

_FILE = "explanations.jsonl"
_VERSION = 1


@dataclass(frozen=True)
class StoredExplanation:
    time: str
    since: str  # the two commits that were profiled
    until: str
    explanation: Explanation


def read_explanations(folder: Path) -> Iterator[StoredExplanation]:
    """Yield the rig's explanations, oldest first. Lines that make no sense are passed over."""
    path = folder / _FILE
    for record in parse_lines(path.read_bytes() if path.is_file() else b"").values():
        try:
            if record.get("version") == _VERSION:
                yield msgspec.convert(record, StoredExplanation)
        except msgspec.ValidationError:
            continue


def store_explanation(folder: Path, stored: StoredExplanation) -> None:
    """Append the explanation to the rig's. Raises `OSError`."""
    append_lines(folder / _FILE, [json.dumps({"version": _VERSION, **msgspec.to_builtins(stored)}).encode()])
