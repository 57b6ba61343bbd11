"""Everything that a release wrote or accepted still opens, whole.

scripts/release_fixture.py tells the story of the nine commits. Verdicts may improve on the release's, so these tests
hold only values, statuses, and changes of twofold or more.
"""

import json
import math
import re

import pytest
from support import stored_values

import rlxbench

NET = "models.NetSuite.time_net"
SWISH = "models.SwishSuite.time_swish"
PLAIN = "plain.Waiting.time_wait"
# The figures that the cells have now, and did not have in the first release
LATER_BENCHMARKS = {
    "models.NetSuite.track_mean_net",
    "models.NetSuite.track_peak_memory_net",
    "models.NetSuite.track_relative_net",
    "models.SwishSuite.track_relative_swish",
}
# These have no figure here, but a cell that fails is stored as a failure in them too.
LATER_BENCHMARKS_WITHOUT_FIGURES = {
    f"models.NetSuite.track_{key}_net"
    for key in ("compile_time", "kernel_cold", "first_item", "per_item", "sustained", "energy")
}
SMALL = ("numpy-cpu", "f32", "small", "default")
MEDIUM = ("numpy-cpu", "f32", "medium", "default")
RATE = "programs.Program.track_calls_per_s"

of_each_release = pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
with_anchors_and_commands = pytest.mark.parametrize("version", ["0.2.0"])


def log_lines(project):
    paths = project.results.rglob("*.jsonl")
    return {(path.relative_to(project.results), line) for path in paths for line in path.read_text().splitlines()}


def figures_of(values, commit):
    """Return one commit's numbers on the main rig, by benchmark and parameter values."""
    return {key[2:]: value for key, value in values.items() if key[:2] == ("rig", commit) and value is not None}


def series_of(row):
    return row["benchmark"], tuple(row["params"].values())


@of_each_release
def test_the_files_hold_every_status_and_a_rerun(released):
    records = [record for commit in released.commits for record in released.log(commit)]
    assert {record["status"] for record in records} == {"ok", "skipped", "failed", "wrong"}
    assert len({record["run"] for record in released.log(released.commits[3]) if record["pattern"] == "net"}) == 2


@of_each_release
@pytest.mark.parametrize(("base", "head"), [(0, 1), (3, 4), (5, 6)])
def test_compare_shows_every_stored_figure(released, base, head):
    values = stored_values(released.results)
    commits = {"base": released.commits[base], "head": released.commits[head]}
    rows = released.json("compare", *commits.values(), "--machine=rig", status={0, 1})["cells"]
    for side, commit in commits.items():
        shown = {series_of(row): row[side] for row in rows if row[side] is not None}
        expected = figures_of(values, commit)
        assert shown.keys() == expected.keys()
        if commit != released.commits[3]:  # A comparison may pool the two measurements of a rerun.
            assert shown == pytest.approx(expected)


def test_compare_tells_a_wrong_cell_from_one_that_raised(released):
    for commit, words in ((2, "error against float64"), (7, "the batch is too large")):
        report = released.json("compare", *released.commits[commit - 1 : commit + 1], "--machine=rig", status=1)
        (row,) = [row for row in report["cells"] if series_of(row) == (NET, MEDIUM)]
        assert row["head"] is None
        assert words in row["reason"]


@of_each_release
def test_regressions_finds_both_changes_and_honours_the_acknowledgement(released):
    def changes(kind, *series):
        report = released.json("regressions", "--all", status={0, 1})
        assert not report["problems"]
        rows = [row for row in report[kind] if series_of(row) == series]
        return [(row["commit"], row["state"], round(math.log2(row["after"] / row["before"]))) for row in rows]

    assert changes("improvements", SWISH, SMALL) == [(released.commits[5], "improvement", -1)]
    assert changes("regressions", NET, MEDIUM) == [(released.commits[4], "acknowledged", 2)]
    (released.path / "acknowledged.toml").unlink()
    assert changes("regressions", NET, MEDIUM) == [(released.commits[4], "open", 2)]


def test_ack_adds_to_the_file_and_keeps_its_entries(released):
    path = released.path / "acknowledged.toml"
    before = path.read_text()
    (failure,) = {row["group"] for row in released.json("regressions", status=1)["failures"]}
    released.rlxbench("ack", failure, "--reason=Large batches are gone")
    assert path.read_text().startswith(before)
    assert {row["state"] for row in released.json("regressions", "--all", status={0, 1})["failures"]} == {
        "acknowledged"
    }


def test_stock_asv_compares_them(released):
    table = released.asv("compare", *released.commits[3:5], "--machine=rig")
    marks = {name: mark for mark, name in re.findall(r"^\| (.) .*\| ([\w.]+)", table, re.MULTILINE)}
    assert marks[NET] == "+"
    assert {SWISH, PLAIN} <= marks.keys()


@of_each_release
@pytest.mark.parametrize("module", ["rlxbench", "asv"])
def test_publishing_draws_every_stored_figure_and_changes_none(released, module):
    values = stored_values(released.results)
    lines = log_lines(released)
    released.run(module, "publish")
    assert stored_values(released.results) == values
    assert log_lines(released) == lines
    assert (released.path / "html/rlxbench/index.html").exists()
    for rig in ("rig", "laptop"):
        drawn = []
        for path in released.path.glob(f"html/graphs/**/machine-{rig}/**/*.*.json"):
            for _, point in json.loads(path.read_text()):
                drawn += point if isinstance(point, list) else [point]
        expected = [value for key, value in values.items() if key[0] == rig]
        assert sorted(filter(None, drawn)) == pytest.approx(sorted(filter(None, expected)))


@of_each_release
def test_sync_takes_the_whole_results_branch(clone):
    clone.rlxbench("sync", "--no-push")
    received = stored_values(clone.results), log_lines(clone)
    clone.results.rename(clone.path / "received")
    clone.unpack_results()
    assert received == (stored_values(clone.results), log_lines(clone))


def test_sync_adds_to_the_branch_and_loses_nothing_on_either_side(released):
    values = stored_values(released.results)
    lines = log_lines(released)
    tip = released.git("-C", released.origin, "rev-parse", "rlxbench-results")
    released.skip_following_up()
    new = released.commit()
    released.rlxbench("track", "HEAD", "--no-publish", "--machine=laptop", status=1)
    released.rlxbench("sync")
    released.git("-C", released.origin, "merge-base", "--is-ancestor", tip, "rlxbench-results")

    released.results.rename(released.path / "sent")
    released.rlxbench("sync", "--no-push")
    after = stored_values(released.results)
    assert after["laptop", new, NET, SMALL] > 0
    assert lines <= log_lines(released)
    assert values.keys() <= after.keys()
    # `track` measures the laptop's last commit again if this machine differs from the one that made the files.
    changed = {key[:2] for key in values if after[key] != values[key]}
    assert changed <= {("laptop", released.commits[1])}


def test_track_finds_nothing_left_to_do(released):
    released.adopt_results()
    values = stored_values(released.results)
    lines = log_lines(released)
    released.rlxbench("track", "ALL", "--no-publish", status={0, 1})
    after = stored_values(released.results)
    assert lines <= log_lines(released)
    assert after.keys() >= values.keys()
    added_keys = after.keys() - values.keys()
    assert {key[2] for key in added_keys if after[key] is not None} <= LATER_BENCHMARKS
    assert {key[2] for key in added_keys} <= LATER_BENCHMARKS | LATER_BENCHMARKS_WITHOUT_FIGURES
    # The newest commit is measured again if this machine differs from the one that made the files.
    newest = released.commits[-1]
    assert {key[:2] for key in after if after[key] != values.get(key)} <= {("rig", newest)}
    # Another harness may try the skipped cells again, but none that had a figure or failed.
    added = [json.loads(line) for path, line in log_lines(released) - lines if path.parent.name == "log"]
    assert {record["status"] for record in added if record["commit"] != newest} <= {"skipped"}


@pytest.mark.parametrize(
    "command", [["rlxbench", "track", "HEAD~4", "--no-publish"], ["asv", "run", "HEAD~4^!", "--bench=swish.*large"]]
)
def test_a_new_cell_joins_a_stored_commit_and_displaces_no_figure(released, command):
    released.adopt_results()
    commit = released.commits[4]
    before = figures_of(stored_values(released.results), commit)
    released.replace("profiles/nightly.toml", 'sizes = ["small"]', 'sizes = ["small", "large"]')
    released.run(*command, status={0, 1} if command[0] == "rlxbench" else 0)
    after = figures_of(stored_values(released.results), commit)
    assert after[SWISH, ("numpy-cpu", "f32", "large", "default")] > 0
    assert before.items() <= after.items()


def test_a_new_commit_continues_every_series(released):
    released.adopt_results()
    last = released.commits[-1]
    new = released.commit()
    released.rlxbench("track", "HEAD", "--no-publish", status=1)
    values = stored_values(released.results)
    added = {(benchmark, SMALL) for benchmark in LATER_BENCHMARKS}
    assert figures_of(values, new).keys() == figures_of(values, last).keys() | added
    rows = released.json("compare", last, new, status={0, 1})["cells"]
    assert {series_of(row) for row in rows if row["change"] is not None} == figures_of(values, last).keys()


def test_the_profile_and_the_rigs_choose_the_same_cells(released):
    keys = ("pattern", "variant", "size", "policy", "device", "status")
    rows = released.json("run", status=1)
    excluded = [row for row in rows if row["size"] == "large"]
    assert ["a call takes seconds" in row["reason"] for row in excluded] == [True, True]
    rows = [row for row in rows if row not in excluded]
    logged = released.log(released.commits[-1])
    assert {tuple(row[key] for key in keys) for row in rows} == {
        tuple(record[key] for key in keys) for record in logged
    }


def test_the_users_benchmark_file_runs_from_python(released, monkeypatch):
    monkeypatch.chdir(released.path)
    outcomes = rlxbench.run("benchmarks/models.py", device="numpy", policy="f32", size="small", machine="rig")
    assert {outcome.cell.pattern: outcome.status for outcome in outcomes} == {"net": "ok", "swish": "ok"}
    assert {outcome.environment["threads"] for outcome in outcomes} == {"1"}


@with_anchors_and_commands
def test_ratios_commands_and_the_explanation_are_read(released):
    report = released.json("regressions", "--all", status={0, 1})
    slowed = {row["benchmark"]: row for row in report["regressions"] if row["commit"] == released.commits[4]}
    assert (slowed[NET]["anchored"], slowed[RATE]["anchored"]) == (True, True)
    assert slowed[RATE]["change"] == pytest.approx(2)
    (explanation,) = report["explanations"]
    assert explanation["group"] == slowed[NET]["group"]
    assert "mypkg.py" in explanation["ops"][0]["where"]


@with_anchors_and_commands
def test_a_new_commit_continues_the_anchors_the_plain_benchmarks_and_the_commands(released):
    released.adopt_results()
    values = stored_values(released.results)
    last = released.commits[-1]
    new = released.commit()
    released.rlxbench("track", "HEAD", "--no-publish", status=1)
    after = stored_values(released.results)
    assert after.keys() >= values.keys()
    assert figures_of(after, new).keys() == figures_of(values, last).keys()

    def anchors(commit):
        anchored = [record for record in released.log(commit) if record["anchor"]]
        return {(record["pattern"], record["size"]): record["anchor"]["commit"] for record in anchored}

    assert anchors(new) == anchors(last)
    assert {("net", "small"), (PLAIN, ""), (RATE, "")} <= anchors(new).keys()
    rows = released.json("compare", last, new, status=1)["cells"]
    assert [row["verdict"] for row in rows if row["benchmark"].startswith("programs.")] == ["same"] * 4
