"""The trial: time a cell, check its output and work out its series, on one side or on two.

`run`, `track` and `asv run` give it one side, which is sampled until its median is precise. `gate` and `bisect` give
it BASE and HEAD, which take turns. Everything else is the same, and a new series is worked out here. An anchor takes
turns with a commit in the same way, for the wall time alone.
"""

import contextlib
import math
import random
import statistics
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import chain
from operator import methodcaller
from typing import TypeVar

import numpy as np

from rlxbench.backends.devices import DEVICES
from rlxbench.core.cell import Outcome, Status
from rlxbench.core.op_profile import OpProfile
from rlxbench.core.series import (
    ALL,
    FIRST_CALL,
    KERNEL_COLD,
    KERNEL_TIME,
    MEAN,
    OVERHEAD,
    P95,
    THROUGHPUT,
    TIME,
    Series,
)
from rlxbench.measure import sampling
from rlxbench.measure.rig.load import usable_cores
from rlxbench.measure.subjects.pattern.loaded import LoadedCell
from rlxbench.measure.turns import Turn, change_in, fastest_in, take_turns
from rlxbench.project.settings.profile import Budget

T = TypeVar("T")
AfterSampling = Callable[[Sequence[float]], None]
"""Is called once one side has been sampled alone, with the seconds of each call. The side can still be called."""

_FIRST_CALLS = 3  # the fewest whose median can pass over an outlier
# A cell and its baseline alternate in blocks of these lengths. Chosen by hand, so that the cell gets most of the time.
_BASELINE_BLOCK_SECONDS = 0.005
_BLOCK_SECONDS_BESIDE_BASELINE = 0.01

# The rest are for two sides. A shared CPU changes speed within milliseconds, and longer blocks gave noisier pairs.
_TURN_BLOCK_SECONDS = 0.001
# The time for both sides together. It is short, because more pairs of processes say more than longer ones do.
_PAIR_SECONDS = 0.12
# To meet a stall that comes every few dozen calls, a pair with a mean has time for this many turns, up to a limit.
_TURNS_FOR_A_MEAN = 32
_PAIR_SECONDS_FOR_A_MEAN = 0.5
# A GPU takes tenths of a millisecond to change over from the other side, and a CPU's threads up to a few milliseconds
# to wake. That hardly shows in a call this long.
_CHANGEOVER_SECONDS = 0.01
_ZERO_COUNT = 0.5  # stands in for a count of zero, which has no logarithm
# Chosen by hand, so that a quartile over the turns can pass over one that was disturbed.
_PROFILE_TURNS = 6
_PROFILE_BLOCK_SECONDS = 0.01
_ONE_SIDE_HAS_OPS = "Only one side's backend tells its ops, so the rows are lines of Python."


@dataclass(frozen=True)
class TrialResult:
    outcomes: Sequence[Outcome]  # by side
    changes: Mapping[str, float]  # with two sides, by series key: the logarithm of HEAD's figure over BASE's
    fastest: Sequence[float] = ()  # with two sides: as `fastest_in` gives it, for the wall time


@dataclass(frozen=True)
class _Times:
    """What one clock gave."""

    by_side: Sequence[Sequence[float]]  # Those of a side are empty if it has no such clock.
    change: float | None = None  # if two sides took turns

    @classmethod
    def of_turns(cls, turns: Sequence[Turn]) -> "_Times":
        by_side = [[base for base, _ in turns], [head for _, head in turns]]
        return cls(by_side, change_in(turns) if turns else None)


class Trial:
    """One trial of a cell that is loaded on each side. The caller holds the device's lock."""

    def __init__(
        self,
        sides: Sequence[LoadedCell],
        budget: Budget,
        order: Sequence[int] = (0,),
        on_side: Callable[[int], AbstractContextManager[object]] = contextlib.nullcontext,
    ) -> None:
        """`order` says which side goes first. All work on a side is done within `on_side`, which can so blame it."""
        self._sides = sides
        self._budget = budget
        self._order = order
        self._on_side = on_side
        self._is_paired = len(sides) == 2
        self._is_on_gpu = DEVICES[sides[0].cell.device].is_accelerator
        self._baseline_times: list[float] = []
        self._means: dict[int, float] = {}  # of every timed call, by side

    def run(
        self, wanted: Collection[Series] = ALL, after_sampling: AfterSampling | None = None, *, digests: bool = True
    ) -> TrialResult:
        """Measure those of the wanted series that the cell has. Raises `WrongOutput`, and whatever a worker raises."""
        assert not any(side.worker.is_profiled for side in self._sides)
        # This goes first. Some models do more on every few calls, and only now is the number of calls always the same.
        ops_digests = self._on_each_side(methodcaller("ops_digest")) if digests else {}
        wall = self._wall_times_in_turns() if self._is_paired else self._wall_times_alone()
        if after_sampling:
            after_sampling(wall.by_side[0])
        for number in self._order:
            self._take_turn(number, methodcaller("inspect", wall.by_side[number]))
        device = self._device_times_in_turns() if self._is_paired else self._device_times_alone(wall)
        cold = self._cold_device_times(device) if KERNEL_COLD in wanted else []
        counts = self._on_each_side(methodcaller("count", wanted))
        # BASE goes first, as HEAD may be held against its output.
        errors = [self._take_turn(number, methodcaller("check")) for number in range(len(self._sides))]

        outcomes = []
        for number, side in enumerate(self._sides):
            clocks = {TIME: wall.by_side[number], KERNEL_TIME: device.by_side[number], KERNEL_COLD: cold}
            samples = _samples(side, clocks, wanted)
            figures = {key: statistics.median(values) for key, values in samples.items()}
            figures |= counts[number]
            figures |= self._further_figures(number, wall.by_side[number], wanted)
            outcomes.append(
                Outcome(
                    side.cell,
                    Status.OK,
                    error=errors[number],
                    figures=figures,
                    samples=samples,
                    work=side.case.work,
                    reference=side.reference,
                    ops_digest=ops_digests.get(number),
                )
            )

        if not self._is_paired:
            return TrialResult(outcomes, {})
        changes = log_ratios(outcomes[0].figures, outcomes[1].figures)
        if MEAN.key in changes and wall.change is not None:
            # The mean moves with the median, which the turns measure better, and beyond it by what stalls add.
            changes[MEAN.key] += wall.change - changes[TIME.key]
        # A clock's change is taken turn by turn instead, which cancels whatever slowed both sides.
        for series, times in ((TIME, wall), (KERNEL_TIME, device)):
            if times.change is not None:
                changes[series.key] = times.change
        return TrialResult(outcomes, changes, fastest_in(list(zip(*wall.by_side, strict=True))))

    def turns_for_a_ratio(self, seconds: float, *, warm: bool) -> list[Turn]:
        """Take turns for about that many timed seconds, as `take_turns` does, with short blocks that start awake."""

        def time_block(side: LoadedCell) -> Sequence[float]:
            waking = side.time_block(0)
            return waking if waking[0] >= _CHANGEOVER_SECONDS else side.time_block(_TURN_BLOCK_SECONDS)

        with self._on_one_core() if self._is_on_gpu else contextlib.nullcontext():
            return take_turns(lambda number: self._take_turn(number, time_block), self._order, seconds, warm=warm)

    def profile(self) -> list[list[OpProfile]]:
        """Return each side's profile of each turn, in place of timing the cell."""
        # A profiler's own threads start in this first turn, and must not be held to one core.
        first = self._on_each_side(methodcaller("profile", 0))
        # An older commit may have no profiler. Lines of Python can then be compared only if neither side tells its ops.
        with_ops = len({profile.has_ops for profile in first.values()}) == 1
        take_profile = methodcaller("profile", _PROFILE_BLOCK_SECONDS, with_ops=with_ops)
        profiles: list[list[OpProfile]] = [[] for _ in self._sides]
        with self._on_one_core() if self._is_on_gpu else contextlib.nullcontext():
            for turn in range(_PROFILE_TURNS):
                for number in self._order[::-1] if turn % 2 else self._order:
                    profiles[number].append(self._take_turn(number, take_profile))
        if not with_ops:
            last = profiles[-1].pop()
            profiles[-1].append(replace(last, problems=[*last.problems, _ONE_SIDE_HAS_OPS]))
        return profiles

    def untimed_factor(self) -> float:
        """Return how many seconds pass for each that is timed, on the side where most do."""
        return max(self._on_each_side(methodcaller("untimed_factor")).values())

    def check_outputs(self, sides: Sequence[int]) -> None:
        """Check what those sides last gave. Raises `WrongOutput`."""
        for number in sides:
            self._take_turn(number, methodcaller("check"))

    def brief_figures(self, number: int, seconds: float) -> dict[str, float]:
        """Call one side alone for about that long, and return its median, p95 and mean, by series key."""
        times = self._take_turn(number, methodcaller("time_block", seconds))
        return {
            TIME.key: statistics.median(times),
            P95.key: float(np.quantile(times, 0.95)),
            MEAN.key: statistics.fmean(times),
        }

    def _further_figures(self, number: int, times: Sequence[float], wanted: Collection[Series]) -> dict[str, float]:
        """Return a side's series that are neither a median of samples nor a count."""
        figures = {}
        if P95 in wanted and not self._is_paired:  # Two sides keep only the median of each block.
            figures[P95.key] = float(np.quantile(times, 0.95))
        pattern = self._sides[number].pattern
        if MEAN in wanted and MEAN in pattern.series:
            figures[MEAN.key] = self._means[number]
        if THROUGHPUT in wanted and THROUGHPUT in pattern.series and pattern.items_per_call:
            figures[THROUGHPUT.key] = pattern.items_per_call / self._means[number]
        if OVERHEAD in wanted and self._baseline_times:
            figures[OVERHEAD.key] = float(np.median(times)) / statistics.median(self._baseline_times)
        # This goes last, as it replaces the program that was timed.
        if FIRST_CALL in wanted and FIRST_CALL in pattern.series:
            first_calls = [self._take_turn(number, LoadedCell.time_first_call) for _ in range(_FIRST_CALLS)]
            figures[FIRST_CALL.key] = statistics.median(first_calls)
        return figures

    def _wall_times_alone(self) -> _Times:
        (side,) = self._sides

        def time_block_beside_baseline(seconds: float) -> list[float]:
            """Alternate with the baseline, in blocks too short for conditions to change, whatever length is asked."""
            self._baseline_times += side.time_baseline_block(_BASELINE_BLOCK_SECONDS)
            return side.time_block(_BLOCK_SECONDS_BESIDE_BASELINE)

        time_block = time_block_beside_baseline if OVERHEAD in side.pattern.series else side.time_block
        # The rules count only the seconds that are timed, and the budget is for all that pass.
        factor = side.untimed_factor()
        budget = replace(
            self._budget, min_seconds=self._budget.min_seconds / factor, max_seconds=self._budget.max_seconds / factor
        )
        sampling.warm_up(time_block, budget)
        self._baseline_times.clear()
        times = sampling.sample(time_block, budget, for_mean=MEAN in side.pattern.series).tolist()
        self._means[0] = statistics.fmean(times)
        return _Times([times])

    def _wall_times_in_turns(self) -> _Times:
        drop_first_under = _CHANGEOVER_SECONDS if self._is_on_gpu else 0
        blocks: list[list[Sequence[float]]] = [[], []]  # by side

        def time_block(number: int) -> Sequence[float]:
            block = self._take_turn(number, methodcaller("time_block", _TURN_BLOCK_SECONDS, drop_first_under))
            blocks[number].append(block)
            return block

        factor = self.untimed_factor()
        with self._on_one_core() if self._is_on_gpu else contextlib.nullcontext():
            turns = take_turns(time_block, self._order, _PAIR_SECONDS / factor)
            if MEAN in self._sides[0].pattern.series and 0 < len(turns) < _TURNS_FOR_A_MEAN:
                spent = sum(map(sum, turns))
                seconds = min(spent * _TURNS_FOR_A_MEAN / len(turns), _PAIR_SECONDS_FOR_A_MEAN / factor) - spent
                turns += take_turns(time_block, self._order, seconds, warm=False) if seconds > 0 else []
        for number, of_side in enumerate(blocks):  # The blocks before the turns only warmed up.
            self._means[number] = statistics.fmean(chain.from_iterable(of_side[-len(turns) :]))
        return _Times.of_turns(turns)

    def _device_times_alone(self, wall: _Times) -> _Times:
        """Time as many calls as fit in half of the least sampling time."""
        affordable = int(self._budget.min_seconds / 2 / np.median(wall.by_side[0]))
        calls = min(max(affordable, sampling.MIN_SAMPLES), sampling.MAX_STORED_SAMPLES)
        if calls % 2 == 0:
            calls += 1  # The median is then one of the samples.
        return _Times([self._sides[0].time_on_device(calls) or []])

    def _cold_device_times(self, hot: _Times) -> Sequence[float]:
        """Time as many calls again, each with the L2 cache flushed. The gate does not ask for this."""
        (side,) = self._sides
        calls = len(hot.by_side[0])
        return (side.time_on_device(calls, cold=True) or []) if calls and KERNEL_COLD in side.pattern.series else []

    def _device_times_in_turns(self) -> _Times:
        """Take the fewest turns, as a device's own clock is steady."""
        time_block = methodcaller("time_on_device", sampling.MIN_SAMPLES)
        turns = take_turns(lambda number: self._take_turn(number, time_block), self._order, seconds=0, warm=False)
        return _Times.of_turns(turns)

    def _on_each_side(self, work: Callable[[LoadedCell], T]) -> dict[int, T]:
        return {number: self._take_turn(number, work) for number in self._order}

    def _take_turn(self, number: int, work: Callable[[LoadedCell], T]) -> T:
        """Do the work on one side, and then keep that side's idle threads out of the other's way."""
        side = self._sides[number]
        with self._on_side(number):
            result = work(side)
        if self._is_paired:
            side.worker.suspend()
        return result

    @contextlib.contextmanager
    def _on_one_core(self) -> Iterator[None]:
        """Hold both sides to one core. Cores differ in speed, and a GPU's wall time includes the host's.

        On an H200, this halves a pair's noise.
        """
        core = random.choice(list(usable_cores()))
        with contextlib.ExitStack() as stack:
            for side in self._sides:
                stack.enter_context(side.worker.held_to(core))
            yield


def log_ratios(base: Mapping[str, float], head: Mapping[str, float]) -> dict[str, float]:
    """Return the logarithm of HEAD's figure over BASE's, for each series that both have."""
    return {key: math.log((head[key] or _ZERO_COUNT) / (base[key] or _ZERO_COUNT)) for key in base if key in head}


def _samples(
    side: LoadedCell, clocks: Mapping[Series, Sequence[float]], wanted: Collection[Series]
) -> dict[str, list[float]]:
    """Return the samples to store, by series key: those of each clock, and those that restate the wall time."""
    by_series = {series: sampling.thin(times) for series, times in clocks.items()}
    for series, (scale, power) in side.pattern.restated_series(side.case.policy, side.counted_flops).items():
        by_series[series] = [scale * seconds**power for seconds in by_series[TIME]]
    return {series.key: samples for series, samples in by_series.items() if samples and series in wanted}
