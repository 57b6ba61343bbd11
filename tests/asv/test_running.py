import json
import math
import statistics
from itertools import pairwise

import pytest
from support import GFLOPS, ROOT, TIME, ProtocolProject

from rlxbench.core.units import is_rate
from rlxbench.patterns.built_in import PATTERNS


def test_todays_harness_judges_a_commit_that_has_another(protocol_project):
    """Only the entry point comes from the commit: its own timing loop, references and limits are never used."""
    project = protocol_project
    for module in (ROOT / "rlxbench").rglob("*.py"):
        if module.name not in ("__init__.py", "_entry.py"):
            project.write(project.code / module.relative_to(ROOT), "raise SystemExit('the commit judged itself')")
    project.plant("time.sleep(0.002)")
    slow = project.commit()
    project.plant("out = out * 2")
    wrong = project.commit()

    project.asv("run", f"{project.first}..HEAD", status=2)
    assert project.stored(slow) > 0.002
    assert project.stored(slow, GFLOPS) * project.stored(slow) == pytest.approx(2 * 8 * 64 * 64 / 1e9)
    assert project.log(wrong)[0]["status"] == "wrong"


def test_no_skip_failure_or_quick_run_replaces_a_stored_value(project):
    project.extend("import os\nif os.environ.get('NO_DRIVER'):\n    raise OSError('no driver')")
    project.first = project.commit()
    project.asv("run")
    value = project.stored(project.first)
    assert "no driver" in project.asv("run", NO_DRIVER="1")
    project.asv("run", NO_DRIVER="1", RLX_REQUIRE_DEVICE="1", status=2)
    assert "1 ok" in project.asv("run", "--quick")
    assert "1 ok" in project.asv("run", "--dry-run")
    # asv hides PYTHONPATH, and so the project's device, from a benchmark process.
    assert "1 ok" in project.asv("run", "--python=same", ASV_PYTHONPATH=project.env["PYTHONPATH"])
    assert project.stored(project.first) == value
    assert [record["status"] for record in project.log(project.first)] == ["ok", "skipped", "failed"]


def test_spawn_works_and_each_round_is_a_new_measurement(project):
    project.asv("run", "--launch-method=spawn", "--bench=time_", "--attribute=rounds=2", "--record-samples")
    first, second, pooled = (record["figures"]["p50"] for record in project.log(project.first))
    samples = project.stored(project.first, column="samples")
    assert (samples[50], samples[151]) == (first, second)
    assert project.stored(project.first) == pooled == pytest.approx(statistics.median(samples), rel=1e-4)


@pytest.mark.slow
def test_a_commit_that_does_not_build_or_predates_the_entry_point(tmp_path):
    project = ProtocolProject(tmp_path, builds_wheels=True)
    (project.path / project.source).unlink()
    ancient = project.commit()
    project.undo()
    project.break_build()
    unbuildable = project.commit()
    project.undo()
    good = project.commit()
    project.asv("run", f"{project.first}..HEAD", status=2)
    assert math.isnan(project.stored(ancient))
    assert "no entry point" in project.log(ancient)[0]["reason"]
    assert project.stored(unbuildable) is None
    assert math.isnan(project.stored(unbuildable, size="large"))  # not selected, so not failed
    assert project.log(unbuildable)[0]["reason"] == "the commit does not build"
    assert project.stored(good) > 0
    assert "n/a" in project.asv("compare", ancient, good)


def test_the_profile_comes_from_rigs_toml_and_a_slip_in_it_is_explained(project):
    (project.path / "rigs.toml").write_text('[rigs.rig]\nprofile = "../test.toml"\nthreads = 1')
    project.asv("run", RLXBENCH_PROFILE="")
    (record,) = project.log(project.first)
    assert (record["profile"], record["environment"]["threads"]) == ("test", "1")
    output = project.asv("run", RLXBENCH_PROFILE="qiuck", status=1)
    assert "Did you mean 'quick'?" in output
    assert "Traceback" not in output


def test_plain_asv_benchmarks_run_beside_ours_and_rm_still_removes(project):
    (project.path / "benchmarks" / "plain.py").write_text("def time_sum():\n    sum(range(100))")
    project.asv("run")
    assert json.loads(project.result_file(project.first).read_text())["results"]["plain.time_sum"][0][0] > 0
    project.asv("rm", "-y", f"benchmark={TIME}")
    assert TIME not in json.loads(project.result_file(project.first).read_text())["results"]


def test_two_runs_in_one_checkout_never_overlap_and_both_are_stored(project, tmp_path):
    calls = tmp_path / "calls"
    project.plant(
        f"""
        start = time.time()
        time.sleep(0.01)
        with open({str(calls)!r}, "a") as file:
            print(start, time.time(), os.getpid(), file=file)
        """
    )
    commit = project.commit()
    project.profile(patterns=["matmul", "matmul_gelu", "ffn", "attention"], sizes=["tiny", "small"])
    runs = [project.start("asv", "run", f"--bench={size}") for size in ("tiny", "small")]
    for run in runs:
        assert "4 ok" in run.communicate(timeout=200)[0]
    spans = sorted(tuple(map(float, line.split())) for line in calls.read_text().splitlines())
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))
    assert sum(earlier[2] != later[2] for earlier, later in pairwise(spans)) > 1, "the runs did not contend"
    assert project.stored(commit, size="tiny") > 0
    assert project.stored(commit, size="small") > 0


@pytest.mark.parametrize("options", [[], ["--interleave-rounds"]])
def test_no_later_round_clears_a_wrong_result(project, tmp_path, options):
    project.plant(
        f"""
        if not hasattr(self, "is_first"):
            self.is_first = not os.path.exists({str(tmp_path / "ran")!r})
            open({str(tmp_path / "ran")!r}, "w").close()
        out = out * (2 if self.is_first else 1)
        """
    )
    commit = project.commit()
    project.asv("run", "--attribute=rounds=2", *options, status=2)
    assert project.stored(commit) is None


def test_a_measurement_reaches_the_series_that_were_not_selected_and_matrix_variables_the_worker(project):
    project.plant("out = out * float(os.environ['GAIN']) * float(os.environ.get('FAULT', 1))")
    project.replace("asv.conf.json", '"repo"', '"matrix": {"env_nobuild": {"GAIN": "1"}}, "repo"')
    commit = project.commit()
    project.asv("run", "--bench=time_matmul")
    assert project.stored(commit, GFLOPS) == project.log(commit)[0]["figures"]["gflops"]
    project.asv("run", "--bench=time_matmul", FAULT="2", status=2)
    assert project.stored(commit, GFLOPS) is None


def test_a_damaged_result_file_is_kept_aside_and_measured_again(project):
    project.asv("run")
    project.result_file(project.first).write_text('{"commit_ha')
    assert "is not valid JSON" in project.rlxbench("track")
    assert project.stored(project.first) > 0
    assert [path.read_text() for path in project.path.glob("results/rig/*.damaged")] == ['{"commit_ha']


@pytest.mark.parametrize("option", ["--profile", "--cpu-affinity=0"])
def test_options_that_cannot_reach_a_worker_are_refused(project, option):
    assert "worker" in project.asv("run", option, status=1)


def test_each_pattern_has_its_class_and_stores_its_own_series(project):
    patterns = ["optimizer", "autodiff", "nth_order"]
    project.profile(patterns=patterns, devices="numpy", sizes="small", variants=["sgd", "relu", "default"])
    project.asv("run")
    index = json.loads((project.path / "results" / "benchmarks.json").read_text())
    assert {about["rlxbench"]["pattern"] for name, about in index.items() if name != "version"} == PATTERNS.keys()
    stored = json.loads(project.result_file(project.first).read_text())["results"]
    for name, is_better_higher in {
        "kernels.Optimizer.track_gbps_optimizer": True,
        "kernels.Optimizer.track_ns_per_element_optimizer": False,
        "kernels.Autodiff.track_overhead_autodiff": False,
        "kernels.NthOrder.track_first_call_nth_order": False,
    }.items():
        assert sum(value > 0 for value in stored[name][0]) == 1
        assert is_rate(index[name]["unit"]) == is_better_higher
