"""Telling a change in the code from a difference between the hosts of a pool.

An anchor ratio needs none of this, as both of its sides ran on one host. Any other time does: that of a cell without an
anchor, and every time on a device's own clock. Such a change counts only if it shows with the host held the same.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rlxbench.analysis.levels import point_of, sides_of, with_recoveries
from rlxbench.analysis.survey import Change, FittedSeries, Survey
from rlxbench.stats.change_points.change_point import ChangeKind
from rlxbench.stats.points import Points
from rlxbench.store.history import RigHistory
from rlxbench.store.series_id import SeriesId

OTHER_HOSTS = "other hosts of the pool, which differ by about as much"
"""How reports give the cause of such a change."""

# These were chosen by hand, and the manual states them.
_LARGEST_BETWEEN_HOSTS = math.log(1.5)  # Hosts with the same hardware and software are taken to differ by less.
_SHARE_THAT_EXPLAINS = 0.5
_HOSTS_THAT_AGREE = 3  # A level that this many hosts have measured is not any one host's.
_RUNS_PER_HOST = 5  # The nearest ones, whose median is a host's level


def judged_by_hosts(survey: Survey, changes: Sequence[Change]) -> list[Change]:
    """Return the changes, with those decided again that another host may have made."""
    of_pools = {
        (fitted.history.rig, fitted.history.asv_environment, fitted.series_id): fitted
        for fitted in survey.fitted_series
        if fitted.history.hosts and fitted.series_id.is_timed
    }
    judged = []
    by_series: dict[tuple[str, str, SeriesId], list[Change]] = defaultdict(list)
    for change in changes:
        key = (change.rig, change.asv_environment, change.series_id)
        if key in of_pools and change.point:
            by_series[key].append(change)
        else:
            judged.append(change)
    for key, of_series in by_series.items():
        revised = [_revised(change, of_pools[key]) for change in of_series]
        # A faster host must not pass for the end of a slowdown.
        judged += revised if revised == of_series else with_recoveries(revised)
    return judged


def _revised(change: Change, fitted: FittedSeries) -> Change:
    size = point_of(change).size
    if change.anchored or change.kind is ChangeKind.ENVIRONMENT or abs(size) >= _LARGEST_BETWEEN_HOSTS:
        return change
    before, after = (fitted.points.where(side) for side in sides_of(change, fitted))
    old = _levels_by_host(fitted.history, fitted.row, before.where(slice(None, None, -1)))
    new = _levels_by_host(fitted.history, fitted.row, after)
    if shifts := [new[host] - old[host] for host in old.keys() & new.keys()]:
        if np.median(shifts) / size >= _SHARE_THAT_EXPLAINS:
            return change
        return replace(change, kind=ChangeKind.ENVIRONMENT, environment=OTHER_HOSTS)
    return change if min(len(old), len(new)) >= _HOSTS_THAT_AGREE else replace(change, is_confirmed=False)


def doubt_between_hosts(history: RigHistory, row: int, points: Points) -> str | None:
    """Return why the hosts may explain the change between the last two points, or None if they cannot."""
    series_id = history.series_ids[row]
    base_host, head_host = (history.hosts.get(run) for run in points.runs[-2:].tolist())
    if base_host == head_host or not series_id.is_timed:
        return None
    base, head = series_id.costs(points.values[-2:])
    earlier = _levels_by_host(history, row, points.where(slice(-2, None, -1)))
    are_known_to_agree = head_host in earlier and (
        abs(earlier[head_host] - earlier[base_host]) < _SHARE_THAT_EXPLAINS * abs(head - base)
    )
    if are_known_to_agree or abs(head - base) >= _LARGEST_BETWEEN_HOSTS:
        return None
    return "the two ran on different hosts of the pool"


def _levels_by_host(history: RigHistory, row: int, nearest_first: Points) -> dict[str | None, float]:
    """Return each host's level as a cost. The runs that no pool made count as those of one host, None."""
    costs: dict[str | None, list[float]] = defaultdict(list)
    for run, cost in zip(nearest_first.runs.tolist(), history.series_ids[row].costs(nearest_first.values), strict=True):
        costs[history.hosts.get(run)].append(cost)
    return {host: float(np.median(of_host[:_RUNS_PER_HOST])) for host, of_host in costs.items()}
