"""Plain asv benchmarks and commands in `run`, `track` and `explain`, and in the log."""

import json

import pytest
from external.test_commands import LINES, PROGRAM, RATE
from external.test_plain import OTHERS, SUITE, package
from support import stored_cells

from rlxbench.workflows.gate.renames import _matched

WORK = "suite.Suite.time_work"
WATCHES_ITS_PARENTS = """
import psutil

def track_asv_processes():
    return sum("asv" in each.cmdline()[1:4] for each in psutil.Process().parents())
"""


@pytest.fixture
def base(project):
    project.write("benchmarks/suite.py", SUITE.replace("rounds = 1", "rounds = 2"))
    project.write("benchmarks/others.py", OTHERS)
    project.write("benchmarks/programs.py", LINES)
    project.write("bench.sh", PROGRAM.format(rate=44.5))
    package(project)
    return project.commit()


def test_run_measures_them_in_the_working_tree_and_stores_nothing(project, base):
    package(project, seconds=3, rate=7)
    rows = {(row["pattern"], row["params"]): row for row in project.json("run")}
    assert (rows[WORK, "2"]["value"], rows[WORK, "2"]["unit"]) == (pytest.approx(3), "seconds")
    assert (rows[WORK, "0"]["status"], rows["others.track_rate", None]["value"]) == ("skipped", 7)
    assert rows[RATE, "'adamw'"]["value"] == 44.5
    assert not project.results.exists()

    assert [row["params"] for row in project.json("run", r"--bench=work\(1")] == ["1"]
    assert "44.5 GB/s" in project.rlxbench("run", "Optimizers")
    assert "Did you mean 'track_rate'?" in project.rlxbench("run", "track_rat", status=2)
    package(project, rate="None")
    assert "TypeError" in project.rlxbench("run", "track_rate", status=1)


def test_track_measures_the_chosen_ones_without_asv_and_the_log_alone_brings_their_file_back(project, base):
    project.write("benchmarks/parents.py", WATCHES_ITS_PARENTS)
    project.rlxbench("track", "--no-publish", r"--bench=work\(2", "--bench=Optimizers")
    assert {name for name, _ in project.values(base)} == {WORK, RATE, "programs.Optimizers.track_us_per_step"}
    project.rlxbench("track", "--no-publish")
    assert "Nothing is missing" in project.rlxbench("track", "--no-publish")
    assert "No benchmark matches nothing" in project.rlxbench("track", "--bench=nothing", status=2)

    values = project.values(base)
    assert (values[WORK, (1,)], values["parents.track_asv_processes", ()]) == (pytest.approx(0.25), 0)
    (record,) = [each for each in project.log(base) if (each["pattern"], each["variant"]) == (WORK, '["2"]')]
    assert (record["figures"], record["unit"]) == ({"value": pytest.approx(1)}, "seconds")
    assert record["statistics"]["value"]["repeat"] == 10  # Two rounds of five samples, as asv takes.
    assert {"python", "os", "cpu"} <= record["environment"].keys()
    project.result_file(base).unlink()
    assert "Nothing is missing" in project.rlxbench("track", "--no-publish")
    assert project.values(base) == values


def test_a_figure_that_only_asv_stored_outlives_an_edit_and_one_that_asv_removes_stays_away(project, base):
    project.asv("run", "--bench=track_rate|peakmem")
    (project.results / f"rig/log/{base}.jsonl").unlink()
    project.replace("benchmarks/others.py", "return mypkg.RATE", "return 2 * mypkg.RATE")
    project.rlxbench("track", "--no-publish", "--bench=others")
    assert project.values(base)["others.track_rate", ()] == 80
    assert sorted(each["figures"]["value"] for each in project.log(base)) == [40, 80]

    project.asv("rm", "-y", "benchmark=others.track_rate")
    project.rlxbench("track", "--no-publish", "--bench=Optimizers")
    names = {name for name, _ in stored_cells(project.result_file(base))}
    assert "others.peakmem_block" in names and "others.track_rate" not in names


def test_asvs_options_reach_a_plain_benchmark(project, base):
    project.write("benchmarks/noisy.py", "def time_speaks():\n    print('a word')")
    options = ["--attribute=repeat=3", "--attribute=number=2", "--record-samples", "--show-stderr", "--profile"]
    assert "a word" in project.asv("run", "--bench=speaks", *options)
    stored = json.loads(project.result_file(base).read_text())
    row = dict(zip(stored["result_columns"], stored["results"]["noisy.time_speaks"], strict=False))
    assert (len(row["samples"][0]), row["stats_repeat"], row["stats_number"]) == (6, [6], [2])
    assert row["profile"] and row["result"] == [pytest.approx(project.log(base)[-1]["figures"]["value"])]


def test_another_os_between_two_runs_is_not_blamed_on_the_commit(project, base):
    package(project, rate=4)
    head = project.commit()
    project.rlxbench("track", "--no-publish", "--bench=track_rate")
    assert project.verdicts("compare", base, head, status=1)["track_rate",]["verdict"] == "worse"
    (record,) = project.log(head)
    record |= {"fingerprint": "other", "environment": record["environment"] | {"os": "Another"}}
    (project.results / f"rig/log/{head}.jsonl").write_text(json.dumps(record) + "\n")
    row = project.verdicts("compare", base, head, status={0, 1})["track_rate",]
    assert row["verdict"] == "unsure" and "Another" in row["reason"]


SLEEPS = "import time\ndef work():\n    time.sleep(0.002)\n"


def test_explain_names_the_line_that_slowed_a_plain_benchmark(project):
    project.write("benchmarks/b.py", "import mypkg\ndef time_work():\n    mypkg.work()\ndef track_one():\n    return 1")
    project.write("src/mypkg.py", SLEEPS)
    project.commit()
    project.write("src/mypkg.py", SLEEPS + "    time.sleep(0.05)\n")
    report = project.json("explain", "HEAD")
    (cell,) = report["cells"]
    assert (cell["pattern"], cell["checked"]) == ("b.time_work", False)
    assert "src/mypkg.py:4" in cell["ops"][0]["where"]
    assert any("b.track_one" in note for note in report["notes"])
    assert "can be profiled" in project.rlxbench("explain", "track_one", status=2)


LEAVES_TRACES = """
import atexit, pathlib

def note(word):
    with open(pathlib.Path.home() / "notes", "a") as notes:
        print(word, file=notes)

class Suite:
    params = ["works", "fails"]
    def setup(self, how): atexit.register(note, f"exit-{how}")
    def teardown(self, how): note(f"teardown-{how}")
    def track_one(self, how): return {"works": 1}[how]
"""


def test_a_benchmark_cleans_up_as_it_does_under_stock_asv_even_if_it_fails(project):
    project.write("benchmarks/b.py", LEAVES_TRACES)
    project.rlxbench("run", status=1)
    notes = (project.home / "notes").read_text().split()
    assert notes == [
        "teardown-works",
        "exit-works",
        "teardown-fails",
        "exit-fails",
    ]


def test_a_deleted_rate_keeps_its_direction_in_the_history(project, base):
    package(project, rate=4)
    head = project.commit()
    project.rlxbench("track", "--no-publish", "--bench=track_rate")
    (project.path / "benchmarks/others.py").unlink()
    project.rlxbench("track", "--no-publish", "--bench=Optimizers")
    assert project.verdicts("compare", base, head, status=1)["track_rate",]["verdict"] == "worse"


def test_a_rate_of_zero_fails_the_gate(project, base):
    package(project, rate=0)
    assert project.verdicts("gate", "track_rate", status=1)["track_rate",]["verdict"] == "failed"


def test_an_edit_that_fails_one_cell_hides_no_other_and_the_old_figures_stay_in_the_log(project):
    project.write("benchmarks/b.py", "def track_p(n):\n    return 1\ntrack_p.params = [1, 2]")
    commit = project.commit()
    project.rlxbench("track", "--no-publish")
    project.replace("benchmarks/b.py", "return 1", "return 10 // (2 - n)")
    project.rlxbench("track", "--no-publish", status=1)
    assert project.values(commit) == {("b.track_p", (1,)): 10, ("b.track_p", (2,)): None}
    assert [each["figures"].get("value") for each in project.log(commit)] == [1, 1, 10, None]


def test_a_new_name_goes_with_the_nearest_of_two_removed_ones_that_share_its_method():
    assert list(_matched({"C.time_run": 3}, {"A.time_run": 1, "B.time_run": 100})) == [("C.time_run", "A.time_run")]
