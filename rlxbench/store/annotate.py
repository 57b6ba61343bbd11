"""Adding to a rig's history what only the log knows: skips, reasons, environments, anchors, and changes of work."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from rlxbench.core.cell import Cause, Cell, Status
from rlxbench.core.measurement import Measurement
from rlxbench.core.series import RELATIVE, Series
from rlxbench.store.anchor_track import AnchorTrack
from rlxbench.store.anchors import AnchorKey, Anchors
from rlxbench.store.history import Check, LoggedStatus, ReplacedFigure, RigHistory, SeriesVersion, State
from rlxbench.store.ratio_periods import divide_into_periods
from rlxbench.store.rig_folder import RigFolder
from rlxbench.store.rule import counting_by_cell


def annotate(history: RigHistory, folder: RigFolder) -> None:
    """Complete the history in place from the logs of its runs."""
    annotator = _Annotator(history, folder.anchors())
    if not annotator.rows:
        return
    for place, run in enumerate(history.runs):
        if log := folder.rescaled_measurements(run.logged_commit):
            annotator.apply(place, [record for record in log if record.asv_environment == history.asv_environment])
    annotator.split_by_work()
    annotator.split_by_series_version()
    for row in history.anchor_tracks:
        divide_into_periods(history, row)


class _Annotator:
    def __init__(self, history: RigHistory, anchors: Anchors) -> None:
        self._history = history
        self._anchors = anchors
        self._ratio_rows: dict[Cell, int] = {}
        self.rows: dict[Cell, list[int]] = defaultdict(list)  # the rows of each cell's series
        for row, series_id in enumerate(history.series_ids):
            if series_id.cell:
                self.rows[series_id.cell].append(row)
                if series_id.series is RELATIVE:
                    self._ratio_rows[series_id.cell] = row
                    history.anchor_tracks[row] = AnchorTrack(len(history.runs))
        self._status_ids: dict[LoggedStatus, int] = {}
        self._environment_ids: dict[str, int] = {}  # by fingerprint
        # Each work that a cell has had, with the first run that logged it.
        self._works: dict[Cell, list[tuple[int, Mapping[str, str]]]] = defaultdict(list)
        # By row and version above 1: the runs that have that version of the series.
        self._runs_of_series_version: dict[tuple[int, int], list[int]] = defaultdict(list)

    def apply(self, run: int, log: Sequence[Measurement]) -> None:
        counting = counting_by_cell(log)
        attempts: dict[Cell, list[Measurement]] = defaultdict(list)
        if len(log) > len(counting):
            for attempt in log:
                attempts[attempt.cell].append(attempt)
        for cell, rows in self.rows.items():
            measurement = counting.get(cell)
            if measurement is None and attempts.get(cell) and attempts[cell][-1].status is Status.SKIPPED:
                measurement = attempts[cell][-1]  # The commit's figures are of another version of the pattern.
            if measurement is None or measurement.cause in (Cause.UNFIT, Cause.REMOVED):
                self._mark_untried(run, rows)
                continue
            self._mark_tried(run, rows, measurement)
            if measurement.status is Status.OK:
                self._mark_measured(run, cell, measurement)
                if cell in attempts:
                    self._keep_replaced_figures(run, rows, measurement, attempts[cell])

    def split_by_work(self) -> None:
        """Give each work of a cell its own version. A run that did not log its work takes its neighbour's."""
        history = self._history
        for cell, works in self._works.items():
            if len(works) < 2:
                continue
            starts = [0, *(run for run, _ in works[1:]), len(history.runs)]
            for (_, work), (start, end) in zip(works, pairwise(starts), strict=True):
                ids = history.version_ids[self.rows[cell], start:end]
                for number in np.unique(ids[ids > 0]):
                    version = f"{history.versions[number]} {json.dumps(work, sort_keys=True)}"
                    history.works[version] = work
                    ids[ids == number] = self._version_id(version)
                history.version_ids[self.rows[cell], start:end] = ids

    def split_by_series_version(self) -> None:
        """Keep the versions of a series apart. Each run has its own, since an old commit can be measured late."""
        history = self._history
        for (row, number), runs in self._runs_of_series_version.items():
            ids = history.version_ids[row, runs]
            for version_id in np.unique(ids[ids > 0]):
                of_work = history.versions[version_id]
                version = f"{of_work} series {number}"
                history.series_versions[version] = SeriesVersion(of_work, number)
                ids[ids == version_id] = self._version_id(version)
            history.version_ids[row, runs] = ids

    def _mark_untried(self, run: int, rows: Sequence[int]) -> None:
        for row in rows:
            if self._history.states[row, run] != State.MEASURED:
                self._history.states[row, run] = State.UNTRIED

    def _mark_tried(self, run: int, rows: Sequence[int], measurement: Measurement) -> None:
        history = self._history
        status = self._status_id(measurement)
        environment = self._environment_id(measurement)
        for row in rows:
            history.logged_status_ids[row, run] = status
            if environment is not None:
                history.environment_ids[row, run] = environment
        if measurement.series_versions:
            self._note_series_versions(run, rows, measurement)
        # A result file leaves out what was skipped, so each series that this attempt gave no figure is marked here.
        if len(measurement.figures) < len(rows):
            for row in rows:
                if history.states[row, run] == State.UNTRIED:
                    history.states[row, run] = State.SKIPPED
                    history.version_ids[row, run] = self._version_id(str(measurement.pattern_version))

    def _note_series_versions(self, run: int, rows: Sequence[int], measurement: Measurement) -> None:
        for row in rows:
            series = self._history.series_ids[row].series
            if series and (number := _series_version(measurement, series)) != 1:
                self._runs_of_series_version[row, number].append(run)

    def _mark_measured(self, run: int, cell: Cell, measurement: Measurement) -> None:
        rows = self.rows[cell]
        if measurement.disturbed:
            self._history.disturbed[rows, run] = True
        self._add_ratio(run, measurement, counts=True)
        if not measurement.checked:
            self._history.unchecked[rows, run] = True
        self._history.checks.update(dict.fromkeys(rows, Check(measurement.error, measurement.reference)))
        if measurement.work:
            works = self._works[cell]
            if not works or works[-1][1] != measurement.work:
                works.append((run, measurement.work))

    def _add_ratio(self, run: int, measurement: Measurement, *, counts: bool) -> None:
        row = self._ratio_rows.get(measurement.cell)
        if row is None or not measurement.has_ratio:
            return
        environment = self._environment_id(measurement)
        if environment is None:
            environment = int(self._history.environment_ids[row, run])
        anchors = self._anchors[AnchorKey.of(measurement)]
        ratio_run = self._history.anchor_tracks[row].add(run, environment, measurement, anchors, counts=counts)
        if counts:  # Taking turns cancels a disturbance, unless the pairs show otherwise.
            self._history.disturbed[row, run] = ratio_run.is_vague

    def _keep_replaced_figures(
        self, run: int, rows: Sequence[int], counting: Measurement, attempts: Sequence[Measurement]
    ) -> None:
        """Keep the last undisturbed figure from each environment, which tells an upgrade from a commit."""
        last_by_environment: dict[int | None, Measurement] = {}
        for attempt in attempts:
            if attempt.cause is Cause.REMOVED:
                last_by_environment.clear()
            elif attempt.status is Status.OK and not attempt.disturbed and _is_the_same_work(attempt, counting):
                last_by_environment[self._environment_id(attempt)] = attempt
        for environment, attempt in last_by_environment.items():
            if attempt is counting or environment is None:
                continue
            self._add_ratio(run, attempt, counts=False)
            for row in rows:
                series = self._history.series_ids[row].series
                if series is None or series.key not in attempt.figures:
                    continue
                if _series_version(attempt, series) == _series_version(counting, series):
                    figure = ReplacedFigure(run, float(attempt.figures[series.key]), environment)
                    self._history.replaced.setdefault(row, []).append(figure)

    def _version_id(self, version: str) -> int:
        if version not in self._history.versions:
            self._history.versions.append(version)
        return self._history.versions.index(version)

    def _status_id(self, measurement: Measurement) -> int:
        reason = measurement.reason or measurement.disturbed
        status = LoggedStatus(measurement.status, measurement.cause, reason, measurement.ops_digest)
        if status not in self._status_ids:
            self._status_ids[status] = len(self._history.logged_statuses)
            self._history.logged_statuses.append(status)
        return self._status_ids[status]

    def _environment_id(self, measurement: Measurement) -> int | None:
        fingerprint = measurement.fingerprint
        if not fingerprint:
            return None
        if fingerprint not in self._environment_ids:
            self._environment_ids[fingerprint] = len(self._history.environments)
            self._history.environments.append({name: str(value) for name, value in measurement.environment.items()})
        return self._environment_ids[fingerprint]


def _series_version(measurement: Measurement, series: Series) -> int:
    return measurement.series_versions.get(series.key, 1)


def _is_the_same_work(earlier: Measurement, later: Measurement) -> bool:
    """Release 0.1.0 did not log the work, so a record without one is taken to match."""
    return earlier.pattern_version == later.pattern_version and (not earlier.work or earlier.work == later.work)
