"""Finding slowdowns of 2× or more in runs during which the rig was busy, which the detector leaves out."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from rlxbench.analysis.history.survey import Change, CommitGap, Survey
from rlxbench.stats.change_points.change_point import ChangeKind
from rlxbench.stats.change_points.detection import OBVIOUS_STEP
from rlxbench.store.history.rig_history import RigHistory, State

_RUNS_BEFORE = 5  # Only this many earlier runs must be far faster, as the series may have been slow long ago.


def steps_in_disturbed_runs(survey: Survey, found: Sequence[Change]) -> Iterator[Change]:
    """Yield each such slowdown that lasts to the newest run, unless it is among those found. It is unconfirmed."""
    ranges = {(each.key, each.asv_environment, place) for each in found for place in range(each.since, each.until)}
    for history in survey.histories:
        for row in np.flatnonzero(history.disturbed.any(axis=1)).tolist():
            change = _lasting_step(survey, history, row) if history.series_ids[row].is_main_figure else None
            if change and (change.key, change.asv_environment, change.since) not in ranges:
                yield change


def _lasting_step(survey: Survey, history: RigHistory, row: int) -> Change | None:
    series_id = history.series_ids[row]
    is_usable = (history.states[row] == State.MEASURED) & (history.values[row] > 0)
    if not is_usable.any():
        return None
    runs = np.flatnonzero(is_usable & history.runs_of_version(row, history.last_version(row)))
    values = history.values[row, runs]
    costs = series_id.costs(values)
    least_since = np.minimum.accumulate(costs[::-1])[::-1]
    for at in np.flatnonzero(least_since[1:] - costs[:-1] >= OBVIOUS_STEP)[::-1] + 1:
        earlier = slice(max(at - _RUNS_BEFORE, 0), at)
        if history.disturbed[row, runs[at - 1 :]].any() and least_since[at] - costs[earlier].max() >= OBVIOUS_STEP:
            since, until = (history.runs[run].commit for run in runs[at - 1 : at + 1])
            gap = CommitGap(survey.timeline.places[since], survey.timeline.places[until], until)
            before, after = (
                np.argsort(costs[side])[len(costs[side]) // 2] + side.start for side in (earlier, slice(at, None))
            )
            return Change(
                series_id=series_id,
                rig=history.rig,
                asv_environment=history.asv_environment,
                kind=ChangeKind.STEP,
                commit=until,
                since=gap.since,
                until=gap.until,
                before=float(values[before]),
                after=float(values[after]),
                change=math.expm1(costs[after] - costs[before]),
                is_confirmed=False,
                undone_by=None,
                environment=None,
                gaps=[gap],
                checked=history.is_checked(row, runs[at - 1 : at + 1]),
                check=history.check_of(row, runs[at - 1 : at + 1])[0],
                output_changed=history.has_output_changed(row, *runs[at - 1 : at + 1]),
            )
    return None
