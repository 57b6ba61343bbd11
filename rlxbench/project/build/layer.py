"""Layers: virtual environments that see the rig's packages, and keep whatever is installed into them to themselves."""

import shutil
import sys
import sysconfig
import venv
from pathlib import Path

from rlxbench.core.files import WORKING_TREE, write_atomically

FIRST_FOLDERS = "_RLXBENCH_FIRST_FOLDERS"
"""A variable with the folders that go first on the path of a layer's Python. asv removes PYTHONPATH."""

_PTH_FILE = "rlxbench-rig.pth"
_PTH_LINE = f"import os, sys; sys.path[:0] = filter(None, os.environ.get({FIRST_FOLDERS!r}, '').split(os.pathsep))"
_PIP = '#!/bin/sh\nexec "$(dirname "$0")/python" -m pip "$@"\n'


def make_layer(folder: Path) -> None:
    """Make a layer. It gets a `pip` of its own, since the rig's would install into the rig."""
    venv.create(folder, symlinks=True)
    for name in ("pip", "pip3"):
        (folder / "bin" / name).write_text(_PIP, encoding="ascii")
        (folder / "bin" / name).chmod(0o755)
    point_at_rig(folder)


def point_at_rig(folder: Path) -> None:
    """Let the layer import the rig's current packages, with the harness first."""
    paths = [WORKING_TREE, *(Path(entry).absolute() for entry in sys.path if entry)]
    lines = [*dict.fromkeys(paths), _PTH_LINE]
    write_atomically(site_packages(folder) / _PTH_FILE, "".join(f"{line}\n" for line in lines))


def empty_layer(folder: Path) -> None:
    """Remove whatever has been installed into the layer."""
    for path in site_packages(folder).iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name != _PTH_FILE:
            path.unlink()


def site_packages(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
