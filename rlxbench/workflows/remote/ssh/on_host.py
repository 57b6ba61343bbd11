"""What runs on a rig for each connection: it gives the launcher a Python that has rlxbench's dependencies.

It is sent as text with the launcher, so it may use only Python 3.9's standard library.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from rlxbench.workflows.remote.launcher import HARNESS, HostError, HostFolder, locked

_OLDEST_PYTHON = (3, 11)  # that rlxbench itself runs on
_NEWER_PYTHONS = ("python3.14", "python3.13", "python3.12", "python3.11")
# A command that ssh runs reads no login profile, so its PATH may lack these. The first three are Homebrew's.
_USUAL_FOLDERS = ("/opt/homebrew/bin", "/usr/local/bin", "/home/linuxbrew/.linuxbrew/bin", "~/.local/bin")


def serve(*, mark: str, folder: str, host: str, request: str, environment: dict[str, Any] | None) -> None:
    """Serve a request, and print each message for the caller as JSON after the mark.

    With an `environment` to set up, the parcel follows on standard input. Without one, the folder is only read.
    """

    def say(**message: Any) -> None:
        print(mark + json.dumps(message), flush=True)

    copy = HostFolder(Path(folder))
    venv = _Environment(copy)
    try:
        with contextlib.ExitStack() as stack:
            if environment:
                copy.claim()
                stack.enter_context(locked(copy.private))
                say(holdings=copy.holdings())
                copy.unpack(sys.stdin.buffer)
                venv.set_up(**environment)
            connection = threading.Thread(target=_wait_for_the_connection_to_close, daemon=True)
            connection.start()
            answer = copy.run_agent(
                base64.b64decode(request),
                python=str(venv.python),
                host=host,
                variables=os.environ,
                output=None,
                raise_if_abandoned=lambda: None if connection.is_alive() else sys.exit(),
            )
        say(answer=base64.b64encode(answer).decode())
    except (HostError, OSError) as error:
        say(trouble=str(error))


def _wait_for_the_connection_to_close() -> None:
    while os.read(0, 4096):  # The end of the parcel may still be unread.
        pass


class _Environment:
    """The virtual environment in a rig's folder, which later connections reuse."""

    def __init__(self, copy: HostFolder) -> None:
        self._copy = copy
        self._venv = copy.private / "venv"
        self.python = self._venv / "bin" / "python"

    def set_up(self, *, requirements: list[str], is_python_named: bool) -> None:
        """Make sure that the environment exists, and meets the requirements."""
        stamp = self._copy.private / "installed.json"
        installed = json.loads(stamp.read_text()) if stamp.exists() and self.python.exists() else {}
        if not installed or (is_python_named and installed["python"] != sys.executable):
            print(f"Setting up {self._copy.path}", file=sys.stderr, flush=True)
            stamp.unlink(missing_ok=True)
            self._create(_suitable_python())
            installed = {"python": sys.executable, "requirements": []}
        if not set(requirements) <= set(installed["requirements"]):
            pip_install = [self.python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
            _call([*pip_install, *requirements], "install")
            draft = self._copy.private / "draft"
            draft.write_text(json.dumps({**installed, "requirements": requirements + installed["requirements"]}))
            draft.replace(stamp)

    def _create(self, base_python: str) -> None:
        """Create an environment that sees the harness and all of that Python's packages, so pip adds only the rest."""
        options = ["--clear"]
        asked_for_pip = subprocess.run([base_python, "-m", "pip", "--version"], capture_output=True, check=False)
        if asked_for_pip.returncode == 0:
            # A pip of its own would come with an old setuptools, which would hide the rig's.
            options.append("--without-pip")
        _call([base_python, "-m", "venv", *options, self._venv], "make an environment")
        print_paths = "import sys; print(*sys.path, sep='\\n')"
        paths = subprocess.check_output([base_python, "-P", "-c", print_paths], text=True)
        (site_packages,) = self._venv.glob("lib/python*/site-packages")
        (site_packages / "rlxbench-remote.pth").write_text(f"{self._copy.path / HARNESS}\n{paths}")


def _suitable_python() -> str:
    """Return this interpreter if rlxbench can run on it, or else a newer one from the PATH or a usual folder."""
    if sys.version_info >= _OLDEST_PYTHON:
        return sys.executable
    folders = [*os.get_exec_path(), *(str(Path(folder).expanduser()) for folder in _USUAL_FOLDERS)]
    candidates = [shutil.which(name, path=os.pathsep.join(folders)) for name in _NEWER_PYTHONS]
    found = [path for path in candidates if path]
    if not found:
        raise HostError("rlxbench needs Python 3.11 or later. Name one on this rig with --python HOST=PATH.")
    return found[0]


def _call(command: list[Any], purpose: str) -> None:
    """Run the command with its output on standard error, or raise "Could not PURPOSE"."""
    if subprocess.call(command, stdin=subprocess.DEVNULL, stdout=sys.stderr) != 0:
        raise HostError(f"Could not {purpose} on this rig.")
