"""One measurement of a cell in a worker that has started: load, sample, check, and work out every series."""

import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlxbench import _series
from rlxbench._cell import Cell, Outcome, Status
from rlxbench._policy import Policy
from rlxbench.measure import _sampling
from rlxbench.measure._cases import Case, Cases, Wrong
from rlxbench.measure._process import WorkerProcess
from rlxbench.patterns._base import Pattern
from rlxbench.profiles._profile import Budget

_FIRST_CALLS = 3


class Trial:
    def __init__(self, cell: Cell, pattern: Pattern, cases: Cases, budget: Budget, folder: Path) -> None:
        self._cell, self._pattern, self._budget, self._folder = cell, pattern, budget, folder
        patterns = [pattern, replace(pattern, is_baseline=True)] if _series.OVERHEAD in pattern.series else [pattern]
        self._cases = [cases.of(each, Policy(cell.policy)) for each in patterns]

    def run(self, worker: WorkerProcess) -> Outcome:
        """Raises whatever the worker does."""
        try:
            return self._measure(worker)
        except Wrong as wrong:
            return Outcome(self._cell, Status.WRONG, str(wrong), error=wrong.error)
        finally:
            if worker.alive:
                worker.ask("unload")

    def _measure(self, worker: WorkerProcess) -> Outcome:
        figures = self._first_call(worker)
        for case in self._cases:
            self._load(worker, case)
        if self._pattern.steps:  # Its state moves on with every call, so it is checked first and then timed.
            error = self._check(worker)
            times, baseline = self._sample(worker)
        else:
            times, baseline = self._sample(worker)
            error = self._check(worker)

        samples = self._rates(_sampling.thin(times))
        calls = int(self._budget.min_seconds / 2 / np.median(times))
        if device_times := worker.ask("device_times", count=min(max(calls, _sampling.MIN_SAMPLES), 101) | 1):
            samples[_series.KERNEL_TIME.key] = _sampling.thin(device_times)
        figures |= {key: statistics.median(values) for key, values in samples.items()}
        figures[_series.P95.key] = float(np.quantile(times, 0.95))
        if baseline:
            figures[_series.OVERHEAD.key] = figures[_series.TIME.key] / statistics.median(baseline)
        for series in (_series.LAUNCHES, _series.PEAK_MEMORY):
            if series in self._pattern.series and (count := worker.ask("count", what=series.key)) is not None:
                figures[series.key] = count
        return Outcome(self._cell, Status.OK, error=error, figures=figures, samples=samples)

    def _load(self, worker: WorkerProcess, case: Case) -> float:
        about = {
            "pattern": case.pattern.name,
            "version": case.pattern.version,
            "shape": case.pattern.shape,
            "variant": case.pattern.variant,
            "policy": case.policy,
            "baseline": case.pattern.is_baseline,
        }
        return worker.ask("load", cell=about, inputs=case.inputs, steps=case.pattern.steps)

    def _first_call(self, worker: WorkerProcess) -> dict[str, float]:
        """The very first also pays for what the framework sets up once, unless an earlier cell did."""
        if _series.FIRST_CALL not in self._pattern.series:
            return {}
        seconds = []
        for _ in range(1 + _FIRST_CALLS):
            seconds.append(self._load(worker, self._cases[0]))
            worker.ask("unload")
        return {_series.FIRST_CALL.key: statistics.median(seconds[1:])}

    def _sample(self, worker: WorkerProcess) -> tuple[np.ndarray, list[float]]:
        """A baseline takes turns with the cell, in short blocks, so that both meet the same conditions."""
        baseline: list[float] = []

        def take(seconds: float, program: int) -> list[float]:
            return [nanoseconds / 1e9 for nanoseconds in worker.ask("sample", seconds=seconds, program=program)]

        def block(seconds: float) -> list[float]:
            if len(self._cases) == 1:
                return take(seconds, 0)
            baseline.extend(take(0.005, 1))
            return take(0.01, 0)

        _sampling.warm_up(block, self._budget)
        baseline.clear()
        return _sampling.sample(block, self._budget), baseline

    def _check(self, worker: WorkerProcess) -> float:
        stem = str(self._folder / "output")
        return max(
            case.check(worker.ask("outputs", stem=stem, program=index, slicing=case.slicing))
            for index, case in enumerate(self._cases)
        )

    def _rates(self, times: list[float]) -> dict[str, list[float]]:
        """The samples in each unit that is just the time, scaled or turned over."""
        pattern, samples = self._pattern, {_series.TIME.key: times}
        for series, work in (
            (_series.GFLOPS, pattern.flops),
            (_series.GBPS, pattern.bytes_moved(self._cases[0].policy)),
        ):
            if work:
                samples[series.key] = [work / 1e9 / seconds for seconds in times]
        if pattern.elements:
            samples[_series.ELEMENT_TIME.key] = [1e9 * seconds / pattern.elements for seconds in times]
        return samples
