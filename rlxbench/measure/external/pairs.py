"""Measuring one pair of an external benchmark, for the `PairBench`."""

import contextlib
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from rlxbench.core.cell import Cell, Outcome, Status
from rlxbench.core.series import VALUE
from rlxbench.measure.external.command import CommandResult, CommandSide
from rlxbench.measure.external.plain import PlainSide, is_timed_in_blocks
from rlxbench.measure.external.suite import ExternalSuite, measured
from rlxbench.measure.external.worker import lasting_form
from rlxbench.measure.process import WorkerError
from rlxbench.measure.runner import NoFigures
from rlxbench.measure.side import Pair, Side
from rlxbench.measure.system import Reaper
from rlxbench.measure.turns import Turn, change_in, take_turns
from rlxbench.measure.two_sides import BASE, HEAD, random_order
from rlxbench.project.profile import Budget
from rlxbench.store.index import Benchmark

_PAIR_SECONDS = 0.15  # of turns, with their `setup` calls. That is about as long as for our own cells.
# A command's own `timeout` may be beyond the gate's budget. So HEAD has also hung once it has taken this many times as
# long as BASE, and also these seconds or this share of the budget. All three were chosen by hand.
_HANG_FACTOR = 20
_HANG_SECONDS = 60.0
_HANG_SHARE_OF_BUDGET = 0.25


class ExternalPairs:
    """Both sides of the external benchmarks. The caller holds a cell's locks while it is measured."""

    def __init__(
        self,
        suite: ExternalSuite,
        sides: Sequence[Side],
        budget: Budget,
        notify: Callable[[str], None],
        seconds_left: Callable[[], float],
        budget_seconds: float = math.inf,
    ) -> None:
        scratch = Path(tempfile.mkdtemp(prefix="rlxbench-"))
        self._reaper = Reaper(folder=scratch)
        self._suite = suite
        self._seconds_left = seconds_left
        self._plain = [PlainSide(suite, side, scratch, budget.timeout, seconds_left) for side in sides]
        self._commands = [CommandSide(suite, side, scratch, notify) for side in sides]
        self._results: dict[str, dict[int, CommandResult]] = {}  # of this round, by command and side
        self._hang_seconds: dict[str, float] = {}  # by command
        self._least_hang_seconds = min(_HANG_SECONDS, _HANG_SHARE_OF_BUDGET * budget_seconds)

    def close(self) -> None:
        self._end_workers()
        self._reaper.reap()

    def renew(self) -> None:
        """Begin a round, whose pairs come from fresh processes."""
        self._end_workers()
        self._results.clear()

    def pids(self) -> list[int]:
        return [pid for side in self._plain for pid in side.pids]

    def discover(self) -> list[Benchmark]:
        """Return the plain benchmarks of either side. Raises `WorkerError` if neither can import them."""
        for side in self._plain:
            side.begin_discovery()
        found: dict[str, Benchmark] = {}
        errors = []
        for side in self._plain:
            try:
                found |= {each["name"]: _with_values_of(found.get(each["name"]), each) for each in side.discovered()}
            except WorkerError as error:
                errors.append(error)
        if len(errors) == len(self._plain):
            raise errors[HEAD]
        return list(found.values())

    def build(self, cell: Cell) -> None:
        """Build the cell's program on both sides, if it has one. This needs no lock."""
        if command := self._suite.command_of(cell):
            for side in self._commands:
                side.build(command)

    def measure(self, cell: Cell, seconds: float) -> Pair:
        """Return one pair of the cell, whose sides take turns for at least those seconds. Raises `OutOfTime`."""
        seconds = max(seconds, _PAIR_SECONDS)
        if command := self._suite.command_of(cell):
            return self._pair_of_command(command, cell)
        if not is_timed_in_blocks(self._suite.benchmarks[cell.pattern]):
            # Its figure may depend on all that its process has done, as a peak of memory does.
            self._end_workers()
            seconds = 0
        has_used_workers = bool(self.pids())
        pair = _PlainPair(self._plain, cell, self._pair).measure(seconds)
        if has_used_workers and not pair.changes:
            self._end_workers()  # asv gives each benchmark its own process, so an earlier one must not be to blame.
            pair = _PlainPair(self._plain, cell, self._pair).measure(seconds)
        if not seconds:
            self._end_workers()
        return pair

    def _pair_of_command(self, command: str, cell: Cell) -> Pair:
        """One run on each side serves all of the command's cells in a round."""
        if command not in self._results:
            self._end_workers()
            self._results[command] = self._run_on_each_side(command)
        base = self._results[command][BASE]
        head = self._results[command][HEAD]
        if cell.pattern == command:
            return Pair(base.outcome_of(cell), head.outcome_of(cell), reported=list({**head.outcomes, **base.outcomes}))
        return self._pair(base.outcome_of(cell), head.outcome_of(cell))

    def _run_on_each_side(self, command: str) -> dict[int, CommandResult]:
        """BASE goes first in the first pair, since its time tells when HEAD has hung."""
        results = {}
        for side in random_order() if command in self._hang_seconds else (BASE, HEAD):
            hang_seconds = self._hang_seconds[command] if side == HEAD else math.inf
            started_at = time.monotonic()
            results[side] = self._commands[side].run(command, self._seconds_left(), hang_seconds)
            seconds = max(_HANG_FACTOR * (time.monotonic() - started_at), self._least_hang_seconds)
            self._hang_seconds.setdefault(command, math.inf if results[side].failure else seconds)
        return results

    def _pair(self, base: Outcome, head: Outcome) -> Pair:
        if base.status is not Status.OK or head.status is not Status.OK:
            return Pair(base, head)
        before, after = self._suite.series_id(base.cell).costs(
            np.array([base.figures[VALUE.key], head.figures[VALUE.key]])
        )
        return Pair(base, head, {VALUE.key: float(after - before)})

    def _end_workers(self) -> None:
        for side in self._plain:
            side.end()


def _with_values_of(earlier: Benchmark | None, benchmark: Benchmark) -> Benchmark:
    """Return the benchmark with the other side's parameter values too, so that one that is gone is noticed."""
    if earlier is None or len(earlier["params"]) != len(benchmark["params"]):
        return benchmark
    axes = []
    for own, other in zip(benchmark["params"], earlier["params"], strict=True):
        forms = set(map(lasting_form, own))
        axes.append([*own, *(value for value in other if lasting_form(value) not in forms)])
    return {**benchmark, "params": axes}


class _PlainPair:
    """One pair of a plain benchmark. A side that has no figure drops out, and the other still gets its own."""

    def __init__(self, sides: Sequence[PlainSide], cell: Cell, as_pair: Callable[[Outcome, Outcome], Pair]) -> None:
        self._sides = sides
        self._cell = cell
        self._as_pair = as_pair
        self._order = random_order()
        self._values: list[list[float]] = [[], []]  # by side
        self._without_figure: dict[int, Outcome] = {}

    def measure(self, seconds: float) -> Pair:
        """Have the sides take turns for those seconds. With none, each runs only once."""
        for step in (PlainSide.make_cache, PlainSide.begin_import, PlainSide.end_import):
            self._on_each_side(step)
        self._on_each_side(partial(PlainSide.ask, request="set_up"))
        turns = self._take_turns(seconds) if seconds else []
        if not seconds:
            for side in self._order:
                self._run(side)
        self._on_each_side(partial(PlainSide.ask, request="tear_down"))

        pair = self._as_pair(*map(self._outcome, (BASE, HEAD)))
        return Pair(pair.base, pair.head, {VALUE.key: change_in(turns)}) if turns and pair.changes else pair

    def _take_turns(self, seconds: float) -> list[Turn]:
        """The clock ends the turns, since a benchmark's `setup` may take far longer than its timed call."""
        deadline = time.monotonic() + seconds
        first = take_turns(self._run, self._order, seconds=0, warm=False)
        later: list[Turn] = []
        while first and not self._without_figure and time.monotonic() < deadline:
            later += take_turns(self._run, self._order, seconds=0, warm=False)
        return later or first  # The first only warmed up, unless they took all the time.

    def _run(self, side: int) -> list[float] | None:
        with self._noting_why(side):
            if side not in self._without_figure:
                self._values[side].append(self._sides[side].ask(self._cell, "run"))
                return self._values[side][-1:]
        return None

    def _on_each_side(self, step: Callable[[PlainSide, Cell], object]) -> None:
        for side in self._order:
            if side not in self._without_figure:
                with self._noting_why(side):
                    step(self._sides[side], self._cell)

    @contextlib.contextmanager
    def _noting_why(self, side: int) -> Iterator[None]:
        try:
            yield
        except NoFigures as no_figures:
            self._without_figure[side] = no_figures.outcome

    def _outcome(self, side: int) -> Outcome:
        return self._without_figure.get(side) or measured(self._cell, statistics.median(self._values[side]))
