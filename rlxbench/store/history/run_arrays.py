"""One commit's result files and log as arrays, which is the form in which histories read them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlxbench.store.asv_files.result_file import ResultFile, Run
from rlxbench.store.history.log_summary import LogSummary, summarize
from rlxbench.store.history.ratio_rows import with_ratio_rows
from rlxbench.store.history.rig_history import State
from rlxbench.store.results_folder import ResultsFolder, StoredCommit


class RowShape(NamedTuple):
    """Which cells a row of a result file holds."""

    benchmark: str
    axes: tuple[tuple[str, ...], ...]
    version: str | None
    size: int


@dataclass(frozen=True)
class RunArrays:
    """The cells of one result file. The arrays hold only those that were not skipped."""

    rig: str
    asv_environment: str
    run: Run
    shapes: tuple[RowShape, ...]
    positions: np.ndarray  # among the cells of all the rows
    states: np.ndarray
    values: np.ndarray
    widths: np.ndarray
    log: LogSummary | None


class CommitArrays(NamedTuple):
    runs: list[RunArrays]  # one for each of asv's environments
    problems: list[str]  # Each names a file that was passed over, in whole or in part.


def read_arrays(results: ResultsFolder, commit: StoredCommit) -> CommitArrays:
    problems: list[str] = []
    runs = []
    for file in results.read(commit, problems.append):
        summary = None
        if log := commit.folder.rescaled_measurements(file.run.logged_commit):
            own = [record for record in log if record.asv_environment == file.asv_environment]
            summary = summarize(own, commit.folder.anchors())
            file = with_ratio_rows(file, own)
        runs.append(_as_arrays(file, summary))
    return CommitArrays(runs, problems)


def _as_arrays(file: ResultFile, log: LogSummary | None) -> RunArrays:
    stored = [value for row in file.rows.values() for value in row.values]
    values = _floats(stored)
    states = np.where(np.isfinite(values), State.MEASURED, State.SKIPPED).astype(np.int8)
    states[[index for index, value in enumerate(stored) if value is None]] = State.FAILED
    (positions,) = np.nonzero(states != State.SKIPPED)
    ends = [row.interval_ends() for row in file.rows.values()]
    lows = _floats([low for row_lows, _ in ends for low in row_lows])[positions]
    highs = _floats([high for _, row_highs in ends for high in row_highs])[positions]
    with np.errstate(all="ignore"):
        widths = np.abs((highs - lows) / values[positions]).astype(np.float32)
    widths[~np.isfinite(widths)] = np.nan
    return RunArrays(
        rig=file.rig,
        asv_environment=file.asv_environment,
        run=file.run,
        shapes=tuple(RowShape(name, row.axes, row.version, len(row.values)) for name, row in file.rows.items()),
        positions=positions.astype(np.int32),
        states=states[positions],
        values=values[positions],
        widths=widths,
        log=log,
    )


def _floats(values: list[Any]) -> np.ndarray:
    """Return the values as an array, with NaN for whatever is not a number. A benchmark may return anything."""
    try:
        array = np.array(values, float)
        if array.ndim == 1:
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    return np.array([value if _fits_a_float(value) else math.nan for value in values], float)


def _fits_a_float(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300
