"""Telling a change in the rig from a change in the code, by the anchor's own figures.

The anchor's code never changes. So if its figures moved with a cell's, something other than the commit moved both.
"""

import numpy as np

from rlxbench.core.anchor import ANCHOR_SERIES
from rlxbench.core.series import MEAN, P95, RESTATED, TIME, NoiseClass
from rlxbench.store.anchor_track import AnchorTimes
from rlxbench.store.series_id import SeriesId

RIG_MOVED = "the anchor moved too, so it is the rig or the benchmark's own file"
"""How reports give the cause of such a change. Both sides run the benchmark as the working tree has it."""

# These were chosen by hand, and the manual states the first.
_SHARE_THAT_EXPLAINS = 0.5
_MOST_RUNS = 10  # on each side of a change
_SLOW_QUANTILE = 0.8  # A busy rig may slow only some runs, and not the same ones on both sides.

_ON_HOST_CLOCK = (NoiseClass.WALL, NoiseClass.AVERAGED, NoiseClass.FEW_SAMPLES)


def is_on_host_clock(series_id: SeriesId) -> bool:
    """Return whether the series is one of our cells' that a slow host would move."""
    return series_id.cell is not None and series_id.noise_class in _ON_HOST_CLOCK


def restates_wall_time(series_id: SeriesId) -> bool:
    """Return whether the series is a cell's median wall time, in any unit."""
    return series_id.series is not None and RESTATED.get(series_id.series, series_id.series) is TIME


def shift_in_wall_time(before: AnchorTimes, after: AnchorTimes) -> float | None:
    """Return how far the anchor's median moved, or None if the two sides share no anchor. Both are oldest first."""
    shifts = _shifts(before, after, 0.5)
    return None if shifts is None else float(shifts[ANCHOR_SERIES.index(TIME)])


def rigs_part_in(size: float, series_id: SeriesId, before: AnchorTimes, after: AnchorTimes) -> float | None:
    """Return the anchor's move that explains a change of that size, or None if it made none."""
    witnesses = [TIME]
    if not restates_wall_time(series_id):  # Other series also feel the stalls that a median hides.
        witnesses += [MEAN, P95] if series_id.series is P95 else [MEAN]
    moves = []
    for quantile in (0.5, _SLOW_QUANTILE):
        shifts = _shifts(before, after, quantile)
        if shifts is not None and size:
            moves += [float(shifts[ANCHOR_SERIES.index(series)]) for series in witnesses]
    explaining = [move for move in moves if move / size >= _SHARE_THAT_EXPLAINS]
    return min(explaining, key=lambda move: abs(move - size), default=None)


def _shifts(before: AnchorTimes, after: AnchorTimes, quantile: float) -> np.ndarray | None:
    """Return the move in that quantile of each of the anchor's series, on the latest chain that both sides have."""
    shared = [chain for chain in before.chains.tolist() if chain >= 0 and chain in after.chains]
    if not shared:
        return None
    old = before.costs[before.chains == shared[-1]][-_MOST_RUNS:]
    new = after.costs[after.chains == shared[-1]][:_MOST_RUNS]
    return np.nan_to_num(np.quantile(new, quantile, axis=0) - np.quantile(old, quantile, axis=0))
