"""Spending the gate's time budget on the cells that are still undecided.

The gate measures in rounds. A round starts a fresh worker for each side, and measures one pair for each of its cells.
A process has a speed of its own, so only fresh workers give independent evidence. This module chooses each round's
cells, and `stats/paired.py` says when a cell is decided.

A budget that the user did not give is no reason to pass. Once it is spent, the rounds go on with the cells that have
not been reached or that seem much slower.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import median, stdev
from typing import Protocol

from rlxbench.core.cell import Cell
from rlxbench.core.series import Series
from rlxbench.core.verdict import SAME_WITHIN, Estimate, Verdict
from rlxbench.measure.side import Pair
from rlxbench.measure.workers.process import OutOfTime
from rlxbench.stats.paired import HUGE_CHANGE, LARGE_CHANGE, PairedTest
from rlxbench.workflows.gate.attempts import Attempts
from rlxbench.workflows.gate.evidence import CellEvidence

# A round takes one of these shares of the time that is left. A likely slowdown needs many pairs, and so short rounds.
# Without one, long rounds spend less on starting workers. Both were tuned with studies.gate_speed and studies.gate.
_SHORT_ROUND_SHARE = 0.05
_LONG_ROUND_SHARE = 0.3

# These were chosen by hand. They only share out the time, and are no part of the test.
_MIN_ROUND_SECONDS = 4.0
_MIN_PAIR_SIGMA = 0.02  # A few pairs may agree by luck, so their standard deviation is taken to be at least this.
_LIKELY_STANDARD_ERRORS = 2.8  # A slowdown of this many standard errors is likely to be real.
_REPEATS = 3  # Measurements per pair, for a likely slowdown that is too small to see in one
_SPARE_PAIRS = 2  # Pairs of workers that start ahead, beyond the fewest that can decide a cell

# An external figure may be rounded, so one pair can agree exactly by chance. Chosen by hand.
_FEWEST_EXTERNAL_PAIRS = 3


class PairSource(Protocol):
    """What the rounds need of a rig. `Benches` is the real one, and tests simulate it."""

    def seconds_left(self) -> float:
        """Return what is left of the budget."""

    def renew(self, cells: Sequence[Cell], pairs_ahead: int) -> None:
        """Begin a round of those cells with fresh workers. Up to `pairs_ahead` pairs of workers may start together."""

    def measure(self, cell: Cell, *, counts: bool) -> Pair:
        """Measure the cell on both sides. With `counts`, take its peak memory and its launches too."""


class Rounds:
    """The rounds of one gate, and the evidence that they have gathered."""

    def __init__(
        self,
        cells: Sequence[Cell],
        least: float,
        only: Series | None = None,
        *,
        attempts: Attempts | None = None,
        may_overrun: bool = False,
        is_thorough: bool = False,
    ) -> None:
        """Prepare to judge the cells. With `only`, that series alone is judged in the cells that have it.

        With `attempts`, a cell that lacks a figure is tried with other benchmark files.
        If the gate `is_thorough`, a slowdown may have been accepted, and so settles neither its cell nor the outcome.
        """
        self._least = least
        self._large_change = max(LARGE_CHANGE, math.log1p(least))
        self._only = only
        self._attempts = attempts
        self._may_overrun = may_overrun
        self._is_thorough = is_thorough
        self._commands: set[Cell] = set()  # those that have reported their cells
        self.evidence_by_cell = {cell: CellEvidence() for cell in cells}
        self.test = PairedTest(max(1, len(cells)), least)

    def run(self, source: PairSource) -> Iterator[int]:
        """Measure until every cell is decided or the budget ends. Yield the number undecided after each round."""
        while cells := self._plan_round(source.seconds_left()):
            source.renew(cells, self.test.min_pairs + _SPARE_PAIRS)
            self._measure_round(cells, source)
            self._update_test()
            yield len(self.undecided())

    def estimate(self, evidence: CellEvidence, key: str) -> Estimate:
        """Return the estimated change in one of a cell's series."""
        return self.test.estimate(evidence.changes[key], is_disturbed=evidence.is_disturbed(key))

    def seems_much_slower(self, evidence: CellEvidence, key: str) -> bool:
        """Return whether the series must be decided before the gate can pass.

        Disturbed pairs that swing both ways would often seem so by chance, and could as well hide a real slowdown.
        The fastest blocks then decide alone.
        """
        is_slower_on_average = self.estimate(evidence, key).change >= self._large_change
        if not (evidence.is_disturbed(key) and evidence.fastest):
            return is_slower_on_average
        has_large_speed_up = min(evidence.changes[key]) <= -self._large_change
        return evidence.change_at_fastest >= self._large_change or (is_slower_on_average and not has_large_speed_up)

    def undecided(self) -> list[Cell]:
        """Return the cells that need more pairs."""
        return [cell for cell, evidence in self.evidence_by_cell.items() if self._is_undecided(evidence)]

    def has_worse_cell(self) -> bool:
        """Return whether some cell is worse already, which decides the outcome of the gate."""
        return not self._is_thorough and any(map(self._is_worse, self.evidence_by_cell.values()))

    def _update_test(self) -> None:
        """Allow for the cells that still have figures on both sides, as only they can raise a false alarm."""
        compared = max(1, sum(not evidence.ending for evidence in self.evidence_by_cell.values()))
        if compared != self.test.cells:
            self.test = PairedTest(compared, self._least)

    def _plan_round(self, seconds_left: float) -> list[Cell]:
        """Return the next round's cells: large slowdowns first, then cells not yet reached, then the most suspect."""
        cells = self.undecided() if seconds_left > 0 else self._owed()
        undecided = {cell: self.evidence_by_cell[cell] for cell in cells}
        much_worse = self._grouped(cell for cell, evidence in undecided.items() if self._looks_much_worse(evidence))
        if much_worse and not self.has_worse_cell():
            return much_worse
        unreached = [cell for cell, evidence in undecided.items() if not evidence.has_result]
        if unreached:
            return much_worse + self._grouped(unreached)
        if seconds_left <= 0:
            return self._grouped(undecided)

        share = _SHORT_ROUND_SHARE if any(map(self._is_likely_worse, undecided.values())) else _LONG_ROUND_SHARE
        seconds = max(share * seconds_left, _MIN_ROUND_SECONDS)
        chosen = []
        for cell in sorted(undecided, key=lambda cell: self._suspicion(undecided[cell]), reverse=True):
            chosen.append(cell)
            seconds -= undecided[cell].seconds * self._repeats(undecided[cell])
            if seconds < 0:
                break
        return self._grouped(chosen)

    def _grouped(self, cells: Iterable[Cell]) -> list[Cell]:
        """Return the cells with those together that share their workers, as another group's start ends them."""
        groups: dict[object, list[Cell]] = {}
        for cell in cells:
            groups.setdefault(self._attempts.group_of(cell) if self._attempts else cell.device, []).append(cell)
        return [cell for group in groups.values() for cell in group]

    def _owed(self) -> list[Cell]:
        """Return the undecided cells that are measured even after the budget has ended."""
        if not self._may_overrun:
            return []
        fails_anyway = self.has_worse_cell()

        def is_owed(evidence: CellEvidence) -> bool:
            if not evidence.pairs:
                return True
            if len(evidence.pairs) == 1:  # A lone pair counts only if it shows no sign of noise.
                return evidence.largest_change >= (HUGE_CHANGE if fails_anyway else math.log1p(SAME_WITHIN))
            return not fails_anyway and any(self.seems_much_slower(evidence, key) for key in evidence.changes)

        return [cell for cell in self.undecided() if is_owed(self.evidence_by_cell[cell])]

    def _suspicion(self, evidence: CellEvidence) -> tuple[bool, float]:
        """Return a sort key that is highest for the cell to measure first.

        A cell whose work changed goes ahead until it has the pairs that a verdict needs. It never goes ahead of a
        larger likely slowdown, since the same ops can run more slowly.
        """
        lacks_pairs = bool(evidence.work_changed) and len(evidence.pairs) < self.test.min_pairs
        return lacks_pairs or self._is_likely_worse(evidence), evidence.largest_plausible_change

    def _measure_round(self, cells: Sequence[Cell], source: PairSource) -> None:
        """Measure one pair of each cell, as far as the budget allows.

        Once a cell looks much worse, the cells that have not been reached must wait, so that there is time to confirm
        it. They wait at once if it may decide the gate's outcome, and otherwise after the length of a short round.
        """
        owed = set(self._owed())
        reserved_seconds = None  # The part of the budget that is not spent on reaching new cells
        for cell in cells:
            evidence = self.evidence_by_cell[cell]
            if source.seconds_left() <= 0 and cell not in owed:
                continue
            if reserved_seconds is not None and source.seconds_left() <= reserved_seconds and not evidence.has_result:
                return
            self._measure_pair(cell, source)
            if reserved_seconds is None and self._looks_much_worse(evidence):
                if not self.has_worse_cell():
                    reserved_seconds = math.inf
                elif source.seconds_left() > 0:
                    reserved_seconds = source.seconds_left() * (1 - _SHORT_ROUND_SHARE)
                else:
                    reserved_seconds = -math.inf

    def _measure_pair(self, cell: Cell, source: PairSource) -> None:
        """Measure the cell in this round's workers, and add the result to its evidence."""
        evidence = self.evidence_by_cell[cell]
        repeats: list[Pair] = []
        for _ in range(self._repeats(evidence)):
            seconds_before = source.seconds_left()
            try:
                pair = source.measure(cell, counts=evidence.needs_counts and not repeats)
            except OutOfTime as error:
                evidence.interruption = str(error)
                return
            if pair.reported or cell in self._commands:
                self._replace_command(cell, pair, source)
                return
            evidence.seconds = min(evidence.seconds, seconds_before - source.seconds_left())
            if pair.is_cut_short or not pair.has_figures:
                may_retry = not (evidence.pairs or pair.is_cut_short)
                if not (may_retry and self._attempts and self._attempts.try_another(cell, pair)):
                    evidence.ending = pair
                return
            if self._only and self._only.key in pair.changes:
                pair = replace(pair, changes={self._only.key: pair.changes[self._only.key]})
            repeats.append(pair)
            if source.seconds_left() <= 0:
                break
        evidence.add(repeats)

    def _replace_command(self, command: Cell, first: Pair, source: PairSource) -> None:
        """Go on with the cells that a command has reported. The source still has their first pair."""
        assert self._attempts
        self._commands.add(command)
        for cell in first.reported:
            if cell not in self.evidence_by_cell:
                self.evidence_by_cell[cell] = CellEvidence()
                self._attempts.adopt(cell, command)
                self._measure_pair(cell, source)
        if not self._attempts.lists_more(command):
            del self.evidence_by_cell[command]

    def _repeats(self, evidence: CellEvidence) -> int:
        """Return how many times to measure the cell in one pair of workers."""
        return _REPEATS if self._is_likely_worse(evidence) and evidence.largest_change < LARGE_CHANGE else 1

    def _is_undecided(self, evidence: CellEvidence) -> bool:
        if evidence.ending:
            return False
        if not evidence.pairs:
            return True
        if self._is_worse(evidence) and not self._is_thorough:
            return False  # It is a finding, whatever its other series would say.
        if evidence.pairs[0].base.cell.is_external and len(evidence.pairs) < _FEWEST_EXTERNAL_PAIRS:
            return True
        return not all(
            self.test.is_decided(changes, is_disturbed=evidence.is_disturbed(key))
            for key, changes in evidence.changes.items()
        )

    def _is_worse(self, evidence: CellEvidence) -> bool:
        if evidence.ending:
            return evidence.ending.is_cut_short
        return any(self.estimate(evidence, key).verdict(self._least) is Verdict.WORSE for key in evidence.changes)

    def _is_likely_worse(self, evidence: CellEvidence) -> bool:
        """Return whether a series seems slower. This only shares out the time, so it may often be wrong."""
        for changes in evidence.changes.values():
            if len(changes) > 1:
                standard_error = max(stdev(changes), _MIN_PAIR_SIGMA) / math.sqrt(len(changes))
                if median(changes) >= max(math.log1p(self._least), _LIKELY_STANDARD_ERRORS * standard_error):
                    return True
        return False

    def _looks_much_worse(self, evidence: CellEvidence) -> bool:
        """Return whether every pair so far has shown a large slowdown, but there are too few to decide."""
        return not evidence.ending and any(
            len(evidence.pairs) < self.test.pairs_needed(is_disturbed=evidence.is_disturbed(key))
            and min(changes) >= self._large_change
            for key, changes in evidence.changes.items()
        )
