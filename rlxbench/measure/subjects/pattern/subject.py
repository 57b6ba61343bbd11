"""A cell of a pattern, a model or an ONNX graph."""

import contextlib
import inspect
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from rlxbench.backends.base import NeedsFreshProcess
from rlxbench.backends.devices import DEVICES
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cell, Outcome
from rlxbench.core.model import Model
from rlxbench.core.onnx_model import OnnxModel
from rlxbench.core.output_change import OutputChange
from rlxbench.core.pattern import Pattern
from rlxbench.core.policy import Policy
from rlxbench.core.series import JUDGED, MEAN, THROUGHPUT, TIME, Series
from rlxbench.measure.rig.capacity import copies_that_fit
from rlxbench.measure.subjects.pattern.answers import output_change
from rlxbench.measure.subjects.pattern.graph import LoadedGraph
from rlxbench.measure.subjects.pattern.loaded import CodeKey, LoadedPattern, key_of_check
from rlxbench.measure.subjects.pattern.model import LoadedModel
from rlxbench.measure.subjects.subject import Restated, Subject
from rlxbench.measure.workers.group import WorkerKey
from rlxbench.measure.workers.process import Refused, WorkerProcess
from rlxbench.store.history.rig_history import differences
from rlxbench.store.series_id import SeriesId

if TYPE_CHECKING:
    from rlxbench.measure.runner import Runner

_LOADED_KINDS = ((OnnxModel, LoadedGraph), (Model, LoadedModel), (Pattern, LoadedPattern))
_NEEDS_NO_PARENT = "afresh"  # the refusal of `worker.py`
_ZERO_COUNT = 0.5  # stands in for a count of zero, which has no logarithm


class _Footprint(NamedTuple):
    """What a cell's first load has shown."""

    host_bytes: int
    card_bytes: int | None  # None if the card does not tell
    tunes_itself: bool


class PatternSubject(Subject):
    """It runs on one of our devices, in a worker that serves all of that device's cells."""

    main_series = TIME
    takes_turns = True
    fewest_pairs = 1
    can_be_profiled = True
    has_known_load = True
    shares_trial_with_anchor = True

    def __init__(self, cell: Cell, catalog: Catalog) -> None:
        super().__init__(cell)
        self._catalog = catalog
        self._kind = catalog.patterns[cell.pattern]
        self._device = DEVICES[cell.device]
        self.pattern_version = self._kind.version
        self.is_checked = self._kind.checked
        self.is_exclusive = self._device.is_exclusive
        self.is_on_gpu = self._device.is_accelerator

    @property
    def version(self) -> str:
        return str(self._kind.version)

    def series_id(self, series: Series | None = None) -> SeriesId:
        return SeriesId.of_cell(self._catalog, self.cell, series or TIME)

    def log_fields(self, outcome: Outcome) -> Mapping[str, Any]:
        return {
            "suite": self._catalog.suites.get(self.cell.pattern),
            "series_versions": self._kind.series_versions,
            "work": outcome.work,
        }

    def likeness(self) -> Hashable:
        return self._kind.backend, inspect.unwrap(self._kind.inputs).__code__.co_code  # Bytecode has no names.

    def restated(self, series: Series) -> Iterator[Restated]:
        pattern = self._catalog.pattern_of(self.cell)
        if series is TIME:
            for other, (scale, power) in pattern.restated_series(Policy(self.cell.policy)).items():
                yield Restated(self.series_id(other), scale, power)
        if series is MEAN and THROUGHPUT in pattern.series and pattern.items_per_call:
            yield Restated(self.series_id(THROUGHPUT), pattern.items_per_call, -1)

    def how_work_differs(self, base: Self, before: Outcome, after: Outcome) -> str | None:
        if base.version != self.version:
            return "the benchmark has another version"
        old = dict(before.work)
        new = dict(after.work)
        are_inputs_alike = old.pop("inputs", None) == new.pop("inputs", None)
        if old != new:
            return f"its shape changed, {differences(old, new)}"
        # A side's own file may pass a further argument. With one file, only an ONNX graph can change its inputs.
        if not are_inputs_alike and (base._catalog is self._catalog or issubclass(self._kind, OnnxModel)):
            return "the two graphs take inputs of different shapes or types"
        return None

    def output_against(self, runner: "Runner", base: Self, base_runner: "Runner", name: str) -> OutputChange | None:
        sides = ((base, base_runner), (self, runner))
        keys = [key_of_check(own._catalog, own.cell, own._code_key(each)) for own, each in sides]
        before, after = map(runner.cases.known, keys)
        if not (before and after):
            return None
        compare = partial(output_change, before, after, f"{name}'s output", is_one_cell=base.cell == self.cell)
        return runner.cases.once(("output", *keys), compare)

    def costs(self, base: Outcome, head: Outcome) -> dict[str, tuple[float, float]]:
        def cost(outcome: Outcome, key: str) -> float:
            return math.log(outcome.figures[key] or _ZERO_COUNT)

        keys = [series.key for series in JUDGED if series.key in base.figures and series.key in head.figures]
        return {key: (cost(base, key), cost(head, key)) for key in keys}

    @property
    def hardware(self) -> str:
        return self.cell.device

    def locks(self, runner: "Runner") -> Sequence[str]:
        return runner.workers.locks_of(self.cell.device)

    def environment(self, runner: "Runner") -> Mapping[str, str]:
        environments = runner.workers.environments
        return environments.get(self._worker_key) or runner.environment(self.cell.device)

    @property
    def importer(self) -> str:
        return self.cell.device

    def prepare(self, runner: "Runner") -> None:
        self._unloaded(runner)

    def must_start(self, runner: "Runner") -> bool:
        return runner.workers.must_start(self.cell.device)

    def begin_start(self, runner: "Runner", workers: int) -> None:
        runner.workers.start_spares(self.cell.device, self.cell.policy, workers)

    def await_start(self, runner: "Runner") -> None:
        runner.workers.await_spares(self.cell.device)
        runner.probe(self.cell.device, self.cell.policy)

    def copies_that_fit(self, runner: "Runner") -> int:
        footprint = runner.cases.known(self._footprint_key(runner))
        # A compiler that tunes itself beside other work would choose by disturbed times.
        if not footprint or footprint.tunes_itself or self.is_exclusive or self._worker_key.is_single_threaded:
            return 0
        if issubclass(self._kind, OnnxModel):  # Its workers would all write its conversions to one folder.
            return 0
        gpu = runner.workers.gpu_of(self.hardware)
        threads = 1 if self.is_on_gpu else runner.rig.threads
        return copies_that_fit(footprint.host_bytes, footprint.card_bytes, gpu.free_bytes() if gpu else None, threads)

    def begin_load(self, runner: "Runner", *, scrambled: bool, calls: bool) -> WorkerProcess | None:
        worker = runner.workers.running(self._worker_key)
        if worker:
            loaded = self._unloaded(runner)
            worker.request("load_ahead", calls=calls, **loaded.load_arguments(loaded.case, scrambled=scrambled))
        return worker

    @contextlib.contextmanager
    def load(self, runner: "Runner", *, scrambled: bool) -> Iterator[LoadedPattern]:
        key = self._worker_key
        loaded = self._unloaded(runner)
        try:
            with self._noting_footprint(loaded, runner):
                self._load_in_a_fit_worker(loaded, runner, scrambled=scrambled)
            yield loaded
        except KeyboardInterrupt:
            if running := runner.workers.running(key):
                running.end()  # It may be in the middle of a request, behind which the next would wait.
            raise
        finally:
            if running := runner.workers.running(key):
                running.ask("unload")

    @contextlib.contextmanager
    def _noting_footprint(self, loaded: LoadedPattern, runner: "Runner") -> Iterator[None]:
        """Note what the load in the block takes, if it is the cell's first with this code."""
        if runner.cases.known(self._footprint_key(runner)):
            yield
            return
        gpu = runner.workers.gpu_of(self.hardware)
        before = gpu and gpu.free_bytes()
        yield
        after = gpu and gpu.free_bytes()
        card_bytes = None if self.is_on_gpu else 0
        if before and after:
            # A framework's pool may serve the cell from memory that it holds. That is at most all that has been taken.
            at_first = runner.cases.once(("free bytes", self.hardware), lambda: before)
            card_bytes = before - after if before > after else max(at_first - after, 0)
        tunes_itself = bool(loaded.worker.ask("optional", what="tunes_itself"))
        footprint = _Footprint(loaded.worker.ask("peak_bytes"), card_bytes, tunes_itself)
        runner.cases.remember(self._footprint_key(runner), footprint)

    def _footprint_key(self, runner: "Runner") -> Hashable:
        return "footprint", self._kind, self.cell, self._code_key(runner)

    def _load_in_a_fit_worker(self, loaded: LoadedPattern, runner: "Runner", *, scrambled: bool) -> None:
        """Load the cell. A worker may ask for a fresh one in its place, and a forked one for one that is not."""
        workers = runner.workers
        refusals = {NeedsFreshProcess.refusal, _NEEDS_NO_PARENT}
        worker = workers.get(self._worker_key, self.cell.policy)
        while True:
            try:
                return loaded.load(worker, self._code_key(runner), scrambled=scrambled)
            except Refused as refused:
                if refused.refusal not in refusals:
                    raise
                refusals.remove(refused.refusal)
            worker.end()
            if _NEEDS_NO_PARENT not in refusals:
                workers.may_fork = False
                workers.spares.keep_only(())
            worker = workers.get(self._worker_key, self.cell.policy, takes_spare=False)

    def _unloaded(self, runner: "Runner") -> LoadedPattern:
        kind = next(kind for base, kind in _LOADED_KINDS if issubclass(self._kind, base))
        with self._catalog.imports():  # Making the inputs and the reference runs the benchmark's own code.
            return kind(self, self._catalog, runner)

    def _code_key(self, runner: "Runner") -> CodeKey:
        return CodeKey(runner.workers.code, self.cell.device, runner.rig.python_of(self._device))

    @property
    def _worker_key(self) -> WorkerKey:
        is_serial = self._device.hardware == "cpu" and self._catalog.pattern_of(self.cell).is_serial
        return WorkerKey(self.cell.device, is_single_threaded=is_serial)
