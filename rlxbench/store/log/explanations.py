"""The explanations that `track` has stored for a rig's findings, in results/<rig>/explanations.jsonl."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import msgspec

from rlxbench.core.cell import Cell
from rlxbench.core.explanation import Explanation
from rlxbench.core.secrets import record_without_secrets
from rlxbench.store.log.journal import append_lines, encode_line, parse_lines

_FILE = "explanations.jsonl"
_VERSION = 1


@dataclass(frozen=True)
class StoredExplanation:
    time: str
    since: str  # the two commits that were profiled
    until: str
    explanation: Explanation
    budget: float  # the seconds that it was given


def read_explanations(folder: Path) -> Iterator[StoredExplanation]:
    """Yield the rig's explanations, oldest first. Lines that make no sense are passed over."""
    path = folder / _FILE
    for line, record in parse_lines(path.read_bytes() if path.is_file() else b"").items():
        if record.get("version") == _VERSION:
            with contextlib.suppress(msgspec.DecodeError, ValueError):  # Unlike Python's parser, this refuses NaN.
                stored = msgspec.json.decode(line, type=StoredExplanation)
                # Release 0.2.0 stored secrets, which must not be published.
                clean = msgspec.convert(record_without_secrets(asdict(stored)), StoredExplanation)
                cell = Cell.from_json(vars(stored.explanation.cell))
                yield replace(clean, explanation=replace(clean.explanation, cell=cell))


def store_explanation(folder: Path, stored: StoredExplanation) -> None:
    """Append the explanation to the rig's. Raises `OSError`."""
    record = {"version": _VERSION, **asdict(stored)}
    record["explanation"] = asdict(stored.explanation) | {"cell": stored.explanation.cell.to_json()}
    append_lines(folder / _FILE, [encode_line(record)])
