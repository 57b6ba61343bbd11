"""Cutting a rig's figures into files, each with some series over some runs.

A graph loads a row of these tiles, and a comparison two columns. A new commit changes only the last column.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rlxbench.report.site.encoding import packed
from rlxbench.report.site.states import status_at, status_changes
from rlxbench.store.history.rig_history import RigHistory

# These were chosen by hand, so that a tile has about 100 kB.
RUNS_PER_TILE = 128
SERIES_PER_TILE = 128  # A pattern is never divided, so a tile may have more.


def tiles_of(history: RigHistory, rows: Sequence[int]) -> Iterator[dict[str, Any]]:
    """Yield the tiles of those series, oldest first."""
    for start in range(0, len(history.runs), RUNS_PER_TILE):
        runs = slice(start, min(start + RUNS_PER_TILE, len(history.runs)))
        numbers: dict[tuple[tuple[str, Any], ...], int] = {}  # of the distinct statuses
        stretches = []
        for row, may_differ in zip(rows, status_changes(history, rows, runs), strict=True):
            of_row: list[list[int]] = []  # Each has the first run of a stretch, and the number of its status.
            for run in (start + np.flatnonzero(may_differ)).tolist():
                status = numbers.setdefault(tuple(status_at(history, row, run).items()), len(numbers))
                if not of_row or of_row[-1][1] != status:
                    of_row.append([run, status])
            stretches.append(of_row)
        yield {
            "values": [packed(history.values[row, runs]) for row in rows],
            "statuses": [dict(status) for status in numbers],
            "stretches": stretches,
        }
