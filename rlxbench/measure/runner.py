"""The runner, which turns a cell into an outcome. Whatever goes wrong costs that cell alone."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Self

from rlxbench.backends.base import NeedsFreshProcess
from rlxbench.backends.devices import DEVICES
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cause, Cell, Outcome, Status
from rlxbench.core.errors import UsageError
from rlxbench.core.model import Model
from rlxbench.core.onnx_model import OnnxModel
from rlxbench.core.op_profile import OpProfile
from rlxbench.core.pattern import Pattern
from rlxbench.core.policy import Policy
from rlxbench.core.series import ALL, COMPILE_TIME, TIME, Series
from rlxbench.core.terminal import to_stderr
from rlxbench.measure.rig.lock import LockError
from rlxbench.measure.rig.monitor import RigMonitor, Unfit
from rlxbench.measure.subjects.pattern.cases import CaseCache, WrongOutput
from rlxbench.measure.subjects.pattern.cold_compile import time_cold_compile
from rlxbench.measure.subjects.pattern.graph import GRAPHS_FOLDER, LoadedGraph
from rlxbench.measure.subjects.pattern.loaded import LoadedCell
from rlxbench.measure.subjects.pattern.model import LoadedModel
from rlxbench.measure.system import Reaper
from rlxbench.measure.trial import AfterSampling, Trial
from rlxbench.measure.workers.group import Unavailable, WorkerKey, Workers
from rlxbench.measure.workers.pace import UNHURRIED, Pace
from rlxbench.measure.workers.process import Refused, WorkerError, unlimited
from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.project.settings.flags import flag
from rlxbench.project.settings.profile import Budget, Profile
from rlxbench.project.settings.rigs import Rig

_KINDS_OF_SIDE = ((OnnxModel, LoadedGraph), (Model, LoadedModel), (Pattern, LoadedCell))

Companion = Callable[[LoadedCell], AbstractContextManager[AfterSampling | None]]
"""Is entered once a cell is loaded, and left after its trial, in which it may take part."""


def _alone(_: LoadedCell) -> AbstractContextManager[None]:
    return contextlib.nullcontext()


class NoFigures(Exception):
    """A cell has been skipped, has failed or is wrong. The outcome says which."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.reason)
        self.outcome = outcome


class Runner:
    """Measures the code in one folder at a time. That is the working tree until `use` names another."""

    def __init__(
        self,
        rig: Rig,
        budget: Budget,
        *,
        catalog: Catalog = BUILT_IN,
        required: Collection[str] = (),
        named: Collection[str] = (),
        notify: Callable[[str], None] = to_stderr,
        beside: "Runner | None" = None,
        same_output: bool = False,
        seconds_left: Callable[[], float] = unlimited,
        pace: Pace = UNHURRIED,
    ) -> None:
        """The `required` devices must be there. The `named` ones must be if `RLX_REQUIRE_DEVICE` is set.

        A runner `beside` another shares its inputs and references, and its workers are no load on the other's rig.
        With `same_output`, its models must also give the outputs that the other's gave.
        When `seconds_left` runs out, a method that is waiting for a worker raises `OutOfTime`.
        """
        self._rig = rig
        self._budget = budget
        self._catalog = catalog
        self._required = required
        self._named = named
        self._must_match = beside if same_output else None
        self._scratch = Path(tempfile.mkdtemp(prefix="rlxbench-"))
        self._reaper = Reaper(folder=self._scratch)
        self._cases: CaseCache = beside._cases if beside else CaseCache(self._scratch)
        self.workers: Workers = Workers(rig, budget, notify, seconds_left, beside.workers if beside else None, pace)
        self._group: list[Workers] = beside._group if beside else []  # those of all the runners that are side by side
        self._group.append(self.workers)
        self.monitor = RigMonitor(budget, self._pids_of_group, self.workers.gpu_of, notify)

    @classmethod
    def for_profile(cls, rig: Rig, profile: Profile, *, named: Collection[str], notify: Callable[[str], None]) -> Self:
        return cls(rig, profile.budget, catalog=profile.catalog, required=profile.required, named=named, notify=notify)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.workers.end()
        self.workers.spares.keep_only(())
        self._group[:] = [workers for workers in self._group if workers is not self.workers]
        self.monitor.close()
        self._reaper.reap()

    def use(self, code: Path, variables: Mapping[str, str] | None = None) -> None:
        """Go on with fresh workers on the package in `code`, with those environment variables added."""
        self.workers.use(code, variables or {})
        shutil.rmtree(self._scratch / GRAPHS_FOLDER, ignore_errors=True)

    def hold(self, device: str, purpose: str) -> AbstractContextManager[None]:
        """Hold the locks of the device. Raises `LockError`."""
        return self.workers.hold(device, purpose)

    def probe(self, device: str, policy: str = Policy.F32) -> Unavailable | None:
        """Start the device if need be, and return why not if that fails. Raises `LockError`."""
        return self.workers.probe(device, policy)

    def environment(self, device: str) -> dict[str, str]:
        """Return the versions, the name, the driver and the threads of a device that has started."""
        return self.workers.environments.get(WorkerKey(device), {})

    def ruled_out(self, cell: Cell) -> Outcome | None:
        """Return the cell's outcome if its device is already known not to start."""
        why = self.why_ruled_out(cell.device)
        return Outcome(cell, *why) if why else None

    def why_ruled_out(self, device: str) -> tuple[Status, str, Cause | None] | None:
        """Return the status, the reason and the cause that all cells have if the device is known not to start."""
        why = self.workers.unavailable.get(device)
        if why is None:
            return None
        if why.cause is None:
            return Status.FAILED, why.reason, None
        if why.cause.is_the_rigs:
            if device in self._required:
                return Status.FAILED, f"the profile requires this device: {why.reason}", why.cause
            if flag("RLX_REQUIRE_DEVICE") and (why.cause is Cause.UNUSABLE or device in self._named):
                return Status.FAILED, f"RLX_REQUIRE_DEVICE is set: {why.reason}", why.cause
        return Status.SKIPPED, why.reason, why.cause

    def measure(self, cell: Cell, wanted: Collection[Series] = ALL, companion: Companion = _alone) -> Outcome:
        """Measure the cell. If a rig that was fit is disturbed meanwhile, measure it once more."""
        try:
            outcome, was_fit = self._measure_once(cell, wanted, companion)
            if outcome.disturbed and was_fit:
                outcome, _ = self._measure_once(cell, wanted, companion)
        except NoFigures as no_figures:
            return no_figures.outcome
        return outcome

    def profile(self, cell: Cell) -> list[OpProfile]:
        """Return a few profiles of the cell, whose worker can then time nothing. Raises `NoFigures`."""
        with self.loaded(cell) as loaded:
            (profiles,) = Trial([loaded], self._budget).profile()
        return profiles

    def prepare(self, cell: Cell) -> None:
        """Make the cell's inputs and reference ahead of their use. A failure is left for `loaded` to meet again."""
        with contextlib.suppress(NoFigures), self.errors_as_outcome(cell):
            self._unloaded(cell)

    @contextlib.contextmanager
    def loaded(self, cell: Cell, *, scrambled: bool = False) -> Iterator[LoadedCell]:
        """Hold the lock, with the cell loaded in its worker, whose heap may be `scrambled`. Raises `NoFigures`."""
        with self._device_started(cell):
            key = self._worker_key(cell)
            code_key = self._code_key(cell)
            loaded = self._unloaded(cell)
            if self._must_match:
                loaded.base_key = self._must_match._code_key(cell)
            try:
                worker = self.workers.get(key, cell.policy)
                if scrambled:
                    worker.ask("scramble")
                try:
                    loaded.load(worker, code_key)
                except Refused as refused:
                    if refused.refusal != NeedsFreshProcess.refusal:
                        raise
                    worker.end()
                    loaded.load(self.workers.get(key, cell.policy, takes_spare=False), code_key)
                yield loaded
            finally:
                if running := self.workers.running(key):
                    running.ask("unload")

    @contextlib.contextmanager
    def errors_as_outcome(self, cell: Cell) -> Iterator[None]:
        """Turn whatever goes wrong with the cell into `NoFigures`."""
        try:
            yield
        except WrongOutput as wrong:
            outcome = Outcome(cell, Status.WRONG, str(wrong), error=wrong.error)
        except Refused as refused:
            cause = Cause.VERSION if refused.refusal == Cause.VERSION else Cause.UNSUPPORTED
            outcome = Outcome(cell, Status.SKIPPED, str(refused), cause, lacking=refused.lacking)
        except Unfit as unfit:
            outcome = Outcome(cell, Status.FAILED, str(unfit), Cause.UNFIT)
        except WorkerError as error:
            outcome = Outcome(cell, Status.FAILED, str(error), lacking=error.lacking)
        except (LockError, UsageError) as error:
            outcome = Outcome(cell, Status.FAILED, str(error))
        except (MemoryError, OSError, ValueError) as error:
            outcome = Outcome(cell, Status.FAILED, f"cannot make or read the cell's arrays: {error}")
        else:
            return
        raise NoFigures(replace(outcome, environment=self.environment(cell.device)))

    def _unloaded(self, cell: Cell) -> LoadedCell:
        """Return the cell as the kind of side that its pattern needs."""
        pattern = self._catalog.patterns[cell.pattern]
        kind = next(kind for base, kind in _KINDS_OF_SIDE if issubclass(pattern, base))
        with self._catalog.imports():  # Making the inputs and the reference runs the benchmark's own code.
            return kind(cell, self._catalog, self._cases, self._scratch)

    def _pids_of_group(self) -> list[int]:
        return [pid for workers in self._group for pid in workers.pids()]

    def _measure_once(self, cell: Cell, wanted: Collection[Series], companion: Companion) -> tuple[Outcome, bool]:
        """Return the outcome, and whether the rig was fit beforehand. Raises `NoFigures`."""
        with self._device_started(cell):
            was_fit = self.monitor.wait_until_fit(cell.device)
            with self.loaded(cell) as loaded, companion(loaded) as after_sampling:
                end_cell = self.monitor.begin_cell(cell.device)
                (outcome,) = Trial([loaded], self._budget).run(wanted, after_sampling).outcomes
                conditions, disturbed = end_cell()
            # This comes after the monitor's readings, as a compiler's own processes would look like a busy rig.
            if COMPILE_TIME in wanted and loaded.times_compiling:
                seconds = time_cold_compile(loaded, self.workers, self._scratch, outcome.figures[TIME.key])
                outcome = replace(outcome, figures={**outcome.figures, COMPILE_TIME.key: seconds})
        environment = self.workers.environments[self._worker_key(cell)]
        return replace(outcome, environment=environment, conditions=conditions, disturbed=disturbed), was_fit

    @contextlib.contextmanager
    def _device_started(self, cell: Cell) -> Iterator[None]:
        """Hold the lock, with the cell's device started. Raises `NoFigures`."""
        if known := self.ruled_out(cell):
            raise NoFigures(known)
        with self.errors_as_outcome(cell), self.hold(cell.device, str(cell)):
            self.probe(cell.device, cell.policy)
            if known := self.ruled_out(cell):
                raise NoFigures(known)
            yield

    def _code_key(self, cell: Cell) -> Hashable:
        """Return what tells the code that runs the cell from any other."""
        return (self.workers.code, cell.device, self._rig.python_of(DEVICES[cell.device]))

    def _worker_key(self, cell: Cell) -> WorkerKey:
        is_on_cpu = DEVICES[cell.device].hardware == "cpu"
        return WorkerKey(cell.device, is_single_threaded=is_on_cpu and self._catalog.pattern_of(cell).is_serial)
