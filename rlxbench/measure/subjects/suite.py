"""A project's external benchmarks, and the setting in which they run."""

import copy
import os
import sys
from collections import ChainMap
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import EXTERNAL, Cause, Cell, Lacking, Outcome, Status
from rlxbench.core.series import VALUE
from rlxbench.measure.rig.lock import LOCKS
from rlxbench.measure.side import Side
from rlxbench.measure.workers.process import worker_variables
from rlxbench.project.build.builds import Builds
from rlxbench.project.build.layer import site_packages
from rlxbench.project.git.repository import Repository
from rlxbench.project.own_code import join_paths, own_code
from rlxbench.project.project import Project
from rlxbench.store.index import Benchmark, Index, command_of, describe_command
from rlxbench.store.series_id import SeriesId


class ExternalSuite:
    """The external benchmarks in one folder, which is the working tree's unless `in_folder` has made the suite."""

    def __init__(self, project: Project, builds: Builds | None, repository: Repository) -> None:
        """There are no `builds` under `asv run --python=same`, which measures the working tree as it is.

        The `repository` has the commits, and the gate's snapshot of the working tree.
        """
        self.project = project
        self.builds = builds
        self.repository = repository
        self.reported: dict[str, Benchmark] = {}  # the benchmarks that commands have reported
        self._use(project.benchmarks.resolve(), project.catalog)

    @classmethod
    def as_last_discovered(cls, project: Project, builds: Builds) -> "ExternalSuite":
        """Return the suite with the plain benchmarks that the project's results list."""
        suite = cls(project, builds, project.git)
        suite.add(each for each in Index.read_or_empty(project.results).plain.values() if not command_of(each))
        return suite

    def in_folder(self, folder: Path, catalog: Catalog) -> "ExternalSuite":
        """Return the suite of a commit's own benchmarks. It shares what commands report, so that names agree."""
        suite = copy.copy(self)
        suite._use(folder, catalog)
        return suite

    def _use(self, folder: Path, catalog: Catalog) -> None:
        self.folder = folder
        self.commands = catalog.commands
        for benchmark in Index.read_or_empty(self.project.results).reported_by(self.commands):
            self.reported.setdefault(benchmark["name"], benchmark)
        wholes = {name: describe_command(name, command) for name, command in self.commands.items()}
        # As benchmarks.json has them. A command is here by its own name, and gains a benchmark for each metric.
        self.benchmarks = ChainMap(wholes, self.reported)

    def add(self, benchmarks: Iterable[Benchmark]) -> None:
        """Add plain benchmarks."""
        self.benchmarks.update({benchmark["name"]: benchmark for benchmark in benchmarks})

    def command_of(self, cell: Cell) -> str | None:
        """Return the name of the command that reports the cell, or None if it is a plain benchmark's."""
        return command_of(self.benchmarks[cell.pattern])

    def locks(self, cell: Cell) -> Sequence[str]:
        """Return the locks to hold while the cell runs. Nothing tells which hardware a plain benchmark uses."""
        if command := self.command_of(cell):
            return ["gpu" if self.commands[command].uses_gpu else "cpu"]
        return LOCKS

    def series_id(self, cell: Cell) -> SeriesId:
        return SeriesId.of(cell.pattern, cell.stored_params, self.benchmarks[cell.pattern])

    def python(self, side: Side, layer: Path | None = None) -> str:
        """Return the side's interpreter. A command has a `layer` of its own."""
        usual = layer / "bin" / "python" if layer else self.builds.python if self.builds else sys.executable
        return side.rig.python.get(EXTERNAL) or str(usual)

    def variables(self, side: Side, checkout: Path | None = None, layer: Path | None = None) -> dict[str, str]:
        """Return all the environment variables of a side's processes, in which Python imports that side's code.

        A command runs in a `checkout` of the commit, and whatever it installs goes into its `layer`.
        """
        variables = worker_variables(side.rig, side.variables)
        if self.builds:
            installed = [site_packages(layer)] if layer else []
            path, guard_variables = own_code(side.code, side.variables, [checkout] if checkout else [], self.folder)
            variables |= self.builds.asv_variables(side.commit) | guard_variables
            variables["PYTHONPATH"] = join_paths(*path, *installed, variables.get("ASV_PYTHONPATH"))
        if layer:
            variables["VIRTUAL_ENV"] = str(layer)
        # The rig's own programs, such as pytest, are beside its interpreter.
        programs = [Path(python).parent for python in (self.python(side, layer), sys.executable)]
        return variables | {"PATH": join_paths(*programs, variables.get("PATH", os.defpath))}


def cells_of(benchmark: Benchmark) -> list[Cell]:
    """Return a cell for each set of the benchmark's parameters, in asv's order."""
    return [Cell.of_benchmark(benchmark["name"], params) for params in product(*benchmark["params"])]


def measured(cell: Cell, value: float) -> Outcome:
    return Outcome(cell, Status.OK, figures={VALUE.key: value}, reference=None)


def without_figure(cell: Cell, status: Status, reason: str | None, lacking: Lacking | None = None) -> Outcome:
    cause = Cause.UNSUPPORTED if status is Status.SKIPPED else None
    return Outcome(cell, status, reason, cause, reference=None, lacking=lacking)
