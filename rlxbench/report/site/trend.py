"""A device's overall trend: the geometric mean of the levels of its cells' wall times, relative to the first run.

It is a chained index. Each run moves it by the mean change of the cells that were in use then, so a cell that joins,
leaves or starts a new version does not move it. Nor does a stray run, which is no level. A change is that of the anchor
ratio wherever both runs have one.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlxbench.analysis.evidence import RigEvidence
from rlxbench.analysis.history.survey import FittedSeries
from rlxbench.core.series import TIME
from rlxbench.report.site.encoding import packed
from rlxbench.store.history.rig_history import RigHistory

Fits = Mapping[int, FittedSeries]
"""By row."""


def trends_of(history: RigHistory, fits: Fits) -> Iterator[dict[str, Any]]:
    """Yield the trend of each device. All other benchmarks that are times make up one more, without a device."""
    rows_by_device = defaultdict(list)
    for row, fitted in fits.items():
        series_id = fitted.series_id
        if series_id.is_main_figure and series_id.unit == TIME.unit:
            rows_by_device[series_id.cell.device if series_id.cell else ""].append(row)
    for device, rows in rows_by_device.items():
        index, cells = _chained_index(history, fits, rows)
        if cells:
            yield {"device": device, "cells": cells, "values": packed(index)}


def _chained_index(history: RigHistory, fits: Fits, time_rows: Sequence[int]) -> tuple[np.ndarray, int]:
    """Return the index at each run, which is NaN where none of the cells has a figure, and the number of cells."""
    evidence = RigEvidence(history)
    total_change = np.zeros(len(history.runs))
    cells_in_use = np.zeros(len(history.runs))
    has_figure = np.zeros(len(history.runs), bool)
    cells = 0
    for row in time_rows:
        ratio_row = evidence.ratio_row(row)
        runs, changes = _changes(fits[row], None if ratio_row is None else fits.get(ratio_row))
        has_figure[runs] = True
        if len(runs) > 1:
            cells += 1
            total_change[runs[1:]] += changes
            cells_in_use[runs[0] + 1 : runs[-1] + 1] += 1
    index = np.exp(np.cumsum(total_change / np.maximum(cells_in_use, 1)))
    return np.where(has_figure, index, np.nan), cells


def _changes(time: FittedSeries, ratio: FittedSeries | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the runs in which a cell has an undisturbed time, and the change in its level from each to the next."""
    levels = _levels_by_run(time)
    runs = np.flatnonzero(np.isfinite(levels))
    changes = np.diff(levels[runs])
    if ratio:
        by_ratio = np.diff(_levels_by_run(ratio)[runs])
        is_in_one_period = np.diff(ratio.history.environment_ids[ratio.row, runs]) == 0
        changes = np.where(np.isfinite(by_ratio) & is_in_one_period, by_ratio, changes)
    return runs, changes


def _levels_by_run(fitted: FittedSeries) -> np.ndarray:
    """Return the level at each run, in the environment of its figure that counts. It is NaN where there is none."""
    points = fitted.points
    counts = points.environments == fitted.history.environment_ids[fitted.row, points.runs]
    levels = np.full(len(fitted.history.runs), np.nan)
    fit = fitted.fit.fitted.copy()
    for point in fitted.fit.change_points:
        if point.at == len(fit) - 1 and not point.is_confirmed:  # The newest run may be a stray one.
            fit[-1] = point.before
    levels[points.runs[counts]] = fit[counts]
    return levels
