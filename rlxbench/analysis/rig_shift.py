"""Telling a change in the rig from a change in the code, by the anchor's own figures.

The anchor's code never changes. So if its figures moved with a cell's, something other than the commit moved both.
"""

import math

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
_CALM_RUNS = 20  # The lower quartile of this many runs before a change is the anchor's figure on a calm rig.
_STALLED_OVER_MEDIAN = math.log(1.5)  # The anchor has stalled if its mean rose this much more than its median,
_STALLED_IN_ALL = math.log(3)  # or if it rose this much at all.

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


def rigs_part_in(size: float, series_id: SeriesId, times: AnchorTimes, sides: tuple[slice, slice]) -> float | None:
    """Return the part of a change between two sides of those runs that the anchor explains, or None if it does not."""
    before, after = map(times.where, sides)
    witnesses = [TIME]
    if not restates_wall_time(series_id):  # Other series also feel the stalls that a median hides.
        witnesses += [MEAN, P95] if series_id.series is P95 else [MEAN]
    moves = []
    for quantile in (0.5, _SLOW_QUANTILE):
        shifts = _shifts(before, after, quantile)
        if shifts is not None and size:
            moves += [float(shifts[ANCHOR_SERIES.index(series)]) for series in witnesses]
    explaining = [move for move in moves if move / size >= _SHARE_THAT_EXPLAINS]
    if explaining:
        return min(explaining, key=lambda move: abs(move - size))
    # Stalls differ too much between two processes for their sizes to be compared, so that the anchor had any is enough.
    recent = times.where(slice(max(sides[1].start - _CALM_RUNS, 0), sides[1].start + 1))
    slower = after if size > 0 else before
    return size if not restates_wall_time(series_id) and _has_stalled(slower, recent) else None


def _has_stalled(side: AnchorTimes, recent: AnchorTimes) -> bool:
    """Return whether the anchor met stalls in most of a side's runs, beyond any that it has on a calm rig."""
    chain = side.chains.max(initial=-1)
    usual = recent.costs[recent.chains == chain]
    if chain < 0 or not len(usual):
        return False
    rises = side.costs[side.chains == chain] - np.quantile(usual, 0.25, axis=0)
    in_mean = rises[:, ANCHOR_SERIES.index(MEAN)]
    in_median = rises[:, ANCHOR_SERIES.index(TIME)]
    return bool(np.mean((in_mean - in_median >= _STALLED_OVER_MEDIAN) | (in_mean >= _STALLED_IN_ALL)) >= 0.5)


def _shifts(before: AnchorTimes, after: AnchorTimes, quantile: float) -> np.ndarray | None:
    """Return the move in that quantile of each of the anchor's series, on the latest chain that both sides have."""
    shared = [chain for chain in before.chains.tolist() if chain >= 0 and chain in after.chains]
    if not shared:
        return None
    old = before.costs[before.chains == shared[-1]][-_MOST_RUNS:]
    new = after.costs[after.chains == shared[-1]][:_MOST_RUNS]
    return np.nan_to_num(np.quantile(new, quantile, axis=0) - np.quantile(old, quantile, axis=0))
