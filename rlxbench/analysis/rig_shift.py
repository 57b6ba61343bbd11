"""Telling a change in the rig from a change in the code, by the anchor's own figures.

The anchor's code never changes. So if its figures moved with a cell's, something other than the commit moved both.
That does not hold across an edit to the user's benchmarks, which both sides run as the working tree has them.
"""

import math

import numpy as np

from rlxbench.core.anchor import ANCHOR_SERIES
from rlxbench.core.series import MEAN, P95, RESTATED, TIME, NoiseClass
from rlxbench.stats.change_points.detection import OBVIOUS_STEP
from rlxbench.store.anchor_track import AnchorTimes
from rlxbench.store.series_id import SeriesId

RIG_MOVED = "a change in the rig, which moved the anchor too"
"""How reports give the cause of such a change."""

# These were chosen by hand, and the manual states the first.
_SHARE_THAT_EXPLAINS = 0.5
_MOST_RUNS = 10  # on each side of a change
_SLOW_QUANTILE = 0.8  # A busy rig may slow only some runs, and not the same ones on both sides.
_CALM_RUNS = 20  # The lower quartile of this many runs before a change is the anchor's figure on a calm rig.
_STALLED_OVER_MEDIAN = math.log(1.5)  # The anchor has stalled if its mean rose this much more than its median,
_STALLED_IN_ALL = math.log(3)  # or if it rose this much at all.
_MOST_BEYOND_STALLS = math.log(10)

Sides = tuple[slice, slice]
"""The positions of the runs before a change, and of those after it."""

_ON_HOST_CLOCK = (NoiseClass.WALL, NoiseClass.AVERAGED, NoiseClass.FEW_SAMPLES)


def is_on_host_clock(series_id: SeriesId) -> bool:
    """Return whether the series is one that a slow host would move, as it would move the anchor's figures."""
    return series_id.noise_class in _ON_HOST_CLOCK if series_id.cell else series_id.is_main_figure


def restates_wall_time(series_id: SeriesId) -> bool:
    """Return whether the series is a cell's median wall time, in any unit, or stands in its place."""
    return series_id.is_main_figure or (series_id.cell is not None and RESTATED.get(series_id.series or TIME) is TIME)


def shift_in_wall_time(times: AnchorTimes, sides: Sides) -> float | None:
    """Return how far the anchor's median moved, or None if it never did the same work on both sides."""
    shifts = _shifts(times, sides, 0.5)
    return None if shifts is None else float(shifts[ANCHOR_SERIES.index(TIME)])


def shows_the_same(in_ratio: float, in_time: float) -> bool:
    """Return whether the ratio and the plain time made about the same change.

    Across an edit to the benchmarks, a ratio counts only if they did. Work that is added to a benchmark leaves the
    ratio as it was. Work that moves from a benchmark into the package changes only the ratio.
    """
    smaller, larger = sorted((abs(in_ratio), abs(in_time)))
    return in_ratio * in_time > 0 and smaller >= _SHARE_THAT_EXPLAINS * larger


def anchor_explains(size: float, series_id: SeriesId, times: AnchorTimes, sides: Sides) -> bool:
    """Return whether the anchor explains a change of that size between two sides of those runs."""
    return met_stalls(size, series_id, times, sides) or rigs_part_in(size, series_id, times, sides) is not None


def rigs_part_in(size: float, series_id: SeriesId, times: AnchorTimes, sides: Sides) -> float | None:
    """Return the anchor's move that explains such a change, or None if it made none."""
    witnesses = [TIME]
    if not restates_wall_time(series_id):  # Other series also feel the stalls that a median hides.
        witnesses += [MEAN, P95] if series_id.series is P95 else [MEAN]
    moves = []
    for quantile in (0.5, _SLOW_QUANTILE):
        shifts = _shifts(times, sides, quantile)
        if shifts is not None and size:
            moves += [float(shifts[ANCHOR_SERIES.index(series)]) for series in witnesses]
    # The rig explains no more than the anchor moved, so what is left must not be a large change by itself.
    explaining = [
        move for move in moves if move / size >= _SHARE_THAT_EXPLAINS and abs(size) - abs(move) < OBVIOUS_STEP
    ]
    return min(explaining, key=lambda move: abs(move - size), default=None)


def met_stalls(size: float, series_id: SeriesId, times: AnchorTimes, sides: Sides) -> bool:
    """Return whether the series feels stalls, and the anchor met unusual ones in most runs of the slower side.

    Stalls differ much between two processes, so the anchor's need only be of the same order as the change.
    """
    before, after = sides
    slower = times.where(after if size > 0 else before)
    recent = times.where(slice(max(after.start - _CALM_RUNS, 0), after.start + 1))
    work = slower.works.max(initial=-1)
    usual = recent.costs[recent.works == work]
    if restates_wall_time(series_id) or work < 0 or not len(usual):
        return False
    rises = slower.costs[slower.works == work] - np.quantile(usual, 0.25, axis=0)
    in_mean = rises[:, ANCHOR_SERIES.index(MEAN)]
    in_median = rises[:, ANCHOR_SERIES.index(TIME)]
    has_stalled = (in_mean - in_median >= _STALLED_OVER_MEDIAN) | (in_mean >= _STALLED_IN_ALL)
    return bool(np.mean(has_stalled) >= 0.5 and abs(size) - rises.max() < _MOST_BEYOND_STALLS)


def _shifts(times: AnchorTimes, sides: Sides, quantile: float) -> np.ndarray | None:
    """Return the move in that quantile of each of the anchor's series, in the latest work that both sides have."""
    before, after = map(times.where, sides)
    shared = [work for work in before.works.tolist() if work >= 0 and work in after.works]
    if not shared:
        return None
    old = before.costs[before.works == shared[-1]][-_MOST_RUNS:]
    new = after.costs[after.works == shared[-1]][:_MOST_RUNS]
    return np.nan_to_num(np.quantile(new, quantile, axis=0) - np.quantile(old, quantile, axis=0))
