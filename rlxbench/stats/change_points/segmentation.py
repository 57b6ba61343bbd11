"""Splitting each series into segments of constant level, while learning its noise.

`partition.py` finds the best split for a known noise, but the noise is only known once the levels are. The two are
therefore estimated in turn. A first guess at the noise comes from the differences between neighbouring runs. After
each split, weak changes are pruned, and the residuals give the noise and its autocorrelation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np

from rlxbench.stats.change_points.change_point import MIN_CHANGE, MIN_SHARE_OF_STEP
from rlxbench.stats.change_points.partition import Loss, best_partitions
from rlxbench.stats.noise import shrink_autocorrelation
from rlxbench.stats.points import Points
from rlxbench.stats.robust import OUTLIER_SIGMAS, low_median, robust_mean, robust_sigma

# These were tuned on changes planted in Django's and OpenBLAS's histories: see `regressions` in docs/figures.md.
# Both are in units of log-likelihood.
_BASE_PENALTY = 5.5  # The gain for which a change is proposed, in a long series with independent noise
_GAIN_FOR_SHORTNESS = 3.5  # Pruning asks this for each factor of e between a segment's length and the series'.

_PASSES = 2  # The first pass knows nothing of the autocorrelation, and so proposes too many changes.
_MIN_SIGMA = 0.002  # No series is taken to be steadier than this, which also covers counts that never vary.
_MAX_AUTOCORRELATION = 0.6  # A missed step looks like autocorrelation, so the penalty rises at most fourfold.
_RUNS_FOR_BASE_PENALTY = 20  # A shorter series pays more, as its noise is less certain.

TAIL_DEGREES_OF_FREEDOM = 4
"""A single run is taken to scatter about its level as Student's t with this many degrees of freedom."""

BEYOND_USUAL_NOISE = math.log(1.2)
"""The least change that is proposed where there are too few earlier runs to show the noise."""

MAX_JUMP_RUNS = 4
"""Up to this many of the newest runs are left to `jumps.py`. More can form a segment."""

_BEYOND_TWO_SPEEDS = math.log(2.5)  # A process that runs at either of two speeds seldom moves this far.


@dataclass(frozen=True)
class Segmentation:
    """A series, with a fit that is constant within each segment."""

    costs: np.ndarray
    bounds: Sequence[int]  # The position at which each segment starts, followed by the length of the series
    fitted: np.ndarray  # The level at each position
    loss: Loss  # It holds the noise that the residuals show.

    @property
    def residuals(self) -> np.ndarray:
        return self.costs - self.fitted

    @property
    def sigma(self) -> float:
        """The standard deviation of the noise."""
        return self.loss.sigma

    @property
    def segment_count(self) -> int:
        return len(self.bounds) - 1

    @property
    def last_segment_start(self) -> int:
        return self.bounds[-2]

    def truncated(self, fitted: np.ndarray) -> "Segmentation":
        """Return the start of the series, as far as `fitted` reaches, with the noise that it shows about that fit."""
        length = len(fitted)
        bounds = [bound for bound in self.bounds if bound < length]
        return _with_learnt_loss(self.costs[:length], [*bounds, length], fitted, self.sigma)


def segment(series: Sequence[np.ndarray], breaks: Sequence[Sequence[int]]) -> list[Segmentation]:
    """Split each series into segments. One starts at each of a series' `breaks`, where its environment changed."""
    losses = [_initial_loss(costs) for costs in series]
    segmentations: list[Segmentation] = []
    for _ in range(_PASSES):
        proposals = best_partitions(series, losses, breaks)
        segmentations = [
            _fit_levels(costs, _prune(costs, bounds, loss, series_breaks), loss.sigma)
            for costs, bounds, loss, series_breaks in zip(series, proposals, losses, breaks, strict=True)
        ]
        losses = [segmentation.loss for segmentation in segmentations]
    return segmentations


def with_streaks_as_segments(segmentation: Segmentation, breaks: Sequence[int], points: Points) -> Segmentation:
    """Return the segmentation with a segment for each streak of outliers that is too far out to be noise.

    The capped loss passes over a few runs however far out they are. Without this, a slowdown straight after the first
    runs of a history would no longer be reported once more runs had come in, one that is close to a change of
    environment would be blamed on that, and a step that is close to another would start from the wrong level.
    """
    costs, residuals = segmentation.costs, segmentation.residuals
    distances = np.abs(residuals)
    is_far_out = distances > max(2 * OUTLIER_SIGMAS * segmentation.sigma, MIN_CHANGE)
    if not is_far_out.any():
        return segmentation
    seconded = _at_level_across_break(segmentation, points)

    def min_distance(start: int, end: int) -> float:
        if end == len(costs) and end - start <= MAX_JUMP_RUNS:
            return math.inf
        if start in seconded or end - 1 in seconded:
            return 0
        if end == start + 1:
            return _BEYOND_TWO_SPEEDS if start == 0 or start in breaks else math.inf
        # A streak at either end of a segment did not both leave that level and come back to it.
        if start in segmentation.bounds or end in segmentation.bounds:
            return BEYOND_USUAL_NOISE if end - start <= MAX_JUMP_RUNS else 0
        return _BEYOND_TWO_SPEEDS

    sides = without_lone_gaps(np.where(is_far_out, np.sign(residuals), 0))
    bounds = set(segmentation.bounds)
    for start, end in pairwise(sorted({*bounds, *(np.flatnonzero(np.diff(sides)) + 1).tolist()})):
        if sides[start] and low_median(distances[start:end]) > min_distance(start, end):
            bounds |= {start, end}
    if len(bounds) == len(segmentation.bounds):
        return segmentation
    return replace(_fit_levels(costs, sorted(bounds), segmentation.sigma), loss=segmentation.loss)


def _at_level_across_break(segmentation: Segmentation, points: Points) -> set[int]:
    """Return the positions beside a switch or a return whose runs have the other side's level, and so are no strays."""
    earlier, later = points.switches()
    returns = np.array(points.returns, int)
    beside = np.concatenate([earlier, later, returns - 1, returns])
    across = np.concatenate([later, earlier, returns, returns - 1])
    # The run on the other side must have that level too. With two speeds, both runs may be strays.
    costs = segmentation.costs
    distances = np.maximum(np.abs(costs[beside] - segmentation.fitted[across]), np.abs(costs[beside] - costs[across]))
    return set(beside[distances < MIN_SHARE_OF_STEP * np.abs(segmentation.residuals[beside])].tolist())


def without_lone_gaps(sides: np.ndarray) -> np.ndarray:
    """Return the side of its level that each run is on, or zero, counting a stray run within a streak as part of it.

    The streak needs three other runs, because two outliers with one ordinary run between them are no new level.
    """
    padded = np.pad(sides, 2)
    second_before, before, after, second_after = padded[:-4], padded[1:-3], padded[3:-1], padded[4:]
    is_in_streak = (before != 0) & (before == after) & ((second_before == before) | (second_after == after))
    return np.where(is_in_streak, before, sides)


def _initial_loss(costs: np.ndarray) -> Loss:
    """Return a loss for a series whose levels are not known yet."""
    # A difference between neighbours has twice the variance of the noise, and a step moves only one of them.
    sigma = max(robust_sigma(np.diff(costs)) / math.sqrt(2), _MIN_SIGMA)
    return Loss(sigma, _BASE_PENALTY)


def _prune(costs: np.ndarray, bounds: Sequence[int], loss: Loss, breaks: Sequence[int]) -> list[int]:
    """Return the bounds without the changes that gain too little, removing the weakest first.

    A short segment could have been in many more places than a long one, and so needs more evidence.
    """

    @cache
    def segment_loss(start: int, end: int) -> float:
        return loss.total(costs[start:end] - robust_mean(costs[start:end], loss.sigma))

    @cache
    def surplus_gain(start: int, at: int, end: int) -> float:
        if at in breaks:
            return math.inf
        gain = segment_loss(start, end) - segment_loss(start, at) - segment_loss(at, end)
        effective_length = (at - start) * (end - at) / (end - start)
        shortness = math.log(max(len(costs), _RUNS_FOR_BASE_PENALTY) / effective_length)
        return gain - _GAIN_FOR_SHORTNESS * shortness * loss.penalty / _BASE_PENALTY

    kept = list(bounds)
    while len(kept) > 2:
        surpluses = list(map(surplus_gain, kept, kept[1:], kept[2:]))
        weakest = min(surpluses)
        if weakest >= 0:
            break
        del kept[1 + surpluses.index(weakest)]
    return kept


def _fit_levels(costs: np.ndarray, bounds: Sequence[int], sigma: float) -> Segmentation:
    """Return the segmentation that has those bounds."""
    levels = [robust_mean(costs[start:end], sigma) for start, end in pairwise(bounds)]
    return _with_learnt_loss(costs, bounds, np.repeat(levels, np.diff(bounds)), sigma)


def _with_learnt_loss(costs: np.ndarray, bounds: Sequence[int], fitted: np.ndarray, sigma: float) -> Segmentation:
    """Return that fit, with the noise and the penalty that its residuals imply. `sigma` is the earlier estimate."""
    runs = len(costs)
    residuals = costs - fitted
    is_inlier = np.abs(residuals) < OUTLIER_SIGMAS * max(sigma, robust_sigma(residuals))
    inliers = np.where(is_inlier, residuals, 0)
    sum_of_squares = float(inliers @ inliers)
    degrees_of_freedom = np.count_nonzero(inliers) - (len(bounds) - 1)
    if degrees_of_freedom > 2:
        sigma = math.sqrt(sum_of_squares / degrees_of_freedom)
    sigma = max(sigma, _MIN_SIGMA)

    autocorrelation = float(inliers[1:] @ inliers[:-1]) / sum_of_squares if sum_of_squares else 0.0
    autocorrelation = shrink_autocorrelation(min(max(autocorrelation, 0), _MAX_AUTOCORRELATION), runs)
    # Autocorrelation raises the variance of a segment's mean by this ratio, and so makes a false step likelier.
    penalty = _BASE_PENALTY * (1 + autocorrelation) / (1 - autocorrelation)
    penalty *= math.sqrt(max(1, _RUNS_FOR_BASE_PENALTY / runs))
    return Segmentation(costs, bounds, fitted, Loss(sigma, penalty))
