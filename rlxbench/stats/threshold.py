"""Estimating the change from BASE to HEAD from stored runs, and deciding whether it is significant.

HEAD must move by more than a threshold. A series' threshold is a few standard deviations of its own noise, plus a
margin that all the rig's series of its noise class share. A large change needs to clear little more than the noise.
The margin holds back a small one.

The margin is calibrated on the rig's own history: it is what would have kept the earlier runs from raising an alarm.
If nothing has changed, the runs are exchangeable, so HEAD is no likelier than any of them to hold the largest outlier.
That bounds the false alarms of the whole comparison, whatever the number of series and the shape of their noise.

A *table* here has a row per series and a column per run. Its last two columns are BASE and HEAD, and a series with
fewer runs than the others starts with NaN.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rlxbench.core.series import NoiseClass
from rlxbench.core.verdict import CONFIDENCE, Estimate
from rlxbench.stats.noise import MIN_RUNS_FOR_NOISE, USUAL_SIGMA, t_quantile
from rlxbench.stats.robust import MAD_TO_SIGMA, nan_median

# These were tuned with scripts/compare_study.py, on the histories and simulations that docs/figures.md quotes.
_SIGMAS = 4.0
_SIGMAS_IF_LARGE = 3.0
_LARGE_CHANGE = math.log(1.7)
_LARGE_CHANGE_IF_FEW_SAMPLES = math.log(4)
_OUTLIER_ALLOWANCE = 1.25  # The next outlier may be a little larger than the largest so far.
_INITIAL_MARGIN = 8.0  # The least margin after one run, in units of the usual noise
_MARGIN_DECAY = 0.6  # That margin shrinks with this power of the number of runs.
_MAX_MARGIN_FROM_ONE_RUN = 4.0  # In the same units. One odd run may have been a real change that was reverted.
_SPEED_UP_FACTOR = 1.4  # A fall needs more, as lucky runs are common and a speed-up that is called late costs nothing.
_WIDTH_SHARE = 0.5  # The share of a run's excess interval width that is added to the threshold

# These were chosen by hand.
_LARGE_CHANGE_IF_AVERAGED = math.log(2)
_LEVEL_RUNS = 5  # The median of this many runs is a series' level.
_LONG_LEVEL_RUNS = 15  # A few lucky runs in a row do not move the median of this many.
_MAX_OUTLIER = math.log(3)  # A larger rise that came back was a real change, unless it has happened twice.
_MAX_WIDTH_ALLOWANCE = math.log(2)
_RUNS_TO_SEE_BOTH_SPEEDS = 12
_PRIOR_RUNS = 3  # The weight of the rig's typical noise in the estimate of one series' noise
_MIN_DIFFERENCES_TO_POOL = 20
_SPREAD_QUANTILES = (0.05, 0.95)

_LARGE_CHANGE_IF_NOISY = {
    NoiseClass.AVERAGED: _LARGE_CHANGE_IF_AVERAGED,
    NoiseClass.FEW_SAMPLES: _LARGE_CHANGE_IF_FEW_SAMPLES,
}


@dataclass(frozen=True)
class StoredSeries:
    """The stored runs of one series, of which the last two are BASE and HEAD."""

    costs: np.ndarray
    widths: np.ndarray  # The relative width of each run's own interval, or NaN where it has none
    breaks: Sequence[int]  # The positions at which the environment changed
    noise_class: NoiseClass


def estimate_changes(series: Sequence[StoredSeries]) -> list[Estimate]:
    """Estimate the change from BASE to HEAD in each series of one rig."""
    indices_by_class = defaultdict(list)
    for index, stored in enumerate(series):
        indices_by_class[stored.noise_class].append(index)
    estimates: dict[int, Estimate] = {}
    for noise_class, indices in indices_by_class.items():
        costs = _as_table([_without_breaks(series[index]) for index in indices])
        widths = _as_table([series[index].widths for index in indices])
        estimates.update(zip(indices, _estimate_class(costs, widths, noise_class), strict=True))
    return [estimates[index] for index in range(len(series))]


def _estimate_class(costs: np.ndarray, widths: np.ndarray, noise_class: NoiseClass) -> list[Estimate]:
    """Estimate the change in each row of a table that holds the series of one noise class."""
    past = costs[:, :-1]
    base = costs[:, -2]
    head = costs[:, -1]
    sigma = _sigmas(past, USUAL_SIGMA[noise_class])
    allowance = _width_allowance(widths)
    base_allowance = allowance[:, -2]
    head_allowance = allowance[:, -1]
    min_rise = _rise_thresholds(costs, allowance, sigma, noise_class)
    min_fall = _rise_thresholds(-costs, allowance, sigma, noise_class)

    def base_has_left(level: np.ndarray) -> np.ndarray:
        return (base - level > min_rise + base_allowance) | (level - base > min_fall + base_allowance)

    # One run is a poor baseline, so HEAD must clear the series' levels too, unless BASE has clearly left them.
    level = nan_median(past[:, -_LEVEL_RUNS:])
    is_base_alone = base_has_left(level)
    level = np.where(is_base_alone, base, level)
    long_level = nan_median(past[:, -_LONG_LEVEL_RUNS:])
    long_level = np.where(base_has_left(long_level), base, long_level)
    baselines = np.array([base, level, long_level])

    # A fall needs more than a rise would, unless it is large.
    fall_with_factor = np.maximum(min_fall, np.minimum(_SPEED_UP_FACTOR * min_fall, _LARGE_CHANGE))
    # With no other run at its level, BASE may be as far out one way as HEAD is the other.
    rise_needed = np.where(is_base_alone, min_rise + min_fall, min_rise) + head_allowance
    fall_needed = np.where(is_base_alone, fall_with_factor + min_rise, fall_with_factor) + head_allowance
    is_significant = (head - baselines.max(axis=0) > rise_needed) | (baselines.min(axis=0) - head > fall_needed)

    # The interval is a t interval for HEAD's distance from the level, widened to hold its distance from BASE.
    runs = np.isfinite(past).sum(axis=1)
    level_runs = np.where(is_base_alone, 1, np.minimum(runs, _LEVEL_RUNS))
    standard_error = np.hypot(sigma * np.sqrt(1 + 1 / level_runs), head_allowance / _SIGMAS)
    quantiles = [t_quantile(count + 2 * _PRIOR_RUNS, (1 - CONFIDENCE) / 2) for count in runs.tolist()]
    has_varied = np.nanmin(costs, axis=1) != np.nanmax(costs, axis=1)
    half_width = np.where(has_varied, standard_error * quantiles, 0)
    change = head - base
    low = np.minimum(head - level - half_width, change)
    high = np.maximum(head - level + half_width, change)
    return list(map(Estimate, change.tolist(), low.tolist(), high.tolist(), is_significant.tolist()))


def _sigmas(past: np.ndarray, usual_sigma: float) -> np.ndarray:
    """Return each series' standard deviation, from the differences between neighbouring runs, which steps hardly move.

    An estimate that is below the rig's typical one is shrunk towards it, the more so the fewer runs it rests on.
    """
    differences = np.abs(np.diff(past)) / math.sqrt(2)
    counts = np.isfinite(differences).sum(axis=1)
    pooled = differences[np.isfinite(differences)]
    typical = MAD_TO_SIGMA * float(np.median(pooled)) if len(pooled) >= _MIN_DIFFERENCES_TO_POOL else usual_sigma
    # Steps and outliers inflate the root mean square, and a clock with few distinct values inflates the median.
    from_median = MAD_TO_SIGMA * nan_median(differences, lower=True)
    root_mean_square = np.sqrt(np.nansum(differences**2, axis=1) / np.maximum(counts, 1))
    # Among one or two differences, a real change would pass for noise.
    estimate = np.where(counts > 2, np.minimum(from_median, root_mean_square), typical)
    shrunk = np.sqrt((counts * estimate**2 + _PRIOR_RUNS * typical**2) / (counts + _PRIOR_RUNS))
    return np.maximum(estimate, shrunk)


def _width_allowance(widths: np.ndarray) -> np.ndarray:
    """Return how much further each run may be from its level because its own samples were unusually scattered."""
    excess_width = widths - nan_median(widths[:, :-1])[:, None]
    return np.clip(np.nan_to_num(_WIDTH_SHARE * excess_width), 0, _MAX_WIDTH_ALLOWANCE)


def _rise_thresholds(
    costs: np.ndarray, width_allowance: np.ndarray, sigma: np.ndarray, noise_class: NoiseClass
) -> np.ndarray:
    """Return the rise that each series must show. The threshold for a fall is that of the negated costs."""
    past = costs[:, :-1]
    runs = np.isfinite(past).sum(axis=1)
    outliers = np.nan_to_num(_outlier_sizes(past) - width_allowance[:, :-1])
    second_largest, largest = _two_largest(outliers)
    largest = np.where(largest > _MAX_OUTLIER, second_largest, largest)

    # Only a series' largest outlier can have raised an alarm, and only if the next largest did not allow for it.
    stands_out = largest > _OUTLIER_ALLOWANCE * second_largest
    is_unforeseen = (outliers == largest[:, None]) & stands_out[:, None]

    def margins_needed(sigmas: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the margins that would have kept the second worst and the worst earlier run from raising an alarm."""
        by_run = np.where(is_unforeseen, outliers - sigmas * sigma[:, None], 0).max(axis=0)
        return _two_largest(by_run)

    usual_sigma = USUAL_SIGMA[noise_class]
    second_worst, worst = margins_needed(_SIGMAS)
    learnt_margin = np.maximum(
        _OUTLIER_ALLOWANCE * second_worst, np.minimum(worst, _MAX_MARGIN_FROM_ONE_RUN * usual_sigma)
    )
    initial_margin = _INITIAL_MARGIN * usual_sigma / runs**_MARGIN_DECAY
    threshold = _SIGMAS * sigma + np.maximum(learnt_margin, initial_margin)

    # A large change needs fewer standard deviations, and only the margin that two earlier runs have called for.
    large_change = _LARGE_CHANGE_IF_NOISY.get(noise_class, _LARGE_CHANGE)
    second_worst, _ = margins_needed(_SIGMAS_IF_LARGE)
    threshold_if_large = _SIGMAS_IF_LARGE * sigma + _OUTLIER_ALLOWANCE * second_worst
    threshold = np.minimum(threshold, np.maximum(threshold_if_large, large_change))

    # Either way, HEAD must pass the outliers that the series itself has had, or may have.
    if noise_class not in (NoiseClass.COUNT, NoiseClass.DEVICE):
        largest = np.maximum(largest, _outliers_not_yet_seen(costs, runs))
    return np.maximum(threshold, _OUTLIER_ALLOWANCE * largest)


def _outlier_sizes(past: np.ndarray) -> np.ndarray:
    """Return how far each run rose above the level before it, counting only as much as the next runs took back."""
    padded = np.pad(past, ((0, 0), (_LEVEL_RUNS, _LEVEL_RUNS)), constant_values=np.nan)
    windows = sliding_window_view(padded, _LEVEL_RUNS, axis=1)
    level_before = nan_median(windows[:, : past.shape[1]])
    lowest_after = np.fmin.reduce(windows[:, _LEVEL_RUNS + 1 :], axis=-1)
    return past - np.maximum(level_before, lowest_after)


def _outliers_not_yet_seen(costs: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Return the size of outlier that each series may have, though its history is too short to have shown one."""
    past = costs[:, :-1]
    # A series that has become faster may just have two speeds.
    back_to_slowest = np.nanmax(past, axis=1) - past[:, -1]
    may_have_two_speeds = (runs < _RUNS_TO_SEE_BOTH_SPEEDS) & (back_to_slowest < _MAX_OUTLIER)
    sizes = np.where(may_have_two_speeds, back_to_slowest, 0)
    return np.where(runs <= MIN_RUNS_FOR_NOISE, np.maximum(sizes, _two_sided_spread(costs)), sizes)


def _two_sided_spread(costs: np.ndarray) -> float:
    """Return the change at HEAD that many series made in each direction. Noise does that, and a commit seldom does."""
    changes = costs[:, -1] - costs[:, -2]
    if len(changes) < _MIN_DIFFERENCES_TO_POOL:
        return 0.0
    low, high = np.quantile(changes, _SPREAD_QUANTILES)
    return float(min(-low, high))


def _two_largest(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the second largest and the largest value along the last axis. Neither is less than zero."""
    zeros = np.zeros((*values.shape[:-1], 2))
    ordered = np.sort(np.concatenate([values, zeros], axis=-1))
    return ordered[..., -2], ordered[..., -1]


def _without_breaks(series: StoredSeries) -> np.ndarray:
    """Return the costs, with each earlier environment's shifted to the level at which the next one began."""
    costs = series.costs.copy()
    bounds = [0, *series.breaks, len(costs) - 1]  # HEAD is left out, as it must not set a level.
    for start, at, end in zip(bounds, bounds[1:], bounds[2:], strict=False):
        costs[:at] += np.median(costs[at:end][:_LEVEL_RUNS]) - np.median(costs[start:at][-_LEVEL_RUNS:])
    return costs


def _as_table(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Return the rows as one table, aligned at their ends."""
    table = np.full((len(rows), max(map(len, rows))), np.nan)
    for target, row in zip(table, rows, strict=True):
        target[-len(row) :] = row
    return table
