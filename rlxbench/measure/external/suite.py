"""A project's external benchmarks, and the setting in which they run."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from rlxbench.core.cell import EXTERNAL, Cause, Cell, Outcome, Status
from rlxbench.core.command import Command
from rlxbench.core.series import VALUE
from rlxbench.measure.lock import LOCKS
from rlxbench.measure.process import worker_variables
from rlxbench.measure.side import Side
from rlxbench.project.builds import Builds
from rlxbench.project.environment import import_folders
from rlxbench.project.git import Repository
from rlxbench.project.project import Project
from rlxbench.store.index import Benchmark, Index, command_of, describe_command
from rlxbench.store.series_id import SeriesId


@dataclass
class ExternalSuite:
    """The benchmarks are the working tree's, for every commit."""

    project: Project
    builds: Builds | None  # None under `asv run --python=same`, which measures the working tree as it is
    repository: Repository  # It has the commits, and the gate's snapshot of the working tree.
    # As benchmarks.json has them. A command is here by its own name, and then gains a benchmark for each metric.
    benchmarks: dict[str, Benchmark] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.benchmarks |= {name: describe_command(name, command) for name, command in self.commands.items()}
        self.add(Index.read_or_empty(self.project.results).reported_by(self.commands))

    @property
    def commands(self) -> Mapping[str, type[Command]]:
        return self.project.catalog.commands

    def add(self, benchmarks: Iterable[Benchmark]) -> None:
        self.benchmarks |= {benchmark["name"]: benchmark for benchmark in benchmarks}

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

    def python(self, side: Side) -> str:
        return side.rig.python.get(EXTERNAL) or str(self.builds.python if self.builds else sys.executable)

    def variables(self, side: Side) -> dict[str, str]:
        """Return all the environment variables of a side's processes, in which Python imports that side's code."""
        variables = worker_variables(side.rig, side.variables)
        if self.builds:
            variables |= self.builds.asv_variables(side.commit)
            variables["PYTHONPATH"] = _joined(*import_folders(side.code), variables.get("ASV_PYTHONPATH"))
        # The rig's own programs, such as pytest, are beside its interpreter.
        programs = [Path(python).parent for python in (self.python(side), sys.executable)]
        return variables | {"PATH": _joined(*programs, variables.get("PATH", os.defpath))}


def _joined(*folders: Path | str | None) -> str:
    return os.pathsep.join(str(folder) for folder in folders if folder)


def cells_of(benchmark: Benchmark) -> list[Cell]:
    """Return a cell for each set of the benchmark's parameters, in asv's order."""
    return [Cell.of_benchmark(benchmark["name"], params) for params in product(*benchmark["params"])]


def measured(cell: Cell, value: float) -> Outcome:
    return Outcome(cell, Status.OK, figures={VALUE.key: value}, reference=None)


def without_figure(cell: Cell, status: Status, reason: str | None) -> Outcome:
    return Outcome(cell, status, reason, Cause.UNSUPPORTED if status is Status.SKIPPED else None, reference=None)
