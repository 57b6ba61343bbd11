"""Judging two commits by their stored results.

Each side is first classified by what it has stored for a series. Unless both have a figure, the table in `verdicts.py`
gives the verdict. If both do, `stored_changes.py` estimates the change, and decides whether the commit caused it.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rlxbench.analysis.blame import WITH_UPGRADE
from rlxbench.analysis.compare.comparison import (
    FELL_TO_ZERO,
    Judged,
    Judgement,
    describe_common_shifts,
    name_series,
    some_of,
)
from rlxbench.analysis.compare.definitions import BenchmarkFiles, Fate
from rlxbench.analysis.compare.stored_changes import BASE, HEAD, StoredChange, points_to_compare, stored_changes
from rlxbench.analysis.compare.verdicts import Has, verdict_of
from rlxbench.analysis.history.settled import Settlements
from rlxbench.core.cell import Cause
from rlxbench.core.measurement import NOT_REPORTED
from rlxbench.core.series import RESTATED_TOLERANCE, THROUGHPUT, why_a_cell_lacks
from rlxbench.core.verdict import SAME_WITHIN, SUSPECT_FROM, Verdict, relative_change
from rlxbench.stats.noise import MIN_RUNS_FOR_NOISE
from rlxbench.stats.points import Points
from rlxbench.store.history.rig_history import RigHistory, State, differences
from rlxbench.store.series_id import SeriesId


def judge(
    histories: Sequence[RigHistory],
    least: float,
    files: BenchmarkFiles | None = None,
    settlements: Settlements | None = None,
) -> Judged:
    """Judge each history's last run, which is HEAD, against the one before, which is BASE."""
    rigs = [_RigComparison(history, least, files, settlements) for history in histories]
    judgements = [judgement for rig in rigs for judgement in rig.judgements()]
    notes = [note for rig in rigs for note in rig.notes()]
    notes += describe_common_shifts(judgements)
    left_out = [sentence for rig in rigs for sentence in rig.left_out()]
    return Judged(judgements, notes, left_out)


class _RigComparison:
    """The comparison of BASE with HEAD on one rig. A series is identified by its row in the rig's history."""

    def __init__(
        self, history: RigHistory, least: float, files: BenchmarkFiles | None, settlements: Settlements | None
    ) -> None:
        self._history = history
        self._least = least
        self._files = files
        self._sides: dict[int, tuple[Has, Has]] = {}  # What BASE and HEAD have for each series
        self._decided: dict[int, Judgement] = {}  # The series whose verdict needs no statistics
        self._comparable: dict[int, Points] = {}  # The others, with the figures to compare
        for row, series_id in enumerate(history.series_ids):
            if not series_id.is_ratio_row or (history.states[row, BASE:] == State.MEASURED).all():
                self._classify(row)
        self._rates = history.time_rows_of_rates(self._comparable)
        self._set_aside_other_rates()
        self._changes = stored_changes(history, self._comparable, least, settlements)

    def judgements(self) -> list[Judgement]:
        """Return the judgement of each series that has one, in the order of the rows."""
        by_row = self._decided | {row: self._judge_change(row, change) for row, change in self._changes.items()}
        return [judgement for _, judgement in sorted(by_row.items()) if not judgement.series_id.is_ratio_row]

    def notes(self) -> Iterator[str]:
        """Yield a sentence on each thing that weakens the comparison."""
        history = self._history
        rig = history.rig
        upgrades = dict.fromkeys(filter(None, (change.evidence.upgrade for change in self._changes.values())))
        for upgrade in upgrades:
            yield (
                f"The environment of {rig} changed between the two: {upgrade}. The commit is not blamed for "
                "what moved there. Measure BASE again with `asv run BASE^!`, or use `rlxbench gate`."
            )
        shift = self._anchors_shift()
        if abs(shift) >= (SAME_WITHIN if upgrades else SUSPECT_FROM):
            yield (
                f"On {rig}, the anchor's own time moved by {shift:+.0%} at the median cell. "
                f"That is {'the new environment' if upgrades else 'the rig'}, and not the commit."
            )
        unpaired = {row for row, change in self._changes.items() if not change.evidence.is_in_ratio}
        runs = [len(self._comparable[row].runs) for row in unpaired - self._rates.keys()]
        if short := sum(count <= MIN_RUNS_FOR_NOISE for count in runs):
            yield (
                f"On {rig}, {short} series have fewer than {MIN_RUNS_FOR_NOISE} runs up to BASE, so their noise is "
                "assumed, and only a large change can be called."
            )
        if floors := [change.rig_floor for change in self._changes.values() if change.rig_floor]:
            yield (
                f"On {rig}, many earlier runs were slow once and then recovered, so {len(floors)} series must become "
                f"at least {math.exp(min(floors)):.2f}× slower to be called worse. The gate sees smaller changes."
            )
        for side, series_ids in self._redefined().items():
            yield (
                f"On {rig}, {name_series(series_ids)} cannot be compared, as rlxbench has changed how it measures "
                f"them. `asv run {history.runs[side].commit[:8]}^!` measures that commit in the new way."
            )
        untried = self._rows_with(Has.FIGURE, Has.NO_ATTEMPT)
        if optional := [history.series_ids[row] for row in untried if history.lacks_optional_figure(row, HEAD)]:
            yield f"On {rig}, only BASE has {name_series(optional)}."
        disturbed = [row for row, change in self._changes.items() if change.evidence.is_disturbed]
        reasons = [self._reason(row, run) for row in disturbed for run in (BASE, HEAD) if history.disturbed[row, run]]
        if disturbances := some_of(filter(None, reasons)):
            yield f"{rig} was disturbed while it measured: {disturbances}."

    def left_out(self) -> Iterator[str]:
        """Yield a sentence for each side that did not run some of the cells."""
        history = self._history
        untried = self._rows_with(Has.FIGURE, Has.NO_ATTEMPT)
        at_head = [row for row in untried if not history.lacks_optional_figure(row, HEAD)]
        if renamed := self._subjects([row for row in at_head if self._fate_of(row) is Fate.RENAMED]):
            yield f"HEAD has renamed {renamed}, so their histories end. `rlxbench gate` judges them."
        at_head = [row for row in at_head if self._fate_of(row) is not Fate.RENAMED]
        new = self._rows_with(Has.NO_ATTEMPT, Has.FIGURE)
        at_base = [row for row in new if State.MEASURED in history.states[row, :BASE]]
        for name, side, rows in (("BASE", BASE, at_base), ("HEAD", HEAD, at_head)):
            if rows:
                yield (
                    f"On {history.rig}, these were not chosen at {name}, or the rig was unfit: {self._subjects(rows)}. "
                    f"`rlxbench track {history.runs[side].commit[:8]}` measures them."
                )

    def _classify(self, row: int) -> None:
        """Give the series its verdict if it needs no statistics, and otherwise collect what they need."""
        history = self._history
        base_has = self._classify_base(row)
        head_has = self._classify_head(row, base_has)
        self._sides[row] = (base_has, head_has)
        base, head = history.values[row, BASE:]
        if not (base_has is head_has is Has.FIGURE):
            if verdict := verdict_of(base_has, head_has):
                self._decide(row, verdict, self._describe_sides(row, verdict))
        elif min(base, head) > 0 or history.may_be_zero(row):
            self._collect(row)
        elif base > 0:
            self._decide(row, Verdict.FAILED, FELL_TO_ZERO)
        elif head <= 0:
            self._decide(row, Verdict.UNSURE, "a time or a rate of zero or less was stored")
        else:
            is_rate = history.series_ids[row].is_rate
            self._decide(row, Verdict.NEW if is_rate else Verdict.INCOMPARABLE, "it was zero at BASE")

    def _classify_base(self, row: int) -> Has:
        state = self._history.states[row, BASE]
        if state == State.MEASURED:
            return Has.FIGURE
        if self._has_other_version(row, BASE):
            return Has.OTHER_VERSION
        if state == State.FAILED:
            is_defined = self._files and self._files.is_defined_at_base(self._history.series_ids[row])
            return Has.FAILURE if is_defined else Has.FAILURE_IF_DEFINED
        return Has.SKIP if state == State.SKIPPED else Has.NO_ATTEMPT

    def _classify_head(self, row: int, base_has: Has) -> Has:
        history = self._history
        state = history.states[row, HEAD]
        if state == State.FAILED:
            return Has.FAILURE
        if history.lacks_optional_figure(row, HEAD):
            return Has.NO_ATTEMPT
        # A command does not say why it has stopped reporting a benchmark, so the two commits' files must tell.
        if state == State.UNTRIED or self._reason(row, HEAD) == NOT_REPORTED:
            fate = self._fate_of(row) if base_has in (Has.FIGURE, Has.FAILURE) else Fate.KEPT
            if state == State.UNTRIED or fate is not Fate.KEPT:
                return {Fate.DELETED: Has.DELETION, Fate.DELETED_WITH_ITS_CODE: Has.REMOVAL}.get(fate, Has.NO_ATTEMPT)
        # As in asv, a missing version matches any.
        is_other_work = base_has is Has.FIGURE and len({*self._versions(row)} - {None}) > 1
        if is_other_work or (state == State.SKIPPED and self._has_other_version(row, HEAD)):
            return Has.OTHER_VERSION
        return Has.FIGURE if state == State.MEASURED else Has.SKIP

    def _describe_sides(self, row: int, verdict: Verdict) -> str | None:
        """Return the reason for the verdict on a series that lacks two figures of the same work."""
        base_has, head_has = self._sides[row]
        if head_has is Has.REMOVAL:
            return "it was deleted with code that it calls"
        if head_has is Has.DELETION:
            return "it was deleted, but not its code. The gate runs BASE's file"
        if head_has is Has.FIGURE:
            return self._reason(row, BASE)
        if verdict is Verdict.LOST and self._history.lacks_only_this_figure(row, HEAD):
            return why_a_cell_lacks(self._history.series_ids[row].series)
        if verdict is not Verdict.INCOMPARABLE:
            return self._reason(row, HEAD)
        if base_has in (Has.FAILURE, Has.FAILURE_IF_DEFINED):
            return f"it failed at BASE, and at HEAD {self._reason(row, HEAD) or 'it was skipped'}"
        return self._history.describe_difference(*self._versions(row))

    def _collect(self, row: int) -> None:
        """Collect the figures to compare."""
        history = self._history
        base_version, head_version = self._versions(row)
        points = points_to_compare(history, row, head_version if base_version is None else base_version)
        old, new = points.environments[BASE:]
        if row in history.anchor_tracks and old != new:  # A ratio can be compared only within one of these.
            change = differences(history.environments[old], history.environments[new])
            self._decide(row, Verdict.INCOMPARABLE, WITH_UPGRADE.format(change))
        else:
            self._comparable[row] = points

    def _set_aside_other_rates(self) -> None:
        """Make each rate incomparable that has not moved with the time which it restates."""
        series_ids = self._history.series_ids
        for rows in self._rates.items():
            rate, time = (np.diff(series_ids[row].costs(self._comparable[row].values))[HEAD] for row in rows)
            if abs(rate - time) > RESTATED_TOLERANCE:
                del self._comparable[rows[0]]
                count = "count of items" if series_ids[rows[0]].series is THROUGHPUT else "operation count"
                self._decide(rows[0], Verdict.INCOMPARABLE, f"its {count} changed, so only the time is compared")

    def _anchors_shift(self) -> float:
        """Return the relative change in the anchor's own wall time, at the median cell.

        That time rests on few calls, so it counts only as far as the cell's own time and ratio bear it out.
        """
        times = [change for row, change in self._changes.items() if self._history.series_ids[row].is_main_figure]
        anchored = [change.evidence for change in times if change.evidence.is_in_ratio]
        shifts = [statistics.median([0, each.anchor or 0, each.size - each.judged]) for each in anchored]
        return relative_change(statistics.median(shifts or [0]))

    def _redefined(self) -> dict[int, list[SeriesId]]:
        """Return the series that the two sides measured in different ways, by the side that has the older way."""
        history = self._history
        by_side = defaultdict(list)
        for row in self._rows_with(Has.FIGURE, Has.OTHER_VERSION):
            if history.is_redefined(*self._versions(row)):
                base, head = (history.series_version(version).number for version in self._versions(row))
                by_side[BASE if base < head else HEAD].append(history.series_ids[row])
        return by_side

    def _rows_with(self, base_has: Has, head_has: Has) -> list[int]:
        return [row for row, sides in self._sides.items() if sides == (base_has, head_has)]

    def _subjects(self, rows: Sequence[int]) -> str:
        return some_of(self._history.series_ids[row].subject for row in rows)

    def _versions(self, row: int) -> tuple[str | None, str | None]:
        return self._history.version(row, BASE), self._history.version(row, HEAD)

    def _reason(self, row: int, side: int) -> str | None:
        status = self._history.logged_status(row, side)
        return status.reason if status else None

    def _has_other_version(self, row: int, side: int) -> bool:
        status = self._history.logged_status(row, side)
        return status is not None and status.cause == Cause.VERSION

    def _fate_of(self, row: int) -> Fate:
        return self._files.fate_of(self._history.series_ids[row]) if self._files else Fate.KEPT

    def _decide(self, row: int, verdict: Verdict, reason: str | None) -> None:
        """Record a verdict that needs no statistics."""
        base, head = (None if math.isnan(value) else value for value in self._history.values[row, BASE:].tolist())
        self._decided[row] = replace(self._judgement(row, verdict), base=base, head=head, reason=reason)

    def _judge_change(self, row: int, change: StoredChange) -> Judgement:
        judgement = self._judgement(row, change.estimate.verdict(self._least))
        base, head = self._comparable[row].values[BASE:].tolist()
        is_explained = judgement.verdict is Verdict.UNSURE or not change.estimate.holds(change.size)
        judgement = replace(
            judgement,
            base=base,
            head=head,
            reason=change.doubt if is_explained else None,
            estimate=change.estimate,
            measured=change.size,
            anchored=change.evidence.is_in_ratio,
        )
        return judgement.with_output(self._history.has_output_changed(row, BASE, HEAD))

    def _judgement(self, row: int, verdict: Verdict) -> Judgement:
        check, unchecked = self._history.check_of(row, [BASE, HEAD])
        return Judgement(
            series_id=self._history.series_ids[row],
            rig=self._history.rig,
            verdict=verdict,
            asv_environment=self._history.asv_environment,
            checked=self._history.is_checked(row, [BASE, HEAD]),
            check=check,
            unchecked=unchecked,
            work_changed=self._history.has_work_changed(row, BASE, HEAD),
        )
