"""What plain asv benchmarks and commands have in common: an entry in benchmarks.json, and one figure per cell."""

from collections.abc import Mapping
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Any

from rlxbench.core.cell import Cause, Cell, Lacking, Outcome, Status
from rlxbench.core.series import VALUE, Series
from rlxbench.measure.subjects.interpreter import Interpreter
from rlxbench.measure.subjects.subject import Subject
from rlxbench.measure.workers.worker import host_environment
from rlxbench.store.asv_files.index import Benchmark
from rlxbench.store.series_id import SeriesId

if TYPE_CHECKING:
    from rlxbench.measure.runner import Runner

_this_host = cache(host_environment)


class ListedSubject(Subject):
    def __init__(self, cell: Cell, benchmark: Benchmark, interpreter: Interpreter) -> None:
        super().__init__(cell)
        self.benchmark = benchmark
        self.interpreter = interpreter

    @property
    def version(self) -> str:
        return str(self.benchmark.get("version"))

    def series_id(self, series: Series | None = None) -> SeriesId:
        return SeriesId.of(self.cell.pattern, self.cell.stored_params, self.benchmark)

    def log_fields(self, outcome: Outcome) -> Mapping[str, Any]:
        return {"work": {"version": self.version}, "unit": self.series_id().unit}

    def environment(self, runner: "Runner") -> Mapping[str, str]:
        return {**_this_host(), "python": self.interpreter.version(runner.rig)}


def cells_of(benchmark: Benchmark) -> list[Cell]:
    """Return a cell for each set of the benchmark's parameters, in asv's order."""
    return [Cell.of_benchmark(benchmark["name"], params) for params in product(*benchmark["params"])]


def measured(cell: Cell, value: float, unit: str) -> Outcome:
    return Outcome(cell, Status.OK, figures={VALUE.key: value}, unit=unit, reference=None)


def without_figure(cell: Cell, status: Status, reason: str | None, lacking: Lacking | None = None) -> Outcome:
    cause = Cause.UNSUPPORTED if status is Status.SKIPPED else None
    return Outcome(cell, status, reason, cause, reference=None, lacking=lacking)
