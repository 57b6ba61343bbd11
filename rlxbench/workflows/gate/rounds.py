"""Spending the gate's time budget on the cells that are still undecided.

The gate measures in rounds. A round starts a fresh worker for each side, and measures one pair for each of its cells.
A process has a speed of its own, so only fresh workers give independent evidence. This module chooses each round's
cells, and `stats/sequential.py` says when a cell is decided.

A budget that the user did not give is no reason to pass. Once it is spent, the rounds go on with the cells that have
not been reached or that seem much slower.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median, stdev
from typing import Protocol

from rlxbench.core.cell import Cell
from rlxbench.core.series import COUNTED, MEAN, TIME, Series
from rlxbench.core.verdict import SAME_WITHIN, Verdict
from rlxbench.measure.process import OutOfTime
from rlxbench.measure.side import Pair
from rlxbench.measure.turns import MEAN_PARTS_FROM_MEDIAN
from rlxbench.stats.sequential import HUGE_CHANGE, LARGE_CHANGE, SequentialTest
from rlxbench.workflows.gate.attempts import Attempts

# A round takes one of these shares of the time that is left. A likely slowdown needs many pairs, and so short rounds.
# Without one, long rounds spend less on starting workers. Both were tuned with scripts/gate_speed.py and gate_study.py.
_SHORT_ROUND_SHARE = 0.05
_LONG_ROUND_SHARE = 0.3

# These were chosen by hand. They only share out the time, and are no part of the test.
_MIN_ROUND_SECONDS = 4.0
_USUAL_PAIR_SIGMA = 0.04  # The standard deviation that is assumed for one pair's change
_MIN_PAIR_SIGMA = 0.02  # A few pairs may agree by luck, so their standard deviation is taken to be at least this.
_LIKELY_STANDARD_ERRORS = 2.8  # A slowdown of this many standard errors is likely to be real.
_REPEATS = 3  # Measurements per pair, for a likely slowdown that is too small to see in one
_SPARE_PAIRS = 2  # Pairs of workers that start ahead, beyond the fewest that can decide a cell

# An external figure may be rounded, so one pair can agree exactly by chance. Chosen by hand.
_FEWEST_EXTERNAL_PAIRS = 3

_COUNTED_KEYS = {series.key for series in COUNTED}


class PairSource(Protocol):
    """What the rounds need of a rig. `Benches` is the real one, and tests simulate it."""

    def seconds_left(self) -> float:
        """Return what is left of the budget."""

    def renew(self, cells: Sequence[Cell], pairs_ahead: int) -> None:
        """Begin a round of those cells with fresh workers. Up to `pairs_ahead` pairs of workers may start together."""

    def measure(self, cell: Cell, *, counts: bool) -> Pair:
        """Measure the cell on both sides. With `counts`, take its peak memory and its launches too."""


@dataclass
class CellEvidence:
    """What the gate has measured of one cell so far."""

    pairs: list[Pair] = field(default_factory=list)
    changes: dict[str, list[float]] = field(default_factory=dict)  # By series key: one log ratio per pair
    mean_changes: list[float] = field(default_factory=list)  # They are in `changes` only while the mean is judged.
    ending: Pair | None = None  # A pair that lacks a figure or was cut short, which ends the measuring of the cell
    interruption: str | None = None  # What the gate was waiting for when the budget ended
    seconds: float = math.inf  # The time that the quickest measurement took

    @property
    def has_result(self) -> bool:
        return bool(self.pairs or self.ending)

    @property
    def work_changed(self) -> bool | None:
        """Whether the two sides run different ops, which the first pair tells if anything does."""
        return self.pairs[0].work_changed if self.pairs else None

    @property
    def needs_counts(self) -> bool:
        """Whether the next pair must take the counted series. Counts that were equal once are not taken again."""
        return not self.pairs or any(any(changes) for key, changes in self.changes.items() if key in _COUNTED_KEYS)

    @property
    def largest_change(self) -> float:
        """The size of the largest median change among the cell's series."""
        return max(abs(median(changes)) for changes in self.changes.values())

    @property
    def largest_plausible_change(self) -> float:
        """That size plus two standard errors, so that a cell is not passed over for a few lucky pairs."""
        return self.largest_change + 2 * _USUAL_PAIR_SIGMA / math.sqrt(len(self.pairs))

    def add(self, repeats: Sequence[Pair]) -> None:
        """Add measurements that were made in the same two workers. They steady the figure, but count as one pair."""
        if not self.pairs:
            self.changes = {key: [] for key in repeats[0].changes}
        has_mean_beside_median = MEAN.key in repeats[0].changes and TIME.key in repeats[0].changes
        if has_mean_beside_median:
            self.changes.pop(MEAN.key, None)
        for key in list(self.changes):
            measured = [pair.changes[key] for pair in repeats if key in pair.changes]
            if measured:
                self.changes[key].append(median(measured))
            elif any(self.changes[key]):
                # A series that has stopped coming could never be decided.
                del self.changes[key]
        self.pairs.append(repeats[0])

        if has_mean_beside_median:
            self.mean_changes.append(median(pair.changes[MEAN.key] for pair in repeats))
            if abs(median(self.mean_changes) - median(self.changes[TIME.key])) >= MEAN_PARTS_FROM_MEDIAN:
                self.changes[MEAN.key] = self.mean_changes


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
        self._only = only
        self._attempts = attempts
        self._may_overrun = may_overrun
        self._is_thorough = is_thorough
        self._commands: set[Cell] = set()  # those that have reported their cells
        self.evidence_by_cell = {cell: CellEvidence() for cell in cells}
        self.test = SequentialTest(max(1, len(cells)), least)

    def run(self, source: PairSource) -> Iterator[int]:
        """Measure until every cell is decided or the budget ends. Yield the number undecided after each round."""
        while cells := self._plan_round(source.seconds_left()):
            source.renew(cells, self.test.min_pairs + _SPARE_PAIRS)
            self._measure_round(cells, source)
            self._update_test()
            yield len(self.undecided())

    def seems_much_slower(self, change: float) -> bool:
        """Return whether a series with that estimated change must be decided before the gate can pass."""
        return change >= max(LARGE_CHANGE, math.log1p(self._least))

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
            self.test = SequentialTest(compared, self._least)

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
            changes = [self.test.estimate(each).change for each in evidence.changes.values()]
            return not fails_anyway and any(map(self.seems_much_slower, changes))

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
        return not all(map(self.test.is_decided, evidence.changes.values()))

    def _is_worse(self, evidence: CellEvidence) -> bool:
        if evidence.ending:
            return evidence.ending.is_cut_short
        estimates = map(self.test.estimate, evidence.changes.values())
        return any(estimate.verdict(self._least) is Verdict.WORSE for estimate in estimates)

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
        if evidence.ending or len(evidence.pairs) >= self.test.min_pairs:
            return False
        return any(self.seems_much_slower(min(changes)) for changes in evidence.changes.values())
