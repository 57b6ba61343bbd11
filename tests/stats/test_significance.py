"""Both error rates of `regressions`, on seeded noise. studies/simulate.py measures them more closely."""

import math
import runpy

import numpy as np
import pytest
from histories import NoRepository, noisy, write
from support import ROOT

from rlxbench.analysis.history.review import review

SIMULATE = runpy.run_path(str(ROOT / "studies" / "simulate.py"))


@pytest.mark.parametrize(
    "noise",
    ["Gaussian", "autocorrelated, 0.8", "all 2× slower in half their runs", "all 2× slower in a tenth of their runs"],
)
@pytest.mark.slow
def test_among_3000_series_only_the_planted_steps_are_opened(noise):
    rng = np.random.default_rng(0)
    flat = SIMULATE["NOISES"][noise](rng, 2800, 60)
    planted = rng.normal(0, 0.02, (200, 60))
    for row in planted:
        row[rng.integers(8, 53) :] += math.log(1.1)
    opened = SIMULATE["opened"](np.vstack([planted, flat]))
    assert np.mean(opened[:200]) >= 19 / 20
    assert not any(opened[200:])


def test_a_series_with_two_speeds_needs_a_longer_streak():
    rng = np.random.default_rng(0)
    costs = rng.normal(0, 0.02, (100, 60))
    costs[:2, -4:] += math.log(2)
    costs[1, 3:50:4] += math.log(2)
    assert SIMULATE["opened"](costs)[:2] == [True, False]


@pytest.mark.parametrize(("seed", "series"), [(114, 1302), (119, 2676), (128, 2875)])
def test_a_faint_drift_is_not_vouched_for_by_medians_that_fall_on_different_speeds(seed, series):
    costs = SIMULATE["NOISES"]["all 2× slower in half their runs"](np.random.default_rng(seed), 3000, 60)
    assert not any(SIMULATE["opened"](costs[series : series + 20]))


def test_a_weak_slowdown_is_shown_and_fails_only_in_a_small_history(tmp_path):
    def states(others):
        flat = {f"time_{i}": noisy([1] * 30, 0.02, seed=i + 1) for i in range(others)}
        write(tmp_path, flat | {"time_a": noisy([1] * 25 + [1.055] * 5, 0.02)})
        findings = review(tmp_path, NoRepository(tmp_path), tmp_path).findings
        return [m.state for own in findings for m in own.members if m.change.series_id.benchmark == "time_a"]

    assert (states(0), states(500)) == (["open"], ["unconfirmed"])
