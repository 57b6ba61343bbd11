"""Turning a results folder into one table for each rig, which the analysis then works on.

A long history has millions of values, so they are held in arrays and not as one record each.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice, product
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from rlxbench.core.errors import UsageError
from rlxbench.store.asv_files.result_file import Params, Run
from rlxbench.store.carry import Lineage
from rlxbench.store.history.annotate import LoggedRun, annotate
from rlxbench.store.history.log_summary import CellRecord, decode_record
from rlxbench.store.history.machine_facts import with_unknown_facts_filled
from rlxbench.store.history.rig_history import RigHistory, State
from rlxbench.store.history.run_arrays import RowShape, RunArrays
from rlxbench.store.history.run_cache import RunCache
from rlxbench.store.results_folder import Choose, ResultsFolder
from rlxbench.store.series_id import SeriesId

K = TypeVar("K", bound=Hashable)
Arrange = Callable[[Sequence[Run]], Sequence[Run]]
"""Given every run, oldest date first, returns those to keep, in order."""


@dataclass(frozen=True)
class StoredResults:
    histories: Sequence[RigHistory]
    problems: Sequence[str]  # Each names a file that was passed over, in whole or in part.


class _Layout(NamedTuple):
    """For each cell of a file, in order, the number of its series and of its version. Files of one shape share it."""

    series: np.ndarray
    versions: np.ndarray


class _Column(NamedTuple):
    """One run, with the numbers that this reader has given to its series and its records."""

    arrays: RunArrays
    layout: _Layout
    log: LoggedRun | None

    @property
    def run(self) -> Run:
        return self.arrays.run


class Reader:
    """Reads the files at once and builds the tables later, as their order may depend on which commits exist."""

    def __init__(self, folder: Path, lineage: Lineage | None = None, choose: Choose = list) -> None:
        results = ResultsFolder(folder)
        self.folder = folder
        self.problems = results.problems
        self._index = results.index
        # Each of these gives a number to whatever it has seen.
        self._series_numbers: dict[tuple[str, Params], int] = {}
        self._version_numbers: dict[str | None, int] = {None: 0}
        self._shape_numbers: dict[Hashable, int] = {}
        self._record_numbers: dict[bytes, int] = {}
        self._records: list[CellRecord] = []
        self._layouts: dict[Hashable, _Layout] = {}
        self._columns: dict[tuple[str, str], list[_Column]] = defaultdict(list)  # by rig and asv's environment
        rig_folders = [rig_folder for rig_folder in results.rig_folders() if rig_folder.inventory()]
        if not rig_folders:
            raise UsageError(f"{folder} holds no results. It should have a folder for each rig, as `asv run` makes.")
        for rig_folder in rig_folders:
            cache = RunCache(results, rig_folder)
            for commit in results.commits(rig_folder, lineage, choose):
                runs, problems = cache.arrays_of(commit)
                self.problems += problems
                for arrays in runs:
                    self._columns[arrays.rig, arrays.asv_environment].append(self._column(arrays))

    @property
    def runs(self) -> list[Run]:
        """Those of every rig, in no order."""
        return [column.run for columns in self._columns.values() for column in columns]

    @property
    def dates(self) -> dict[str, float]:
        """The date of each commit that has results."""
        return {run.commit: run.date for run in self.runs}

    def history(self, arrange: Arrange = list, rig: str | None = None) -> StoredResults:
        """Return the tables of every rig, or of one, with the runs that `arrange` keeps."""
        chosen = self._rigs_called(rig)
        histories = [
            self._rig_history(name, environment, arrange)
            for name, environment in sorted(self._columns)
            if name in chosen
        ]
        return StoredResults([history for history in histories if history.runs], self.problems)

    def _rigs_called(self, asked: str | None) -> list[str]:
        rigs = sorted({rig for rig, _ in self._columns})
        if asked is None:
            return rigs
        if asked in rigs:
            return [asked]
        if alike := [name for name in rigs if name.casefold() == asked.casefold()]:
            return alike
        raise UsageError(f"There are no such results from the rig {asked!r}. The rigs are: {', '.join(rigs)}.")

    def _column(self, arrays: RunArrays) -> _Column:
        """Return the run without what the reader's own numbers now stand for, which would take much memory."""
        log = None
        if arrays.log:
            numbers = np.array([*map(self._record_number, arrays.log.records)], np.int32)
            log = LoggedRun(numbers, replace(arrays.log, records=()))
        return _Column(replace(arrays, shapes=(), log=None), self._layout(arrays.shapes), log)

    def _record_number(self, encoded: bytes) -> int:
        if encoded not in self._record_numbers:
            self._record_numbers[encoded] = len(self._records)
            self._records.append(decode_record(encoded))
        return self._record_numbers[encoded]

    def _layout(self, shapes: tuple[RowShape, ...]) -> _Layout:
        key = tuple(_number(self._shape_numbers, shape) for shape in shapes)
        if key not in self._layouts:
            series = []
            versions = []
            for shape in shapes:
                for params in islice(product(*shape.axes), shape.size):
                    series.append(_number(self._series_numbers, (shape.benchmark, params)))
                    versions.append(_number(self._version_numbers, shape.version))
            self._layouts[key] = _Layout(np.array(series, np.int32), np.array(versions, np.int32))
        return self._layouts[key]

    def _rig_history(self, rig: str, environment: str, arrange: Arrange) -> RigHistory:
        columns = {column.run.commit: column for column in self._columns[rig, environment]}
        runs = arrange(sorted((column.run for column in columns.values()), key=lambda run: (run.date, run.measured)))
        # A series that every run skipped gets no row.
        has_row = np.zeros(len(self._series_numbers), bool)
        for run in runs:
            column = columns[run.commit]
            has_row[column.layout.series[column.arrays.positions]] = True
        environment_numbers: dict[tuple[tuple[str, str], ...], int] = {}
        environment_ids = [
            _number(environment_numbers, tuple(sorted(facts.items())))
            for facts in with_unknown_facts_filled([run.facts for run in runs])
        ]
        # A benchmark leaves the index when it is deleted, and its name need not tell that it is a rate.
        units = {record.cell.pattern: record.unit for record in self._records if record.unit is not None}
        shape = (int(has_row.sum()), len(runs))
        history = RigHistory(
            rig=rig,
            asv_environment=environment,
            runs=runs,
            series_ids=[
                SeriesId.of(name, params, {"unit": units.get(name), **self._index.about(name)})
                for name, params in compress(self._series_numbers, has_row)
            ],
            states=np.zeros(shape, np.int8),
            values=np.full(shape, np.nan),
            widths=np.full(shape, np.nan, np.float32),
            disturbed=np.zeros(shape, bool),
            unchecked=np.zeros(shape, bool),
            version_ids=np.zeros(shape, np.int32),
            versions=list(self._version_numbers),
            environment_ids=np.tile(np.array(environment_ids, np.int32), (shape[0], 1)),
            environments=[dict(items) for items in environment_numbers],
            logged_status_ids=np.zeros(shape, np.int32),
        )
        row_numbers = np.cumsum(has_row) - 1
        for place, run in enumerate(runs):
            _fill(history, place, columns[run.commit], has_row, row_numbers)
        annotate(history, [columns[run.commit].log for run in runs], self._records)
        return history


def _fill(history: RigHistory, run: int, column: _Column, has_row: np.ndarray, row_numbers: np.ndarray) -> None:
    """Copy a file's cells into the history. `has_row` and `row_numbers` are indexed by the number of a series."""
    series, versions = column.layout
    kept = has_row[series]
    history.states[row_numbers[series[kept]], run] = State.SKIPPED
    history.version_ids[row_numbers[series[kept]], run] = versions[kept]
    rows = row_numbers[series[column.arrays.positions]]
    history.states[rows, run] = column.arrays.states
    history.values[rows, run] = column.arrays.values
    history.widths[rows, run] = column.arrays.widths


def _number(numbers: dict[K, int], key: K) -> int:
    """Return the key's number, and give it the next one if it has none."""
    return numbers.setdefault(key, len(numbers))


def match_commit(prefix: str, commits: Iterable[str]) -> str | None:
    """Return the one commit whose hash starts with the prefix, if there is one."""
    found = sorted(commit for commit in commits if prefix and commit.startswith(prefix.lower()))
    if len(found) > 1:
        listed = ", ".join(commit[: len(prefix) + 6] for commit in found[:5])
        raise UsageError(f"{prefix} is ambiguous: it starts {listed}. Give more of the hash.")
    return found[0] if found else None
