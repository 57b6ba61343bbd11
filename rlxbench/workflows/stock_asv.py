"""Running stock asv in a project, for what only it can do: plain asv benchmarks, and its own site."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from rlxbench.measure.system import Reaper
from rlxbench.project.build import fingerprint
from rlxbench.project.project import Project


def run_asv(
    project: Project,
    arguments: Sequence[str],
    *,
    stdin: str = "",
    variables: Mapping[str, str] | None = None,
    is_quiet: bool = False,
) -> subprocess.CompletedProcess[str]:
    """Run an asv command and wait for it. If it `is_quiet`, its output is returned and not shown.

    asv stays in this process's group, so that Ctrl-Z pauses it and it may write to the terminal.
    """
    command = [sys.executable, "-P", "-m", "asv", *arguments]
    process = subprocess.Popen(
        command,
        cwd=project.folder,
        env={**os.environ, fingerprint.VARIABLE: fingerprint.build_fingerprint(), **(variables or {})},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE if is_quiet else None,
        stderr=subprocess.STDOUT if is_quiet else None,
        text=True,
        errors="replace",
    )
    reaper = Reaper(process=process.pid)
    try:
        output, _ = process.communicate(stdin)
    except KeyboardInterrupt:
        # `communicate` has waited a moment already, which is enough if the terminal has interrupted asv too.
        process.send_signal(signal.SIGINT)
        process.communicate()
        raise
    finally:
        process.kill()
        reaper.dismiss()
    return subprocess.CompletedProcess(command, process.returncode, output)
