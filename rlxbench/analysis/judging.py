"""Judging two commits by their stored results.

Each series is first classified by what the two commits have stored. A failure, a skip or a change of version gives the
verdict directly. The series that have a figure on both sides go to `stats/unpaired.py`, with their history.
Where both sides have a ratio to an anchor, that gives the wall time its verdict.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlxbench.analysis.anchored_judging import AnchorEvidence
from rlxbench.analysis.comparison import FELL_TO_ZERO, Judged, Judgement, describe_common_shifts, name_series, some_of
from rlxbench.analysis.definitions import BenchmarkFiles, Fate
from rlxbench.analysis.host_changes import doubt_between_hosts
from rlxbench.analysis.settled import Settlements, estimate_in
from rlxbench.core.cell import Cause
from rlxbench.core.measurement import NOT_REPORTED
from rlxbench.core.series import RESTATED_TOLERANCE, THROUGHPUT, NoiseClass
from rlxbench.core.verdict import SAME_WITHIN, SUSPECT_FROM, Estimate, Verdict, with_mutual_support
from rlxbench.stats.noise import MIN_RUNS_FOR_NOISE
from rlxbench.stats.points import Points
from rlxbench.stats.unpaired import StoredSeries, UnpairedTest
from rlxbench.store.history import RigHistory, State, differences
from rlxbench.store.series_id import SeriesId

MAX_EARLIER_RUNS = 60
"""How many runs, up to BASE, the noise is learnt from. Chosen by hand, to keep a comparison quick in a long history."""

# The two commits are the last two runs of each history.
_BASE = -2
_HEAD = -1


def judge(
    histories: Sequence[RigHistory],
    least: float,
    files: BenchmarkFiles | None = None,
    settlements: Settlements | None = None,
) -> Judged:
    """Judge each history's last run, which is HEAD, against the one before, which is BASE."""
    rigs = [_RigComparison(history, files, settlements) for history in histories]
    judgements = [judgement for rig in rigs for judgement in rig.judgements(least)]
    notes = [note for rig in rigs for note in rig.notes()]
    notes += describe_common_shifts(judgements)
    left_out = [sentence for rig in rigs for sentence in rig.left_out()]
    return Judged(judgements, notes, left_out)


@dataclass(frozen=True)
class _ComparableSeries:
    """A series that has figures for the same work at BASE and at HEAD."""

    base: float
    head: float
    points: Points  # The earlier runs, then BASE and HEAD
    stored: StoredSeries
    confounder: str | None  # Something other than the commit that could explain a change

    @property
    def change(self) -> float:
        return float(self.stored.costs[_HEAD] - self.stored.costs[_BASE])


class _RigComparison:
    """The comparison of BASE with HEAD on one rig. A series is identified by its row in the rig's history."""

    def __init__(self, history: RigHistory, files: BenchmarkFiles | None, settlements: Settlements | None) -> None:
        self._history = history
        self._files = files
        self._settlements = settlements
        self._decided: dict[int, Judgement] = {}  # The series whose verdict needs no statistics
        self._comparable: dict[int, _ComparableSeries] = {}
        self._environment_changes: list[str] = []
        self._upgrades: dict[object, str] = {}  # By cell: the sentence on how its environment changed
        self._disturbances: list[str] = []
        self._unselected_cells: dict[int, list[str]] = defaultdict(list)  # By side: `_BASE` or `_HEAD`
        self._renamed: list[str] = []
        self._only_at_base: list[SeriesId] = []  # The optional series that HEAD lacks
        # The series that the two sides measured in different ways, by the side that has the older version
        self._redefined: dict[int, list[SeriesId]] = defaultdict(list)
        for row in range(len(history.series_ids)):
            self._classify(row)
        self._time_row_of_rate = self._match_rates_to_times()
        self._anchors = AnchorEvidence(history, {row: series.points for row, series in self._comparable.items()})
        # A rate that restates its cell's time takes that time's estimate, and a ratio has a test of its own.
        untested = self._time_row_of_rate.keys() | history.anchor_tracks.keys()
        self._tested = {row: series for row, series in self._comparable.items() if row not in untested}

    def judgements(self, least: float) -> Iterator[Judgement]:
        """Yield the judgement of each series that has one, in the order of the rows."""
        estimates = self._estimates(least)
        for row in sorted({*self._decided, *self._comparable} - self._anchors.set_aside):
            if self._history.series_ids[row].is_external_ratio:
                continue
            if row in self._decided:
                yield self._decided[row]
                continue
            series = self._comparable[row]
            if settled := self._settled(row, least):
                yield self._judgement(row, settled.verdict(least), series.base, series.head, None, settled)
                continue
            tested_row = self._time_row_of_rate.get(row, row)
            estimate = estimates[tested_row]
            verdict = estimate.verdict(least)
            is_anchored = tested_row in self._anchors.wall_times or row in self._anchors.estimates
            # Taking turns cancels a disturbance, but an upgrade may slow new code and not the anchor's.
            confounder = (
                self._upgrades.get(self._history.series_ids[row].cell_key) if is_anchored else series.confounder
            )
            if confounder and verdict in (Verdict.WORSE, Verdict.BETTER):
                verdict = Verdict.UNSURE
            elif not is_anchored and verdict in (Verdict.WORSE, Verdict.BETTER):
                confounder = doubt_between_hosts(self._history, row, series.points)
                verdict = Verdict.UNSURE if confounder else verdict
            reason = (confounder or self._anchors.doubts.get(tested_row)) if verdict is Verdict.UNSURE else None
            judgement = self._judgement(row, verdict, series.base, series.head, reason, estimate)
            yield replace(judgement, anchored=is_anchored)

    def _settled(self, row: int, least: float) -> Estimate | None:
        """Return the change that `track` has measured with the two commits in turn, if that decided it."""
        if self._settlements is None:
            return None
        history = self._history
        base, head = (run.commit for run in history.runs[_BASE:])
        settlement = self._settlements.find(history.rig, history.asv_environment, history.series_ids[row], base, head)
        estimate = estimate_in(settlement)
        # One that is no finer than the doubt that it settled still rules out what the stored figures show.
        is_decisive = estimate and (
            estimate.verdict(least) is not Verdict.UNSURE or estimate.high < self._comparable[row].change
        )
        return estimate if is_decisive else None

    def notes(self) -> Iterator[str]:
        """Yield a sentence on each thing that weakens the comparison."""
        rig = self._history.rig
        for change in dict.fromkeys(self._environment_changes):
            yield (
                f"The environment of {rig} changed between the two: {change}. The commit is not blamed for "
                "what moved there. Measure BASE again with `asv run BASE^!`, or use `rlxbench gate`."
            )
        yield from self._describe_anchors_shift()
        plain = [series for row, series in self._tested.items() if row not in self._anchors.wall_times]
        short = sum(len(series.stored.costs) <= MIN_RUNS_FOR_NOISE for series in plain)
        if short:
            yield (
                f"On {rig}, {short} series have fewer than {MIN_RUNS_FOR_NOISE} runs up to BASE, so their noise is "
                "assumed, and only a large change can be called."
            )
        for side, series_ids in self._redefined.items():
            commit = self._history.runs[side].commit
            yield (
                f"On {rig}, {name_series(series_ids)} cannot be compared, as rlxbench has changed how it measures "
                f"them. `asv run {commit[:8]}^!` measures that commit in the new way."
            )
        if self._only_at_base:
            yield f"On {rig}, only BASE has {name_series(self._only_at_base)}."
        if self._disturbances:
            yield f"{rig} was disturbed while it measured: {some_of(self._disturbances)}."

    def left_out(self) -> Iterator[str]:
        """Yield a sentence for each side that did not run some of the cells."""
        if self._renamed:
            yield f"HEAD has renamed {some_of(self._renamed)}, so their histories end. `rlxbench gate` judges them."
        for side, cells in self._unselected_cells.items():
            name = "HEAD" if side == _HEAD else "BASE"
            commit = self._history.runs[side].commit
            yield (
                f"On {self._history.rig}, these were not chosen at {name}, or the rig was unfit: {some_of(cells)}. "
                f"`rlxbench track {commit[:8]}` measures them."
            )

    def _describe_anchors_shift(self) -> Iterator[str]:
        """Yield a sentence if the anchors' own times moved much, or if they show what an upgrade did."""
        median = self._anchors.median_shift()
        if abs(median) >= (SAME_WITHIN if self._environment_changes else SUSPECT_FROM):
            cause = "the new environment" if self._environment_changes else "the rig"
            yield (
                f"On {self._history.rig}, the anchor's own time moved by {median:+.0%} at the median cell. "
                f"That is {cause}, and not the commit."
            )

    def _classify(self, row: int) -> None:
        """Give the series its verdict if it needs no statistics, and otherwise collect what they need."""
        history = self._history
        series_id = history.series_ids[row]
        head_state = history.states[row, _HEAD]
        head_status = history.logged_status(row, _HEAD)
        reason = head_status.reason if head_status else None
        base_version = history.version(row, _BASE)
        head_version = history.version(row, _HEAD)
        versions = {base_version, head_version} - {None}  # As in asv, a missing version matches any.
        is_skipped_for_its_version = head_state == State.SKIPPED and head_status and head_status.cause == Cause.VERSION

        if series_id.is_external_ratio and (history.states[row, _BASE:] != State.MEASURED).any():
            return
        if head_state == State.FAILED:
            self._decide(row, Verdict.FAILED, reason)
        elif history.lacks_optional_figure(row, _HEAD):
            if history.states[row, _BASE] == State.MEASURED:
                self._only_at_base.append(series_id)
        elif history.states[row, _BASE] != State.MEASURED:
            self._classify_without_base(row, reason)
        elif head_state == State.UNTRIED or (reason == NOT_REPORTED and self._fate_of(row) is not Fate.KEPT):
            self._classify_without_head(row)
        elif len(versions) > 1 or is_skipped_for_its_version:
            self._decide(row, Verdict.INCOMPARABLE, history.describe_difference(base_version, head_version))
            if history.is_redefined(base_version, head_version):
                numbers = {side: history.series_version(history.version(row, side)).number for side in (_BASE, _HEAD)}
                self._redefined[_BASE if numbers[_BASE] < numbers[_HEAD] else _HEAD].append(series_id)
        elif head_state == State.SKIPPED:
            self._decide(row, Verdict.LOST, reason)
        elif history.values[row, _BASE:].min() <= 0 and not history.may_be_zero(row):
            if history.values[row, _BASE] > 0:
                self._decide(row, Verdict.FAILED, FELL_TO_ZERO)
            elif history.values[row, _HEAD] <= 0:
                self._decide(row, Verdict.UNSURE, "a time or a rate of zero or less was stored")
            else:
                self._decide(row, Verdict.NEW if series_id.is_rate else Verdict.INCOMPARABLE, "it was zero at BASE")
        else:
            series = self._collect(row, versions.pop() if versions else None)
            if row in history.anchor_tracks and series.confounder:
                self._decide(row, Verdict.INCOMPARABLE, series.confounder)
            else:
                self._comparable[row] = series

    def _classify_without_base(self, row: int, head_reason: str | None) -> None:
        """Classify a series that has no figure at BASE, and did not fail at HEAD."""
        history = self._history
        base_state, head_state = history.states[row, _BASE:]
        if head_state == State.MEASURED:
            status = history.logged_status(row, _BASE)
            was_other_version = status is not None and status.cause == Cause.VERSION
            has_failed_with_its_own_file = base_state == State.FAILED and self._is_defined_at_base(row)
            verdict = Verdict.INCOMPARABLE if was_other_version or has_failed_with_its_own_file else Verdict.NEW
            self._decide(row, verdict, status.reason if status else None)
            if base_state == State.UNTRIED and State.MEASURED in history.states[row, :_BASE]:
                self._unselected_cells[_BASE].append(history.series_ids[row].subject)
        elif base_state == State.FAILED and head_state == State.SKIPPED:
            self._decide(row, Verdict.INCOMPARABLE, f"it failed at BASE, and at HEAD {head_reason or 'it was skipped'}")

    def _classify_without_head(self, row: int) -> None:
        """Classify a series that has a figure at BASE, and was not run at HEAD."""
        fate = self._fate_of(row)
        if fate is Fate.DELETED_WITH_ITS_CODE:
            self._decide(row, Verdict.REMOVED, "it was deleted with code that it calls")
        elif fate is Fate.DELETED:
            self._decide(row, Verdict.INCOMPARABLE, "it was deleted, but not its code. The gate runs BASE's file")
        elif fate is Fate.RENAMED:
            self._renamed.append(self._history.series_ids[row].subject)
        else:
            self._unselected_cells[_HEAD].append(self._history.series_ids[row].subject)

    def _fate_of(self, row: int) -> Fate:
        return self._files.fate_of(self._history.series_ids[row]) if self._files else Fate.KEPT

    def _is_defined_at_base(self, row: int) -> bool:
        return self._files is not None and self._files.is_defined_at_base(self._history.series_ids[row])

    def _collect(self, row: int, version: str | None) -> _ComparableSeries:
        """Return the two figures to compare, with the series' earlier runs of that version."""
        history = self._history
        series_id = history.series_ids[row]
        points = history.points(row, version)
        base_run = len(history.runs) + _BASE
        base_figures = self._figures_by_environment(row, points, base_run)
        head_figures = self._figures_by_environment(row, points, base_run + 1)

        # A commit may have been measured in several environments. One that measured both sides is preferred.
        base_environment, head_environment = history.environment_ids[row, _BASE:].tolist()
        shared = base_figures.keys() & head_figures.keys()
        confounder = None
        change = ""
        if base_environment == head_environment:
            change = history.upgrades_between(row, _BASE, _HEAD)
        elif head_environment in shared:
            base_environment = head_environment
        elif base_environment in shared:
            head_environment = base_environment
        else:
            change = differences(history.environments[base_environment], history.environments[head_environment])
        if base_environment != head_environment or (change and row not in history.anchor_tracks):
            confounder = f"the environment changed too: {change}"
            if row not in history.anchor_tracks:
                self._environment_changes.append(change)
                self._upgrades[series_id.cell_key] = confounder

        # A busy rig does not change a count, and a ratio's own pairs show what it did to that.
        if history.disturbed[row, _BASE:].any() and series_id.noise_class not in (NoiseClass.COUNT, NoiseClass.RATIO):
            confounder = confounder or "the rig was busy or throttled during one of the two runs"
            for side in (_BASE, _HEAD):
                status = history.logged_status(row, side)
                if history.disturbed[row, side] and status and status.reason:
                    self._disturbances.append(status.reason)

        base, base_width = base_figures[base_environment]
        head, head_width = head_figures[head_environment]
        past = points.where(points.runs < base_run).with_point(base_run, base, base_width, base_environment)
        past = past.where(slice(-MAX_EARLIER_RUNS, None)).by_environment()
        stored = StoredSeries(
            costs=series_id.costs(np.append(past.values, head)),
            noise_class=series_id.noise_class,
            head_width=head_width,
            environment_start=max(past.breaks, default=0),
        )
        points = past.with_point(base_run + 1, head, head_width, head_environment)
        return _ComparableSeries(float(base), float(head), points, stored, confounder)

    def _figures_by_environment(self, row: int, points: Points, run: int) -> dict[int, tuple[float, float]]:
        """Return one run's value and interval width in each environment that measured it."""
        history = self._history
        of_run = points.where(points.runs == run)
        figures = {int(environment): (value, width) for _, value, width, environment in zip(*of_run, strict=True)}
        # The points leave out a disturbed figure, but BASE and HEAD are compared even so.
        figures[int(history.environment_ids[row, run])] = (history.values[row, run], history.widths[row, run])
        return figures

    def _match_rates_to_times(self) -> dict[int, int]:
        """Return the row of the time that each rate restates. A rate that moved otherwise becomes incomparable."""
        time_row_of_rate = {}
        for row, time_row in self._history.time_rows_of_rates(self._comparable).items():
            if abs(self._comparable[row].change - self._comparable[time_row].change) > RESTATED_TOLERANCE:
                del self._comparable[row]
                count = "count of items" if self._history.series_ids[row].series is THROUGHPUT else "operation count"
                self._decide(row, Verdict.INCOMPARABLE, f"its {count} changed, so only the time is compared")
            else:
                time_row_of_rate[row] = time_row
        return time_row_of_rate

    def _estimates(self, least: float) -> dict[int, Estimate]:
        """Return the estimated change of each tested series, by row."""
        separate = [UnpairedTest().estimate(series.stored) for series in self._tested.values()]
        by_cell: dict[object, dict[int, Estimate]] = defaultdict(dict)
        for row, estimate in zip(self._tested, separate, strict=True):
            revised = self._anchors.revised(row, estimate, least, is_confounded=bool(self._tested[row].confounder))
            by_cell[self._history.series_ids[row].cell_key][row] = revised
        for row, estimate in self._anchors.estimates.items():
            by_cell[self._history.series_ids[row].cell_key][row] = estimate
        estimates: dict[int, Estimate] = {}
        for by_row in by_cell.values():
            estimates.update(zip(by_row, with_mutual_support(list(by_row.values()), least), strict=True))
        return estimates

    def _decide(self, row: int, verdict: Verdict, reason: str | None) -> None:
        """Record a verdict that needs no statistics."""
        self._decided[row] = self._judgement(row, verdict, self._figure(row, _BASE), self._figure(row, _HEAD), reason)

    def _figure(self, row: int, side: int) -> float | None:
        is_measured = self._history.states[row, side] == State.MEASURED
        return float(self._history.values[row, side]) if is_measured else None

    def _judgement(
        self,
        row: int,
        verdict: Verdict,
        base: float | None,
        head: float | None,
        reason: str | None,
        estimate: Estimate | None = None,
    ) -> Judgement:
        return Judgement(
            series_id=self._history.series_ids[row],
            rig=self._history.rig,
            verdict=verdict,
            base=base,
            head=head,
            estimate=estimate,
            reason=reason,
            asv_environment=self._history.asv_environment,
            checked=self._history.is_checked(row, [_BASE, _HEAD]),
            work_changed=self._history.has_work_changed(row, _BASE, _HEAD),
        )
