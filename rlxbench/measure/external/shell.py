"""Running one of a command's shell lines to its end."""

import os
import shlex
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from rlxbench.measure import system

_LONGEST_OUTPUT = 1 << 20  # bytes that are read back, to say why it failed. Chosen by hand.
_SIGNAL_BASE = 128  # A shell adds this to the number of the signal that ended a program.


def with_paths(line: str, **paths: Path) -> str:
    """Return the line with each `{name}` as its quoted path. Other braces are the shell's."""
    for name, path in paths.items():
        for written in (f'"{{{name}}}"', f"'{{{name}}}'", f"{{{name}}}"):
            line = line.replace(written, shlex.quote(str(path)))
    return line


def run_shell(
    line: str, folder: Path, variables: Mapping[str, str], timeout: float, stdout: IO[bytes], stderr: IO[bytes]
) -> str | None:
    """Return how the line failed, or None if it did not. Raises `TimeoutError`. It leaves no process behind."""
    process = subprocess.Popen(
        line,
        shell=True,
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        process_group=0,
    )
    reaper = system.Reaper(group=process.pid)
    try:
        status = process.wait(timeout)
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    finally:
        system.kill_group(process.pid)
        process.wait()
        reaper.dismiss()
    number = -status if status < 0 else status - _SIGNAL_BASE
    if number in list(signal.Signals):
        return f"died of {signal.Signals(number).name}"
    return f"exited with {status}" if status else None


def end_of(file: IO[bytes]) -> str:
    """Return what a program has written to the file, or the end of that if it is very long."""
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), _LONGEST_OUTPUT, max(size - _LONGEST_OUTPUT, 0)).decode(errors="replace")
