"""Files with a JSON object on each line, which are only ever appended to."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from rlxbench.core.secrets import record_without_secrets

T = TypeVar("T")


def timestamp() -> str:
    """Return the time now, in the form by which lines are sorted."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def encode_line(record: dict[str, Any]) -> bytes:
    """Return a record as a line of JSON with no secret in it."""
    text = json.dumps(record_without_secrets(record), allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    # A reason may quote a path that is not valid Unicode, and msgspec would refuse to read that line.
    return text.encode(errors="replace")


def append_lines(path: Path, lines: Iterable[bytes]) -> None:
    """Add the lines with one write, so that those of two processes do not mix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = b"".join(line + b"\n" for line in lines)
    with path.open("a+b") as file:
        size = os.fstat(file.fileno()).st_size
        # A crash may have cut the last line short, and these must not be joined to it.
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            content = b"\n" + content
        file.write(content)


def read_records(path: Path, version: int, decode: Callable[[bytes], T]) -> Iterator[T]:
    """Yield the file's records of that version, oldest first. A line that cannot be decoded is passed over."""
    for line, record in parse_lines(path.read_bytes() if path.is_file() else b"").items():
        if record.get("version") == version:
            with contextlib.suppress(msgspec.DecodeError, ValueError):  # In msgspec 0.19, the first is no ValueError.
                yield decode(line)


def parse_lines(data: bytes) -> dict[bytes, dict[str, Any]]:
    """Return each whole line with its object, oldest first. A merge may have appended older lines after newer ones."""
    records = {}
    for line in data.splitlines():
        try:
            record = json.loads(line.decode())
        except (ValueError, RecursionError):
            continue
        if isinstance(record, dict):
            records[line] = record
    return dict(sorted(records.items(), key=lambda item: str(item[1].get("time"))))
