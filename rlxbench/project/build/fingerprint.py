"""A fingerprint of the rig's part in a build. When it changes, each commit is built again.

A build can read any environment variable, so all of them count but those that are known to differ between two runs.
A variable that counts needlessly costs a build. One that is missed would let two commits differ in compiler flags.
"""

import hashlib
import os
import re
import shutil
import sys
from functools import cache
from pathlib import Path

from rlxbench.core.secrets import is_secret

_PER_RUN_VARIABLE = re.compile(
    r"""
    _?RLX | _?ASV | GIT_ | PYTEST_                                              # the tools' own
    | GITHUB_ | RUNNER_ | ACTIONS_ | CI_ | BUILDKITE | SLURM | DASK_ | INVOCATION_ | JOURNAL_  # a job's
    | SSH_ | XDG_ | DBUS_ | TMUX | STY$ | VSCODE | SUDO_ | WINDOW | DISPLAY$ | LS_COLORS$     # a session's
    | (_ | PWD | OLDPWD | SHLVL | COLUMNS | LINES | TMPDIR | MAKEFLAGS | MAKELEVEL | MFLAGS)$
    | .* (TERM | SESSION | SOCK | TTY | _ID$ | PID$ | _VISIBLE_DEVICES$)
    """,
    re.VERBOSE,
)
_COMPILERS = ("cc", "c++", "gcc", "clang", "gfortran", "nvcc", "hipcc", "rustc", "go")


@cache
def build_fingerprint() -> str:
    """Return a digest of the environment variables, the compilers and the rig's packages, which a build may link to."""
    variables = [item for item in os.environ.items() if not _PER_RUN_VARIABLE.match(item[0]) and not is_secret(item[0])]
    compilers = [Path(path).resolve() for path in map(shutil.which, _COMPILERS) if path]
    packages = {path.name for folder in sys.path for path in Path(folder).glob("*.dist-info")}
    facts = (sorted(variables), [(str(path), path.stat().st_mtime) for path in compilers], sorted(packages))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:8]
