"""Which findings lead, which rigs count as stopped, and how a change is worded."""

import json
import time

import pytest
from histories import NoRepository, commit, noisy, rlxbench, write

from rlxbench.analysis.history.review import review
from rlxbench.report.numbers import describe_change, describe_interval
from rlxbench.report.regressions import describe_where


def reviewed(folder):
    return review(folder, NoRepository(folder), folder)


def step(at, factor, runs=40):
    return noisy([1] * at + [factor] * (runs - at), 0.002)


def test_findings_go_by_size_whatever_the_benchmarks_prefix(tmp_path):
    write(tmp_path, {"a.time_a": step(10, 1.05), "b.timeraw_b": step(20, 4), "c.peakmem_c": step(30, 1.5)})
    assert [finding.lead.series_id.benchmark[0] for finding in reviewed(tmp_path).findings] == ["b", "c", "a"]


def test_what_is_open_on_a_live_rig_leads_and_its_fix_counts_for_a_stopped_one(tmp_path):
    fixed = noisy([1] * 10 + [300] * 20 + [1] * 10, 0.002)
    write(tmp_path, {"a.time_fixed": fixed, "b.time_small": step(33, 1.1)}, "live")
    write(tmp_path, {"a.time_fixed": fixed[:25], "c.time_unwatched": step(15, 5, runs=25)}, "stopped")
    found = reviewed(tmp_path)
    leads = [(finding.lead.series_id.benchmark, finding.state) for finding in found.findings]
    assert leads[:3] == [("b.time_small", "open"), ("c.time_unwatched", "open"), ("a.time_fixed", "recovered")]
    assert describe_where(found.findings[1], found).endswith(f"stopped has not measured it since {commit(24)[:8]}")


def test_a_failure_in_an_environment_that_the_rig_has_left_comes_last(tmp_path):
    write(tmp_path, {"time_old": [1, 1, 1, None]})
    for path in tmp_path.glob("rig/*-env.json"):
        path.with_stem(path.stem.replace("env", "old")).write_text(path.read_text().replace('"env"', '"old"'))
    write(tmp_path, {"time_new": step(20, 1.1)})
    assert [finding.lead.series_id.benchmark for finding in reviewed(tmp_path).findings] == ["time_new", "time_old"]


def test_a_level_between_runs_that_disagree_is_marked_as_derived(tmp_path):
    write(tmp_path, {"time_a": [*noisy([1] * 20, 0.3), 78, 39, 80, 40], "time_b": step(10, 3, runs=24)})
    assert [finding.lead.is_derived for finding in reviewed(tmp_path).findings] == [True, False]


def test_a_rig_that_has_just_backfilled_old_commits_is_not_quiet(tmp_path):
    write(tmp_path, {"time_a": [1] * 20}, "ahead")
    write(tmp_path, {"time_a": [1] * 5}, "behind")
    assert [quiet.rig for quiet in reviewed(tmp_path).quiet] == ["behind"]
    path = tmp_path / "behind" / f"{commit(0)[:8]}-env.json"
    stored = json.loads(path.read_text())
    stored["results"]["time_a"][-1] = round(1000 * time.time())
    path.write_text(json.dumps(stored))
    assert reviewed(tmp_path).quiet == []


@pytest.mark.slow
def test_a_placeholder_is_no_reason_and_a_second_ack_replaces_the_first(tmp_path):
    write(tmp_path / "results", {"time_a": step(10, 2), "time_b": step(30, 2)})
    file = tmp_path / "acknowledged.toml"

    def ack(run, reason, status=0):
        return rlxbench(tmp_path, "ack", commit(run)[:8], "--results=results", f"--reason={reason}", status=status)

    for placeholder in ("…", "...", "TEXT"):
        assert "is no reason" in ack(10, placeholder, status=2)[1] and not file.exists()
    ack(10, "a slip")
    ack(30, "another matter")
    before = f"# Ours\n{file.read_text()}".replace("reason", "Reason")
    file.write_text(before)
    ack(10, "it is exact now")
    assert file.read_text() == before.replace("a slip", "it is exact now")


@pytest.mark.parametrize(
    ("change", "unit", "text"),
    [
        (0.999, "seconds", "+99.9 %"),
        (1.3, "seconds", "2.3× slower"),
        (76.15, "ms", "77× slower"),
        (3, "tokens/s", "4.0× slower"),
        (-0.75, "GFLOP/s", "4.0× faster"),
        (3, "bytes", "4.0× larger"),
        (-0.5, "launches", "2.0× lower"),
        (-1, "launches", "-100.0 %"),
    ],
)
def test_a_large_change_is_a_factor(change, unit, text):
    assert describe_change(change, unit) == text


def test_an_interval_of_large_changes_has_one_form():
    assert describe_interval((0.9, 1.5)) == "1.9× to 2.5× slower"
    assert describe_interval((-0.6, -0.2)) == "1.2× to 2.5× faster"
    assert describe_interval((-0.1, 1.5)) == "-10.0 % to 2.5× slower"
