"""Settlements: what `track` found when it measured the two commits around a doubtful slowdown in turn.

Stored figures leave doubts. One run may be noise, and an upgrade or another host may have come with the commit. `track`
settles them with the gate's pairs, in which only the commit differs. The result is evidence for `blame.py`.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from rlxbench.analysis.blame import RIG_MOVED
from rlxbench.analysis.history.survey import Change
from rlxbench.core.cell import Cell
from rlxbench.core.series import RESTATED
from rlxbench.core.verdict import SAME_WITHIN, Estimate, Verdict
from rlxbench.stats.change_points.change_point import ChangeKind
from rlxbench.store.history.timeline import Timeline
from rlxbench.store.log.settlements import Settlement, read_settlements
from rlxbench.store.series_id import SeriesId


class Settlements:
    """The newest settlement of each series between each two commits."""

    def __init__(self, results: Path, rigs: Iterable[str]) -> None:
        self._newest = {
            (rig, each.asv_environment, each.since, each.until, each.cell, each.series): each
            for rig in set(rigs)
            for each in read_settlements(results / rig)
        }

    def find(self, rig: str, asv_environment: str, series_id: SeriesId, since: str, until: str) -> Settlement | None:
        """Return the settlement of the series, or of the time that it restates."""
        series = series_id.series if series_id.cell else None
        keys = [series.key, RESTATED.get(series, series).key] if series else [series_id.figure_key]
        found = (self._newest.get((rig, asv_environment, since, until, series_id.measured_cell, key)) for key in keys)
        return next(filter(None, found), None)

    def commits_by_cell(self, rig: str, asv_environment: str) -> dict[Cell, list[tuple[str, str]]]:
        """Return the pairs of commits between which each cell has a settlement."""
        pairs = defaultdict(set)
        for *where, since, until, cell, _ in self._newest:
            if where == [rig, asv_environment]:
                pairs[cell].add((since, until))
        return {cell: sorted(own) for cell, own in pairs.items()}

    def of_change(self, change: Change, timeline: Timeline) -> Settlement | None:
        commits = (timeline.commits[change.since], timeline.commits[change.until])
        return self.find(change.rig, change.asv_environment, change.series_id, *commits)


def estimate_in(settlement: Settlement | None) -> Estimate | None:
    """Return the change that a settlement measured, or None if it had too few pairs."""
    if settlement is None or settlement.change is None or settlement.low is None or settlement.high is None:
        return None
    is_significant = settlement.verdict in (Verdict.WORSE, Verdict.DIFFERENT, Verdict.BETTER)
    return Estimate(settlement.change, settlement.low, settlement.high, is_significant)


def is_in_doubt(change: Change) -> bool:
    """Return whether a slowdown may or may not be its commit's, and is large enough to be worth measuring."""
    if change.kind in (ChangeKind.FAILURE, ChangeKind.DRIFT) or change.undone_by or change.change < SAME_WITHIN:
        return False
    if change.kind is ChangeKind.ENVIRONMENT:
        return change.environment != RIG_MOVED and not change.is_within_one_commit
    if change.series_id.is_swayed_by_outliers:
        return False
    return not change.is_confirmed or change.is_presumed
