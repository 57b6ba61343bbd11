"""Measuring one pair of an external benchmark, for the `PairBench`."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from rlxbench.core.cell import Cell, Outcome
from rlxbench.core.series import VALUE
from rlxbench.measure.pairs.two_sides import order_of_sides
from rlxbench.measure.runner import NoFigures
from rlxbench.measure.side import BASE, HEAD, Pair, Side
from rlxbench.measure.subjects.command.program import CommandResult, CommandSide
from rlxbench.measure.subjects.plain.subject import Listing, PlainSide, is_timed_in_blocks
from rlxbench.measure.subjects.suite import ExternalSuite, measured
from rlxbench.measure.system import scratch_folder
from rlxbench.measure.turns import Turn, change_with_stalls, fastest_in, take_turns
from rlxbench.measure.workers.pace import UNHURRIED, Race, TooSlow
from rlxbench.project.settings.profile import Budget

_PAIR_SECONDS = 0.15  # of turns, with their `setup` calls. That is about as long as for our own cells.
_STILL_WARMING_UP = 2  # Chosen by hand: a call that takes this many times as long as the next is no steady one.


class ExternalPairs:
    """Both sides of the external benchmarks. The caller holds a cell's locks while it is measured."""

    def __init__(
        self,
        suites: Sequence[ExternalSuite],
        sides: Sequence[Side],
        budget: Budget,
        notify: Callable[[str], None],
        seconds_left: Callable[[], float],
        race: Race | None = None,
    ) -> None:
        """Each side has its suite. With a `race`, HEAD is not waited for once it has taken many times BASE's time."""
        self._to_close = contextlib.ExitStack()
        scratch = self._to_close.enter_context(scratch_folder())
        self._suite = suites[HEAD]
        self._seconds_left = seconds_left
        self._plain = []
        self._commands = []
        for suite, side, pace in zip(suites, sides, race.paces if race else [UNHURRIED] * 2, strict=True):
            self._plain.append(PlainSide(suite, side, scratch, budget.timeout, seconds_left, pace))
            self._commands.append(CommandSide(suite, side, scratch, notify, pace))
        self._results: dict[str, dict[int, CommandResult]] = {}  # of this round, by command and side
        self.notes: dict[str, None] = {}

    def close(self) -> None:
        self._end_workers()
        self._to_close.close()

    def renew(self) -> None:
        """Begin a round, whose pairs come from fresh processes."""
        self._end_workers()
        self._results.clear()

    def pids(self) -> list[int]:
        return [pid for side in self._plain for pid in side.pids]

    def discover(self, sides: Sequence[int]) -> dict[int, Listing]:
        """Return the plain benchmarks that each of those sides finds."""
        for side in sides:
            self._plain[side].begin_discovery()
        return {side: self._plain[side].discovered() for side in sides}

    def build(self, cell: Cell) -> None:
        """Build the cell's program on both sides, if it has one. This needs no lock."""
        if command := self._suite.command_of(cell):
            for side in self._commands:
                side.build(command)

    def measure(self, cell: Cell, seconds: float, *, base_first: bool = False) -> Pair:
        """Return one pair, whose sides take turns for at least those seconds. Raises `OutOfTime` and `TooSlow`."""
        seconds = max(seconds, _PAIR_SECONDS)
        order = order_of_sides(base_first=base_first)
        if command := self._suite.command_of(cell):
            return self._pair_of_command(command, cell, order)
        if not is_timed_in_blocks(self._suite.benchmarks[cell.pattern]):
            # Its figure may depend on all that its process has done, as a peak of memory does.
            self._end_workers()
            seconds = 0
        has_used_workers = bool(self.pids())
        pair = _PlainPair(self._plain, cell, order, self._pair).measure(seconds)
        if has_used_workers and not pair.changes:
            self._end_workers()  # asv gives each benchmark its own process, so an earlier one must not be to blame.
            pair = _PlainPair(self._plain, cell, order, self._pair).measure(seconds)
        if not seconds:
            self._end_workers()
        return pair

    def _pair_of_command(self, command: str, cell: Cell, order: Sequence[int]) -> Pair:
        """One run on each side serves all of the command's cells in a round."""
        if command not in self._results:
            self._end_workers()
            self._results[command] = {side: self._commands[side].run(command, self._seconds_left()) for side in order}
        base = self._results[command][BASE]
        head = self._results[command][HEAD]
        self.notes |= dict.fromkeys(note for note in head.notes if note in base.notes or base.failure)
        if cell.pattern == command:
            return Pair(base.outcome_of(cell), head.outcome_of(cell), reported=list({**head.outcomes, **base.outcomes}))
        return self._pair(base.outcome_of(cell), head.outcome_of(cell))

    def _pair(self, base: Outcome, head: Outcome) -> Pair:
        if not Pair(base, head).has_figures:
            return Pair(base, head)
        before, after = self._suite.series_id(base.cell).costs(
            np.array([base.figures[VALUE.key], head.figures[VALUE.key]])
        )
        return Pair(base, head, {VALUE.key: float(after - before)}, fastest=(float(before), float(after)))

    def _end_workers(self) -> None:
        for side in self._plain:
            side.end()


class _PlainPair:
    """One pair of a plain benchmark. A side that has no figure drops out, and the other still gets its own."""

    def __init__(
        self, sides: Sequence[PlainSide], cell: Cell, order: Sequence[int], as_pair: Callable[[Outcome, Outcome], Pair]
    ) -> None:
        self._sides = sides
        self._cell = cell
        self._as_pair = as_pair
        self._order = order
        self._values: list[list[float]] = [[], []]  # by side
        self._without_figure: dict[int, Outcome] = {}

    def measure(self, seconds: float) -> Pair:
        """Have the sides take turns for those seconds. With none, each runs only once."""
        for step in (PlainSide.make_cache, PlainSide.begin_import, PlainSide.end_import):
            self._on_each_side(step)
        self._on_each_side(partial(PlainSide.ask, request="set_up"))
        for side in self._order:
            self._run(side, "run_first")
        try:
            turns = self._take_turns(seconds) if seconds and not self._without_figure else []
        except TooSlow as too_slow:
            too_slow.base = self._outcome(BASE)
            raise
        self._on_each_side(partial(PlainSide.ask, request="tear_down"))

        pair = self._as_pair(*map(self._outcome, (BASE, HEAD)))
        if not (turns and pair.changes):
            return pair
        return Pair(pair.base, pair.head, {VALUE.key: change_with_stalls(turns)}, fastest=fastest_in(turns))

    def _take_turns(self, seconds: float) -> list[Turn]:
        """The clock ends the turns, since a benchmark's `setup` may take far longer than its timed call."""
        deadline = time.monotonic() + seconds
        more_turns = partial(take_turns, self._run, self._order, seconds=0, warm=False)
        first = more_turns()
        is_warming_up = any(one > _STILL_WARMING_UP * next_one for one, next_one in zip(*first, strict=True))
        later = more_turns() if is_warming_up else []
        while first and not self._without_figure and time.monotonic() < deadline:
            later += more_turns()
        return later or first  # The first only warmed up, unless they took all the time.

    def _run(self, side: int, request: str = "run") -> list[float] | None:
        with self._noting_why(side):
            if side not in self._without_figure:
                self._values[side].append(self._sides[side].ask(self._cell, request))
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
        return self._without_figure.get(side) or measured(self._cell, statistics.median_low(self._values[side]))
