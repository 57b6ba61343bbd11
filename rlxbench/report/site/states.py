"""The state of each figure in a rig's history. Every view takes it from here, and draws it with `static/figure.js`."""

import json
import zlib
from collections.abc import Sequence
from enum import StrEnum
from typing import Any

import numpy as np

from rlxbench.analysis.compare.comparison import FELL_TO_ZERO
from rlxbench.core.cell import Status
from rlxbench.core.series import why_a_cell_lacks
from rlxbench.report.site.encoding import number, without_blanks
from rlxbench.store.history.rig_history import LastRecord, RigHistory, State


class FigureState(StrEnum):
    """What one run has for one series."""

    MEASURED = "measured"
    DISTURBED = "disturbed"  # It has a figure, but the rig was busy or throttled.
    FAILED = "failed"
    WRONG = "wrong"
    SKIPPED = "skipped"
    NO_FIGURE = "no figure"  # Its cell was measured, and gave only other series.
    NOT_RUN = "not run"


_NOT_SELECTED = "it was not selected"


def status_at(history: RigHistory, row: int, run: int) -> dict[str, Any]:
    """Return all that the pages know of a figure, apart from its value."""
    state, reason = _state_and_reason(history, row, run)
    if state not in (FigureState.MEASURED, FigureState.DISTURBED):
        return {"state": state, "reason": reason}
    version = history.version(row, run)
    return without_blanks(
        state=state,
        reason=reason,
        unchecked=bool(history.unchecked[row, run]),
        version=version and checksum(version),
        environment=checksum(history.environments[history.environment_ids[row, run]]),
    )


def _state_and_reason(history: RigHistory, row: int, run: int) -> tuple[FigureState, str | None]:
    logged = history.logged_status(row, run)
    reason = logged.reason if logged else None
    match int(history.states[row, run]):  # NumPy is slow to compare its integers with an enumeration.
        case State.MEASURED if history.values[row, run] <= 0 and not history.may_be_zero(row):
            return FigureState.FAILED, FELL_TO_ZERO
        case State.MEASURED if history.disturbed[row, run]:
            return FigureState.DISTURBED, reason or "its pairs are too scattered"
        case State.MEASURED:
            return FigureState.MEASURED, None
        case State.FAILED:
            is_wrong = logged is not None and logged.status is Status.WRONG
            return FigureState.WRONG if is_wrong else FigureState.FAILED, reason or "asv stored no reason"
        case State.SKIPPED if history.lacks_only_this_figure(row, run):
            return FigureState.NO_FIGURE, why_a_cell_lacks(history.series_ids[row].series)
        case State.SKIPPED:
            return FigureState.SKIPPED, reason or "asv stored no reason"
    return FigureState.NOT_RUN, _NOT_SELECTED


def status_changes(history: RigHistory, rows: Sequence[int], runs: slice) -> np.ndarray:
    """Return, for each of those series and runs, whether its status may differ from that in the run before.

    It is true for the first of the runs.
    """
    tables = (
        history.states,
        history.disturbed,
        history.unchecked,
        history.logged_status_ids,
        history.version_ids,
        history.environment_ids,
    )
    parts = [*(table[rows, runs] for table in tables), history.values[rows, runs] <= 0]
    return np.logical_or.reduce([np.diff(part, prepend=-1) != 0 for part in parts])


def latest_figure(history: RigHistory, row: int) -> dict[str, Any]:
    """Return what the series had when it was last tried. If that is no value, the last value goes with it."""
    last_run = len(history.runs) - 1
    tried = np.flatnonzero(history.states[row] != State.UNTRIED)
    run = int(tried[-1]) if len(tried) else last_run
    figure = _figure_at(history, row, run)
    measured = np.flatnonzero(history.states[row] == State.MEASURED)
    if len(measured) and measured[-1] != run:
        figure["earlier"] = _figure_at(history, row, int(measured[-1]))
    if run < last_run:
        cell = history.series_ids[row].cell
        record = history.last_records.get(cell) if cell else None
        figure["stale"] = (record and record.run == last_run and record.status.reason) or _NOT_SELECTED
    return figure


def figure_without_series(record: LastRecord) -> dict[str, Any]:
    """Return the figure of a cell that every run skipped, so that only the log knows it."""
    return {"run": record.run, "state": FigureState.SKIPPED, "reason": record.status.reason}


def _figure_at(history: RigHistory, row: int, run: int) -> dict[str, Any]:
    status = status_at(history, row, run)
    status.pop("environment", None)  # Only a comparison of two runs needs it.
    return without_blanks(run=run, value=number(history.values[row, run]), **status)


def checksum(value: object) -> int:
    """Return a number that stands for a version or an environment, and is the same in every publish."""
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())
