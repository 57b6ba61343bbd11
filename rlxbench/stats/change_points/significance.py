"""Deciding which changes in a history are confirmed, given how many series had the chance to show one.

The detector proposes changes one series at a time, so among thousands of series some of them are noise. A change is
confirmed only if it passes two tests. Each has a Bonferroni correction: its alpha is divided by the number of series.

- A t-test rules out ordinary noise. Neighbouring runs tend to err in the same direction, so the change is estimated by
  generalised least squares for first-order autoregressive noise. The Prais–Winsten transformation does that by
  subtracting from each value the part that its predecessor predicts, and rescaling the first value. See
  https://en.wikipedia.org/wiki/Prais%E2%80%93Winsten_estimation.
- A binomial test rules out a streak of outliers, as from processes that run at either of two speeds. It asks whether
  the runs on either side of the change could all be outliers, given how often such outliers occur.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from rlxbench.core.series import NoiseClass
from rlxbench.stats.change_points.change_point import ChangePoint
from rlxbench.stats.change_points.segmentation import Segmentation
from rlxbench.stats.noise import MIN_RUNS_FOR_NOISE, USUAL_SIGMA, shrink_autocorrelation
from rlxbench.stats.robust import OUTLIER_SIGMAS, median

FALSE_ALARM_RATE = 0.05
"""The highest probability that a history in which nothing changed has an open finding. The manual states it."""

# These were tuned on the simulations of studies/simulate.py.
_SHARE_PER_TEST = 0.08  # Each test's share of that rate. The rest allows for what their models leave out.
_PRIOR_DEGREES_OF_FREEDOM = 6  # A short series' noise has the usual noise as a floor, which is worth this many runs.
_MIN_SIMILAR_SIZE = 0.5  # An outlier resembles a change if its size is between these multiples of the change's.
_MAX_SIMILAR_SIZE = 3
_MAX_AUTOCORRELATION = 0.95  # At 1, the regression has no solution.
_MIN_SERIES_TO_POOL = 10  # The median of fewer estimates is too uncertain to stand for the rig.
_AUTOCORRELATION_STANDARD_ERRORS = 3  # How far above its own estimate a series' autocorrelation may be taken to be
_SHARE_OF_DIFFERENCES_KEPT = 0.9  # The largest tenth may be steps or outliers.

# The lower quartile of |X - Y| for two standard normal values, which is √2 * norm.ppf(0.625)
_LOWER_QUARTILE_OF_DIFFERENCE = 0.4506


class PooledNoise:
    """The autocorrelation and the outliers of all the series of one rig and one noise class."""

    def __init__(self, segmentations: Sequence[Segmentation], noise_class: NoiseClass) -> None:
        self.usual_sigma = USUAL_SIGMA[noise_class]
        self.autocorrelation = 0.0
        if len(segmentations) >= _MIN_SERIES_TO_POOL:
            autocorrelations = [_autocorrelation_despite_steps(series.costs) for series in segmentations]
            self.autocorrelation = median(np.array(autocorrelations))
        self._difference_count = sum(len(series.costs) - 1 for series in segmentations)
        self._large_differences = np.concatenate([_large_differences(series.costs) for series in segmentations])

    def outlier_rate(self, size: float) -> float:
        """Return the share of runs that are outliers of about that size."""
        return _count_outliers(self._large_differences, size) / max(self._difference_count, 1)


def pool_noise(
    segmentations: Sequence[Segmentation], noise_classes: Sequence[NoiseClass]
) -> dict[NoiseClass, PooledNoise]:
    """Return the pooled noise of each noise class among those series."""
    by_class = defaultdict(list)
    for segmentation, noise_class in zip(segmentations, noise_classes, strict=True):
        by_class[noise_class].append(segmentation)
    return {noise_class: PooledNoise(members, noise_class) for noise_class, members in by_class.items()}


def confirm_significant(
    changes: Sequence[ChangePoint], series: Segmentation, breaks: Sequence[int], noise: PooledNoise, total_series: int
) -> list[ChangePoint]:
    """Return the changes of one series, with those that fail a test marked as unconfirmed.

    This is backward elimination. The weakest change is dropped, its runs join its neighbours', and the rest are tested
    again. One false change therefore cannot make another look significant.
    """
    alpha = FALSE_ALARM_RATE * _SHARE_PER_TEST / total_series
    confirmed = [change for change in changes if change.is_confirmed]

    def span_around(change: ChangePoint) -> slice:
        bounds = [0, *breaks, len(series.costs)]
        for other in confirmed:
            if other is not change:
                bounds += [other.at, other.end]
        start = max(bound for bound in bounds if bound < change.at)
        end = min(bound for bound in bounds if bound > change.end)
        return slice(start, end)

    while confirmed:
        p_values = [_p_value(series, span_around(change), change, noise) for change in confirmed]
        if max(p_values) <= alpha:
            break
        del confirmed[int(np.argmax(p_values))]
    return [change if change in confirmed else replace(change, is_confirmed=False) for change in changes]


def _p_value(series: Segmentation, span: slice, change: ChangePoint, noise: PooledNoise) -> float:
    """Return the larger of the two tests' p-values, over a span of the series that holds no other change."""
    costs = series.costs[span]
    runs = len(series.costs)
    # The shape goes from zero before the change to one after it: at once for a step, and gradually for a drift.
    shape = np.clip((np.arange(span.start, span.stop) - change.at + 1) / (change.end - change.at + 1), 0, 1)
    is_after = shape > 0.5
    before = median(costs[~is_after])
    after = median(costs[is_after])
    # With two speeds, the medians may be far apart though the fitted change is small, so their difference is tested.
    size = after - before
    if size * change.size <= 0:
        return 1.0

    shape_before = median(shape[~is_after])
    model = before + size / (median(shape[is_after]) - shape_before) * (shape - shape_before)
    sigma = max(_sigma(series), noise.usual_sigma * min(1, MIN_RUNS_FOR_NOISE / runs))
    residuals = np.clip(costs - model, -OUTLIER_SIGMAS * sigma, OUTLIER_SIGMAS * sigma)
    t = _t_statistic(model + residuals, shape, _autocorrelation_to_assume(residuals, noise, runs), sigma)
    # The change could have been at any position, which calls for a further Bonferroni correction.
    t_test = (runs - 1) * float(scipy.special.stdtr(runs + _PRIOR_DEGREES_OF_FREEDOM, -t * np.sign(size)))

    series_outlier_rate = _count_outliers(_large_differences(series.costs), size) / runs
    outlier_rate = min(max(series_outlier_rate, noise.outlier_rate(size)), 0.5)
    is_nearer_after = (costs - (before + after) / 2) * change.size > 0
    binomial_test = max(
        _p_value_as_outliers(is_nearer_after[is_after], outlier_rate),
        _p_value_as_outliers(~is_nearer_after[~is_after], outlier_rate),
    )
    return max(t_test, binomial_test)


def _p_value_as_outliers(is_at_level: np.ndarray, outlier_rate: float) -> float:
    """Return the probability that at least as many runs are at one side's level, if that level is only outliers."""
    count = int(is_at_level.sum())
    return float(scipy.special.betainc(count, len(is_at_level) - count + 1, outlier_rate)) if count else 1.0


def _t_statistic(costs: np.ndarray, shape: np.ndarray, autocorrelation: float, min_sigma: float) -> float:
    """Return the t statistic of the shape's coefficient, in a regression of the costs on a constant and the shape."""
    columns = np.column_stack([np.ones(len(costs)), shape, costs])
    # The Prais–Winsten transformation makes the noise independent, and multiplies its standard deviation by `scale`.
    scale = math.sqrt(1 - autocorrelation**2)
    transformed = np.vstack([scale * columns[:1], columns[1:] - autocorrelation * columns[:-1]])
    design = transformed[:, :2]
    response = transformed[:, 2]
    inverse_gram = np.linalg.inv(design.T @ design)
    coefficients = inverse_gram @ design.T @ response
    variance = np.square(response - design @ coefficients).sum() / max(len(costs) - 2, 1)
    variance = max(variance, (scale * min_sigma) ** 2)
    return float(coefficients[1] / math.sqrt(variance * inverse_gram[1, 1]))


def _autocorrelation_to_assume(residuals: np.ndarray, noise: PooledNoise, runs: int) -> float:
    """Return the autocorrelation that the t-test allows for.

    Fitting a false step hides autocorrelation, so the rig's is used unless the residuals rule it out.
    """
    observed = _autocorrelation(residuals)
    highest_plausible = observed + _AUTOCORRELATION_STANDARD_ERRORS / math.sqrt(len(residuals))
    autocorrelation = max(observed, min(noise.autocorrelation, highest_plausible), 0)
    return min(shrink_autocorrelation(autocorrelation, runs), _MAX_AUTOCORRELATION)


def _autocorrelation(residuals: np.ndarray) -> float:
    """Return the autocorrelation at lag one."""
    sum_of_squares = float(residuals @ residuals)
    return float(residuals[1:] @ residuals[:-1]) / sum_of_squares if sum_of_squares else 0.0


def _autocorrelation_despite_steps(costs: np.ndarray) -> float:
    """Return the autocorrelation at lag one, without fitting any levels.

    For first-order autoregressive noise with autocorrelation r, differences at lag two have 1 + r times the variance
    of those at lag one.
    """
    if len(costs) < MIN_RUNS_FOR_NOISE:
        return 0.0

    def typical_difference(lag: int) -> float:
        sizes = np.sort(np.abs(costs[lag:] - costs[:-lag]))
        return float(sizes[: int(_SHARE_OF_DIFFERENCES_KEPT * len(sizes))].mean())

    at_lag_one = typical_difference(1)
    return (typical_difference(2) / at_lag_one) ** 2 - 1 if at_lag_one else 0.0


def _sigma(series: Segmentation) -> float:
    """Return the noise of a series. In a few runs, the segmentation's own estimate may be mostly the change itself."""
    return series.sigma if len(series.costs) > MIN_RUNS_FOR_NOISE else _lower_quartile_sigma(series.costs)


def _lower_quartile_sigma(costs: np.ndarray) -> float:
    """Return the noise that the lower quartile of the differences between neighbouring runs implies.

    The median would not do, because with two speeds half of the differences may be switches between them.
    """
    sizes = np.sort(np.abs(np.diff(costs)))
    return float(sizes[len(sizes) // 4]) / _LOWER_QUARTILE_OF_DIFFERENCE if len(sizes) else 0.0


def _large_differences(costs: np.ndarray) -> np.ndarray:
    """Return the differences between neighbouring runs that ordinary noise does not explain."""
    differences = np.diff(costs)
    return differences[np.abs(differences) > OUTLIER_SIGMAS * _lower_quartile_sigma(costs)]


def _count_outliers(large_differences: np.ndarray, size: float) -> int:
    """Return an upper bound on the number of outliers of about that size.

    It counts the differences that went the other way, because an outlier comes back and a real slowdown does not. The
    count is doubled, because one return may end a streak of outliers, and streaks average at most two runs.
    """
    multiples = -large_differences / size
    return 2 * int(np.count_nonzero((multiples >= _MIN_SIMILAR_SIZE) & (multiples <= _MAX_SIMILAR_SIZE)))
