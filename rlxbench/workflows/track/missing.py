"""Deciding which cells of a commit still need measuring, for `rlxbench track` and `asv run --skip-existing`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cause, Cell, Status
from rlxbench.core.measurement import Measurement
from rlxbench.core.series import TIME
from rlxbench.measure.commit import harness_version
from rlxbench.store.asv_format import Row
from rlxbench.store.index import Benchmark, Index, command_of
from rlxbench.store.merge import with_current_names
from rlxbench.store.rig_folder import CommitFiles, RigFolder
from rlxbench.store.rule import counting_by_cell
from rlxbench.workflows.track.device_states import DeviceKey, DeviceState


@dataclass(frozen=True)
class Wanted:
    """Which cells of a commit to measure. The defaults are those of stock `--skip-existing-successful`."""

    gaps: bool = True  # cells without a figure, unless they would be skipped again
    own_failures: bool = True  # failures that were the commit's fault, and not the rig's
    disturbed: bool = False  # figures from a busy rig
    other_environment: bool = False  # figures from an environment that has since changed


class CommitAttempts:
    """What a rig has stored of one commit in one of asv's environments. The result file is read only if need be."""

    def __init__(self, folder: RigFolder, files: CommitFiles, asv_environment: str, catalog: Catalog) -> None:
        self._folder = folder
        self._files = files
        self._asv_environment = asv_environment
        self._catalog = catalog
        log = folder.measurements(files.logged_commit) if files.logged_commit else []
        log = [measurement for measurement in log if measurement.asv_environment == asv_environment]
        self._counting = counting_by_cell(log)
        self._external = [measurement for measurement in log if measurement.cell.is_external]
        current = [measurement for measurement in log if self._is_of_todays_version(measurement)]
        self._last = {measurement.cell: measurement for measurement in current if measurement.cause is not Cause.UNFIT}

    def last_attempt(self, cell: Cell) -> Measurement | None:
        """Return the cell's last record for today's version of its pattern, other than a rig's refusal to measure."""
        return self._last.get(cell)

    def status(self, cell: Cell) -> Status:
        """Return the status of what counts for the cell's time, at today's version of its pattern."""
        counting = self._counting.get(cell)
        if counting and self._is_of_todays_version(counting):
            is_timed = TIME.key in counting.figures
            return Status.SKIPPED if counting.status is Status.OK and not is_timed else counting.status
        kind = self._catalog.patterns[cell.pattern]
        row = self._row(TIME.benchmark_name(self._catalog.suites[cell.pattern], cell.pattern), str(kind.version))
        entry = row.entries().get(cell.stored_params) if row else None
        return entry.status if entry else Status.SKIPPED

    def plain_status(self, benchmark: Benchmark) -> Status | None:
        """Return whether an external benchmark failed in any cell, or None if it has not run at this version.

        A command runs whole, so all of its benchmarks have one status.
        """
        command = command_of(benchmark)
        names = [name for name in self._rows if command and name.startswith(f"{command}.")] or [
            command or benchmark["name"]
        ]
        rows = [row for name in names if (row := self._row(name, benchmark.get("version")))]
        if rows:
            return Status.FAILED if any(None in row.values for row in rows) else Status.OK
        # An attempt that failed or was skipped leaves the row of an earlier version in place.
        attempts = [each for each in self._external if each.pattern in names]
        statuses = {each.status for each in attempts if each.work.get("version") == str(benchmark.get("version"))}
        return next((status for status in (Status.FAILED, Status.SKIPPED) if status in statuses), None)

    def _is_of_todays_version(self, measurement: Measurement) -> bool:
        kind = self._catalog.patterns.get(measurement.pattern)
        return kind is not None and kind.version == measurement.pattern_version

    def _row(self, name: str, version: str | None) -> Row | None:
        row = self._rows.get(name)
        return row if row and row.version in (None, version) else None

    @cached_property
    def _rows(self) -> Mapping[str, Row]:
        index = Index().with_suites_of(self._catalog) if self._files.results else Index()
        for file in self._folder.read(self._files, index, report=lambda problem: None):
            if file.asv_environment == self._asv_environment:
                return with_current_names(file, index).rows
        return {}


@dataclass(frozen=True)
class MissingCells:
    """Finds the cells to measure. If a stored skip or figure may be out of date, it asks for the device's state."""

    catalog: Catalog
    device_state: Callable[[DeviceKey], DeviceState]

    def among(self, cells: Iterable[Cell], stored: CommitAttempts, wanted: Wanted) -> list[Cell]:
        """Return those of the cells that are to be measured."""
        return [cell for cell in cells if self._is_missing(cell, stored, wanted)]

    def _is_missing(self, cell: Cell, stored: CommitAttempts, wanted: Wanted) -> bool:
        last = stored.last_attempt(cell)
        if stored.status(cell) is Status.OK:
            if last is None or last.status is not Status.OK:
                return False
            if wanted.disturbed and last.disturbed:
                return True
            return wanted.other_environment and self._has_environment_changed(last)
        if last and last.status.is_finding and last.cause is None:
            return wanted.own_failures
        if not wanted.gaps:
            return False
        return not (last and last.status is Status.SKIPPED and self._would_skip_again(last))

    def _would_skip_again(self, skip: Measurement) -> bool:
        device = self.device_state(DeviceKey.of(skip))
        if device.status is not None:
            return device.status is Status.SKIPPED
        return (
            skip.cause in (Cause.UNSUPPORTED, Cause.VERSION)
            and skip.harness == harness_version(self.catalog, skip.pattern)
            and (not skip.environment or skip.environment == device.environment)
        )

    def _has_environment_changed(self, measurement: Measurement) -> bool:
        """Return whether the device works, and in another environment than the one that the figure came from."""
        device = self.device_state(DeviceKey.of(measurement))
        return device.is_started and device.environment_for(measurement, self.catalog) != measurement.environment
