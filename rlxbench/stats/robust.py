"""Estimates of level and spread that outliers hardly move.

NumPy and SciPy have most of these, but a history needs them many times for each of thousands of short series. On 20
values, `np.median` takes about ten times as long as `median` below, and `scipy.stats.median_abs_deviation` far longer.
"""

import numpy as np

MAD_TO_SIGMA = 1.4826
"""The standard deviation of a normal distribution over its median absolute deviation (MAD)."""

OUTLIER_SIGMAS = 3.0
"""A value that is further than this from its level is an outlier. This is the usual three-sigma rule."""


def median(values: np.ndarray) -> float:
    """Return the median, or zero if there are no values."""
    count = len(values)
    if not count:
        return 0.0
    ordered = np.sort(values)
    return float(ordered[count // 2] + ordered[(count - 1) // 2]) / 2


def low_median(values: np.ndarray) -> float:
    """Return the middle value, or the lower of the middle two. Unlike their mean, it is always one of the values."""
    return float(np.sort(values)[(len(values) - 1) // 2])


def robust_mean(values: np.ndarray, sigma: float) -> float:
    """Return the mean of the values that are not outliers, starting from the median and refining it twice."""

    def near(level: float) -> np.ndarray:
        return values[np.abs(values - level) < OUTLIER_SIGMAS * sigma]

    inliers = near(median(values))
    if not len(inliers):
        # The median lies between two values that are far apart. The one with more neighbours wins, or else the lower.
        inliers = max(near(low_median(values)), near(-low_median(-values)), key=len)
    inliers = near(inliers.sum() / len(inliers))
    return float(inliers.sum() / len(inliers))


def robust_sigma(residuals: np.ndarray) -> float:
    """Return the standard deviation that the residuals' median absolute deviation from zero implies."""
    return MAD_TO_SIGMA * median(np.abs(residuals))
