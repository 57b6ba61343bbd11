"""Reading the rigs' reports from a folder of artifacts, whose names, sizes and links a fork's code may have chosen."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from rlxbench.core.errors import UsageError
from rlxbench.project.text import decode

_MAX_BYTES = 2 * 65_536  # The longest comment that GitHub takes, in UTF-16. The rest of a file is not read.
# These two were chosen by hand. With more reports, a comment would have room for little but their headings.
_MAX_REPORTS = 100
_MAX_DEPTH = 8  # folders


def read_reports(folder: Path) -> dict[str, str]:
    """Return the start of each .md file in or below the folder, by the file's name without its suffix."""
    paths = list(itertools.islice(_report_files(folder), _MAX_REPORTS + 1))
    if len(paths) > _MAX_REPORTS:
        raise UsageError(f"{folder} holds more than {_MAX_REPORTS} .md files. It should hold one for each rig.")
    return {path.stem: _read_start(path) for path in sorted(paths)}


def _report_files(folder: Path) -> Iterator[Path]:
    """Yield the regular .md files. No symbolic link is followed, since it could lead to a file with the job's token."""
    for parent, subfolders, names in os.walk(folder):
        if len(Path(parent).relative_to(folder).parts) == _MAX_DEPTH:
            subfolders.clear()
        for name in names:
            path = Path(parent, name)
            if path.suffix == ".md" and not path.is_symlink() and path.is_file():
                yield path


def _read_start(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(_MAX_BYTES), errors="replace")
    except OSError as error:
        raise UsageError(f"Cannot read {str(path)!r}: {error.strerror}.") from None
