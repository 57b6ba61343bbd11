"""Files with a JSON object on each line, which are only ever appended to."""

import json
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rlxbench.core.secrets import record_without_secrets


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
