"""Deciding which cells of a commit still need measuring, for `rlxbench track` and `asv run --skip-existing`."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cause, Cell, Status
from rlxbench.core.files import WORKING_TREE
from rlxbench.core.measurement import COMMITS_OWN, Measurement
from rlxbench.core.series import TIME
from rlxbench.measure.commit import harness_version
from rlxbench.measure.lock import LockError
from rlxbench.measure.runner import Runner
from rlxbench.project.profile import Profile
from rlxbench.project.rigs import Rig
from rlxbench.store.asv_format import Row
from rlxbench.store.index import Benchmark, Index, command_of
from rlxbench.store.merge import with_current_names
from rlxbench.store.rig_folder import CommitFiles, RigFolder
from rlxbench.store.rule import counting_by_cell


@dataclass(frozen=True)
class Wanted:
    """Which cells of a commit to measure. The defaults are those of stock `--skip-existing-successful`."""

    gaps: bool = True  # cells without a figure, unless they would be skipped again
    own_failures: bool = True  # failures that were the commit's fault, and not the rig's
    disturbed: bool = False  # figures from a busy rig
    other_environment: bool = False  # figures from an environment that has since changed


class StoredCommit:
    """What a rig has stored of one commit in one of asv's environments. The result file is read only if need be."""

    def __init__(self, folder: RigFolder, files: CommitFiles, asv_environment: str, catalog: Catalog) -> None:
        self._folder = folder
        self._files = files
        self._asv_environment = asv_environment
        self._catalog = catalog
        log = folder.measurements(files.logged_commit) if files.logged_commit else []
        log = [measurement for measurement in log if measurement.asv_environment == asv_environment]
        self._counting = counting_by_cell(log)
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
        if not rows:
            return None
        return Status.FAILED if any(None in row.values for row in rows) else Status.OK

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


class _DeviceState(NamedTuple):
    """What came of starting a device with today's code."""

    status: Status | None  # that all its cells would have, if it did not start
    environment: Mapping[str, Any]


class MissingCells:
    """Finds the cells to measure. If a stored skip or figure may be out of date, it starts the device to see."""

    def __init__(self, rig: Rig, profile: Profile, named: Collection[str], notify: Callable[[str], None]) -> None:
        self._catalog = profile.catalog
        self._new_runner = lambda: Runner.for_profile(rig, profile, named=named, notify=notify)
        self._devices: dict[tuple[str, str], _DeviceState] = {}  # by device and asv's environment

    def among(
        self, cells: Iterable[Cell], stored: StoredCommit, wanted: Wanted, variables: Mapping[str, str]
    ) -> list[Cell]:
        """Return those of the cells that are to be measured. `variables` are those of asv's environment."""
        return [cell for cell in cells if self._is_missing(cell, stored, wanted, variables)]

    def _is_missing(self, cell: Cell, stored: StoredCommit, wanted: Wanted, variables: Mapping[str, str]) -> bool:
        last = stored.last_attempt(cell)
        if stored.status(cell) is Status.OK:
            if last is None or last.status is not Status.OK:
                return False
            if wanted.disturbed and last.disturbed:
                return True
            return wanted.other_environment and self._has_environment_changed(last, variables)
        if last and last.status.is_finding and last.cause is None:
            return wanted.own_failures
        if not wanted.gaps:
            return False
        return not (last and last.status is Status.SKIPPED and self._would_skip_again(last, variables))

    def _would_skip_again(self, skip: Measurement, variables: Mapping[str, str]) -> bool:
        device = self._device_state(skip, variables)
        if device.status is not None:
            return device.status is Status.SKIPPED
        return (
            skip.cause in (Cause.UNSUPPORTED, Cause.VERSION)
            and skip.harness == harness_version(self._catalog, skip.pattern)
            and (not skip.environment or skip.environment == device.environment)
        )

    def _has_environment_changed(self, measurement: Measurement, variables: Mapping[str, str]) -> bool:
        """Return whether the device works, and in another environment than the one that the figure came from."""
        device = self._device_state(measurement, variables)
        environment = dict(device.environment)
        if self._catalog.pattern_of(measurement.cell).is_serial and "threads" in environment:
            environment["threads"] = measurement.environment.get("threads")
        is_started = device.status is None and bool(environment)
        environment |= {name: version for name, version in measurement.environment.items() if version == COMMITS_OWN}
        return is_started and environment != measurement.environment

    def _device_state(self, measurement: Measurement, variables: Mapping[str, str]) -> _DeviceState:
        key = (measurement.device, measurement.asv_environment)
        if key not in self._devices:
            with self._new_runner() as runner:
                runner.use(WORKING_TREE, variables)
                with contextlib.suppress(LockError):
                    runner.probe(measurement.device)
                outcome = runner.ruled_out(measurement.cell)
                status = outcome.status if outcome else None
                self._devices[key] = _DeviceState(status, runner.environment(measurement.device))
        return self._devices[key]
