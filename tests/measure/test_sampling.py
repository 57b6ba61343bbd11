import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlxbench.measure.sampling import median_interval, sample, thin, warm_up
from rlxbench.project.settings.profile import Budget

BUDGET = Budget(min_seconds=0.1, max_seconds=2, precision=0.01)


class Program:
    """Each call takes the next of some durations, on a clock that only they advance."""

    def __init__(self, durations):
        self.durations, self.now = iter(durations), 0.0

    def block(self, seconds):
        times = [next(self.durations)]
        while sum(times) < seconds:
            times.append(next(self.durations))
        self.now += sum(times)
        return times


def noisy(seconds, spread):
    return seconds * np.random.default_rng(0).lognormal(0, spread, 100_000)


def test_a_steady_program_stops_at_the_least_time():
    program = Program(noisy(1e-3, 0.01))
    assert np.median(sample(program.block, BUDGET)) == pytest.approx(1e-3, rel=0.01)
    assert 0.1 <= program.now < 0.11


def test_a_noisy_program_is_sampled_until_the_interval_is_narrow():
    program = Program(noisy(1e-3, 0.1))
    low, high = median_interval(sample(program.block, BUDGET))
    assert 0.3 < program.now < 2
    assert high - low <= 2.1e-5


def test_a_wild_program_stops_at_the_budget():
    program = Program(noisy(1e-3, 1))
    sample(program.block, BUDGET)
    assert 2 <= program.now < 2.1


def test_a_slow_program_still_gets_more_than_ten_samples():
    assert len(sample(Program(itertools.repeat(5.0)).block, BUDGET)) == 11


def test_warming_up_lasts_while_the_program_speeds_up():
    program = Program(itertools.chain(np.geomspace(2e-2, 1e-3, 40), itertools.repeat(1e-3)))
    warm_up(program.block, BUDGET)
    assert next(program.durations) == 1e-3
    assert program.now < 0.35


def test_the_interval_holds_the_true_median_95_times_in_100():
    rng = np.random.default_rng(0)
    for n in (11, 40, 301):
        intervals = [median_interval(rng.lognormal(0, 1, n)) for _ in range(1000)]
        assert 0.94 <= np.mean([low <= 1 <= high for low, high in intervals]) < 1


@given(st.integers(5, 3000))
def test_thinning_keeps_real_samples_and_the_median(half):
    times = noisy(1, 1)[: 2 * half + 1]
    kept = thin(times)
    assert len(kept) == min(101, len(times))
    assert set(kept) <= set(times)
    assert np.median(kept) == np.median(times)
