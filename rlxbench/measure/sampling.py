"""The stopping rules for warming up and for sampling.

These functions never read a clock. They count time by adding up the samples, so tests can run them on made-up ones.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from rlxbench.project.settings.profile import Budget

RunBlock = Callable[[float], Sequence[float]]
"""Calls the program for about this many seconds, and at least once. Returns the seconds of each call."""

# Chosen by hand. It is odd, and large enough that the median's interval is not just the smallest and largest samples.
MIN_SAMPLES = 11
# The most samples that are stored. With 101, every whole percentile is one of them, and result files stay small.
MAX_STORED_SAMPLES = 101
# Chosen by hand. The shortest block is long beside a round trip to the worker, and short beside a cell's budget.
_MIN_BLOCK_SECONDS = 0.01
_MAX_BLOCK_SECONDS = 1.0
# Warm-up ends when a block's median is no longer below this share of the best before it. Chosen by hand: a gain of
# under 3 % between two short blocks is usually noise.
_STILL_IMPROVING = 0.97
# A mean is there to show rare slow calls, so it takes more samples than a median. All three were chosen by hand.
_SAMPLES_FOR_A_MEAN = 100
_MEAN_PRECISION = 0.03
_MEAN_BUDGET_FACTOR = 5  # times `max_seconds`
_Z_95 = 1.96  # the normal quantile for a two-sided 95 % interval


def warm_up(block: RunBlock, budget: Budget) -> None:
    """Run blocks of calls until they stop getting faster.

    This lasts at least a quarter of the budget's `min_seconds`, and at most half of its `max_seconds`.
    """
    best = math.inf
    spent = 0.0
    while spent < budget.max_seconds / 2:
        times = block(_MIN_BLOCK_SECONDS)
        spent += sum(times)
        median = float(np.median(times))
        if median >= _STILL_IMPROVING * best and spent >= budget.min_seconds / 4:
            return
        best = min(best, median)


def sample(block: RunBlock, budget: Budget, *, for_mean: bool = False) -> np.ndarray:
    """Time calls until the median is precise enough or the budget is spent, and return their seconds.

    The number of samples is odd, so that the median of a rate such as GFLOP/s is the rate at the median time.
    With `for_mean`, sampling then goes on until the mean is precise too, within a longer budget.
    """
    times = np.empty(0)
    while not _is_enough(times, budget):
        # Blocks grow with the total, so that examining the samples never costs more than taking them.
        spent = float(times.sum())
        wanted = max(budget.min_seconds - spent, spent / 2)
        seconds = min(wanted, budget.max_seconds - spent, _MAX_BLOCK_SECONDS)
        times = np.append(times, block(max(seconds, _MIN_BLOCK_SECONDS)))
    most_seconds = _MEAN_BUDGET_FACTOR * budget.max_seconds
    while for_mean and times.sum() < most_seconds and not _is_mean_precise(times):
        seconds = min(times.sum() / 2, most_seconds - times.sum(), _MAX_BLOCK_SECONDS)
        times = np.append(times, block(max(float(seconds), _MIN_BLOCK_SECONDS)))
    return times if len(times) % 2 else times[1:]


def _is_enough(times: np.ndarray, budget: Budget) -> bool:
    """Return whether sampling can stop."""
    if len(times) < MIN_SAMPLES:
        return False
    spent = times.sum()
    if spent >= budget.max_seconds:
        return True
    low, high = median_interval(times)
    is_precise = high - low <= 2 * budget.precision * np.median(times)
    return bool(spent >= budget.min_seconds and is_precise)


def _is_mean_precise(times: np.ndarray) -> bool:
    half_width = _Z_95 * times.std() / math.sqrt(len(times))
    return bool(len(times) >= _SAMPLES_FOR_A_MEAN and half_width <= _MEAN_PRECISION * times.mean())


def median_interval(times: np.ndarray) -> tuple[float, float]:
    """Return a distribution-free 95 % confidence interval for the median, from two order statistics.

    The number of samples below the true median is binomial, with mean n / 2 and standard deviation √n / 2. The
    interval's ends are the samples whose ranks lie 1.96 standard deviations to either side, rounded outwards.
    """
    ordered = np.sort(times)
    n = len(times)
    rank = max(0, math.floor(n / 2 - _Z_95 / 2 * math.sqrt(n)) - 1)
    return float(ordered[rank]), float(ordered[-1 - rank])


def thin(times: Sequence[float] | np.ndarray) -> list[float]:
    """Return at most `MAX_STORED_SAMPLES` samples, evenly spaced by rank, which keeps the median and the quartiles."""
    ordered = np.sort(times)
    count = min(len(ordered), MAX_STORED_SAMPLES)
    ranks = np.linspace(0, len(ordered) - 1, count).round().astype(int)
    return ordered[ranks].tolist()
