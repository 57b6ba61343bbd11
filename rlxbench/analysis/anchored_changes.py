"""Deciding again whose fault each change in a history is, for the cells that have anchors.

The survey has searched a cell's ratio and its plain times separately. Here the ratio speaks for the wall time wherever
there are ratios on both sides of a change, and the plain time does elsewhere. A change that the anchor made too is the
rig's. The findings therefore still name `time_` benchmarks, however much of a history is anchored.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rlxbench.analysis.levels import may_be_the_same, point_of, sides_of, with_recoveries
from rlxbench.analysis.rig_shift import (
    RIG_MOVED,
    anchor_explains,
    is_on_host_clock,
    restates_wall_time,
    shift_in_wall_time,
    shows_the_same,
)
from rlxbench.analysis.survey import Change, FittedSeries, Survey
from rlxbench.core.series import NoiseClass
from rlxbench.core.verdict import LEAST_CHANGE, SAME_WITHIN, relative_change
from rlxbench.stats.change_points.change_point import ChangeKind
from rlxbench.store.history import RigHistory, State

_LEVEL_RUNS = 5  # Chosen by hand: the runs whose median is the time before a change in the ratio.


def judged_by_anchors(survey: Survey) -> list[Change]:
    """Return the survey's changes, with those of anchored cells decided again."""
    changes: dict[tuple[str, str, object], list[Change]] = defaultdict(list)
    for change in survey.changes:
        changes[change.rig, change.asv_environment, change.series_id.measured_cell].append(change)
    series: dict[tuple[str, str, object], list[FittedSeries]] = defaultdict(list)
    for fitted in survey.fitted_series:
        series[fitted.history.rig, fitted.history.asv_environment, fitted.series_id.measured_cell].append(fitted)
    judged = []
    for cell, of_cell in changes.items():
        ratio = next((fitted for fitted in series[cell] if fitted.row in fitted.history.anchor_tracks), None)
        judged += _AnchoredCell(ratio, series[cell], of_cell).changes() if ratio else of_cell
    return [change for change in judged if not change.series_id.is_external_ratio]


class _AnchoredCell:
    def __init__(self, ratio: FittedSeries, series: Sequence[FittedSeries], changes: Sequence[Change]) -> None:
        self._history = ratio.history
        self._ratio = ratio
        self._track = ratio.history.anchor_tracks[ratio.row]
        self._series = series
        self._found = changes
        time = next((fitted for fitted in series if fitted.series_id.is_main_figure), None)
        self._time = time
        # Anchors may have been switched off before the cell's work changed, and then say nothing of today's.
        self._is_current = (
            time is None
            or self._history.series_version(time.version).of_work == self._history.series_version(ratio.version).of_work
        )

    def changes(self) -> list[Change]:
        """Return the changes of all the cell's series."""
        if not self._is_current:
            return [change for change in self._found if change.series_id != self._ratio.series_id]
        of_ratio = [replace(change, anchored=True) for change in self._changes_of(self._ratio) if self._counts(change)]
        by_commits = [self._doubted_at_upgrade(change) for change in of_ratio]

        plain = list(self._plain_changes(self._time, by_commits)) if self._time else []
        by_commits = [self._narrowed(change) for change in by_commits]
        of_wall_time = with_recoveries([*plain, *by_commits])
        changes = [change for change in of_wall_time if change.anchored]
        for row in self._rows_of_wall_time():
            changes += [self._restated(change, row) for change in of_wall_time]

        for fitted in self._series:
            if fitted is self._ratio or restates_wall_time(fitted.series_id):
                continue
            for change in self._changes_of(fitted):
                on_rig = self._blamed_on_rig(fitted, change) if is_on_host_clock(fitted.series_id) else None
                if on_rig is None or on_rig.is_confirmed:
                    changes.append(on_rig or change)
        return changes

    def _changes_of(self, fitted: FittedSeries) -> list[Change]:
        return [change for change in self._found if change.series_id == fitted.series_id]

    def _counts(self, change: Change) -> bool:
        """Return whether a change in the ratio may be a commit's, and is large enough."""
        if change.kind is ChangeKind.ENVIRONMENT:  # The plain time shows what that did.
            return False
        size = point_of(change).size
        runs = self._runs_around(change)
        if self._time and self._track.is_edited_between(*runs):
            old, new = self._time.series_id.costs(self._history.values[self._time.row, runs])
            if not shows_the_same(size, new - old):
                return False
        old_anchor, new_anchor = self._track.anchors[runs]
        # A bridge leaves a small error of its own.
        return abs(size) >= math.log1p(LEAST_CHANGE if old_anchor == new_anchor else SAME_WITHIN)

    def _doubted_at_upgrade(self, change: Change) -> Change:
        """Return the change as unconfirmed if it came with an upgrade, which may slow new code and not the anchor's."""
        if self._time is None:
            return change
        old, new = self._history.environment_ids[self._time.row, self._runs_around(change)]
        return change if old == new else replace(change, is_confirmed=False)

    def _runs_around(self, change: Change) -> np.ndarray:
        """Return the last run before a change in the ratio, and the first after it."""
        point = point_of(change)
        return self._ratio.points.runs[[point.last_before, point.first_after]]

    def _plain_changes(self, time: FittedSeries, of_ratio: Sequence[Change]) -> Iterator[Change]:
        """Yield those changes in the plain wall time that the ratio does not speak for."""
        for change in self._changes_of(time):
            if change.kind is ChangeKind.ENVIRONMENT:
                yield from self._upgrade(time, change)
            elif on_rig := self._blamed_on_rig(time, change):
                if on_rig.is_confirmed:
                    yield self._read_from_anchor(time, on_rig)
            elif any(may_be_the_same(change, other) for other in of_ratio):
                continue
            elif time.series_id.noise_class is NoiseClass.COUNT or not self._has_ratios_across(time, change):
                yield change
            elif change.is_confirmed and change.change > 0:
                # Neither the ratio nor the anchor shows it, so it is listed and fails nothing.
                yield replace(change, is_confirmed=False)

    def _blamed_on_rig(self, fitted: FittedSeries, change: Change) -> Change | None:
        """Return the change as the rig's if the anchor made it too."""
        if change.kind is ChangeKind.ENVIRONMENT:
            return None
        points = fitted.points
        times = self._track.times_at(points.runs, points.environments)
        if not anchor_explains(point_of(change).size, fitted.series_id, times, sides_of(change, fitted)):
            return None
        return replace(change, kind=ChangeKind.ENVIRONMENT, environment=RIG_MOVED)

    def _upgrade(self, time: FittedSeries, change: Change) -> Iterator[Change]:
        """Yield what a change of environment did to the wall time, unless it did nothing."""
        point = point_of(change)
        if time.points.runs[point.last_before] == time.points.runs[point.first_after]:
            yield change  # One commit was measured in both environments, which shows it best.
        elif abs((read := self._read_from_anchor(time, change)).change) >= LEAST_CHANGE:
            yield read

    def _read_from_anchor(self, time: FittedSeries, change: Change) -> Change:
        """Return the change with the size that the anchor's own time shows, which no commit has a part in."""
        shift = self._anchors_shift(time, change)
        if shift is None or (change.environment == RIG_MOVED and shift * change.change <= 0):
            return change
        return replace(
            change,
            change=relative_change(shift),
            after=change.before * math.exp(-shift if time.series_id.is_rate else shift),
        )

    def _has_ratios_across(self, time: FittedSeries, change: Change) -> bool:
        """Return whether the levels on both sides of the change hold runs whose ratios and anchors can be compared."""
        ratios = self._ratio.points
        sides = sides_of(change, time)
        old, new = (ratios.environments[np.isin(ratios.runs, time.points.runs[side])] for side in sides)
        return bool(np.intersect1d(old, new).size) and self._anchors_shift(time, change) is not None

    def _anchors_shift(self, time: FittedSeries, change: Change) -> float | None:
        """Return how far the anchor's own time moved across a change in the wall time, if that can be told."""
        times = self._track.times_at(time.points.runs, time.points.environments)
        return shift_in_wall_time(times, sides_of(change, time))

    def _narrowed(self, change: Change) -> Change:
        """Return a change of the ratio with the plain time's range, if runs without a ratio have made that narrower."""
        for plain in self._changes_of(self._time) if self._time else ():
            is_within = change.since <= plain.since and plain.until <= change.until
            is_step = change.kind is plain.kind is ChangeKind.STEP
            if is_step and is_within and plain.is_confirmed and may_be_the_same(plain, change):
                narrowed = replace(change, commit=plain.commit, since=plain.since, until=plain.until, gaps=plain.gaps)
                return replace(narrowed, work_changed=plain.work_changed)
        return change

    def _rows_of_wall_time(self) -> list[int]:
        """Return the rows of the time, and of the rates that only restate it. A disturbed time has a row and no fit."""
        if self._time:
            return [fitted.row for fitted in self._series if fitted.fit is self._time.fit]
        cell = self._ratio.series_id.measured_cell
        series_ids = enumerate(self._history.series_ids)
        return [row for row, each in series_ids if each.is_main_figure and each.measured_cell == cell]

    def _restated(self, change: Change, row: int) -> Change:
        """Return a change of the wall time, or of its ratio, as one of the series in that row."""
        series_id = self._history.series_ids[row]
        if series_id == change.series_id:
            return change
        fitted = self._ratio if change.anchored else self._time
        assert fitted
        before = _level_up_to(self._history, row, int(fitted.points.runs[point_of(change).last_before]))
        factor = 1 + change.change
        return replace(
            change, series_id=series_id, before=before, after=before / factor if series_id.is_rate else before * factor
        )


def _level_up_to(history: RigHistory, row: int, run: int) -> float:
    """Return the median of the series' last few figures up to that run, or of its first few if it had none by then."""
    measured = np.flatnonzero(history.states[row] == State.MEASURED)
    runs = measured[measured <= run][-_LEVEL_RUNS:]
    return float(np.median(history.values[row, runs if len(runs) else measured[:_LEVEL_RUNS]]))
