"""A rig's stored figures as a table: a row for each series, and a column for each run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from rlxbench.core.cell import Cause, Cell, CheckKind, Precision, Status, weakest
from rlxbench.core.measurement import COMMITS_OWN
from rlxbench.core.ops_digest import have_ops_changed
from rlxbench.core.output_change import AnchoredOutput, has_output_changed
from rlxbench.core.series import OPTIONAL, RESTATED
from rlxbench.stats.points import Points
from rlxbench.store.asv_files.names import NAMESAKES
from rlxbench.store.asv_files.result_file import Run
from rlxbench.store.history.anchor_track import AnchorTrack
from rlxbench.store.series_id import SeriesId

Environment = Mapping[str, str]


class State(IntEnum):
    """What one run has for one series."""

    UNTRIED = 0
    SKIPPED = 1
    FAILED = 2
    MEASURED = 3


class LoggedStatus(NamedTuple):
    """What the record that counts for a cell says."""

    status: Status
    cause: Cause | None = None
    reason: str | None = None
    ops_digest: str | None = None
    packages: tuple[tuple[str, str], ...] | None = None  # each that was imported, with its version
    check: CheckKind | None = None
    unchecked: str | None = None
    output: AnchoredOutput | None = None


class LastRecord(NamedTuple):
    """What the log says of a cell, in the last run that logged it."""

    run: int
    status: LoggedStatus


class Check(NamedTuple):
    """How far an output was from its reference. Both are None if it was not checked."""

    error: float | None
    reference: Precision | None


class ReplacedFigure(NamedTuple):
    """A figure that one from another environment has since replaced."""

    run: int
    value: float
    environment: int


class SeriesVersion(NamedTuple):
    """What a series meant in some runs, within one version of its benchmark and one work."""

    of_work: str | None  # the version of the benchmark and of its work
    number: int = 1


@dataclass
class RigHistory:
    """One rig in one of asv's environments. The integer tables hold positions in the list named beside each."""

    rig: str
    asv_environment: str
    runs: Sequence[Run]
    series_ids: Sequence[SeriesId]
    states: np.ndarray
    values: np.ndarray  # NaN where there is no figure
    widths: np.ndarray  # of the interval from the run's own samples, over the value; NaN if unknown
    disturbed: np.ndarray  # whether the rig was busy or throttled; for a ratio, whether its pairs are too scattered
    unchecked: np.ndarray  # whether the log says that the output was not checked
    version_ids: np.ndarray
    versions: list[str | None]
    environment_ids: np.ndarray  # A ratio has its periods here, which `ratio_periods.py` explains.
    environments: list[Environment]
    logged_status_ids: np.ndarray
    logged_statuses: list[LoggedStatus | None] = field(default_factory=lambda: [None])
    checks: dict[int, Check] = field(default_factory=dict)  # by row, when last measured
    last_records: dict[Cell, LastRecord] = field(default_factory=dict)  # even of cells that have no row
    # Where a cell's work changed within one version of its benchmark, each work has a version of its own.
    works: dict[str | None, Mapping[str, str]] = field(default_factory=dict)
    # So has each version of a series above 1, within each of those.
    series_versions: dict[str | None, SeriesVersion] = field(default_factory=dict)
    replaced: dict[int, list[ReplacedFigure]] = field(default_factory=dict)  # by row
    anchor_tracks: dict[int, AnchorTrack] = field(default_factory=dict)  # by the row of each cell's ratio
    hosts: dict[int, str] = field(default_factory=dict)  # by run, for those that a pool measured

    def time_rows_of_rates(self, rows: Iterable[int]) -> dict[int, int]:
        """Map each of those rows that may only restate one of its cell's times to the row of that time."""
        series_ids = {row: self.series_ids[row] for row in rows}
        rows_by_series = {(each.cell_key, each.series): row for row, each in series_ids.items() if each.series}
        time_rows = {}
        for (cell, series), row in rows_by_series.items():
            if series in RESTATED and (cell, RESTATED[series]) in rows_by_series:
                time_rows[row] = rows_by_series[cell, RESTATED[series]]
        return time_rows

    def last_tried_runs(self) -> np.ndarray:
        """Return, for each row, the last run that tried its series."""
        return len(self.runs) - 1 - np.argmax(self.states[:, ::-1] != State.UNTRIED, axis=1)

    def last_version(self, row: int) -> str | None:
        """Return the version of the row's last figure. It must have one."""
        return self.version(row, int(np.flatnonzero(self.states[row] == State.MEASURED)[-1]))

    def version(self, row: int, run: int) -> str | None:
        return self.versions[self.version_ids[row, run]]

    def series_version(self, version: str | None) -> SeriesVersion:
        return self.series_versions.get(version, SeriesVersion(version))

    def is_redefined(self, before: str | None, after: str | None) -> bool:
        """Return whether two versions are of the same work, and differ only in what the series means."""
        return before != after and self.series_version(before).of_work == self.series_version(after).of_work

    def describe_difference(self, before: str | None, after: str | None) -> str:
        """Return how two versions differ, such as "its shape changed, n 128 → 512"."""
        earlier = self.series_version(before)
        later = self.series_version(after)
        if self.is_redefined(before, after):
            return f"rlxbench measured the series in another way, version {earlier.number} → {later.number}"
        old = self.works.get(earlier.of_work, {})
        new = self.works.get(later.of_work, {})
        if NAMESAKES in old or NAMESAKES in new:
            return f"the number of {NAMESAKES} {old.get(NAMESAKES, 1)} → {new.get(NAMESAKES, 1)}"
        if not old or not new or old == new:
            return "the benchmark has another version"
        # The inputs follow the dimensions, and their digest says nothing to a reader.
        dimensions = differences({**old, "inputs": ""}, {**new, "inputs": ""})
        return f"its shape changed, {dimensions}" if dimensions else "the shapes or types of its inputs changed"

    def is_checked(self, row: int, runs: Sequence[int] | np.ndarray) -> bool:
        """Return whether the output behind each of those runs' figures was checked. A plain benchmark's never is."""
        return self.series_ids[row].cell is not None and not self.unchecked[row, runs].any()

    def check_of(self, row: int, runs: Iterable[int]) -> tuple[CheckKind | None, str | None]:
        """Return the weakest check that those runs' figures are known to have had, and why one is unchecked."""
        measured = [run for run in runs if self.states[row, run] == State.MEASURED]
        logged = [status for run in measured if (status := self.logged_status(row, run))]
        check = weakest(status.check for status in logged)
        if check is None and measured and not self.is_checked(row, measured):
            check = CheckKind.NONE
        return check, next((status.unchecked for status in reversed(logged) if status.unchecked), None)

    def has_output_changed(self, row: int, before: int, after: int) -> bool | None:
        """Return whether the series' cell computed different things in those two runs, or None if that is unknown."""
        statuses = (self.logged_status(row, before), self.logged_status(row, after))
        old, new = (status.output if status else None for status in statuses)
        if new and new.change.how and not old and self.runs[before].commit == new.anchor:
            return True  # The anchor has just given that commit's output.
        return has_output_changed(old, new)

    def logged_status(self, row: int, run: int) -> LoggedStatus | None:
        return self.logged_statuses[self.logged_status_ids[row, run]]

    def has_work_changed(self, row: int, before: int, after: int) -> bool | None:
        """Return whether the series' cell ran different ops in those two runs, or None if that is not known."""
        statuses = (self.logged_status(row, before), self.logged_status(row, after))
        return have_ops_changed(*(status.ops_digest if status else None for status in statuses))

    def upgrades_between(self, row: int, before: int, after: int) -> str:
        """Return how the rig's packages that the series imported differ in two runs, such as "scipy 1.16 → 1.17"."""
        statuses = (self.logged_status(row, before), self.logged_status(row, after))
        old, new = (dict(status.packages or ()) if status else {} for status in statuses)
        of_rig = [name for name in old if name in new and COMMITS_OWN not in old[name] + new[name]]
        return differences({name: old[name] for name in of_rig}, {name: new[name] for name in of_rig})

    def may_be_zero(self, row: int) -> bool:
        """Return whether zero is one of the series' ordinary figures, as for a count or a rounded time."""
        series_id = self.series_ids[row]
        if not series_id.is_timed:
            return True
        if series_id.cell or series_id.is_ratio_row or ".track_" not in series_id.benchmark:
            return False
        is_positive = self.values[row, self.states[row] == State.MEASURED] > 0
        has_come_back = bool((is_positive[1:] > is_positive[:-1]).any())
        return not is_positive[:1].all() or (has_come_back and not series_id.is_rate)

    def lacks_optional_figure(self, row: int, run: int) -> bool:
        """Return whether the run measured the series' cell without this figure, which a cell need not have."""
        return self.series_ids[row].series in OPTIONAL and self.lacks_only_this_figure(row, run)

    def lacks_only_this_figure(self, row: int, run: int) -> bool:
        """Return whether the run has other figures of the series' cell, and not this one."""
        logged = self.logged_status(row, run)
        return self.states[row, run] == State.SKIPPED and logged is not None and logged.status == Status.OK

    def runs_of_version(self, row: int, version: str | None) -> np.ndarray:
        """Return, for each run, whether it measured the same work. As in asv, a missing version matches any."""
        if version is None:
            return np.ones(len(self.runs), bool)
        ids = self.version_ids[row]
        return (ids == 0) | (ids == self.versions.index(version))

    def points(self, row: int, version: str | None) -> Points:
        """Return the undisturbed figures of that version, replaced ones included."""
        alike = self.runs_of_version(row, version)
        (runs,) = np.nonzero(alike & (self.states[row] == State.MEASURED) & ~self.disturbed[row])
        points = Points(runs, self.values[row, runs], self.widths[row, runs], self.environment_ids[row, runs])
        replaced = [figure for figure in self.replaced.get(row, ()) if alike[figure.run]]
        if replaced:
            points = Points(
                np.append([figure.run for figure in replaced], points.runs),
                np.append([figure.value for figure in replaced], points.values),
                np.append(np.full(len(replaced), np.nan), points.widths),
                np.append([figure.environment for figure in replaced], points.environments),
            )
            points = points.where(np.argsort(points.runs, kind="stable"))
        is_positive = points.values > 0
        return points if is_positive.all() or self.may_be_zero(row) else points.where(is_positive)


def differences(before: Environment, after: Environment) -> str:
    """Return what changed, such as "torch 2.11 → 2.12, threads 8 → 4"."""
    changed = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    return ", ".join(f"{key} {before.get(key) or 'none'} → {after.get(key) or 'none'}" for key in changed)
