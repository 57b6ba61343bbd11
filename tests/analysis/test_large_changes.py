"""A large slowdown is never passed over, for all the noise of a short history, a busy rig or a stalling anchor."""

from dataclasses import replace

import pytest
from anchors.test_judging import history
from histories import NoRepository, commit, noisy, write
from model_histories import figures, review_of

from rlxbench.analysis.acknowledged_file import AcceptedEntry, append_entry
from rlxbench.analysis.history.review import review
from rlxbench.core.units import is_rate


def found(reviewed):
    return [(finding.state, finding.lead.commit) for finding in reviewed.findings if finding.lead.change > 0]


@pytest.mark.parametrize(
    "times",
    [
        [1, 1, 1, 10],
        [1, 1, 1, 4, 4, 4],
        [1, 1.3, 1, 4, 4.4, 4],
        [1.25, 1, 1.1, 4, 5, 4.1],
        [1, 1.02, 1.4, 4, 4, 4],
    ],
)
def test_a_step_of_several_times_is_open_however_few_and_noisy_the_runs(tmp_path, times):
    results = write(tmp_path, {"time_a": times, "time_b": noisy([1] * len(times))})
    assert found(review(results, NoRepository(tmp_path), tmp_path)) == [("open", commit(3))]


def test_a_series_with_two_speeds_is_not_blamed_for_being_at_its_slower_one(tmp_path):
    results = write(tmp_path, {"time_a": noisy([1, 1, 3, 1, 1, 1, 3, 1, 1, 3, 1, 1, 1, 3])})
    assert not review(results, NoRepository(tmp_path), tmp_path).fails


@pytest.mark.parametrize("disturbed", [range(3, 6), range(3), range(6)])
def test_a_lasting_step_in_disturbed_runs_is_listed_for_track_to_settle(tmp_path, disturbed):
    records = [{"figures": figures(time)} for time in noisy([1, 1, 1, 4, 4, 4])]
    for run in disturbed:
        records[run]["disturbed"] = "the CPU was busy"
    assert found(review_of(tmp_path, records)) == [("unconfirmed", commit(3))]


def test_an_anchors_one_stall_does_not_explain_a_mean_that_rose_for_good(tmp_path):
    records = history([1] * 14)
    for fields in records[12:]:
        fields["figures"] |= {"mean": 0.93, "throughput": 123 / 0.93}
    anchor = records[12]["anchor"]
    records[12]["anchor"] = replace(anchor, figures={**anchor.figures, "mean": 0.02})
    assert found(review_of(tmp_path, records)) == [("open", commit(12))]


@pytest.mark.parametrize(("p95", "state"), [(2.25, "acknowledged"), (4, "open")])
def test_an_accepted_slowdowns_p95_may_wander(tmp_path, p95, state):
    medians = noisy([1] * 12 + [2] * 12)
    records = [{"figures": {"p50": p50, "p95": p50 * (p95 / 2 if run >= 12 else 1)}} for run, p50 in enumerate(medians)]
    key = "rig: models.Suite.{}_decoder(torch-cuda, f32, small, default)"
    changes = {key.format("time"): 1.0, key.format("track_p95"): 1.0}
    append_entry(tmp_path / "acknowledged.toml", AcceptedEntry(commit=commit(12), reason="x", changes=changes))
    assert found(review_of(tmp_path, records)) == [(state, commit(12))]


def test_a_count_that_falls_to_zero_has_improved_by_all_of_it(tmp_path):
    records = [{"figures": {"p50": 1, "launches": launches}} for launches in [6] * 8 + [0] * 8]
    (finding,) = review_of(tmp_path, records).findings
    assert (finding.state, finding.lead.change) == ("improvement", pytest.approx(-1))


def test_which_units_are_better_when_higher():
    rates = ["GB/s", "req/min", "tokens per second", "it/ms", "GFLOPS", "TOPS", "fps", "QPS", "Mbps", "kHz"]
    others = ["ms/step", "seconds", "ps", "FLOPs", "ops", "steps", "bytes/token", "s/min", ""]
    assert [unit for unit in rates + others if is_rate(unit)] == rates
