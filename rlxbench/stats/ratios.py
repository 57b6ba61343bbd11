"""Finding a step in a cell's ratio to its anchor, and deciding when a run needs more pairs.

Most runs have one pair of workers, the *first look*. A run whose first look is far from its neighbours gets more pairs
at once. A stored run is therefore either near its neighbours or rests on several pairs, and needs no later run to
confirm it.

A step is the difference between the levels on its two sides. Each level is the mean of the nearest runs that agree,
weighted by the inverse of their variances. The difference is judged by Welch's t-test, with the Welch–Satterthwaite
degrees of freedom, and a Bonferroni correction for the number of cells.

Every number here is a natural logarithm of a ratio, or a difference between two.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rlxbench.core.series import NoiseClass
from rlxbench.core.verdict import CONFIDENCE, LEAST_CHANGE, SUSPECT_FROM, Estimate
from rlxbench.stats.noise import USUAL_SIGMA, t_quantile
from rlxbench.stats.robust import MAD_TO_SIGMA, robust_sigma
from rlxbench.stats.sequential import trimmed_mean

# These were chosen by hand, and the manual states them.
PAIRS_TO_DISMISS = 3  # the fewest whose median can pass over a stray first look
PAIRS_TO_CONFIRM = 5
MOST_PAIRS = 12
_LEAST_SUSPECT_CHANGE = math.log(1.04)  # A run that is nearer than this to its neighbours needs no more pairs.
_ALWAYS_SUSPECT_CHANGE = math.log(1.07)  # One that is further than this does, however noisy the cell is.

# These were chosen by hand too.
_SUSPECT_SIGMAS = 3.0
_ALPHA = 0.005  # for all of a rig's cells together. It is small, because a run is tested again after every pair.
_LEVEL_RUNS = 8
_AGREEMENT_SIGMAS = 3.0  # A run that is further than this from a level is not part of it.
_RUN_SIGMA = 0.005  # the error that more pairs do not remove, such as that from where a commit's code lies in memory
_ANCHOR_SIGMA = 0.01  # how far a commit's ratio to itself may seem to be from 1
_PRIOR_SAMPLES = 4  # the weight of the rig's typical noise in a cell's, and of a cell's in a run's
_MIN_SAMPLES_TO_POOL = 20
_FIRST_LOOK_DEGREES = 8  # A lone pair has tails at least as heavy as Student's t with these degrees of freedom.
_VAGUE_ERROR = 0.1
_RULING_OUT_ERRORS = 3.0  # the standard errors by which a first look must lie short of a change, to rule that out
_MIN_SHARE_AT_STEP = 2 / 3  # of a step that must lie between its two nearest runs, for their commit to be blamed

_MEDIAN_OVER_MEAN_ERROR = math.sqrt(math.pi / 2)  # of the two standard errors, for normal noise


@dataclass(frozen=True)
class RatioRun:
    """One commit's ratios to the anchor."""

    pairs: Sequence[float]  # the first look, and then any further pairs
    exact: float | None = None  # the true ratio, which is known if the commit is the anchor itself

    @property
    def has_more_than_its_figure(self) -> bool:
        """Whether it says anything that the run's stored ratio does not."""
        return len(self.pairs) > 1 or self.exact is not None

    @property
    def is_firm(self) -> bool:
        """Whether the run is known to be no outlier."""
        return self.exact is not None or len(self.pairs) >= PAIRS_TO_CONFIRM

    @property
    def is_vague(self) -> bool:
        """Whether its pairs disagree so much that its figure says nothing, as on a very busy rig."""
        return len(self.pairs) > 1 and trimmed_mean(np.array(self.pairs)).standard_error > _VAGUE_ERROR


class Uncertain(NamedTuple):
    """An estimated quantity, with its variance and the degrees of freedom of that variance."""

    value: float
    variance: float
    degrees: float


class PairNoise(NamedTuple):
    """The standard deviation of one pair of a cell."""

    sigma: float
    degrees: float


class Expectation(NamedTuple):
    """Where a run's figure lies if nothing has changed."""

    level: float
    tolerance: float

    def is_left_by(self, figure: float) -> bool:
        return abs(figure - self.level) >= self.tolerance


def centre(pairs: Sequence[float]) -> float:
    """Return the figure of a run: the trimmed mean of its pairs, or their median if they are too few to trim."""
    return trimmed_mean(np.array(pairs)).mean if len(pairs) >= PAIRS_TO_CONFIRM else statistics.median(pairs)


def pair_noises(cells: Sequence[Sequence[RatioRun]]) -> list[PairNoise]:
    """Return the noise of each of a rig's cells, given its runs in order. A cell with few runs leans on the rig's."""
    samples = [_noise_samples(runs) for runs in cells]
    pooled = [size for sizes in samples for size in sizes]
    typical = USUAL_SIGMA[NoiseClass.RATIO]
    if len(pooled) >= _MIN_SAMPLES_TO_POOL:
        typical = max(MAD_TO_SIGMA * statistics.median(pooled), _RUN_SIGMA)
    noises = []
    for sizes in samples:
        own = MAD_TO_SIGMA * statistics.median(sizes) if sizes else typical
        degrees = len(sizes) + _PRIOR_SAMPLES
        sigma = math.sqrt((len(sizes) * own**2 + _PRIOR_SAMPLES * typical**2) / degrees)
        noises.append(PairNoise(sigma, degrees + _PRIOR_SAMPLES))
    return noises


def _noise_samples(runs: Sequence[RatioRun]) -> list[float]:
    """Return sizes that are distributed like one pair's error. Few hold a real step, as a step gets more pairs."""
    differences = [later - earlier for run in runs for earlier, later in pairwise(run.pairs)]
    for earlier, later in pairwise(runs):
        if len(earlier.pairs) == len(later.pairs) == 1 and later.exact is None and earlier.exact is None:
            differences.append(later.pairs[0] - earlier.pairs[0])
    from_exact = [run.pairs[0] - run.exact for run in runs if run.exact is not None]
    return [*(abs(difference) / math.sqrt(2) for difference in differences), *map(abs, from_exact)]


def level_of(nearest_first: Iterable[RatioRun], noise: PairNoise) -> Uncertain:
    """Return the level of the first run, and of the next few for as long as they agree with it."""
    estimates = (_estimate_of(run, noise) for run in nearest_first)
    level = next(estimates)
    for _, estimate in zip(range(_LEVEL_RUNS - 1), estimates, strict=False):
        total_variance = level.variance + estimate.variance
        if abs(estimate.value - level.value) > _AGREEMENT_SIGMAS * math.sqrt(total_variance):
            break
        value = (level.value * estimate.variance + estimate.value * level.variance) / total_variance
        level = Uncertain(value, level.variance * estimate.variance / total_variance, max(level.degrees, noise.degrees))
    return level


def _estimate_of(run: RatioRun, noise: PairNoise) -> Uncertain:
    """Return one run's figure. Several pairs show their own noise, which a busy rig makes larger than usual."""
    count = len(run.pairs)
    if run.exact is not None:
        return Uncertain(run.exact, _ANCHOR_SIGMA**2, noise.degrees)
    if count == 1:
        return Uncertain(run.pairs[0], noise.sigma**2 + _RUN_SIGMA**2, min(noise.degrees, _FIRST_LOOK_DEGREES))
    own = trimmed_mean(np.array(run.pairs))
    degrees = own.degrees_of_freedom + _PRIOR_SAMPLES
    variance = (own.degrees_of_freedom * own.standard_error**2 + _PRIOR_SAMPLES * noise.sigma**2 / count) / degrees
    return Uncertain(centre(run.pairs), max(variance, own.standard_error**2) + _RUN_SIGMA**2, degrees)


def estimate_step(before: Sequence[RatioRun], after: Sequence[RatioRun], noise: PairNoise, cells: int) -> Estimate:
    """Return the change from the runs `before` to those `after`. Each side has its nearest run first."""
    old = level_of(before, noise)
    new = level_of(after, noise)
    variance = old.variance + new.variance
    degrees = round(variance**2 / (old.variance**2 / old.degrees + new.variance**2 / new.degrees))
    standard_error = math.sqrt(variance)
    step = new.value - old.value
    between_nearest = _estimate_of(after[0], noise).value - _estimate_of(before[0], noise).value
    is_beyond_noise = abs(step) > t_quantile(degrees, _ALPHA / cells) * standard_error
    is_significant = is_beyond_noise and between_nearest / step >= _MIN_SHARE_AT_STEP
    half_width = t_quantile(degrees, (1 - CONFIDENCE) / 2) * standard_error
    # The nearest run may have been a small step of its own, so the interval is widened to hold the change from it.
    low = min(step - half_width, between_nearest)
    high = max(step + half_width, between_nearest)
    return Estimate(step, low, high, is_significant)


def is_clear_step(estimate: Estimate) -> bool:
    """Return whether a step is significant, and large enough to count."""
    return estimate.is_significant and abs(estimate.change) >= math.log1p(LEAST_CHANGE)


def confirmed_steps(runs: Sequence[RatioRun], noise: PairNoise, cells: int) -> list[int]:
    """Return the position of each run at which further pairs have shown a step."""
    steps = []
    for at in range(1, len(runs)):
        if runs[at - 1].is_firm or runs[at].is_firm:
            before = runs[max(at - _LEVEL_RUNS, 0) : at][::-1]
            if is_clear_step(estimate_step(before, runs[at : at + _LEVEL_RUNS], noise, cells)):
                steps.append(at)
    return steps


def expectation(neighbours: Sequence[RatioRun], noise: PairNoise, pairs: int = 1) -> Expectation:
    """Return where a run of that many pairs lies if it is like its neighbours, which come nearest first."""
    level = level_of(neighbours, noise)
    usual_distance = _SUSPECT_SIGMAS * math.sqrt(noise.sigma**2 / pairs + level.variance)
    return Expectation(level.value, min(max(usual_distance, _LEAST_SUSPECT_CHANGE), _ALWAYS_SUSPECT_CHANGE))


def rules_out_a_change(turns: Sequence[float], level: float) -> bool:
    """Return whether the median of a pair's turns is near that level, and precise enough to rule out a large change.

    Being near is not enough. A pair that stopped as soon as its noise took it near the level would hide real changes.
    """
    if len(turns) < 2:
        return False
    median = statistics.median(turns)
    standard_error = _MEDIAN_OVER_MEAN_ERROR * robust_sigma(np.array(turns) - median) / math.sqrt(len(turns))
    distance = abs(median - level)
    furthest = distance + _RULING_OUT_ERRORS * standard_error
    return distance < _LEAST_SUSPECT_CHANGE and furthest < math.log1p(SUSPECT_FROM)


def needs_more_pairs(pairs: Sequence[float], neighbours: Sequence[RatioRun], noise: PairNoise, cells: int) -> bool:
    """Return whether a run's pairs so far leave open if it is at the level of its neighbours, nearest first."""
    count = len(pairs)
    if count >= MOST_PAIRS:
        return False
    if 1 < count < PAIRS_TO_DISMISS:
        return True
    if not expectation(neighbours, noise, count).is_left_by(centre(pairs)):
        return False
    if count < PAIRS_TO_CONFIRM:
        return True
    step = estimate_step(neighbours, [RatioRun(pairs)], noise, cells)
    # Pairs whose interval still holds zero are too scattered for a few more to settle it.
    return not step.is_significant and (step.low > 0 or step.high < 0)
