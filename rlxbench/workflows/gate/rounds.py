"""Spending the gate's time budget on the cells that are still undecided.

The gate measures in rounds. A round starts a fresh worker for each side, and measures one pair for each of its cells.
A process has a speed of its own, so only fresh workers give independent evidence. This module chooses each round's
cells, and `stats/sequential.py` says when a cell is decided.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median, stdev
from typing import Protocol

from rlxbench.core.cell import Cell, Status
from rlxbench.core.series import COUNTED, MEAN, TIME, Series
from rlxbench.core.verdict import Verdict
from rlxbench.measure.process import OutOfTime
from rlxbench.measure.side import Pair
from rlxbench.stats.sequential import LARGE_CHANGE, SequentialTest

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

# The mean is far noisier than the median, and would leave most cells undecided. It is judged only where its change and
# the median's differ by this much, as when a commit adds a stall to some calls. Chosen by hand, to be above noise.
_MEAN_PARTS_FROM_MEDIAN = math.log(1.2)

# An external figure may be rounded, so one pair can agree exactly by chance. Chosen by hand.
_FEWEST_EXTERNAL_PAIRS = 3

_COUNTED_KEYS = {series.key for series in COUNTED}


class PairSource(Protocol):
    """What the rounds need of a rig. `measure.pairs.PairBench` is the real one, and tests simulate it."""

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
    ending: Pair | None = None  # A pair in which a side had no figure, which ends the measuring of the cell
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
            if abs(median(self.mean_changes) - median(self.changes[TIME.key])) >= _MEAN_PARTS_FROM_MEDIAN:
                self.changes[MEAN.key] = self.mean_changes


class Rounds:
    """The rounds of one gate, and the evidence that they have gathered."""

    def __init__(self, cells: Sequence[Cell], least: float, only: Series | None = None) -> None:
        """Prepare to judge the cells. With `only`, that series alone is judged in the cells that have it.

        The cells must be grouped by device, as a device's workers are ended when the next device's start.
        """
        self._least = least
        self._only = only
        self.evidence_by_cell = {cell: CellEvidence() for cell in cells}
        self.test = self._make_test()

    def run(self, source: PairSource) -> Iterator[int]:
        """Measure until every cell is decided or the budget ends. Yield the number undecided after each round."""
        while source.seconds_left() > 0:
            cells = self._plan_round(source.seconds_left())
            if not cells:
                return
            source.renew(cells, self.test.min_pairs + _SPARE_PAIRS)
            self._measure_round(cells, source)
            self.test = self._make_test()
            yield len(self.undecided())

    def undecided(self) -> list[Cell]:
        """Return the cells that need more pairs."""
        return [cell for cell, evidence in self.evidence_by_cell.items() if self._is_undecided(evidence)]

    def has_worse_cell(self) -> bool:
        """Return whether some cell is worse already, which decides the outcome of the gate."""
        return any(map(self._is_worse, self.evidence_by_cell.values()))

    def _make_test(self) -> SequentialTest:
        """Return a test for the cells that still have figures on both sides, as only they can raise a false alarm."""
        compared = sum(not evidence.ending for evidence in self.evidence_by_cell.values())
        return SequentialTest(max(1, compared), self._least)

    def _plan_round(self, seconds_left: float) -> list[Cell]:
        """Return the next round's cells: large slowdowns first, then cells not yet reached, then the most suspect."""
        undecided = {cell: self.evidence_by_cell[cell] for cell in self.undecided()}
        much_worse = [cell for cell, evidence in undecided.items() if self._looks_much_worse(evidence)]
        if much_worse and not self.has_worse_cell():
            return much_worse
        unreached = [cell for cell, evidence in undecided.items() if not evidence.has_result]
        if unreached:
            return much_worse + unreached

        share = _SHORT_ROUND_SHARE if any(map(self._is_likely_worse, undecided.values())) else _LONG_ROUND_SHARE
        seconds = max(share * seconds_left, _MIN_ROUND_SECONDS)
        chosen = []
        for cell in sorted(undecided, key=lambda cell: self._suspicion(undecided[cell]), reverse=True):
            chosen.append(cell)
            seconds -= undecided[cell].seconds * self._repeats(undecided[cell])
            if seconds < 0:
                break
        devices = [cell.device for cell in chosen]
        return sorted(chosen, key=lambda cell: devices.index(cell.device))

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
        reserved_seconds = 0.0  # The part of the budget that is not spent on reaching new cells
        for cell in cells:
            evidence = self.evidence_by_cell[cell]
            if source.seconds_left() <= (0 if evidence.has_result else reserved_seconds):
                return
            self._measure_pair(cell, source)
            if not reserved_seconds and self._looks_much_worse(evidence):
                if self.has_worse_cell():
                    reserved_seconds = source.seconds_left() * (1 - _SHORT_ROUND_SHARE)
                else:
                    reserved_seconds = math.inf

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
            if pair.reported:
                self._replace_command(cell, pair, source)
                return
            evidence.seconds = min(evidence.seconds, seconds_before - source.seconds_left())
            if pair.base.status is not Status.OK or pair.head.status is not Status.OK:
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
        del self.evidence_by_cell[command]
        for cell in first.reported:
            self.evidence_by_cell[cell] = CellEvidence()
            self._measure_pair(cell, source)

    def _repeats(self, evidence: CellEvidence) -> int:
        """Return how many times to measure the cell in one pair of workers."""
        return _REPEATS if self._is_likely_worse(evidence) and evidence.largest_change < LARGE_CHANGE else 1

    def _is_undecided(self, evidence: CellEvidence) -> bool:
        if evidence.ending:
            return False
        if not evidence.pairs:
            return True
        if evidence.pairs[0].base.cell.is_external and len(evidence.pairs) < _FEWEST_EXTERNAL_PAIRS:
            return True
        # A cell that is worse in one series is a finding, whatever the others would say.
        return not self._is_worse(evidence) and not all(map(self.test.is_decided, evidence.changes.values()))

    def _is_worse(self, evidence: CellEvidence) -> bool:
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
        large_change = max(LARGE_CHANGE, math.log1p(self._least))
        return any(min(changes) >= large_change for changes in evidence.changes.values())
