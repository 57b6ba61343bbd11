"""Applying `blame.py` to each change that the survey found in a history.

The survey searches a cell's wall time and its ratio to the anchor separately, so one slowdown may be found twice. The
ratio's is kept, as it is the more precise, and is reported under the wall time's name. Findings therefore name `time_`
benchmarks, however much of a history is anchored.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rlxbench.analysis.blame import SLOWER_ALONE, Blame, Culprit, Evidence, blame
from rlxbench.analysis.evidence import RigEvidence
from rlxbench.analysis.history.large_changes import steps_in_disturbed_runs
from rlxbench.analysis.history.levels import may_be_the_same, point_of, sides_of, with_recoveries
from rlxbench.analysis.history.settled import Settlements, estimate_in
from rlxbench.analysis.history.survey import Change, Survey
from rlxbench.core.series import RESTATED_TOLERANCE
from rlxbench.core.verdict import LEAST_CHANGE, SAME_WITHIN, relative_change
from rlxbench.stats.change_points.change_point import ChangeKind
from rlxbench.stats.points import Points
from rlxbench.store.history.rig_history import RigHistory, State

_LEVEL_RUNS = 5  # The middle one of up to this many runs is shown as the time before a change in the ratio.


def blamed_changes(survey: Survey, settlements: Settlements) -> list[Change]:
    """Return the survey's changes as findings show them: each with its cause, and without those shown to be noise."""
    rigs = {(each.rig, each.asv_environment): _RigChanges(each, survey, settlements) for each in survey.histories}
    changes = [change for rig in rigs.values() for change in rig.changes()]
    for step in steps_in_disturbed_runs(survey, [*changes, *survey.changes]):
        changes += rigs[step.rig, step.asv_environment].blamed(step)
    return changes


class _RigChanges:
    """The changes in one rig's history. A series is identified by its row there."""

    def __init__(self, history: RigHistory, survey: Survey, settlements: Settlements) -> None:
        self._history = history
        self._survey = survey
        self._settlements = settlements
        self._evidence = RigEvidence(history)
        self._rows = {series_id: row for row, series_id in enumerate(history.series_ids)}
        self._runs = {survey.timeline.places[run.commit]: number for number, run in enumerate(history.runs)}
        self._fitted = {fitted.row: fitted for fitted in survey.fitted_series if fitted.history is history}
        self._time_rows = history.time_rows_of_rates(self._fitted)
        self._found: dict[int, list[Change]] = defaultdict(list)
        for change in survey.changes:
            if (change.rig, change.asv_environment) == (history.rig, history.asv_environment):
                self._found[self._rows[change.series_id]].append(change)

    def changes(self) -> Iterator[Change]:
        """Yield the changes of every series that reports name."""
        history = self._history
        reported = {fitted.row for fitted in self._survey.reported_series if fitted.history is history}
        for row, series_id in enumerate(history.series_ids):
            if row in history.anchor_tracks:
                continue
            of_ratio = list(self._changes_in_ratio(row))
            changes = [each for found in self._found[row] for each in self.blamed(found) if _is_new(each, of_ratio)]
            changes += of_ratio
            # A faster rig or host must not pass for the end of a slowdown, and a faster ratio may be its end.
            if changes != self._found[row] and (history.hosts or self._evidence.ratio_row(row) is not None):
                changes = with_recoveries(changes)
            yield from (self._restated(change, row, changes) if change.anchored else change for change in changes)
            if series_id.is_main_figure and self._evidence.ratio_row(row) in reported:
                yield from (change for change in changes if change.anchored)

    def blamed(self, change: Change, row: int | None = None) -> list[Change]:
        """Return the change with its cause, or nothing if it is not worth listing. A ratio's needs its time's `row`."""
        if change.is_within_one_commit:  # Only the environment differs between its two sides.
            return [change]
        evidence = self._evidence_on(change, self._rows[change.series_id] if row is None else row)
        blamed = _as_blamed(change, blame(evidence), evidence)
        return [blamed] if blamed else []

    def _evidence_on(self, change: Change, row: int) -> Evidence:
        history = self._history
        if change.point and not change.anchored:
            fitted = self._fitted[row]
            before, after = map(fitted.points.where, sides_of(change, fitted))
            evidence = self._evidence.around(row, change.point.size, before, after)
        else:  # It was not found among this series' levels, so its sides are the two runs around it.
            runs = np.array([self._runs[change.since], self._runs[change.until]])
            ends = Points(
                runs, *(table[row, runs] for table in (history.values, history.widths, history.environment_ids))
            )
            size = history.series_ids[row].change_in_cost(*ends.values)
            evidence = self._evidence.around(row, size, ends.where(slice(1)), ends.where(slice(1, 2)))
        if change.anchored:
            evidence = replace(evidence, ratio=point_of(change).size, is_in_ratio=True)
        elif (ratio_row := self._evidence.ratio_row(row)) is not None:
            evidence = replace(evidence, ratio=self._move_that_no_search_saw(ratio_row, change))
        if change.kind is ChangeKind.DRIFT:  # An upgrade makes a step, and a drift is never settled.
            return replace(evidence, upgrade=None)
        settled = self._settlements.of_change(replace(change, series_id=history.series_ids[row]), self._survey.timeline)
        return replace(evidence, paired=estimate_in(settled))

    def _move_that_no_search_saw(self, ratio_row: int, change: Change) -> float:
        """Return the ratio's move across a change in the wall time, if its pairs were too scattered to be searched.

        Otherwise it is zero: where the search has found the change in the ratio too, that one is kept instead.
        """
        runs = [self._runs[change.since], self._runs[change.until]]
        before, after = self._history.values[ratio_row, runs]
        is_unsearched = self._history.disturbed[ratio_row, runs].any() and before > 0 and after > 0
        return math.log(after / before) if is_unsearched else 0.0

    def _changes_in_ratio(self, row: int) -> Iterator[Change]:
        """Yield the changes in the ratio of a wall time, or of a rate that restates one, with their causes."""
        ratio_row = self._evidence.ratio_row(row)
        if ratio_row is None or not self._found[ratio_row] or not self._follows_ratio(row, ratio_row):
            return
        anchors = self._history.anchor_tracks[ratio_row].anchors
        for change in self._found[ratio_row]:
            if change.kind is ChangeKind.ENVIRONMENT:  # The wall time has that change too.
                continue
            # A bridge between two anchors leaves an error of its own in all later ratios.
            is_bridged = anchors[self._runs[change.since]] != anchors[self._runs[change.until]]
            if abs(point_of(change).size) >= math.log1p(SAME_WITHIN if is_bridged else LEAST_CHANGE):
                yield from self.blamed(_narrowed(replace(change, anchored=True), self._found[row]), row)

    def _follows_ratio(self, row: int, ratio_row: int) -> bool:
        """Return whether a change in the ratio is also one in that series, as the history now has it."""
        history = self._history
        fitted = self._fitted.get(row)
        if fitted is None:  # Every run of it was disturbed, so only the ratio was searched.
            return history.series_ids[row].is_main_figure
        # A rate shares its time's fit unless its operation count changed.
        time = self._fitted[self._time_rows.get(row, row)]
        # Anchors may have been switched off before the cell's work changed.
        works = {history.series_version(each.version).of_work for each in (time, self._fitted[ratio_row])}
        return fitted.fit is time.fit and len(works) == 1

    def _restated(self, change: Change, row: int, all_changes: Sequence[Change]) -> Change:
        """Return a change in the ratio as one in the series of that row, from a figure since its last change."""
        history = self._history
        measured = np.flatnonzero(history.states[row] == State.MEASURED)
        last = self._runs[change.since]
        first = max((self._runs[each.until] for each in all_changes if each.until <= change.since), default=0)
        earlier = measured[(first <= measured) & (measured <= last)][-_LEVEL_RUNS:]
        values = history.values[row, earlier if len(earlier) else measured[:_LEVEL_RUNS]]
        # A rate is sorted by its cost, so that it takes the same run as its time.
        before = float(values[np.argsort(history.series_ids[row].costs(values))[(len(values) - 1) // 2]])
        after = float(history.values[row, self._runs[change.until]])
        own = replace(change, series_id=history.series_ids[row], before=before, after=after, is_derived=False)
        return _with_size(own, change.change)


def _as_blamed(change: Change, blamed: Blame, evidence: Evidence) -> Change | None:
    """Return the change as a finding shows that cause, or None if it is not worth listing."""
    if blamed.size is not None and change.before > 0:
        change = _with_size(change, relative_change(blamed.size))
    if blamed.culprit is Culprit.EDIT:
        return None
    if blamed.culprit is Culprit.COMMIT:
        if blamed.size is None:
            return change
        return replace(change, kind=ChangeKind.STEP, environment=None, is_confirmed=True, is_presumed=False)
    if blamed.culprit is Culprit.UNKNOWN:
        # A wall time is noisier than its ratio, so only a confirmed slowdown is listed if the ratio lacks it.
        is_noise = blamed.reason == SLOWER_ALONE and not (change.is_confirmed and change.change > 0)
        return None if is_noise else replace(change, is_confirmed=False)
    # A rig has many slow runs, so only a lasting change in it is listed.
    is_lasting = change.is_confirmed and not (change.is_presumed and evidence.is_refuted)
    is_slight = blamed.size is not None and abs(change.change) < LEAST_CHANGE
    if is_slight or (blamed.culprit is Culprit.RIG and not is_lasting):
        return None
    return replace(change, kind=ChangeKind.ENVIRONMENT, environment=blamed.reason)


def _with_size(change: Change, relative: float) -> Change:
    after = change.series_id.with_change(change.before, relative)
    is_derived = change.is_derived or not math.isclose(after, change.after, rel_tol=RESTATED_TOLERANCE)
    return replace(change, change=relative, after=after, is_derived=is_derived)


def _is_new(change: Change, of_ratio: Sequence[Change]) -> bool:
    """Return whether a change in the wall time is none of those that its ratio shows."""
    return not any(may_be_the_same(change, other) and change.environment == other.environment for other in of_ratio)


def _narrowed(change: Change, of_time: Sequence[Change]) -> Change:
    """Return a step in the ratio with the wall time's range, if runs without a ratio have made that narrower."""
    for other in of_time:
        is_within = change.since <= other.since and other.until <= change.until
        are_steps = change.kind is other.kind is ChangeKind.STEP
        if are_steps and is_within and other.is_confirmed and may_be_the_same(other, change):
            narrowed = replace(change, commit=other.commit, since=other.since, until=other.until, gaps=other.gaps)
            return replace(narrowed, work_changed=other.work_changed, output_changed=other.output_changed)
    return change
