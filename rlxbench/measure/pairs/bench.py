"""Supplying the gate and anchors with pairs: trials of a cell on BASE and HEAD, in fresh workers for each round."""

import contextlib
import math
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

from rlxbench.backends.devices import DEVICES
from rlxbench.core.cell import Cell, Outcome, Status
from rlxbench.core.op_profile import OpProfile
from rlxbench.core.series import COUNTED, JUDGED, TIME, VALUE
from rlxbench.measure.pairs.external import ExternalPairs
from rlxbench.measure.pairs.two_sides import measure_ratio, order_of_sides, trial_of_both
from rlxbench.measure.rig.capacity import workers_that_fit
from rlxbench.measure.rig.load import CpuLoad
from rlxbench.measure.rig.lock import LOCKS, LockError, holding
from rlxbench.measure.rig.monitor import RigMonitor
from rlxbench.measure.runner import NoFigures, Runner
from rlxbench.measure.side import BASE, HEAD, Pair, Side
from rlxbench.measure.subjects.suite import ExternalSuite
from rlxbench.measure.trial import log_ratios
from rlxbench.measure.turns import fastest_in
from rlxbench.measure.workers.pace import UNHURRIED, Race, TooSlow
from rlxbench.measure.workers.process import OutOfTime, end_together
from rlxbench.project.settings.profile import Profile, WhenUnfit

_SIDE_NAMES = ("BASE", "HEAD")
_SECONDS_BETWEEN_CHECKS = 10.0  # Chosen by hand: a check of the rig takes up to a second and a half.
_GRACE_SECONDS = 3.0  # Chosen by hand: how long past the budget a pair that has begun may go on.
_SECONDS_PER_SPARE_PAIR = 3.0  # of the budget that is left. On an H200, each further pair adds 0.6 s to a start.
# The frameworks share no exception for this, and a worker passes on only their words.
_OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|memory runs out|MemoryError|RESOURCE_EXHAUSTED|not enough memory", re.IGNORECASE
)


class PairBench:
    """Owns a runner for each side, and the gate's time budget."""

    def __init__(
        self,
        base: Side,
        head: Side,
        profile: Profile,
        seconds: float,
        notify: Callable[[str], None],
        *,
        same_output: bool = False,
        beside: Runner | None = None,
        suites: Sequence[ExternalSuite] = (),
        race: Race | None = None,
        may_overrun: bool = False,
    ) -> None:
        """With `same_output`, a model at HEAD is wrong unless it computes what it did at BASE.

        The inputs and references of the runner `beside` are reused. External cells need `suites`, one for each side.
        With a `race`, HEAD is not waited for once it has taken many times BASE's time.
        If the bench `may_overrun`, a pair goes on to its end after the seconds have run out.
        """
        self._race = race
        self._may_overrun = may_overrun
        self._is_first_pair = False  # of the current cell
        self._same_output = same_output
        self._deadline = time.monotonic() + seconds
        # Taking turns cancels a passing disturbance, so the runners check nothing. The rig is checked as workers start.
        self._budget = replace(profile.budget, when_unfit=WhenUnfit.IGNORE)
        self._runners: list[Runner] = []
        self._to_close = contextlib.ExitStack()
        self._device: str | None = None  # of the last cell
        self._without_figures: dict[int, Outcome] = {}  # the sides that stopped the current cell's trial
        self._next_check: dict[str, float] = {}  # of the rig, by lock
        self._pairs_ahead = 1
        self._round: Sequence[Cell] = ()
        self._is_short_of_memory = False
        for side, pace in zip((base, head), race.paces if race else [UNHURRIED] * 2, strict=True):
            runner = Runner(
                side.rig,
                self._budget,
                catalog=side.catalog or profile.catalog,
                required=profile.required,
                named=profile.choice.devices,
                notify=notify,
                beside=self._runners[BASE] if self._runners else beside,
                same_output=same_output,
                seconds_left=self._seconds_with_grace,
                pace=pace,
            )
            self._runners.append(self._to_close.enter_context(runner))
            runner.use(side.code, side.variables)
        self._notify = notify
        self._suite = suites[HEAD] if suites else None
        self._external: ExternalPairs | None = None
        if suites:
            self._external = ExternalPairs(suites, (base, head), self._budget, notify, self._seconds_with_grace, race)
            self._to_close.callback(self._external.close)
        self._monitor = RigMonitor(profile.budget, self._worker_pids, self._runners[HEAD].workers.gpu_of, notify)
        self._to_close.callback(self._monitor.close)
        self.disturbances = self._monitor.disturbances

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._to_close.close()

    def seconds_left(self) -> float:
        """Return what is left of the budget. Waiting for the lock or the rig does not use it up."""
        return self._deadline + self._monitor.waited - time.monotonic()

    def set_seconds_left(self, seconds: float) -> None:
        self._deadline += seconds - self.seconds_left()

    @property
    def notes(self) -> list[str]:
        """Sentences on what the commands have printed."""
        return list(self._external.notes) if self._external else []

    def renew(self, cells: Sequence[Cell], pairs_ahead: int) -> None:
        """Begin a round of those cells. When workers must start, up to that many pairs start together."""
        self._end_all_used_workers()
        self._round = [cell for cell in cells if not cell.is_external]
        self._pairs_ahead = pairs_ahead
        for runner in self._runners:
            runner.workers.spares.keep_only(self._devices_of_round())

    def measure(self, cell: Cell, *, counts: bool) -> Pair:
        """Measure one pair, with its counts and digests too if `counts` is set. Raises `Unfit` and `OutOfTime`."""
        load = CpuLoad(self._worker_pids)
        pair = self._measure_in_race(cell, counts)
        is_on_cpu = cell.is_external or not DEVICES[cell.device].is_accelerator
        return replace(pair, is_disturbed=is_on_cpu and load.takes_a_core())

    def _measure_in_race(self, cell: Cell, counts: bool) -> Pair:
        if not self._race:
            return self._measure(cell, counts)
        command = self._suite.command_of(cell) if self._suite and cell.is_external else None
        self._is_first_pair = self._race.turn_to((self, command or cell))
        try:
            return self._measure(cell, counts)
        except TooSlow as too_slow:
            self._end_all_used_workers()
            if self._race.was_first_call_slow_too(too_slow.seconds):
                return self._cut_short(cell, too_slow)
        try:  # One slow call may have been the rig's stall.
            return self._measure(cell, counts)
        except TooSlow as too_slow:
            self._end_all_used_workers()
            return self._cut_short(cell, too_slow)

    def _cut_short(self, cell: Cell, too_slow: TooSlow) -> Pair:
        """Return a pair in which HEAD's time is the least that its call can have taken."""
        base = too_slow.base or self._runners[BASE].measure(cell, [TIME])
        key = VALUE.key if cell.is_external else TIME.key
        if not base.figures.get(key):
            return Pair(base, Outcome(cell, Status.FAILED, str(too_slow)))
        head = replace(base, figures={key: too_slow.seconds}, reason=str(too_slow))
        return Pair(base, head, {key: math.log(too_slow.seconds / base.figures[key])}, is_cut_short=True)

    def _measure(self, cell: Cell, counts: bool) -> Pair:
        try:
            if cell.is_external:
                return self.measure_external(cell)
            with self._holding(cell):
                if not DEVICES[cell.device].is_exclusive:
                    self._start_workers(cell)
                    with contextlib.suppress(NoFigures):
                        return self._measure_in_turns(cell, counts)
                return self._measure_one_after_the_other(cell)
        except LockError as error:
            failed = Outcome(cell, Status.FAILED, str(error))
            return Pair(failed, failed)

    def measure_external(self, cell: Cell, seconds: float = 0) -> Pair:
        """Measure one pair, for at least those seconds if its sides can take turns. Builds are outside the budget.

        Raises `LockError`, `Unfit` and `OutOfTime`.
        """
        assert self._external and self._suite
        with self._outside_budget():
            self._external.build(cell)
        with self._holding(cell):
            self._check_rig(self._suite.locks(cell)[-1])
            return self._external.measure(cell, seconds, base_first=self._is_first_pair)

    def profile(self, cell: Cell) -> list[list[OpProfile]]:
        """Return each side's profiles. A new round must begin before more is timed.

        Raises `NoFigures`, `LockError`, `Unfit` and `OutOfTime`.
        """
        with self._holding(cell):
            if not DEVICES[cell.device].is_exclusive:
                self._start_workers(cell)
                try:
                    with trial_of_both(self._runners, cell, self._budget, partial(self._blaming, cell)) as trial:
                        return trial.profile()
                except NoFigures as no_figures:
                    if not _OUT_OF_MEMORY.search(str(no_figures)):
                        raise
            profiles = []
            for runner in self._runners:
                self._end_used_workers()
                profiles.append(runner.profile(cell))
            return profiles

    def measure_ratio(self, cell: Cell, seconds: float) -> float | None:
        """Return the logarithm of HEAD's wall time over BASE's in one pair, or None if the two cannot take turns."""
        with contextlib.suppress(LockError), self._holding(cell):
            if cell.is_external:
                return self.measure_external(cell, seconds).changes.get(VALUE.key)
            self._start_workers(cell)
            return measure_ratio(self._runners, cell, self._budget, seconds)
        return None

    @contextlib.contextmanager
    def _holding(self, cell: Cell) -> Iterator[None]:
        """Hold the lock for a pair of the cell. Waiting for it does not use up the budget. Raises `LockError`."""
        self._turn_to(cell.device)
        self._without_figures.clear()
        purpose = f"a pair of {cell}"
        hold: contextlib.AbstractContextManager[None]
        if self._suite and cell.is_external:
            hold = holding(self._suite.locks(cell), purpose, self._budget.lock_wait, self._notify)
        else:
            hold = self._runners[BASE].hold(cell.device, purpose)
        with contextlib.ExitStack() as lock:
            with self._outside_budget():
                lock.enter_context(hold)
            yield

    @contextlib.contextmanager
    def _outside_budget(self) -> Iterator[None]:
        began_at = time.monotonic()
        try:
            yield
        finally:
            self._deadline += time.monotonic() - began_at

    def _seconds_with_grace(self) -> float:
        return math.inf if self._may_overrun else self.seconds_left() + _GRACE_SECONDS

    def _turn_to(self, device: str) -> None:
        if device != self._device:
            self._device = device
            self._end_all_used_workers()

    def _measure_in_turns(self, cell: Cell, counts: bool) -> Pair:
        """Run one trial with both sides. Raises `NoFigures`."""
        blaming = partial(self._blaming, cell)
        with trial_of_both(self._runners, cell, self._budget, blaming, base_first=self._is_first_pair) as trial:
            result = trial.run([series for series in JUDGED if counts or series not in COUNTED], digests=counts)
        base, head = (
            replace(outcome, environment=runner.environment(cell.device))
            for outcome, runner in zip(result.outcomes, self._runners, strict=True)
        )
        return Pair(base, head, result.changes, fastest=result.fastest)

    def _measure_one_after_the_other(self, cell: Cell) -> Pair:
        """Run a trial for each side alone, since the device or its memory holds only one, or one side has no figure."""
        outcomes = {}
        for side, outcome in self._without_figures.items():
            if _OUT_OF_MEMORY.search(str(outcome.reason)):
                self._is_short_of_memory = True
                for runner in self._runners:
                    runner.workers.spares.keep_only(())
            else:
                outcomes[side] = outcome
        for side in order_of_sides(base_first=self._same_output or self._is_first_pair):
            if side not in outcomes:
                outcomes[side] = self._runners[side].measure(cell, JUDGED)
            if DEVICES[cell.device].is_exclusive:
                self._end_used_workers()
        changes = log_ratios(_judged_figures(outcomes[BASE]), _judged_figures(outcomes[HEAD]))
        turns = [(outcomes[BASE].figures[TIME.key], outcomes[HEAD].figures[TIME.key])] if TIME.key in changes else []
        return Pair(outcomes[BASE], outcomes[HEAD], changes, fastest=fastest_in(turns))

    @contextlib.contextmanager
    def _blaming(self, cell: Cell, side: int) -> Iterator[None]:
        """Put down whatever goes wrong in the block to that side."""
        try:
            with self._runners[side].errors_as_outcome(cell):
                yield
        except NoFigures as no_figures:
            self._without_figures[side] = no_figures.outcome
            raise
        except OutOfTime as error:
            raise OutOfTime(f"at {_SIDE_NAMES[side]}, {error}") from None

    def _start_workers(self, cell: Cell) -> None:
        """Start both sides' workers for this round and the next few, all at once, unless they are there."""
        lacking = [runner for runner in self._runners if runner.workers.must_start(cell.device)]
        if not lacking:
            return
        count = self._pairs_to_start(cell.device)
        for runner in random.sample(lacking, len(lacking)):
            runner.workers.start_spares(cell.device, cell.policy, count)
        for coming in self._round:  # This process would otherwise be idle, for several seconds on a GPU.
            if coming.device == cell.device and any(runner.workers.spares.are_still_starting() for runner in lacking):
                lacking[0].prepare(coming)
        for runner in lacking:
            runner.workers.await_spares(cell.device)
        for runner in lacking:
            runner.probe(cell.device, cell.policy)
        if not self._runners[HEAD].ruled_out(cell):
            self._check_rig(cell.device)

    def _check_rig(self, device: str) -> None:
        """Wait until the rig is fit, unless it has just been checked. Raises `Unfit`."""
        lock = device if device in LOCKS else DEVICES[device].lock
        if time.monotonic() >= self._next_check.get(lock, 0):
            self._monitor.wait_until_fit(device, recheck=True)
            self._next_check[lock] = time.monotonic() + _SECONDS_BETWEEN_CHECKS

    def _pairs_to_start(self, device: str) -> int:
        """Return how many pairs the rig has room for and the budget has time for, and at least one."""
        if self._is_short_of_memory:
            return 1
        gpu = self._runners[HEAD].workers.gpu_of(device)
        room = workers_that_fit(on_gpu=gpu is not None, free_gpu_bytes=gpu.free_bytes() if gpu else None)
        affordable = min(room // 2, self.seconds_left() / _SECONDS_PER_SPARE_PAIR) / len(self._devices_of_round())
        return max(1, min(self._pairs_ahead, math.floor(affordable)))

    def _devices_of_round(self) -> set[str]:
        return {cell.device for cell in self._round}

    def _end_all_used_workers(self) -> None:
        self._end_used_workers()
        if self._external:
            self._external.renew()

    def _end_used_workers(self) -> None:
        end_together(worker for runner in self._runners for worker in runner.workers.in_use())
        for runner in self._runners:
            runner.workers.renew()

    def _worker_pids(self) -> list[int]:
        ours = [pid for runner in self._runners for pid in runner.workers.pids()]
        return ours + (self._external.pids() if self._external else [])


def _judged_figures(outcome: Outcome) -> dict[str, float]:
    return {series.key: outcome.figures[series.key] for series in JUDGED if series.key in outcome.figures}
