"""The best split of a series into segments of constant level, for a given loss and penalty.

This is penalised change-point detection with a bounded loss. Each value adds its squared distance from its segment's
level, capped at three standard deviations, and each change of level adds a penalty. Because of the cap, no single
outlier can pay for a change, however far out it is. See Fearnhead and Rigaill, "Changepoint Detection in the Presence
of Outliers", https://arxiv.org/abs/1609.07363.

The minimum is found by dynamic programming, as in the Viterbi algorithm. Levels are limited to a fine grid, so that
NumPy can advance many series by one run at a time.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlxbench.stats.robust import OUTLIER_SIGMAS

# These trade precision against time and memory.
_GRID_STEPS_PER_SIGMA = 3
_MAX_GRID_SIZE = 192
_GRID_COARSENING = 1.5  # The factor by which the spacing grows, until the grid is small enough
_MAX_SERIES_PER_BATCH = 512

_UNREACHABLE_LEVEL = 1e9  # Pads the shorter grids of a batch.


@dataclass(frozen=True)
class Loss:
    """What a fit to one series minimises, in units of negative log-likelihood."""

    sigma: float  # The standard deviation of the noise
    penalty: float  # What each change of level adds

    def total(self, residuals: np.ndarray) -> float:
        """Return the loss of those residuals, without any penalty."""
        return float(np.minimum((residuals / self.sigma) ** 2, OUTLIER_SIGMAS**2).sum()) / 2


class _Problem(NamedTuple):
    """One series that is to be split."""

    costs: np.ndarray
    grid: np.ndarray  # The levels to try
    loss: Loss
    breaks: Sequence[int]


def best_partitions(
    series: Sequence[np.ndarray], losses: Sequence[Loss], breaks: Sequence[Sequence[int]]
) -> list[list[int]]:
    """Return, for each series, the positions at which its best segments start, followed by its length.

    A segment always starts at each of a series' `breaks`.
    """
    problems = [
        _Problem(costs, _level_grid(costs, loss.sigma), loss, series_breaks)
        for costs, loss, series_breaks in zip(series, losses, breaks, strict=True)
    ]
    # A batch is padded to its longest series and its largest grid, so it holds only series of a similar size.
    indices_by_size = defaultdict(list)
    for index, problem in enumerate(problems):
        indices_by_size[len(problem.costs).bit_length(), len(problem.grid).bit_length()].append(index)

    bounds = {}
    for indices in indices_by_size.values():
        for first in range(0, len(indices), _MAX_SERIES_PER_BATCH):
            batch = indices[first : first + _MAX_SERIES_PER_BATCH]
            last_starts = _forward_pass([problems[index] for index in batch])
            for column, index in enumerate(batch):
                bounds[index] = _trace_back(last_starts[: len(series[index]), column])
    return [bounds[index] for index in range(len(problems))]


def _level_grid(costs: np.ndarray, sigma: float) -> np.ndarray:
    """Return the levels to try: the points of an even grid that are next to some value."""
    spacing = sigma / _GRID_STEPS_PER_SIGMA
    while True:
        nearest = np.round(costs / spacing)
        grid = np.unique(nearest[:, None] + (-1, 0, 1))
        if len(grid) <= _MAX_GRID_SIZE:
            return grid * spacing
        spacing *= _GRID_COARSENING


def _forward_pass(problems: Sequence[_Problem]) -> np.ndarray:
    """Return, for each run and series, where the last segment starts in the best fit that ends at that run."""
    count = len(problems)
    runs = max(len(problem.costs) for problem in problems)
    grid_size = max(len(problem.grid) for problem in problems)
    costs = np.zeros((runs, count, 1), np.float32)
    penalties = np.zeros((runs, count, 1), np.float32)
    levels = np.full((count, grid_size), _UNREACHABLE_LEVEL, np.float32)
    for column, problem in enumerate(problems):
        # On this scale, the loss of a residual is its square. The shift keeps float32 precise enough.
        scale = problem.loss.sigma * math.sqrt(2)
        origin = problem.grid[0]
        costs[: len(problem.costs), column, 0] = (problem.costs - origin) / scale
        levels[column, : len(problem.grid)] = (problem.grid - origin) / scale
        penalties[:, column] = problem.loss.penalty
        penalties[list(problem.breaks), column] = -1  # A negative penalty forces a change.
    max_loss = np.float32(OUTLIER_SIGMAS**2 / 2)

    # For each series and level, these describe the best fit so far that ends at that level: how much greater its loss
    # is than that of the best fit of all, and where its last segment starts.
    excess_loss = np.zeros(levels.shape, np.float32)
    segment_start = np.zeros(levels.shape, np.int32)
    last_starts = np.zeros((runs, count), np.int32)
    columns = np.arange(count)
    for run in range(runs):
        # Where it is cheaper, follow the best fit up to here, and pay the penalty for changing to this level.
        np.putmask(segment_start, excess_loss > penalties[run], run)
        np.minimum(excess_loss, penalties[run], out=excess_loss)
        excess_loss += np.minimum((costs[run] - levels) ** 2, max_loss)
        best_level = excess_loss.argmin(axis=1)
        last_starts[run] = segment_start[columns, best_level]
        excess_loss -= excess_loss[columns, best_level, None]
    return last_starts


def _trace_back(last_starts: np.ndarray) -> list[int]:
    """Return the bounds of one series' segments, by following their starts back from its last run."""
    bounds = [len(last_starts)]
    while bounds[-1] > 0:
        bounds.append(int(last_starts[bounds[-1] - 1]))
    return bounds[::-1]
