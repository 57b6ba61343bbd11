"""A series whose meaning has changed, as the peak memory of a model did when it came to include the weights."""

import json

import pytest
from histories import NoRepository, commit
from model_histories import by_first_release, compare_last_two, figures, measurement, review_of, verdicts, write_logs
from support import stored_values

from rlxbench.report.regressions import notes_on
from rlxbench.store.asv_files.staging import Staging
from rlxbench.store.rig_folder import RigFolder

OLD = by_first_release()
NEW = {"figures": figures(peak_memory=9 * 10**6)}
OLD_ON_A_CPU = {"figures": {"p50": 0.01}, "series_versions": {}}


@pytest.mark.parametrize(("history", "older"), [([OLD, NEW], 0), ([NEW, OLD], 1), ([NEW, OLD_ON_A_CPU], 1)])
def test_two_versions_are_not_compared_and_the_other_series_are(tmp_path, history, older):
    comparison = compare_last_two(tmp_path, history)
    assert (verdicts(comparison)["peak_memory"], verdicts(comparison)["p50"]) == ("incomparable", "same")
    assert comparison.conclusion == "passed"
    assert any("peak memory" in note and f"asv run {commit(older)[:8]}^!" in note for note in comparison.notes)


@pytest.mark.parametrize(
    ("history", "split"),
    [
        ([OLD] * 6 + [NEW] * 6, f"starts again after {commit(5)[:8]}"),
        ([NEW] * 3 + [OLD] * 5 + [NEW] * 4, f"leaves out some runs up to {commit(7)[:8]}"),
    ],
    ids=["in order", "interleaved"],
)
def test_only_that_series_splits_and_no_commit_is_blamed(tmp_path, history, split):
    review = review_of(tmp_path, history)
    assert not review.findings
    assert {hidden.series_id.series.key for hidden in review.hidden} == {"peak_memory", "gflops"}
    assert split in notes_on(review)[-1] and "version 1 → 2" in notes_on(review)[-1]


def test_a_series_has_not_vanished_where_its_older_version_never_had_a_figure(tmp_path):
    assert not review_of(tmp_path, [NEW] * 3 + [OLD_ON_A_CPU] * 3).vanished


def test_a_rise_within_one_version_is_still_found(tmp_path):
    more = {"figures": figures(peak_memory=12 * 10**6)}
    (finding,) = review_of(tmp_path, [OLD] * 3 + [NEW] * 5 + [more] * 4).findings
    assert (finding.id, finding.lead.before) == (commit(8)[:8], pytest.approx(9 * 10**6))


def test_a_figure_that_another_version_has_replaced_is_not_compared(tmp_path):
    before_upgrade = {"fingerprint": "a", "environment": {"torch": "1"}}
    after_upgrade = {"fingerprint": "b", "environment": {"torch": "2"}}
    RigFolder(tmp_path / "rig").append(commit(0), measurement(commit=commit(0), **OLD, **before_upgrade))
    comparison = compare_last_two(tmp_path, [NEW | after_upgrade, NEW | before_upgrade])
    assert verdicts(comparison)["peak_memory"] == "same"


def test_asvs_site_is_drawn_from_one_version_of_each_series(tmp_path):
    results = write_logs(tmp_path / "results", [NEW, OLD, NEW])
    Staging(results, NoRepository(tmp_path), [], tmp_path / "staged").finish([])
    staged = {(run, benchmark) for _, run, benchmark, _ in stored_values(tmp_path / "staged")}
    assert [run for run in range(3) if (commit(run), "models.Suite.track_peak_memory_decoder") in staged] == [0, 2]
    assert (commit(1), "models.Suite.time_decoder") in staged


def test_stock_asv_blames_no_commit(users_project):
    project = users_project
    commits = [project.commit() for _ in range(6)]
    write_logs(project.results, [OLD] * 3 + [NEW] * 3, commits.__getitem__)
    RigFolder(project.results / "rig").write_machine({"machine": "rig"})

    table = project.asv("compare", "--no-stats", commits[2], commits[3])
    (row,) = [line for line in table.splitlines() if "track_peak_memory" in line]
    assert row.startswith("| x ")
    project.asv("publish")
    assert json.loads((project.path / "html/regressions.json").read_text())["regressions"] == []
    assert "<entry>" not in (project.path / "html/regressions.xml").read_text()
