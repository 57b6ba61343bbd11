"""Running one of a command's shell lines to its end."""

import contextlib
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from rlxbench.measure import system
from rlxbench.measure.workers.pace import UNHURRIED, Pace, is_compiling

_STEP = "command"
_SIGNAL_BASE = 128  # A shell adds this to the number of the signal that ended a program.


def with_paths(line: str, **paths: Path) -> str:
    """Return the line with each `{name}` as its quoted path. Other braces are the shell's."""
    for name, path in paths.items():
        for written in (f'"{{{name}}}"', f"'{{{name}}}'", f"{{{name}}}"):
            line = line.replace(written, shlex.quote(str(path)))
    return line


def run_shell(
    line: str,
    folder: Path,
    variables: Mapping[str, str],
    timeout: float,
    stdout: IO[bytes],
    stderr: IO[bytes],
    pace: Pace = UNHURRIED,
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
    started_at = time.monotonic()
    try:
        while not _ends_within(process, min(pace.limit(_STEP), started_at + timeout - time.monotonic())):
            if time.monotonic() >= started_at + timeout:
                raise TimeoutError
            if not is_compiling(process.pid):
                return pace.give_up(_STEP)
    finally:
        system.kill_group(process.pid)
        process.wait()
        reaper.dismiss()
    status = process.returncode
    if not status:
        pace.note(_STEP, time.monotonic() - started_at)
    number = -status if status < 0 else status - _SIGNAL_BASE
    if number in list(signal.Signals):
        return f"died of {signal.Signals(number).name}"
    return f"exited with {status}" if status else None


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None
