"""Measuring a cell on two sides in alternating blocks, so that both meet the same conditions."""

import contextlib
import math
import random
import re
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from rlxbench._cell import Cell, Outcome, Status
from rlxbench._series import KERNEL_TIME, TIME
from rlxbench.backends._devices import DEVICES
from rlxbench.measure._lock import LockError
from rlxbench.measure._runner import Ended, Runner
from rlxbench.measure._trial import Trial
from rlxbench.measure.conditions._watch import Watch
from rlxbench.profiles._profile import Profile, WhenUnfit
from rlxbench.profiles._rigs import Rig

_BLOCK_SECONDS = 0.001  # A shared CPU changes speed within milliseconds: longer blocks gave noisier pairs.
_SECONDS, _FEWEST_TURNS = 0.12, 2  # for both sides of a pair
_DEVICE_CALLS = 11
_NO_ROOM = re.compile(
    r"out ?of ?memory|memory runs out|MemoryError|RESOURCE_EXHAUSTED|not enough memory", re.IGNORECASE
)

Take = Callable[[int], Sequence[float] | None]
"""Gives one block of times from side 0 or 1."""


@dataclass(frozen=True)
class Side:
    commit: str
    code: Path
    rig: Rig
    variables: Mapping[str, str]


@dataclass(frozen=True)
class Pair:
    base: Outcome
    head: Outcome
    changes: Mapping[str, float] = field(default_factory=dict)  # by series: the logarithm of HEAD's over BASE's


class PairBench:
    def __init__(self, base: Side, head: Side, profile: Profile, notify: Callable[[str], None]) -> None:
        self._sides, self._runners = (base, head), list[Runner]()
        self._stack = contextlib.ExitStack()
        self._device: str | None = None
        self._ended: dict[int, Outcome] = {}
        self._fit: set[str] = set()
        self._waited = 0.0
        for side in self._sides:
            runner = Runner(
                side.rig,
                replace(profile.budget, when_unfit=WhenUnfit.IGNORE),
                required=profile.required,
                named=profile.choice.devices,
                notify=notify,
                beside=self._runners[0] if self._runners else None,
            )
            self._runners.append(self._stack.enter_context(runner))
        # Taking turns cancels a passing disturbance, so the rig is checked once a round and no figure is marked.
        self._watch = self._stack.enter_context(
            contextlib.closing(Watch(head.rig, profile.budget, self._workers, notify))
        )

    def _workers(self) -> list[int]:
        return [pid for runner in self._runners for pid in runner.workers()]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def clock(self) -> float:
        """Seconds, without those spent waiting for the lock or the rig."""
        return time.monotonic() - self._waited

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._waited += time.monotonic() - start

    def renew(self) -> None:
        self._fit.clear()
        self._restart()

    def _restart(self) -> None:
        for runner, side in zip(self._runners, self._sides, strict=True):
            runner.use(side.code, side.variables)

    def measure(self, cell: Cell) -> Pair:
        """Raises `Unfit`."""
        if cell.device != self._device:
            self._device = cell.device
            self._restart()
        self._ended.clear()
        if not DEVICES[cell.device].is_exclusive:
            with contextlib.suppress(Ended, LockError):
                return self._together(cell)
        # One side, then the other: the device takes one process, or its memory does, or one side has no figure.
        outcomes = {side: own for side, own in self._ended.items() if not _NO_ROOM.search(str(own.reason))}
        for side in random.sample((0, 1), 2):
            outcomes[side] = outcomes.get(side) or self._runners[side].measure(cell)
            if DEVICES[cell.device].is_exclusive:
                self._restart()
        base, head = outcomes[0], outcomes[1]
        keys = {TIME.key, KERNEL_TIME.key} & base.figures.keys() & head.figures.keys()
        return Pair(base, head, {key: math.log(head.figures[key] / base.figures[key]) for key in keys})

    @contextlib.contextmanager
    def _blamed(self, side: int, cell: Cell) -> Iterator[None]:
        try:
            with self._runners[side].blamed(cell):
                yield
        except Ended as ended:
            self._ended[side] = ended.outcome
            raise

    def _together(self, cell: Cell) -> Pair:
        order = random.sample((0, 1), 2)
        with contextlib.ExitStack() as stack:
            with self._waiting():
                stack.enter_context(self._runners[0].hold(cell.device, f"a gate on {cell}"))
            for side in order:
                self._runners[side].anticipate(cell)
            for side in order:
                self._runners[side].probe(cell.device, cell.policy)
            if DEVICES[cell.device].lock not in self._fit and not self._runners[1].ruled_out(cell):
                with self._waiting():
                    self._watch.await_fit(cell.device, afresh=True)
                self._fit.add(DEVICES[cell.device].lock)
            trials: dict[int, Trial] = {}
            for side in order:
                with self._blamed(side, cell):
                    trials[side] = stack.enter_context(self._runners[side].loaded(cell, scrambled=True))
                trials[side].worker.suspend()

            def turn(side: int, work: Callable[[Trial], Sequence[float] | None]) -> Sequence[float] | None:
                with self._blamed(side, cell):
                    times = work(trials[side])
                trials[side].worker.suspend()
                return times

            blocks = {TIME.key: take_turns(lambda side: turn(side, lambda t: t.block(_BLOCK_SECONDS)), order, _SECONDS)}
            for side in order:
                turn(side, lambda trial: [trial.check()])
            blocks[KERNEL_TIME.key] = take_turns(
                lambda side: turn(side, lambda trial: trial.device_times(_DEVICE_CALLS)), order, 0, warm=False
            )
        blocks = {key: turns for key, turns in blocks.items() if turns}
        base, head = (
            Outcome(
                cell,
                Status.OK,
                figures={key: statistics.median(each[side] for each in turns) for key, turns in blocks.items()},
                environment=self._runners[side].environment(cell.device),
            )
            for side in (0, 1)
        )
        return Pair(base, head, {key: change_in(turns) for key, turns in blocks.items()})


def take_turns(take: Take, order: Sequence[int], seconds: float, *, warm: bool = True) -> list[tuple[float, float]]:
    """Each side's median for each turn. The order goes AB, BA, AB, so a steady drift cancels."""
    turns: list[tuple[float, float]] = []
    spent = 0.0
    for side in (*order, *order) if warm else ():
        take(side)
    while spent < seconds or len(turns) < _FEWEST_TURNS or len(turns) % 2:
        blocks = {side: take(side) for side in (order[::-1] if len(turns) % 2 else order)}
        if not (blocks[0] and blocks[1] and min(*blocks[0], *blocks[1]) > 0):
            return []
        turns.append((statistics.median(blocks[0]), statistics.median(blocks[1])))
        spent += sum(blocks[0]) + sum(blocks[1])
    return turns


def change_in(turns: Sequence[tuple[float, float]]) -> float:
    ratios = [math.log(head / base) for base, head in turns]
    # Going first and going second differ, so each turn is averaged with its mirror image.
    return statistics.median((one + other) / 2 for one, other in zip(ratios[::2], ratios[1::2], strict=True))
