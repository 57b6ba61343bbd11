"""Reading text files as people save them: in UTF-8, or in UTF-16 with a byte order mark, and with any line endings."""

import re
from collections.abc import Iterator
from pathlib import Path

import webencodings

from rlxbench.core.errors import UsageError

_BATCH_BYTES = 1 << 20


def decode(data: bytes, errors: str = "strict") -> str:
    """Return the text of a user's file from its bytes, with its own line endings."""
    return webencodings.decode(data, webencodings.UTF8, errors)[0]


def read_text(path: Path, *, errors: str = "strict") -> str:
    """Return the text of a user's file, with each line ending as a line feed, or raise `UsageError`."""
    try:
        return re.sub(r"\r\n?", "\n", decode(path.read_bytes(), errors))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None


def read_lines_in_batches(path: Path) -> Iterator[list[str]]:
    """Yield the lines of a program's output, which may be larger than memory, about a megabyte at a time."""
    with path.open("rb") as file:
        chunks, _ = webencodings.iter_decode(iter(lambda: file.read(_BATCH_BYTES), b""), webencodings.UTF8)
        unfinished = ""
        for chunk in chunks:
            lines = (unfinished + chunk).splitlines(keepends=True)
            unfinished = lines.pop() if len(lines) > 1 else ""  # A line that fills a whole batch is split.
            yield "".join(lines).splitlines()
        yield unfinished.splitlines()
