"""The Python and the environment variables with which plain asv benchmarks and commands run a side's code."""

import os
import platform
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from rlxbench.core.cell import EXTERNAL
from rlxbench.measure.workers.process import worker_variables
from rlxbench.project.build.builds import Builds
from rlxbench.project.build.layer import site_packages
from rlxbench.project.git.repository import Repository
from rlxbench.project.own_code import join_paths, own_code
from rlxbench.project.project import Project
from rlxbench.project.settings.rigs import Rig

if TYPE_CHECKING:
    from rlxbench.measure.runner import Runner


@dataclass(frozen=True)
class Interpreter:
    """It belongs to one folder of benchmarks, in one of asv's environments."""

    project: Project
    folder: Path
    repository: Repository  # It has the commits, and the gate's snapshot of the working tree.
    builds: Builds | None  # None where the code is used as it is, as by `rlxbench run` and `asv run --python=same`
    own_python: str = sys.executable  # for that case, as are the next
    own_variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_the_working_trees(self) -> bool:
        """Whether the folder of benchmarks is the working tree's, and no commit's own."""
        return self.folder == self.project.benchmarks.resolve()

    def python(self, rig: Rig, layer: Path | None = None) -> str:
        """Return the program to run. A command has a `layer` of its own."""
        usual = layer / "bin" / "python" if layer else self.builds.python if self.builds else self.own_python
        return rig.python.get(EXTERNAL) or str(usual)

    def version(self, rig: Rig) -> str:
        """Return the version of that Python."""
        return _version_of(rig.python.get(EXTERNAL) or self.own_python)

    def variables(
        self,
        runner: "Runner",
        importer: str,
        checkout: Path | None = None,
        layer: Path | None = None,
        *,
        as_in_asv: bool = False,
    ) -> dict[str, str]:
        """Return all the environment variables of a process in which Python imports the runner's code.

        A command runs in a `checkout` of the commit, and whatever it installs goes into its `layer`.
        With `as_in_asv`, the process is not tuned as our workers are, so its figures mean what stock asv's do.
        """
        own = {**self.own_variables, **runner.workers.variables_of(importer)}
        variables = {**os.environ, **own} if as_in_asv else worker_variables(runner.rig, own)
        if self.builds:
            installed = [site_packages(layer)] if layer else []
            path, guard_variables = own_code(runner.workers.code, own, [checkout] if checkout else [], self.folder)
            variables |= self.builds.asv_variables(runner.commit) | guard_variables
            variables["PYTHONPATH"] = join_paths(*path, *installed, variables.get("ASV_PYTHONPATH"))
        if layer:
            variables["VIRTUAL_ENV"] = str(layer)
        # The rig's own programs, such as pytest, are beside its interpreter.
        programs = [Path(python).parent for python in (self.python(runner.rig, layer), sys.executable)]
        return variables | {"PATH": join_paths(*programs, variables.get("PATH", os.defpath))}


@cache
def _version_of(python: str) -> str:
    if python == sys.executable:
        return platform.python_version()
    try:
        return subprocess.run([python, "-V"], capture_output=True, text=True).stdout.strip().removeprefix("Python ")
    except OSError:
        return ""  # Starting the benchmark fails too, and says why.
