import csv
import json
import re
import subprocess
import sys

import pytest
from forked import run_module
from support import USERS_MODEL

from rlxbench.backends.devices import DEVICES


def rlxbench(*arguments, cwd):
    return run_module("rlxbench", arguments, cwd=cwd)


def strict(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.mark.slow
def test_what_a_users_file_imports_needs_no_library_for_settings():
    """Workers import that file, perhaps with an interpreter that has only NumPy, SciPy and a framework."""
    code = "import sys; from rlxbench import *; print({'msgspec', 'tomlkit'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
def test_devices_gives_a_reason_for_each_that_is_missing(tmp_path):
    rows = strict(rlxbench("devices", "--json", cwd=tmp_path).stdout)
    assert [row["name"] for row in rows] == list(DEVICES)
    assert all(row["available"] != bool(row["reason"]) for row in rows)
    assert rows[0]["available"]


@pytest.mark.slow
def test_run_prints_json_and_stores_nothing(tmp_path):
    options = ["--device=NumPy", "--policy=f32", "--policy=bf16", "--size=3x4x5", "--json"]
    done = rlxbench("run", "matmul", *options, cwd=tmp_path)
    good, skipped = strict(done.stdout)
    assert done.returncode == 0
    keys = "pattern variant size policy device status reason p50 p95 kernel_p50 gflops gbps error"
    assert set(keys.split()) <= good.keys() & skipped.keys()
    assert (good["status"], good["size"], good["kernel_p50"]) == ("ok", "3x4x5", None)
    assert good["gflops"] == pytest.approx(120 / 1e9 / good["p50"])
    assert (skipped["status"], skipped["p50"]) == ("skipped", None)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_run_writes_csv_and_markdown(tmp_path):
    options = ["run", "optimizer", "--device=numpy", "--variant=sgd", "--size=1000"]
    (row,) = csv.DictReader(rlxbench(*options, "--csv", cwd=tmp_path).stdout.splitlines())
    assert float(row["gbps"]) * float(row["ns_per_element"]) == pytest.approx(20)
    assert "| 1000 | sgd | numpy-cpu | " in rlxbench(*options, "--markdown", cwd=tmp_path).stdout


@pytest.mark.slow
def test_fk_bench_ops_prints_counts_in_place_of_times(tmp_path, monkeypatch):
    monkeypatch.setenv("FK_BENCH_OPS", "1")
    output = rlxbench("run", "--device=numpy,wgpu-cpu", "--size=3x2x4x4", cwd=tmp_path).stdout
    assert re.search(r"per_slice +cannot tell +3\n", output)
    assert re.search(r"chain-fused +- +1\n", output)
    assert "µs" not in output
    assert rlxbench("run", "matmul", cwd=tmp_path).returncode == 2


def test_bench_chooses_among_the_patterns_of_a_file(users_project):
    users_project.write("two.py", USERS_MODEL.partition("class MineSuite")[0].replace("Mine", "One"))
    users_project.replace("two.py", "mypkg.f\n", "mypkg.f\n\nclass Other(One): ...\n")
    assert [row["pattern"] for row in users_project.json("run", "two.py", "--bench=other")] == ["other"]


def test_run_sweeps_the_profile_on_the_working_tree_and_exits_1_on_a_finding(project):
    project.profile(patterns=["matmul", "ffn"], policies=["f32", "f16"])
    project.plant("if out.shape == (8, 64) and out.dtype == 'f2':\n    out *= 2")
    output = project.rlxbench("run", status=1)
    assert output.rpartition("ceilings")[2].count(" toy-cpu  ") == 4  # The tables are also shown before those.
    assert "3 cells in f32, f16 on toy-cpu: checked against an independent reference" in output
    assert "wrong matmul tiny f16 on toy-cpu: the error against float64 is 1" in output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "matmull"], "Did you mean 'matmul'?"),
        (["run", "--device", "cudaa"], "Did you mean 'cuda'?"),
        (["run", "matmul", "--size", "3x4"], "m x k x n"),
        (["run", "--profile", "nowhere.toml"], "no profile file"),
        (["run", "--machine", "../up"], "cannot name a rig"),
        (["run", "fft", "--variant", "relu"], "The choices are: readback, dispatch"),
        (["run", "welch_peaks", "--size", "1x8x1x6"], "only 5 bins"),
        (["run", "matmul", "fft", "--size", "8x8x8"], "A shape of fft is batch x n"),
        (["run", "fft", "--policy", "f16"], "fft has no policy f16"),
        (["run", "--csv", "--json"], "Choose one"),
        (["track"], "no asv.conf.json"),
    ],
)
@pytest.mark.slow
def test_bad_usage_gets_one_message_and_status_2(tmp_path, arguments, words):
    done = rlxbench(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


def test_track_needs_no_set_up_and_then_measures_only_what_is_missing(project):
    (project.home / ".asv-machine.json").unlink()
    project.profile(devices=["toy-cpu", "jax-tpu"], policies=["f32", "bf16"])
    second = project.commit()
    assert "rlxbench serve" in project.rlxbench("track", "--machine=rig")
    assert (project.path / "html" / "index.json").exists()
    before, value = [project.log(commit) for commit in (project.first, second)], project.stored(second)
    assert [len(records) for records in before] == [4, 4]

    project.rlxbench("track")
    assert [project.log(commit) for commit in (project.first, second)] == before

    project.profile(sizes=["tiny", "small"])
    project.rlxbench("track", "HEAD")
    assert [record["size"] for record in project.log(second)[4:]] == ["small"]
    assert project.log(project.first) == before[0]
    assert project.stored(second) == value
    assert project.git("status", "--porcelain") == ""


def test_track_measures_a_device_that_has_come_back(project):
    project.extend("import os\nif os.environ.get('NO_DRIVER'):\n    raise OSError('no driver')")
    commit = project.commit()
    project.profile(devices=["numpy-cpu", "toy-cpu"])
    project.rlxbench("track", "HEAD", NO_DRIVER="1")
    project.rlxbench("track", "HEAD")
    statuses = [(record["device"], record["status"]) for record in project.log(commit)]
    assert statuses == [("numpy-cpu", "ok"), ("toy-cpu", "skipped"), ("toy-cpu", "ok")]


@pytest.mark.parametrize(("spec", "words"), [("nonesuch", "run `git fetch`"), ("HEAD..HEAD", "no commits")])
def test_track_explains_a_bad_range(project, spec, words):
    assert words in project.rlxbench("track", spec, status=2)
