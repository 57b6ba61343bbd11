"""The stopping rule for a speed-up. Unlike the gate's, it cares as much for a gain as for a loss."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from rlxbench.analysis.compare.speed_ups import is_wrong, judged_series
from rlxbench.core.cell import Cell
from rlxbench.core.series import COUNTED, MEAN, Series
from rlxbench.core.verdict import Estimate
from rlxbench.measure.pairs.evidence import CellEvidence
from rlxbench.measure.pairs.loop import StoppingRule
from rlxbench.stats.paired import NO_HISTORY, Baseline, PairedTest

Progress = Callable[[Sequence[Cell]], Iterable[Cell]]
"""Is given a round's cells, and yields each as it is to be measured."""


class UntilCompared(StoppingRule):
    """Asks for pairs of each cell until it has a verdict. After the budget, a cell gets only the fewest that can."""

    def __init__(
        self,
        cells: Iterable[Cell],
        test: PairedTest,
        shared_errors: Mapping[str, Baseline] | None = None,
        progress: Progress = iter,
    ) -> None:
        """`shared_errors` has, by series key, the error that all pairs have because they come from one process."""
        super().__init__(cells)
        self.pairs_ahead = test.min_pairs
        self._test = test
        self._shared_errors = shared_errors or {}
        self._progress = progress
        self._has_time = True

    def estimate(self, evidence: CellEvidence, key: str) -> Estimate:
        error = self._shared_errors.get(key, NO_HISTORY)
        return self._test.estimate(evidence.changes[key], error, is_disturbed=evidence.is_disturbed(key))

    def plan_round(self, seconds_left: float) -> Sequence[Cell]:
        self._has_time = seconds_left > 0
        return super().plan_round(seconds_left)

    def each_in_round(self, cells: Sequence[Cell], seconds_left: Callable[[], float]) -> Iterable[Cell]:
        return self._progress(cells)

    def needs_pair(self, cell: Cell, evidence: CellEvidence) -> bool:
        if not evidence.pairs:
            return True
        if is_wrong(evidence.pairs[0]):
            return False
        key = judged_series(evidence)
        is_disturbed = evidence.is_disturbed(key)
        if len(evidence.pairs) < self._test.pairs_needed(is_disturbed=is_disturbed):
            # Two pairs can decide a huge change, but they give it a poor interval.
            return self._has_time or not self.estimate(evidence, key).is_significant
        error = self._shared_errors.get(key, NO_HISTORY)
        # The test persists only with a small slowdown, so it is asked about the opposite changes too.
        both_ways = (evidence.changes[key], [-change for change in evidence.changes[key]])
        is_decided = all(self._test.is_decided(each, error, is_disturbed=is_disturbed) for each in both_ways)
        return self._has_time and not is_decided

    def skipped_series(self, evidence: CellEvidence) -> Collection[Series]:
        return [*COUNTED, MEAN]
