"""What the agent does for `rlxbench remote`."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from rlxbench.project.git.repository import Repository
from rlxbench.workflows.remote.messages import Workplace


def run_command(place: Workplace, command: Sequence[str], repository: str, kept: Sequence[str]) -> bytes:
    """Run `python -m COMMAND` in the project's folder, and return its exit status as text.

    `kept` names the files and folders that belong in the working tree. Any other would pass for an uncommitted change.
    """
    _remove_strays(place.folder / repository, {place.folder / name for name in kept})
    variables = os.environ | {"PYTHONUNBUFFERED": "1"}
    process = subprocess.Popen([sys.executable, "-m", *command], env=variables, stdin=subprocess.DEVNULL)
    try:
        return str(process.wait()).encode()
    except KeyboardInterrupt:
        process.wait()  # It has been interrupted too, and is tidying up.
        raise


def exit_status(value: bytes) -> int:
    """Return the exit status of `remote` for what `run_command` returned. Anything but 0 and 1 is an error."""
    return int(value) if value in (b"0", b"1") else 2


def do_nothing(place: Workplace) -> bytes:
    """Let the agent answer with the results that the rig has."""
    return b""


def _remove_strays(top: Path, kept: set[Path]) -> None:
    """Remove the files that earlier commands left in a repository's working tree, unless git ignores them."""
    listing = Repository(top, {"GIT_DIR": ".git"}).run("ls-files", "--cached", "--others", "--exclude-standard", "-z")
    for path in (top / os.fsdecode(name) for name in listing.split(b"\0")):
        if kept.isdisjoint([path, *path.parents]) and (path.is_file() or path.is_symlink()):
            path.unlink()
