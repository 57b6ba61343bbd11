"""A pattern's cell that is loaded in a worker, and the series that are worked out from its calls."""

import statistics
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cell, CheckKind, Outcome, Precision, Status
from rlxbench.core.op_profile import OpProfile
from rlxbench.core.pattern import Pattern
from rlxbench.core.policy import Policy
from rlxbench.core.series import (
    COMPILE_TIME,
    COUNTED,
    FIRST_CALL,
    KERNEL_COLD,
    KERNEL_TIME,
    MEAN,
    OVERHEAD,
    P95,
    THROUGHPUT,
    TIME,
    UNDER_LOAD,
    Series,
)
from rlxbench.measure import sampling
from rlxbench.measure.profiling.recording import profile_in
from rlxbench.measure.subjects.pattern.answers import Answer, Checked
from rlxbench.measure.subjects.pattern.cases import Case
from rlxbench.measure.subjects.pattern.cold_compile import compiling_worker
from rlxbench.measure.subjects.pattern.sustained import under_load
from rlxbench.measure.subjects.subject import LoadedSubject, Subject, Timings
from rlxbench.measure.workers.process import WorkerProcess
from rlxbench.patterns.importing import source_folders, working_tree_folders

if TYPE_CHECKING:
    from rlxbench.measure.runner import Runner

# The numbers of the programs in a worker, in the order in which they are loaded.
_CELL = 0
_BASELINE = 1

_FIRST_CALLS = 3  # the fewest whose median can pass over an outlier
# A cell and its baseline alternate in blocks of these lengths. Chosen by hand, so that the cell gets most of the time.
_BASELINE_BLOCK_SECONDS = 0.005
_BLOCK_SECONDS_BESIDE_BASELINE = 0.01
_LEAST_COMPILE_SECONDS = 1e-6  # If nothing compiles, noise could make the time negative.


class CodeKey(NamedTuple):
    """What tells the code that runs a cell from any other."""

    folder: Path
    device: str
    python: str | None


def key_of_check(catalog: Catalog, cell: Cell, code_key: CodeKey) -> Hashable:
    """Return the key under which the last check of a cell with that code is kept. Each side may have its own class."""
    return "check", catalog.patterns[cell.pattern], cell, code_key


class LoadedPattern(LoadedSubject):
    """A cell with its inputs and reference. What depends only on the code is found out once for all of its pairs."""

    counted_flops: int | None = None  # by the framework
    _checked: Checked

    def __init__(self, subject: Subject, catalog: Catalog, runner: "Runner") -> None:
        """Make the inputs and the reference, which needs no worker. `load` must come next."""
        self.subject = subject
        self.cell = subject.cell
        self.pattern = catalog.pattern_of(self.cell)
        self.has_mean = MEAN in self.pattern.series
        self._source = catalog.sources.get(self.cell.pattern)
        self._catalog = catalog
        self._runner = runner
        self._cache = runner.cases
        self._scratch = runner.scratch
        self._cases = self._make_cases()
        self._is_checked = False
        self._baseline_times: list[float] = []

    @property
    def case(self) -> Case:
        return self._cases[_CELL]

    @property
    def work(self) -> Mapping[str, str]:
        return self.case.work

    @property
    def times_compiling(self) -> bool:
        """Whether the cell has a compile time. This is known after `inspect`."""
        return False

    @property
    def _steps(self) -> tuple[str, int] | None:
        """The pattern's `steps`, unless it has used that name for something of its own, such as a dimension."""
        return self.pattern.steps if isinstance(self.pattern.steps, tuple | list) else None

    def load(self, worker: WorkerProcess, code_key: CodeKey, *, scrambled: bool) -> None:
        """Load the cell in the worker, which runs that code."""
        self.worker = worker
        self._code_key = code_key
        for case in self._cases:
            worker.ask("load", **self.load_arguments(case, scrambled=scrambled))
        if len(self._cases) > _BASELINE:  # Two sides never time it, and its first call was on other inputs.
            self._time(_BASELINE, 0)
        if self._steps:  # Its state moves on with every call, so it is checked first and then timed.
            self.check()

    def load_arguments(self, case: Case, *, scrambled: bool) -> dict[str, Any]:
        """Return the arguments of a worker's `load`."""
        return {
            "cell": self._describe(case.pattern) | {"input_types": case.input_types},
            "inputs": case.inputs,
            "steps": self._steps,
            "varied": case.varied_input,
            "scrambled": scrambled,
        }

    def untimed_factor(self) -> float:
        """Return how many seconds pass for each second that is timed."""
        return 1.0

    def sample(self) -> Sequence[float]:
        assert not self.worker.is_profiled

        def time_block_beside_baseline(seconds: float) -> list[float]:
            """Alternate with the baseline, in blocks too short for conditions to change, whatever length is asked."""
            self._baseline_times += self._time(_BASELINE, _BASELINE_BLOCK_SECONDS)
            return self.time_block(_BLOCK_SECONDS_BESIDE_BASELINE)

        time_block = time_block_beside_baseline if OVERHEAD in self.pattern.series else self.time_block
        # The rules count only the seconds that are timed, and the budget is for all that pass.
        factor = self.untimed_factor()
        budget = self._runner.budget
        budget = replace(budget, min_seconds=budget.min_seconds / factor, max_seconds=budget.max_seconds / factor)
        sampling.warm_up(time_block, budget)
        self._baseline_times.clear()
        return sampling.sample(time_block, budget, for_mean=self.has_mean).tolist()

    def time_block(self, seconds: float, drop_first_under: float = 0) -> list[float]:
        return self._time(_CELL, seconds, drop_first_under)

    def time_on_device(self, calls: int, *, cold: bool = False) -> list[float] | None:
        if cold and KERNEL_COLD not in self.pattern.series:
            return None
        return self.worker.ask("optional", what="cold_device_times" if cold else "device_times", arguments=[calls])

    def count(self, wanted: Collection[Series]) -> dict[str, float]:
        keys = [series.key for series in COUNTED if series in wanted and series in self.pattern.series]
        counts = {key: self.worker.ask("optional", what=key) for key in keys}
        return {key: count for key, count in counts.items() if count is not None}

    def ops_digest(self) -> str | None:
        return self._cache.once(self._key("digest"), lambda: self.worker.ask("ops_digest"))

    def profile(self, seconds: float, *, with_ops: bool = True) -> OpProfile:
        folders = working_tree_folders(self._source) if self._source else source_folders()
        return profile_in(self.worker, self._scratch, seconds, folders, with_ops=with_ops)

    def inspect(self, times: Sequence[float]) -> None:
        self.check()

    def check(self) -> float | None:
        """Check the last call's output and return its error. A side of a pair is checked only if its code is new."""
        key = key_of_check(self._catalog, self.cell, self._code_key)
        if not (self._is_checked or (self._runner.is_paired and self._cache.known(key))):
            self._cache.remember(key, self._check())
            self._is_checked = True
        self._checked = self._cache.known(key)
        self.counted_flops = self.counted_flops or self._checked.flops
        return self._checked.error

    def outcome(self, timings: Timings, wanted: Collection[Series]) -> Outcome:
        by_series = {series: sampling.thin(times) for series, times in self._clocks(timings).items()}
        for series, (scale, power) in self.pattern.restated_series(self.case.policy, self.counted_flops).items():
            by_series[series] = [scale * seconds**power for seconds in by_series[TIME]]
        samples = {series.key: values for series, values in by_series.items() if values and series in wanted}
        figures = {key: statistics.median(values) for key, values in samples.items()}
        figures |= self._further_figures(timings, wanted)
        return Outcome(
            self.cell,
            Status.OK,
            figures=figures,
            samples=samples,
            work=self.work,
            reference=self._checked.reference,
            check=self._checked.kind,
            unchecked=self._checked.unchecked,
        )

    def last_figures(self, outcome: Outcome, wanted: Collection[Series]) -> Mapping[str, float]:
        figures = {}
        if COMPILE_TIME in wanted and self.times_compiling:
            # That is how much longer than a usual call it takes from a built model to the end of its first call.
            with compiling_worker(self.cell, self._runner.workers, self._scratch) as worker:
                seconds = self._load(worker) - outcome.figures[TIME.key]
            figures[COMPILE_TIME.key] = max(seconds, _LEAST_COMPILE_SECONDS)
        if self._runner.budget.sustained and not set(UNDER_LOAD).isdisjoint(wanted):
            with self.subject.load(self._runner, scrambled=False) as again:
                gpu = self._runner.workers.gpu_of(self.cell.device) if self.subject.is_on_gpu else None
                figures |= under_load(again.worker, gpu, self._runner.budget.sustained)
        return figures

    def _clocks(self, timings: Timings) -> dict[Series, Sequence[float]]:
        """Return the seconds of each series that is a median of samples."""
        return {TIME: timings.wall, KERNEL_TIME: timings.device, KERNEL_COLD: timings.cold_device}

    def _further_figures(self, timings: Timings, wanted: Collection[Series]) -> dict[str, float]:
        """Return the series that are neither a median of samples nor a count."""
        figures = {}
        if P95 in wanted:
            figures[P95.key] = float(np.quantile(timings.wall, 0.95))
        if MEAN in wanted and self.has_mean:
            figures[MEAN.key] = timings.mean
        if THROUGHPUT in wanted and THROUGHPUT in self.pattern.series and self.pattern.items_per_call:
            figures[THROUGHPUT.key] = self.pattern.items_per_call / timings.mean
        if OVERHEAD in wanted and self._baseline_times:
            figures[OVERHEAD.key] = float(np.median(timings.wall)) / statistics.median(self._baseline_times)
        # This goes last, as it replaces the program that was timed.
        if FIRST_CALL in wanted and FIRST_CALL in self.pattern.series:
            figures[FIRST_CALL.key] = statistics.median(self._time_first_call() for _ in range(_FIRST_CALLS))
        return figures

    def _time_first_call(self) -> float:
        """Load the cell afresh, and return the seconds until its first call has ended.

        The very first load would not do, as it also pays for what the framework sets up once.
        """
        self.worker.ask("unload")
        return self._load(self.worker)

    def _make_cases(self) -> list[Case]:
        patterns = [self.pattern]
        if OVERHEAD in self.pattern.series:
            patterns.append(replace(self.pattern, is_baseline=True))
        return [self._cache.case_for(pattern, Policy(self.cell.policy)) for pattern in patterns]

    def _key(self, what: Hashable) -> Hashable:
        """Return the key of something that depends only on the cell and on the code that runs it."""
        return (what, self.pattern, self.cell.policy, self._code_key)

    def _check(self) -> Checked:
        error = max(map(self._check_program, range(len(self._cases))))
        answer = Answer(self.case, self.case.reference_files, is_exact=True)
        return Checked(CheckKind.INDEPENDENT, error, Precision.FLOAT64, answer=answer)

    def _check_program(self, program: int) -> float:
        case = self._cases[program]
        stem = str(self._scratch / "output")
        return case.check(self.worker.ask("outputs", stem=stem, program=program, slicing=case.slicing))

    def _time(self, program: int, seconds: float, drop_first_under: float = 0) -> list[float]:
        times = self.worker.ask("sample", seconds=seconds, program=program, drop_first_under=drop_first_under)
        return [nanoseconds / 1e9 for nanoseconds in times]

    def _load(self, worker: WorkerProcess) -> float:
        return worker.ask("load", **self.load_arguments(self.case, scrambled=False))

    def _describe(self, pattern: Pattern) -> dict[str, Any]:
        """Return the cell as the entry point takes it."""
        return {
            "pattern": pattern.name,
            "version": pattern.version,
            "shape": pattern.dimension_values(),
            "variant": pattern.variant,
            "policy": self.cell.policy,
            "baseline": pattern.is_baseline,
            "source": str(self._source) if self._source else None,
        }
