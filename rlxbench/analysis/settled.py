"""Letting a measurement of two commits in turn overrule what their stored figures suggest.

Stored figures leave doubts: one run may be noise, and an upgrade or another host may have come with the commit.
`track` settles them with the gate's pairs, in which nothing but the commit differs.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from rlxbench.analysis.rig_shift import RIG_MOVED
from rlxbench.analysis.survey import Change
from rlxbench.core.series import RESTATED, VALUE
from rlxbench.core.verdict import SAME_WITHIN, Estimate, Verdict, relative_change
from rlxbench.stats.change_points.change_point import ChangeKind
from rlxbench.store.series_id import SeriesId
from rlxbench.store.settlements import Settlement, read_settlements
from rlxbench.store.timeline import Timeline

NOT_THE_COMMIT = "a change outside the commits, which measure the same in turn"
"""How reports give the cause of a lasting change that a settlement has refuted."""

_SHARE_THAT_COUNTS = 0.5  # Chosen by hand: a commit is to blame for a change if it makes this share of it.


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
        keys = [series.key, RESTATED.get(series, series).key] if series else [VALUE.key]
        found = (self._newest.get((rig, asv_environment, since, until, series_id.measured_cell, key)) for key in keys)
        return next(filter(None, found), None)

    def of_change(self, change: Change, timeline: Timeline) -> Settlement | None:
        commits = (timeline.commits[change.since], timeline.commits[change.until])
        return self.find(change.rig, change.asv_environment, change.series_id, *commits)


def estimate_in(settlement: Settlement | None) -> Estimate | None:
    if settlement is None or settlement.change is None or settlement.low is None or settlement.high is None:
        return None
    is_significant = settlement.verdict in (Verdict.WORSE, Verdict.BETTER)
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


def judged_by_settlements(changes: Sequence[Change], settlements: Settlements, timeline: Timeline) -> list[Change]:
    """Return the changes, with those decided again that have been measured in turn."""
    judged = []
    for change in changes:
        is_a_slowdown = change.change > 0 and change.kind not in (ChangeKind.FAILURE, ChangeKind.DRIFT)
        estimate = estimate_in(settlements.of_change(change, timeline)) if is_a_slowdown else None
        if revised := _revised(change, estimate) if estimate else change:
            judged.append(revised)
    return judged


def _revised(change: Change, estimate: Estimate) -> Change | None:
    """Return the change as the pairs show it, or None if they show it to have been noise."""
    is_refuted = estimate.high < _SHARE_THAT_COUNTS * math.log1p(change.change)
    if estimate.is_significant and estimate.change > 0:
        blamed = replace(change, kind=ChangeKind.STEP, environment=None, is_confirmed=True, is_presumed=False)
        if not (is_refuted or change.environment):
            return blamed
        factor = 1 + relative_change(estimate.change)
        after = change.before / factor if change.series_id.is_rate else change.before * factor
        return replace(blamed, change=factor - 1, after=after)
    if not is_refuted or change.kind is ChangeKind.ENVIRONMENT:
        return change
    if change.is_confirmed and not change.is_presumed:
        return replace(change, kind=ChangeKind.ENVIRONMENT, environment=NOT_THE_COMMIT)
    return None
