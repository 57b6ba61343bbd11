import codecs
import json
import math
import subprocess

import numpy as np
import pytest
from histories import H200_SLOWED, NoRepository, commit, noisy, rlxbench, unpack_h200, write

from rlxbench.analysis.history.review import review
from rlxbench.core.errors import UsageError
from rlxbench.project.git.repository import Repository
from rlxbench.report.regressions import as_json
from rlxbench.workflows.track.narrowing import middle_of_widest_gap
from rlxbench.workflows.track.order import coarse_to_fine


def found(folder):
    return as_json(review(folder, NoRepository(folder), folder))


def changes(folder, levels, name="time_a", noise=0.01, **options):
    report = found(write(folder, {name: noisy(levels, noise)}, **options))
    return report["regressions"], report["improvements"]


def test_a_step_is_found_at_its_commit_in_the_right_direction_for_its_unit(tmp_path):
    (step,), none = changes(tmp_path / "time", [1] * 20 + [1.1] * 20)
    assert (step["commit"], step["kind"], step["state"], none) == (commit(20), "step", "open", [])
    assert step["change"] == pytest.approx(0.1, abs=0.02)
    assert changes(tmp_path / "rise", [1] * 20 + [1.1] * 20, "track_gflops_a")[0] == []
    (fall,), _ = changes(tmp_path / "fall", [100] * 20 + [50] * 20, "track_gflops_a")
    assert (fall["change"], fall["after"]) == pytest.approx((1, 50), rel=0.03)


def test_a_slow_drift_is_one_finding(tmp_path):
    (drift,), none = changes(tmp_path, np.linspace(1, 1.2, 100))
    assert (drift["kind"], none) == ("drift", [])
    assert drift["change"] == pytest.approx(0.2, abs=0.03)


def test_a_jump_on_the_newest_run_is_unconfirmed_until_the_next_agrees(tmp_path):
    for runs, state in ((1, "unconfirmed"), (2, "open")):
        (jump,), _ = changes(tmp_path, [1] * 30 + [1.3] * runs)
        assert (jump["commit"], jump["state"], jump["confirmed"]) == (commit(30), state, runs == 2)


def test_a_short_history_shows_a_large_step(tmp_path):
    assert [step["commit"] for step in changes(tmp_path, [1, 1, 3, 3])[0]] == [commit(2)]


def test_a_smaller_shift_does_not_hide_a_large_step_in_a_short_history(tmp_path):
    steps, _ = changes(tmp_path, [163, 157, 147, 144, 221, 264, 422, 392, 406, 467], noise=0)
    assert (commit(6), "open") in [(step["commit"], step["state"]) for step in steps]


def test_a_stray_run_is_nothing_and_a_recovery_is_told(tmp_path):
    assert changes(tmp_path, [1] * 20 + [2] + [1] * 20) == ([], [])
    (step,), _ = changes(tmp_path, [1] * 15 + [1.2] * 11 + [1] * 15)
    assert step["state"] == "recovered"


def test_heavy_tailed_noise_raises_few_alarms(tmp_path):
    values = np.exp(0.03 * np.random.default_rng(0).standard_t(3, (200, 100)))
    report = found(write(tmp_path, {f"time_{i}": own.tolist() for i, own in enumerate(values)}))
    confirmed = [row["confirmed"] for row in report["regressions"] + report["improvements"]]
    assert confirmed.count(True) <= 0.3 * values.size / 1000
    assert confirmed.count(False) <= 2 * 0.015 * len(values)  # the chance of a jump, each way


def test_one_cause_is_one_finding_whose_range_the_rigs_narrow(tmp_path):
    for rig, runs in (("mac", range(0, 90, 3)), ("box", range(2, 90, 4))):
        levels = [1.3 if run >= 47 else 1 for run in runs]
        write(tmp_path, {"time_a": noisy(levels), "time_b": noisy(levels, seed=1)}, rig, runs=runs)
    rows = found(tmp_path)["regressions"]
    assert len(rows) == 4
    assert {(row["group"], *row["range"]) for row in rows} == {(commit(48)[:8], commit(46), commit(48))}


def test_an_upgrade_is_reported_as_that(tmp_path):
    assert changes(tmp_path, [1] * 20 + [1.5] * 9, facts=lambda run: {"torch": str(11 + (run >= 20))}) == ([], [])
    assert found(tmp_path)["environment_changes"][0]["reason"] == "torch 11 → 12"


def test_what_has_gone_missing(tmp_path):
    write(tmp_path, {"time_a": [1] * 9, "time_b": [1] * 8 + [math.nan], "time_c": [1] * 5 + [...] * 4})
    write(tmp_path, {"time_a": [1] * 6}, "old", version=lambda run: str(run > 3))
    report = found(tmp_path)
    assert {(row["benchmark"], row["commit"]) for row in report["vanished"]} == {
        ("time_b", commit(7)),
        ("time_c", commit(4)),
    }
    assert report["quiet"] == [{"machine": "old", "commit": commit(5), "behind": 3}]
    assert [(row["machine"], row["runs"]) for row in report["hidden"]] == [("old", 4)]


@pytest.mark.slow
def test_odd_values_and_damaged_files_leave_the_rest_readable(tmp_path):
    folder = tmp_path / "my results"
    odd = [math.nan, math.inf, None, 0, -1, "text", [1], 1e308]
    series = {"time_a": odd + noisy([1] * 11 + [2] * 11), "track_b": [0] * 15 + [-3] * 15, "track_c": [0] * 30}
    write(folder, series, "a rig")
    damaged = {"cut": b'{"version": 2, "res', "deep": b"[" * 10**6, "list": b"[]", "bytes": b"\xff\xfe\x00"}
    for name, data in damaged.items():
        (folder / "a rig" / f"{name}-env.json").write_bytes(data)
    with (folder / "a rig" / "huge-env.json").open("wb") as file:
        file.truncate(65 << 20)
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    output = rlxbench(tmp_path, "regressions", "--results", "my results", "--json", status=1)[0]
    report = json.loads(output, parse_constant=pytest.fail)
    assert [row["commit"] for row in report["regressions"]] == [commit(19)]
    assert all(f"{name}-env.json" in str(report["problems"]) for name in (*damaged, "huge"))
    assert "limit of 32 levels" in output and "limit of 64 MiB" in output
    assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_format_1(tmp_path):
    (tmp_path / "rig").mkdir()
    for run, value in enumerate(noisy([1] * 10 + [2] * 10)):
        rows = {"time_a": value, "time_b": {"params": [["1", "2"]], "result": [1, value]}, "time_c": None}
        data = {"version": 1, "commit_hash": commit(run), "date": 1000 + run, "params": {}, "results": rows}
        (tmp_path / "rig" / f"{run}-env.json").write_text(json.dumps(data))
    rows = found(tmp_path)["regressions"]
    assert sorted((row["benchmark"], *row["params"].values()) for row in rows) == [("time_a",), ("time_b", "2")]


@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")])
@pytest.mark.slow
def test_an_acknowledged_slowdown_passes_and_a_further_one_fails(tmp_path, mark, encoding):
    levels, options = [1] * 15 + [1.2] * 15, ("--results", "results")
    write(tmp_path / "results", {"time_a": noisy(levels)})
    (tmp_path / "acknowledged.toml").write_bytes(mark + (start := "# Ours\r\nVersion = 1\r\n").encode(encoding))
    assert commit(15)[:8] in rlxbench(tmp_path, "regressions", *options, status=1)[0]
    rlxbench(tmp_path, "ack", commit(15)[:6], "--reason", 'a "safer" \\ sum [red]', *options)
    assert (tmp_path / "acknowledged.toml").read_bytes().startswith(start.encode())
    assert 'accepted: a "safer" \\ sum [red]' in rlxbench(tmp_path, "regressions", *options)[0]
    write(tmp_path / "results", {"time_a": noisy(levels + [1.4] * 5)})
    assert review(tmp_path / "results", NoRepository(tmp_path), tmp_path).fails


def test_an_acknowledged_drift_fails_again_as_it_goes_on(tmp_path):
    levels = np.linspace(1, 1.4, 100)
    first = review(write(tmp_path / "r", {"time_a": noisy(levels[:50])}), NoRepository(tmp_path), tmp_path)
    first.acknowledgements.add(first.findings[0], "expected")
    assert not review(tmp_path / "r", NoRepository(tmp_path), tmp_path).fails
    assert review(write(tmp_path / "r", {"time_a": noisy(levels)}), NoRepository(tmp_path), tmp_path).fails


def test_a_slip_in_the_acknowledgements_names_its_key(tmp_path):
    write(tmp_path, {"time_a": [1, 1]})
    (tmp_path / "acknowledged.toml").write_text('version = 1\n[[accepted]]\nreson = "x"\n')
    with pytest.raises(UsageError, match=r"at accepted\.reson \(entry 1\).*Did you mean 'reason'"):
        found(tmp_path)


def test_backfilling_goes_coarse_to_fine_and_resumes():
    commits = list("abcdefghi")
    order = coarse_to_fine(commits, ())
    assert "".join(order) == "aiecgbdfh"
    assert coarse_to_fine(commits, order[:4])[:5] == order[4:]


@pytest.mark.parametrize("runs", [1, 3, 20])
def test_taking_out_shared_noise_hides_no_broad_regression(tmp_path, runs):
    weather = np.array(noisy([1] * (40 - runs) + [1.3] * runs, 0.03))
    report = found(write(tmp_path, {f"time_{i}": noisy(weather, 0.005, seed=i + 1) for i in range(40)}))
    assert sum(row["commit"] == commit(40 - runs) for row in report["regressions"]) == 40


def test_a_fix_is_seen_after_an_upgrade_and_a_backfill(tmp_path):
    def torch(run):
        return 12 if run >= 70 or run % 2 else 11

    levels = [(1.3 if 40 <= run < 85 else 1) * (1.1 if torch(run) == 12 else 1) for run in range(100)]
    steps, _ = changes(tmp_path, levels, facts=lambda run: {"torch": torch(run)})
    assert [(step["state"], step["group"]) for step in steps] == [("recovered", commit(40)[:8])]


def test_a_rollback_blames_no_other_commit(tmp_path):
    levels = [(1.3 if run >= 45 else 1) * (1.1 if 30 <= run < 60 else 1) for run in range(90)]
    steps, none = changes(tmp_path, levels, facts=lambda run: {"torch": 11 + (30 <= run < 60)})
    assert ({(step["state"], step["group"]) for step in steps}, none) == ({("open", commit(45)[:8])}, [])
    (rollback,) = found(tmp_path)["environment_changes"]
    assert (rollback["commit"], rollback["reason"]) == (commit(60), "torch 12 → 11")


def test_on_an_h200_only_the_cells_that_changed_are_found(tmp_path):
    findings = review(unpack_h200(tmp_path)[0], NoRepository(tmp_path), tmp_path).findings
    assert {own.id: {member.change.series_id.subject for member in own.members} for own in findings} == H200_SLOWED
    assert {own.state for own in findings} == {"open"}


def test_in_a_short_history_the_change_is_placed_at_the_largest_move(tmp_path):
    _, (faster,) = changes(tmp_path, [1.15, 0.763, 0.663, 0.206, 0.133, 0.057], noise=0)
    assert faster["commit"] == commit(3)


@pytest.mark.parametrize("prefix", ["time", "track_p95"])
def test_each_series_own_step_lies_in_its_findings_range(tmp_path, prefix):
    series = {f"s.time_{i}": noisy([1] * 9 + [1.5] * 11, seed=i) for i in range(5)}
    rows = found(write(tmp_path, series | {f"s.{prefix}_0": noisy([1] * 8 + [3] * 12)}))["regressions"]
    assert {(row["commit"], *row["range"][-1:]) for row in rows if row["change"] < 1} == {(commit(9), commit(9))}
    (early,) = [row for row in rows if row["change"] > 1]
    order = list(map(commit, range(20)))
    assert early["commit"] == commit(8) and order.index(early["range"][0]) < 8 <= order.index(early["range"][1])


def test_nearly_all_series_of_a_broad_small_slowdown_are_one_finding(tmp_path):
    series = {f"s.time_{i}": noisy([1] * 30 + [1.06] * 30, 0.015, seed=i) for i in range(40)}
    rows = found(write(tmp_path, series))["regressions"]
    assert sum((row["commit"], row["state"]) == (commit(30), "open") for row in rows) >= 38
    assert len({row["group"] for row in rows if row["commit"] == commit(30)}) == 1


@pytest.mark.parametrize("run", [14, 15])
def test_a_series_that_rose_over_two_runs_joins_its_workloads_finding_at_either(tmp_path, run):
    others = {f"s.time_{i}": noisy([1] * run + [1.2] * (30 - run), seed=i) for i in range(3)}
    rows = found(write(tmp_path, others | {"s.track_kernel_time_0": [1] * 14 + [1.1] + [1.21] * 15}))["regressions"]
    assert [row["commit"] for row in rows] == [commit(run)] * 4
    assert len({row["group"] for row in rows}) == 1


@pytest.mark.slow
def test_a_shallow_clone_says_that_it_goes_by_dates(tmp_path):
    for command in ("init -q full", "-C full commit -q --allow-empty -m a", "-C full commit -q --allow-empty -m b"):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True)
    subprocess.run(["git", "clone", "-q", "--depth=1", (tmp_path / "full").as_uri(), "cut"], cwd=tmp_path, check=True)

    def notes(folder):
        write(folder, {"time_a": [1, 1]})
        return as_json(review(folder, Repository(folder), folder))["notes"]

    assert not notes(tmp_path / "full")
    assert "shallow, so the runs are ordered by their dates" in notes(tmp_path / "cut")[0]


def test_a_rate_whose_operation_count_fell_is_no_regression(tmp_path):
    times = noisy([1] * 15 + [0.3] * 15)
    rates = [(100 if run < 15 else 1) / time for run, time in enumerate(times)]
    report = found(write(tmp_path, {"m.M.time_m": times, "m.M.track_gflops_m": rates}))
    assert (report["regressions"], [row["benchmark"] for row in report["improvements"]]) == ([], ["m.M.time_m"])


@pytest.mark.slow
def test_a_failing_cell_is_open_until_it_is_fixed_acknowledged_or_no_longer_run(tmp_path):
    def run(values, *command, status=0):
        write(tmp_path / "results", {"time_a": values, "time_b": [1] * len(values)})
        return rlxbench(tmp_path, *(command or ["regressions"]), "--results=results", status=status)[0]

    failing = [1] * 5 + [None] * 2
    report = json.loads(run(failing, "regressions", "--json", status=1))
    (row,) = report["failures"]
    assert (row["commit"], row["state"], row["range"]) == (commit(5), "open", [commit(4), commit(5)])
    assert report["regressions"] == [] and len(report["vanished"]) == 1
    run(failing, "ack", row["group"], "--reason=a driver's fault")
    assert "Failing: time_a, on rig" in run(failing)
    run([*failing, 1])
    run([*failing, 1, None], status=1)
    run([*failing, 1, None, math.nan], status=1)
    run([*failing, 1, None, ..., ..., ...])
    assert "fail and have never had a figure: time_a." in run([None] * 12)


@pytest.mark.parametrize("key", ["after", "commit"])
def test_an_acknowledgement_with_an_unknown_commit_accepts_nothing_and_is_named(tmp_path, key):
    write(tmp_path, {"time_a": noisy([1] * 10 + [1.2] * 20)})
    ends = {"after": commit(5), "commit": commit(25), key: "0123abcd"}
    lines = [f'{name} = "{value}"' for name, value in ends.items()]
    text = "\n".join(["[[accepted]]", *lines, 'reason = "x"', "[accepted.changes]", '"rig: time_a()" = 0.3'])
    (tmp_path / "acknowledged.toml").write_text(text)
    report = found(tmp_path)
    assert [row["state"] for row in report["regressions"]] == ["open"]
    assert "accepts nothing, as 0123abcd is not in this history" in report["notes"][0]
    (tmp_path / "acknowledged.toml").write_text(text.replace("0123abcd", commit(9 if key == "after" else 10)))
    assert [row["state"] for row in found(tmp_path)["regressions"]] == ["acknowledged"]


@pytest.mark.parametrize("start", [[1], [1, 1], [10] * 10 + [1] * 3])
@pytest.mark.parametrize("runs", [2, 4, 5, 30])
def test_a_large_slowdown_after_a_few_runs_does_not_fade(tmp_path, start, runs):
    (step,), _ = changes(tmp_path, start + [10] * runs)
    assert step["commit"] == commit(len(start))
    assert step["state"] == "open" or len(start) > 2  # That series has been to the other level and back.


def test_a_slowdown_soon_after_an_upgrade_is_not_blamed_on_it(tmp_path):
    (step,), _ = changes(tmp_path, [1] * 12 + [3] * 20, facts=lambda run: {"torch": 11 + (run >= 10)})
    assert (step["commit"], step["state"]) == (commit(12), "open")


def test_the_level_before_a_jump_in_a_short_history_leaves_out_the_runs_after_it(tmp_path):
    results = write(tmp_path, {"time_a": [17, 32, 32, 26, 58, 49, 39]})
    found = review(results, NoRepository(tmp_path), tmp_path).survey
    ((change,), (series,)) = found.changes, found.fitted_series
    assert series.values_at(series.fit.fitted) == pytest.approx([change.before] * 4 + [change.after] * 3)


def test_narrowing_keeps_away_from_a_commit_that_another_host_has_begun():
    assert middle_of_widest_gap("abcdefgh", set("abcdefgh")) == "e"
    assert middle_of_widest_gap("abcdefgh", set("abcdfgh")) == "c"
    assert middle_of_widest_gap("abcdefgh", set()) is None
