"""A device's overall trend: the geometric mean of its cells' wall times, relative to the first run.

It is a chained index. Each run moves it by the mean change of the cells that were in use then, so a cell that joins,
leaves or starts a new version does not move it. A change is that of the anchor ratio wherever both runs have one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rlxbench.core.series import TIME
from rlxbench.report.site.encoding import packed
from rlxbench.store.history.rig_history import RigHistory, State


def trends_of(history: RigHistory) -> Iterator[dict[str, Any]]:
    """Yield the trend of each device. The plain asv benchmarks that are times make up one more, without a device."""
    rows_by_device = defaultdict(list)
    for row, series_id in enumerate(history.series_ids):
        if series_id.series is TIME if series_id.cell else series_id.unit == TIME.unit:
            rows_by_device[series_id.cell.device if series_id.cell else ""].append(row)
    for device, rows in rows_by_device.items():
        index, cells = chained_index(history, rows)
        if cells:
            yield {"device": device, "cells": cells, "values": packed(index)}


def chained_index(history: RigHistory, time_rows: Sequence[int]) -> tuple[np.ndarray, int]:
    """Return the index at each run, which is NaN where none of the cells has a figure, and the number of cells."""
    ratio_rows = {history.series_ids[row].measured_cell: row for row in history.anchor_tracks}
    total_change = np.zeros(len(history.runs))
    cells_in_use = np.zeros(len(history.runs))
    has_figure = np.zeros(len(history.runs), bool)
    cells = 0
    for row in time_rows:
        runs, changes = _changes(history, row, ratio_rows.get(history.series_ids[row].measured_cell))
        has_figure[runs] = True
        if len(runs) > 1:
            cells += 1
            total_change[runs[1:]] += changes
            cells_in_use[runs[0] + 1 : runs[-1] + 1] += 1
    index = np.exp(np.cumsum(total_change / np.maximum(cells_in_use, 1)))
    return np.where(has_figure, index, np.nan), cells


def _changes(history: RigHistory, row: int, ratio_row: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the runs in which a cell has an undisturbed time, and the log ratio of each to the one before."""
    (runs,) = np.nonzero(_is_usable(history, row))
    changes = np.diff(np.log(history.values[row, runs]))
    if ratio_row is not None:
        ratios = np.where(_is_usable(history, ratio_row), history.values[ratio_row], np.nan)
        by_ratio = np.diff(np.log(ratios[runs]))
        is_in_one_period = np.diff(history.environment_ids[ratio_row, runs]) == 0
        changes = np.where(np.isfinite(by_ratio) & is_in_one_period, by_ratio, changes)
    versions = history.version_ids[row, runs]
    is_other_work = (np.diff(versions) != 0) & (versions[:-1] != 0) & (versions[1:] != 0)
    return runs, np.where(is_other_work, 0, changes)


def _is_usable(history: RigHistory, row: int) -> np.ndarray:
    return (history.states[row] == State.MEASURED) & ~history.disturbed[row] & (history.values[row] > 0)
