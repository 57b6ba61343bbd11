"""Text files as people save them: in UTF-8 or UTF-16, with or without a byte order mark, and with any line endings.

Every file that a user wrote is decoded here. The standard library tells the encoding from the first four bytes.
"""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

from rlxbench.core.errors import UsageError

_BATCH_CHARACTERS = 1 << 20
_LINE_ENDING = re.compile(r"\r\n|\r|\n")


def read_text(path: Path, *, errors: str = "strict") -> str:
    """Return the text of a user's file, with each line ending as a line feed, or raise `UsageError`."""
    try:
        text = decode(path.read_bytes(), errors)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    return _LINE_ENDING.sub("\n", text)


def read_lines_in_batches(path: Path) -> Iterator[list[str]]:
    """Yield the lines of a program's output, which may be larger than memory, about a megabyte at a time."""
    with path.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))
    with path.open(encoding=encoding, errors="replace") as file:
        while batch := file.read(_BATCH_CHARACTERS):
            yield (batch + file.readline(_BATCH_CHARACTERS)).splitlines()


def encode_like(original: bytes, text: str) -> bytes:
    """Return `text` with the encoding, byte order mark and line endings of `original`, which must hold some text.

    Each line gets the ending of the original's line of that number, and further lines get the ending of its last.
    """
    own_endings = _LINE_ENDING.findall(decode(original)) or ["\n"]
    endings = itertools.chain(own_endings, itertools.repeat(own_endings[-1]))
    text = _LINE_ENDING.sub(lambda _: next(endings), text)
    # A codec that writes a mark uses this machine's byte order. The codec of the bytes after the mark has the file's.
    mark_length = len("".encode(json.detect_encoding(original)))
    return original[:mark_length] + text.encode(json.detect_encoding(original[mark_length:]))


def decode(data: bytes, errors: str = "strict") -> str:
    """Return the text of a user's file from its bytes, with its own line endings."""
    return data.decode(json.detect_encoding(data), errors)
