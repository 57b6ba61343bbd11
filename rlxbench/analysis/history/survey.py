"""Searching every series of a results folder for changes.

`stats/change_points/` finds changes as positions in an array. This module gives it the stored figures, and
turns each change point into a `Change`, which names commits and has the series' own unit.

A commit's *place* is its index on the timeline, which holds unmeasured commits too. A range from `since` to `until`
leaves out `since`, the last place before the change, and includes `until`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlxbench.analysis.evidence import comparable_costs
from rlxbench.core.cell import CheckKind
from rlxbench.core.series import FEW_SAMPLES, RESTATED, RESTATED_TOLERANCE
from rlxbench.core.verdict import MAX_EXPONENT, SAME_WITHIN
from rlxbench.project.git.repository import DEEPEN, Repository
from rlxbench.stats.change_points.change_point import MIN_SHARE_OF_STEP, ChangeKind, ChangePoint, KnownStep
from rlxbench.stats.change_points.detection import SeriesFit, detect_changes
from rlxbench.stats.noise import MIN_RUNS_FOR_NOISE
from rlxbench.stats.points import Points
from rlxbench.stats.ratios import confirmed_steps, pair_noises
from rlxbench.store.carry import Lineage
from rlxbench.store.history.reader import Reader
from rlxbench.store.history.rig_history import RigHistory, State, differences
from rlxbench.store.history.timeline import Timeline
from rlxbench.store.series_id import SeriesId

_VALUES_PER_BATCH = 1 << 20  # This bounds the memory that fitting takes.


@dataclass(frozen=True)
class FittedSeries:
    """One series on one rig, with the fit to the version of it that was measured last."""

    history: RigHistory
    row: int
    version: str | None
    fit: SeriesFit

    @property
    def series_id(self) -> SeriesId:
        return self.history.series_ids[self.row]

    @property
    def points(self) -> Points:
        """The figures that were fitted, in the order of the fit."""
        return self.history.points(self.row, self.version).by_environment()

    @property
    def is_checked(self) -> bool:
        """Whether the output behind the series' last figure was checked."""
        measured_runs = np.flatnonzero(self.history.states[self.row] == State.MEASURED)
        return self.history.is_checked(self.row, measured_runs[-1:])

    @property
    def check(self) -> tuple[CheckKind | None, str | None]:
        """The check that its last figure had, and why that is unchecked."""
        return self.history.check_of(self.row, np.flatnonzero(self.history.states[self.row] == State.MEASURED)[-1:])

    def values_at(self, levels: np.ndarray) -> np.ndarray:
        """Return levels of the fit, which are costs, in the series' own unit."""
        values = self.points.values
        costs = self.series_id.costs(values)
        if values.min() <= 0:
            # The costs of such a series are not plain logarithms.
            return np.interp(levels, np.sort(costs), values[np.argsort(costs)])
        if self.series_id.series in RESTATED:
            # It shares the fit of its cell's time, whose costs differ from its own by a constant.
            levels = levels + np.median(costs - self.fit.fitted)
        logarithms = -levels if self.series_id.is_rate else levels
        return np.exp(np.clip(logarithms, -MAX_EXPONENT, MAX_EXPONENT))


class CommitGap(NamedTuple):
    """The commits between two runs of a series, one of which may have caused a change."""

    since: int
    until: int
    commit: str  # The commit at which the change first shows, if it happened in this gap


class Fault(StrEnum):
    """How a series has come to have no usable figure, as a finding's headline says."""

    FAILING = "Failing"
    VANISHED = "Vanished"
    ZERO_RATE = "Zero rate"
    ZERO_TIME = "Zero time"


@dataclass(frozen=True)
class Change:
    """A step, a drift, a change of environment or a failure, in one series on one rig."""

    series_id: SeriesId
    rig: str
    asv_environment: str
    kind: ChangeKind
    commit: str  # The commit of the first run at the new level, or of the first run of the drift
    since: int  # The change came after this place on the timeline,
    until: int  # and no later than this one.
    before: float  # The levels on either side, in the series' own unit
    after: float
    change: float  # The relative change, which is positive if it is for the worse
    is_confirmed: bool
    undone_by: str | None  # The commit by which later changes had undone it
    environment: str | None  # What differs, if this is a change of environment
    gaps: Sequence[CommitGap]  # Where in its range it may have happened, the likeliest first
    fault: Fault | None = None  # How it fails, if this is a failure,
    reason: str | None = None  # and why.
    checked: bool = True  # It is false if a figure on either side of it is of an output that nothing checked.
    anchored: bool = False  # Whether it was found in the cell's ratio to its anchor
    is_derived: bool = False  # Whether a level is worked out, from pairs or from runs that disagree, and no run had it
    work_changed: bool | None = None  # Whether the cell ran other ops after its range than before, if that is known
    output_changed: bool | None = None  # Whether it computed something else after its range, if that is known
    check: CheckKind | None = None  # The weakest that a figure on either side of it had, if that is known
    is_presumed: bool = False  # Whether only its size confirms it
    is_within_one_commit: bool = False  # Whether it is between two environments that both measured one commit
    point: ChangePoint | None = None  # Where it lies in the fit that found it. A failure has none.

    @cached_property
    def key(self) -> str:
        """The name of the rig and the series, under which an acknowledgement is stored."""
        return self.series_id.key_on(self.rig)


@dataclass(frozen=True)
class Survey:
    """Every series of a results folder, with the changes that were found in them."""

    timeline: Timeline
    histories: Sequence[RigHistory]
    fitted_series: Sequence[FittedSeries]
    changes: Sequence[Change]
    problems: Sequence[str]  # Sentences on files that could not be read
    notes: Sequence[str]
    reader: Reader  # It holds the results, so that two commits can be compared without reading them again.

    @property
    def reported_series(self) -> list[FittedSeries]:
        """The fitted series that reports name."""
        return [fitted for fitted in self.fitted_series if not fitted.series_id.is_ratio_row]


def survey(results: Path, repository: Repository, rig: str | None = None, branch: str = "HEAD") -> Survey:
    """Read the results of the branch's commits, on one rig or on all, and find the changes in every series."""
    reader = Reader(results, Lineage.of(repository, [branch]))
    timeline = Timeline.of(repository, branch, reader.dates)
    stored = reader.history(timeline.arrange, rig)
    total_series = sum(len(_measured_rows(history)) for history in stored.histories)
    fitted_series = [fitted for history in stored.histories for fitted in _fit_history(history, total_series)]
    changes = [change for fitted in fitted_series for change in _changes_in(fitted, timeline)]

    notes = []
    carried_over = {run.carried_from for run in reader.runs}
    off_branch = len(reader.dates.keys() - timeline.places.keys() - carried_over)
    if off_branch:
        notes.append(f"Results of {off_branch} commits are left out, as they are not first parents of {branch}.")
    if repository.is_shallow:
        notes.append(f"This clone is shallow, so the runs are ordered by their dates, which may be wrong. {DEEPEN}")
    return Survey(timeline, stored.histories, fitted_series, changes, stored.problems, notes, reader)


def _measured_rows(history: RigHistory) -> list[int]:
    """Return the rows of the series that have at least one figure."""
    return np.flatnonzero((history.states == State.MEASURED).any(axis=1)).tolist()


def _fit_history(history: RigHistory, total_series: int) -> Iterator[FittedSeries]:
    """Fit each series of one rig. `total_series` counts the series of all rigs."""
    rows = _measured_rows(history)
    versions = {row: history.last_version(row) for row in rows}
    # A rate that only restates its cell's time shares that time's fit.
    rates = history.time_rows_of_rates(rows)
    restated = {row: time_row for row, time_row in rates.items() if _restates(history, row, time_row, versions)}
    fits = _fit_rows(history, [row for row in rows if row not in restated], versions, total_series)
    for row, version in versions.items():
        fit = fits.get(restated.get(row, row))
        if fit is None:
            continue
        if row in rates and row not in restated:
            # A rate whose operation count changed says nothing of speed. Its time has the findings.
            fit = replace(fit, change_points=[])
        yield FittedSeries(history, row, version, fit)


def _fit_rows(
    history: RigHistory, rows: Sequence[int], versions: Mapping[int, str | None], total_series: int
) -> dict[int, SeriesFit]:
    """Return the fit of each of those rows that has a usable figure."""
    batch_size = max(1, _VALUES_PER_BATCH // len(history.runs))
    fits: dict[int, SeriesFit] = {}
    for start in range(0, len(rows), batch_size):
        batch = {row: history.points(row, versions[row]).by_environment() for row in rows[start : start + batch_size]}
        batch = {row: points for row, points in batch.items() if len(points.runs)}
        costs = [comparable_costs(history, row, points) for row, points in batch.items()]
        noise_classes = [history.series_ids[row].noise_class for row in batch]
        known_steps = _confirmed_steps(history, batch)
        found = detect_changes(costs, list(batch.values()), noise_classes, total_series, known_steps)
        fits.update(zip(batch, found, strict=True))
    return fits


def _confirmed_steps(history: RigHistory, batch: Mapping[int, Points]) -> dict[int, list[KnownStep]]:
    """Return, by the index of each ratio in the batch, the steps that its further pairs show."""
    runs = {row: history.anchor_tracks[row].ratio_runs(batch[row]) for row in batch if row in history.anchor_tracks}
    noises = dict(zip(runs, pair_noises(list(runs.values())), strict=True))
    steps: dict[int, list[KnownStep]] = defaultdict(list)
    for index, (row, points) in enumerate(batch.items()):
        if row in runs:
            for start, end in pairwise([0, *points.breaks, len(points.runs)]):
                found = confirmed_steps(runs[row][start:end], noises[row], len(history.anchor_tracks))
                steps[index] += [KnownStep(*(start + position for position in step)) for step in found]
    return steps


def _restates(history: RigHistory, rate_row: int, time_row: int, versions: Mapping[int, str | None]) -> bool:
    """Return whether the rate is the time in another unit, with the same operation count in every run."""
    rate = history.points(rate_row, versions[rate_row])
    time = history.points(time_row, versions[time_row])
    if not len(rate.runs) or not np.array_equal(rate.runs, time.runs):
        return False
    offsets = history.series_ids[rate_row].costs(rate.values) - history.series_ids[time_row].costs(time.values)
    return bool(np.ptp(offsets) < RESTATED_TOLERANCE)


def _changes_in(fitted: FittedSeries, timeline: Timeline) -> Iterator[Change]:
    """Yield each change point of a series as a change between commits."""
    if not fitted.fit.change_points:
        return
    history = fitted.history
    points = fitted.points
    has_few_samples = fitted.series_id.series in FEW_SAMPLES
    run_to_run = np.diff(fitted.series_id.costs(points.values), prepend=np.nan)

    def commit_at(position: int) -> str:
        return history.runs[points.runs[position]].commit

    def gap(first: int, last: int, shows_at: int) -> CommitGap:
        until = timeline.places[commit_at(last)]
        # Two environments may have measured the same commit, and a gap holds at least one.
        since = min(timeline.places[commit_at(first)], until - 1)
        return CommitGap(since, until, commit_at(shows_at))

    for point in fitted.fit.change_points:
        # A step in so noisy a series may be placed one run off, and must not narrow a finding to the wrong commit.
        slack = 1 if has_few_samples and point.kind is ChangeKind.STEP else 0
        first = max(point.last_before - slack, 0)
        last = min(point.first_after + slack, len(points.runs) - 1)
        whole_range = gap(first, last, point.at)
        if point.kind is ChangeKind.STEP:
            moved_at = [at for at in range(first + 1, last + 1) if run_to_run[at] / point.size > MIN_SHARE_OF_STEP]
            gaps = [gap(at - 1, at, at) for at in dict.fromkeys([point.at, *moved_at])]
        else:
            gaps = [whole_range]
        if point.last_before_elsewhere is not None and not slack:
            whole_range = gap(point.last_before_elsewhere, last, point.at)
            gaps = [each._replace(since=max(each.since, whole_range.since)) for each in gaps]
            gaps = [each for each in gaps if each.since < each.until]

        environment = None
        if point.kind is ChangeKind.ENVIRONMENT:
            old, new = points.environments[[point.last_before, point.at]]
            environment = differences(history.environments[old], history.environments[new])

        needs_more_runs = has_few_samples and len(points.runs) - point.at < MIN_RUNS_FOR_NOISE
        before, after = fitted.values_at(np.array([point.before, point.after])).tolist()
        # With a zero among a series' figures, its costs are no plain logarithms.
        size = point.size if points.values.min() > 0 else fitted.series_id.change_in_cost(before, after)
        sides = (
            (before, points.values[points.runs <= points.runs[point.last_before]]),
            (after, points.values[points.runs >= points.runs[point.first_after]]),
        )
        yield Change(
            series_id=fitted.series_id,
            rig=history.rig,
            asv_environment=history.asv_environment,
            kind=point.kind,
            commit=commit_at(point.at),
            since=whole_range.since,
            until=whole_range.until,
            before=before,
            after=after,
            change=fitted.series_id.relative_change(before, after, size),
            is_confirmed=point.is_confirmed and not needs_more_runs,
            undone_by=None if point.undone_at is None else commit_at(point.undone_at),
            environment=environment,
            is_derived=any(np.abs(values - level).min() > SAME_WITHIN * abs(level) for level, values in sides),
            gaps=gaps,
            checked=history.is_checked(fitted.row, points.runs[[point.last_before, point.at, point.first_after]]),
            work_changed=history.has_work_changed(fitted.row, *points.runs[[point.last_before, point.first_after]]),
            output_changed=history.has_output_changed(fitted.row, *points.runs[[first, last]]),
            check=history.check_of(fitted.row, points.runs[[point.last_before, point.first_after]])[0],
            is_presumed=point.is_presumed,
            is_within_one_commit=points.runs[point.last_before] == points.runs[point.first_after],
            point=point,
        )
