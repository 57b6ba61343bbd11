"""Finding a jump: a step on the newest runs, which are still too few to form a segment.

Each of those runs is held against a prediction interval from the runs before it. Benchmark noise has heavy tails, and
often a heavier one on the slow side, so the interval uses Student's t with separate degrees of freedom for each side.
One series says little of what is rare, so those are fitted by maximum likelihood to all of a rig's series together.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from rlxbench.stats.change_points.change_point import ChangeKind, ChangePoint
from rlxbench.stats.change_points.segmentation import Segmentation
from rlxbench.stats.noise import MIN_RUNS_FOR_NOISE, t_quantile
from rlxbench.stats.robust import median, robust_mean

# This was tuned on changes planted in Django's and OpenBLAS's histories: see `regressions` in docs/figures.md.
# It can be generous, because a jump on one run is unconfirmed and fails nothing.
_ALPHA = 0.015

# The rest were chosen by hand.
_MIN_JUMP = math.log1p(0.03)
_MAX_JUMP_RUNS = 4  # More runs than this can form a segment.
_LEVEL_RUNS = 15  # The most recent runs, which set the level that a jump must leave
_OUTLIER_MARGIN = 1.2  # The next outlier may be a little larger than those so far.
_SIGMAS_PER_WIDTH = 10  # A run's interval spans its extreme samples, while its figure is their far steadier median.

# What is assumed of the difference between two runs, for a series that is too short to show its own noise
_ASSUMED_SIGMA = 0.05
_ASSUMED_DEGREES_OF_FREEDOM = 12
_ALPHA_IF_ASSUMED = _ALPHA / 10

# The grid on which a tail is fitted, from very heavy to nearly normal
_DEGREES_OF_FREEDOM = np.array([3, 4, 6, 10, 30])
_SCALES = np.geomspace(0.4, 1.3, 9)
_LIKELIHOOD_TOLERANCE = 1.0  # The lightest tail whose log-likelihood is this close to the best is taken.
_MAX_RESIDUALS = 20_000  # More are thinned, which bounds the time that the fit takes.

Tails = Mapping[int, int]
"""The degrees of freedom of the noise below a level (key -1) and above it (key 1). Fewer mean a heavier tail."""


def fit_tails(segmentations: Sequence[Segmentation], widths: Sequence[np.ndarray]) -> Tails:
    """Return the tails that fit the residuals of all those series. `widths` are those of each run's own interval."""
    standardised = [np.empty(0)]
    for segmentation, series_widths in zip(segmentations, widths, strict=True):
        if len(series_widths) >= MIN_RUNS_FOR_NOISE:
            sigmas = _Baseline(segmentation, series_widths).sigma_of_run(series_widths)
            standardised.append(segmentation.residuals / sigmas)
    pooled = np.concatenate(standardised)
    return {side: _fit_tail(pooled[side * pooled > 0]) for side in (-1, 1)}


def find_jump(
    segmentation: Segmentation, fitted: np.ndarray, widths: np.ndarray, start: int, tails: Tails
) -> ChangePoint | None:
    """Return the jump on the newest runs, if they have left the level. Two runs that agree confirm it.

    `fitted` is the series' fit with its drifts, and `start` is the first run of the level that a jump must leave.
    """
    costs = segmentation.costs
    runs = len(costs)
    newest_residual = costs[-1] - fitted[-1]
    if runs < 2 or (abs(newest_residual) < _MIN_JUMP and runs > MIN_RUNS_FOR_NOISE):
        return None
    candidates = []
    for at in range(runs - 1, max(start, runs - 1 - _MAX_JUMP_RUNS), -1):
        if at < MIN_RUNS_FOR_NOISE:
            level = median(costs[start:at])
            side = 1 if costs[-1] > level else -1
            limits = [_assumed_limit(_ALPHA_IF_ASSUMED, float(_sigma_from_width(width))) for width in widths[at:]]
        else:
            level = float(fitted[at - 1])
            side = 1 if newest_residual > 0 else -1
            baseline = _Baseline(segmentation.truncated(fitted[:at]), widths[:at])
            min_limit = max(_MIN_JUMP, baseline.outlier_limit(side))
            limits = [max(baseline.prediction_limit(tails[side], width), min_limit) for width in widths[at:]]
        newest = costs[at:]
        if (side * (newest - level) > limits).all():
            jump = ChangePoint(
                ChangeKind.STEP,
                at=at,
                last_before=at - 1,
                first_after=at,
                before=level,
                after=robust_mean(newest, segmentation.sigma),
                is_confirmed=len(newest) > 1,
            )
            candidates.append(jump)

    def absolute_error(jump: ChangePoint) -> float:
        parts = (costs[start : jump.at], costs[jump.at :])
        return float(sum(np.abs(part - median(part)).sum() for part in parts))

    return min(candidates, key=absolute_error, default=None)


@dataclass(frozen=True)
class _Baseline:
    """The runs of a series from which the next one is predicted."""

    segmentation: Segmentation
    widths: np.ndarray

    @cached_property
    def _usual_width(self) -> float:
        return median(self.widths[np.isfinite(self.widths)])

    def sigma_of_run(self, width: np.ndarray | float) -> np.ndarray:
        """Return the noise of a run whose interval has that width. Unusually scattered samples are trusted less."""
        return np.hypot(self.segmentation.sigma, _sigma_from_width(width - self._usual_width))

    def prediction_limit(self, tail_degrees: int, width: float) -> float:
        """Return the distance from the level that a new run exceeds with probability `_ALPHA`, on that tail's side."""
        runs = len(self.segmentation.costs)
        level_runs = min(runs - self.segmentation.last_segment_start, _LEVEL_RUNS)
        standard_error = float(self.sigma_of_run(width)) * math.sqrt(1 + 1 / level_runs)
        # The noise is itself an estimate, which makes the tail heavier.
        residual_degrees = max(runs - self.segmentation.segment_count, 1)
        return t_quantile(1 / (1 / tail_degrees + 1 / residual_degrees), _ALPHA) * standard_error

    def outlier_limit(self, side: int) -> float:
        """Return a little more than the furthest that the series has gone to that side and come back."""
        distances = side * self.segmentation.residuals[:-1]
        second_largest, largest = np.sort(np.append(distances, [0, 0]))[-2:]
        # A huge outlier that happened only once was a real change that was reverted, so it counts only in part.
        return _OUTLIER_MARGIN * float(max(second_largest, min(largest, _assumed_limit(_ALPHA))))


def _fit_tail(residuals: np.ndarray) -> int:
    """Return the degrees of freedom of the Student's t that fits the standardised residuals of one side."""
    residuals = residuals[:: 1 + len(residuals) // _MAX_RESIDUALS]
    log_likelihoods = np.zeros(len(_DEGREES_OF_FREEDOM))
    for index, degrees in enumerate(_DEGREES_OF_FREEDOM):
        by_scale = [scipy.stats.t.logpdf(residuals, degrees, scale=scale).sum() for scale in _SCALES]
        log_likelihoods[index] = max(by_scale)
    is_plausible = log_likelihoods > log_likelihoods.max() - _LIKELIHOOD_TOLERANCE
    return int(_DEGREES_OF_FREEDOM[is_plausible].max())


def _assumed_limit(alpha: float, sigma: float = 0.0) -> float:
    """Return the change between two runs that has probability `alpha`, in a series with no history to learn from."""
    return t_quantile(_ASSUMED_DEGREES_OF_FREEDOM, alpha) * max(sigma, _ASSUMED_SIGMA)


def _sigma_from_width(width: np.ndarray | float) -> np.ndarray:
    """Return the noise that the width of a run's own interval implies, which is zero if the run has no interval."""
    return np.fmax(width, 0) / _SIGMAS_PER_WIDTH
