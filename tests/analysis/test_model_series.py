"""The series that a model has beside its median time: the mean, the throughput and the times that may be absent."""

import pytest
from histories import NoRepository, commit
from model_histories import (
    CATALOG,
    by_first_release,
    compare_last_two,
    figures,
    measurement,
    review_of,
    runs,
    verdicts,
    write_logs,
)

from rlxbench.analysis.compare.stored_comparison import compare_stored
from rlxbench.core.cell import Status
from rlxbench.core.errors import UsageError
from rlxbench.core.series import KERNEL_COLD, THROUGHPUT, NoiseClass
from rlxbench.project.settings.rigs import Rig
from rlxbench.store.asv_files.index import Index
from rlxbench.store.series_id import SeriesId
from rlxbench.workflows.bisect_finding import _change_to_measure

STEADY = [0.01] * 12


@pytest.mark.parametrize("earlier_runs", [1, 4, 11])
def test_stalls_that_leave_the_median_as_it_was_are_worse(tmp_path, earlier_runs):
    comparison = compare_last_two(tmp_path, runs(STEADY[: earlier_runs + 1], [1] * earlier_runs + [2.6]))
    assert verdicts(comparison)["mean"] == verdicts(comparison)["throughput"] == "worse"
    (group,) = comparison.groups
    assert group.lead.series_id.series.key == "mean"


def test_stalls_are_one_open_finding_at_their_commit(tmp_path):
    (finding,) = review_of(tmp_path, runs(STEADY, [1] * 9 + [2.6] * 3)).findings
    assert (finding.state, finding.id, finding.until - finding.since) == ("open", commit(9)[:8], 1)
    mean, throughput = (member.change for member in finding.members)
    assert (mean.series_id.series.key, throughput.series_id.unit) == ("mean", "tokens/s")
    assert throughput.change == mean.change
    assert throughput.after == pytest.approx(123 / mean.after, rel=0.02)


def test_a_plain_slowdown_is_shown_once_by_its_median(tmp_path):
    history = runs([0.01] * 9 + [0.02] * 3)
    (finding,) = review_of(tmp_path / "whole", history).findings
    (group,) = compare_last_two(tmp_path / "to the step", history[:10]).groups
    assert finding.lead.series_id.series.key == group.lead.series_id.series.key == "p50"
    assert {member.change.series_id.series.key for member in finding.members} >= {"mean", "throughput"}


def test_the_noise_of_a_mean_leaves_no_suspect(tmp_path):
    history = [{"figures": figures(0.01 + run * 1e-6, 0.011 + run % 2 * 0.001)} for run in range(26)]
    comparison = compare_last_two(tmp_path, history)
    assert (verdicts(comparison)["mean"], comparison.conclusion) == ("unsure", "passed")


def test_another_count_of_items_is_no_slowdown(tmp_path):
    history = runs(STEADY)
    for run in history[8:]:
        run["figures"]["throughput"] /= 4
    assert not review_of(tmp_path / "whole", history).findings
    assert verdicts(compare_last_two(tmp_path / "to the step", history[:9]))["throughput"] == "incomparable"


def test_a_series_of_a_cell_has_the_models_unit_and_its_own_noise_class():
    cell = measurement().cell
    assert SeriesId.of_cell(CATALOG, cell, THROUGHPUT).unit == "tokens/s"
    assert SeriesId.of_cell(CATALOG, cell, KERNEL_COLD).noise_class is NoiseClass.COLD_DEVICE


def test_a_plain_benchmark_is_not_taken_for_a_models_mean():
    assert SeriesId.of("training.track_mean_loss", (), {}).series is None


def test_a_commit_that_stops_compiling_loses_nothing(tmp_path):
    comparison = compare_last_two(tmp_path, runs(STEADY[:7], compile_time=20) + runs(STEADY[:1]))
    assert not comparison.fails
    assert "On rig, only BASE has the compile time of decoder small f32 on torch-cuda." in comparison.notes


def test_a_device_clock_that_stops_is_still_lost(tmp_path):
    comparison = compare_last_two(tmp_path, runs(STEADY[:1], kernel_p50=0.001, kernel_cold=0.002) + runs(STEADY[:1]))
    assert [key for key, verdict in verdicts(comparison).items() if verdict == "lost"] == ["kernel_p50"]


def test_a_device_clock_that_stops_is_not_said_to_be_a_skipped_cell(tmp_path):
    (vanished,) = review_of(tmp_path, runs(STEADY[:3], kernel_p50=0.001) + runs(STEADY[:2])).vanished
    assert (
        vanished.reason.startswith("it has no device clock, as when a call waits for the device") and vanished.ended_by
    )


def test_a_mended_failure_does_not_stay_open_in_a_compile_time_that_has_stopped(tmp_path):
    history = [*runs(STEADY[:3], compile_time=20), {"status": Status.FAILED}, *runs(STEADY[:2])]
    review = review_of(tmp_path, history)
    assert not review.findings and not review.vanished


def test_the_first_release_loses_none_of_the_later_series(tmp_path):
    today = {"figures": figures(compile_time=20, kernel_cold=0.002), "series_versions": {}}
    write_logs(tmp_path, [today, by_first_release()])
    # That release also writes an index without them.
    later = ("mean", "throughput", "compile_time", "kernel_cold")
    index = Index.read(tmp_path).benchmarks
    Index({name: entry for name, entry in index.items() if entry["rlxbench"]["series"] not in later}).write(tmp_path)
    comparison = compare_stored(tmp_path, NoRepository(tmp_path), [commit(0), commit(1)])
    assert comparison.conclusion == "passed"


def test_bisect_names_the_benchmark_to_search_if_the_gate_cannot_measure_the_series(tmp_path):
    (finding,) = review_of(tmp_path, runs(STEADY[:8], compile_time=2) + runs(STEADY[:8], compile_time=20)).findings
    with pytest.raises(UsageError, match=r"`asv find` on models\.Suite\.track_compile_time_decoder"):
        _change_to_measure(finding, CATALOG, Rig("rig"))
