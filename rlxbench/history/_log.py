"""The append-only log of every measurement: what asv's one value a commit leaves out.

A rig's log is results/<rig>/log/<commit>.jsonl, a whole record on each line. docs/formats.md lists the keys.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rlxbench._cell import Cell, Outcome

UNBUILT = "the commit does not build"
_VERSION = 1
_CELL_KEYS = tuple(field.name for field in fields(Cell))
_MAYBE_TEXT = (str, type(None))
_NEEDED: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys((*_CELL_KEYS, "status", "harness", "time"), str),
    **dict.fromkeys(("cause", "reason", "fingerprint"), _MAYBE_TEXT),
    **dict.fromkeys(("figures", "environment"), dict),
    "pattern_version": int,
}


@dataclass(frozen=True)
class Origin:
    """What all the records of one run of one commit share."""

    run: str
    commit: str
    profile: str
    harness: str
    asv_environment: str


def fingerprint(environment: Mapping[str, str]) -> str | None:
    text = json.dumps(environment, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12] if environment else None


def cell_of(record: Mapping[str, Any]) -> Cell:
    return Cell(*map(record.__getitem__, _CELL_KEYS))


def append(rig_folder: Path, origin: Origin, outcome: Outcome, pattern_version: int) -> None:
    record = {
        "version": _VERSION,
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        **asdict(origin),
        **asdict(outcome.cell),
        "pattern_version": pattern_version,
        "status": outcome.status,
        "cause": outcome.cause,
        "reason": outcome.reason,
        "error": outcome.error,
        "figures": outcome.figures,
        "fingerprint": fingerprint(outcome.environment),
        "environment": outcome.environment,
    }
    line = json.dumps(record, allow_nan=False, separators=(",", ":")).encode() + b"\n"
    path = _path(rig_folder, origin.commit)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        size = os.fstat(file.fileno()).st_size
        # A crash may have cut the last line short, and this record must not share its fate.
        torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write(b"\n" + line if torn else line)


def read(rig_folder: Path, commit: str) -> Iterator[dict[str, Any]]:
    """A commit's records, oldest first, without lines that a crash cut short or a newer rlxbench wrote."""
    path = _path(rig_folder, commit)
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(record, dict) and record.get("version") == _VERSION and _is_whole(record):
            yield record


def _is_whole(record: Mapping[str, Any]) -> bool:
    return all(isinstance(record.get(key, ...), kind) for key, kind in _NEEDED.items())


def _path(rig_folder: Path, commit: str) -> Path:
    return rig_folder / "log" / f"{commit}.jsonl"
