"""The statistics that rlxbench computes itself, for speed, agree with NumPy's and SciPy's."""

import itertools

import numpy as np
import pytest
import scipy.stats

from rlxbench.stats.change_points.partition import Loss, best_partitions
from rlxbench.stats.noise import t_quantile
from rlxbench.stats.paired import signed_rank_p_value, trimmed_mean
from rlxbench.stats.robust import median, robust_sigma

COUNTS = [2, 5, 6, 13, 40]


def heavy_tailed(count):
    return 0.05 + 0.1 * np.random.default_rng(count).standard_t(3, count)


@pytest.mark.parametrize(("degrees", "alpha"), [(1, 0.025), (2.4, 0.015), (63, 1e-7)])
def test_the_t_quantile_is_scipys(degrees, alpha):
    assert t_quantile(degrees, alpha) == pytest.approx(scipy.stats.t.isf(alpha, degrees))


@pytest.mark.parametrize("count", COUNTS)
def test_the_median_and_the_robust_sigma_are_numpys_and_scipys(count):
    values = heavy_tailed(count)
    assert median(values) == np.median(values)
    expected = scipy.stats.median_abs_deviation(values, scale="normal")
    assert robust_sigma(values - median(values)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("count", COUNTS)
def test_the_trimmed_mean_is_scipys(count):
    changes = heavy_tailed(count)
    assert trimmed_mean(changes).mean == pytest.approx(scipy.stats.trim_mean(changes, 0.2))


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("sign", [1, -1])
def test_the_signed_rank_test_is_scipys(count, sign):
    changes = sign * heavy_tailed(count)
    results = [scipy.stats.wilcoxon(changes, alternative=side, method="exact") for side in ("less", "greater")]
    assert signed_rank_p_value(changes) == pytest.approx(min(result.pvalue for result in results))


@pytest.mark.parametrize("seed", range(5))
def test_the_partition_is_as_good_as_the_best_of_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    costs = np.repeat([0, 0.1, -0.06], 3) + 0.02 * rng.standard_t(3, 9)
    loss = Loss(sigma=0.02, penalty=2)
    levels = np.arange(-60, 60) * loss.sigma / 3  # These are the levels that the partition may use.
    segment_loss = {
        (start, end): min(loss.total(costs[start:end] - level) for level in levels)
        for start, end in itertools.combinations(range(10), 2)
    }

    def total(bounds):
        return sum(segment_loss[segment] + loss.penalty for segment in itertools.pairwise(bounds))

    every_partition = [[0, *inner, 9] for count in range(9) for inner in itertools.combinations(range(1, 9), count)]
    (found,) = best_partitions([costs], [loss], [[]])
    assert total(found) == pytest.approx(min(map(total, every_partition)))
