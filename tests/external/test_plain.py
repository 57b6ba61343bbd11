"""Plain asv benchmarks in the gate, in `bisect` and beside anchors."""

import pytest

# Time is what the package says, so that no test depends on the machine. `timer` is asv's own attribute for that.
PACKAGE = """
SECONDS = {seconds}
RATE = {rate}
MEGABYTES = {megabytes}
SIZES = {sizes}
"""
SUITE = """
import fcntl, os
import mypkg  # Discovery needs the commit's package.

clock = [0.0]


def is_locked(kind):
    with open(f"{os.environ['RLXBENCH_LOCK_DIR']}/rlxbench-{kind}.lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True


class Suite:
    params = [mypkg.SIZES]
    param_names = ["n"]
    rounds = 1
    warmup_time = 0.001

    def timer(self):
        return clock[0]

    def setup_cache(self):
        assert is_locked("cpu")
        return mypkg.SECONDS

    def setup(self, seconds, n):
        if n == 0:
            raise NotImplementedError
        self.seconds = seconds if n == 2 else 0.25

    def time_work(self, seconds, n):
        assert is_locked("cpu") and is_locked("gpu")
        clock[0] += self.seconds * float(os.environ.get("SLOWNESS", 1))
"""
OTHERS = """
import mypkg

def track_rate():
    return mypkg.RATE
track_rate.unit = "GB/s"

def peakmem_block():
    return b"x" * (mypkg.MEGABYTES << 20)
"""


def package(project, seconds=1, rate=40, megabytes=20, sizes=(0, 1, 2)):
    """The package is under src/, where only a built commit can supply it."""
    project.write("src/mypkg.py", PACKAGE.format(seconds=seconds, rate=rate, megabytes=megabytes, sizes=list(sizes)))


@pytest.fixture
def base(project):
    project.write("benchmarks/suite.py", SUITE)
    package(project)
    return project.commit()


def test_the_gate_judges_times_rates_and_peaks_of_memory(project, base):
    project.write("benchmarks/others.py", OTHERS)
    package(project, seconds=1.5, rate=20, megabytes=40, sizes=(2, 0, 1, 3))
    rows = project.verdicts("gate", status=1)
    assert {key: row["verdict"] for key, row in rows.items()} == {
        ("time_work", "1"): "same",
        ("time_work", "2"): "worse",
        ("time_work", "3"): "new",
        ("track_rate",): "worse",
        ("peakmem_block",): "worse",
    }
    assert rows["time_work", "1"]["pairs"] == 3
    assert rows["time_work", "2"]["change"] == pytest.approx(0.5)
    assert (rows["track_rate",]["head"], rows["track_rate",]["unit"]) == (pytest.approx(20), "GB/s")
    peak = rows["peakmem_block",]
    assert peak["head"] - peak["base"] == pytest.approx(20 << 20, rel=0.1)
    assert not any(row["checked"] for row in rows.values())
    assert not project.processes()


def test_benchmarks_are_chosen_by_name_or_by_expression(project, base):
    project.write("benchmarks/others.py", OTHERS)
    assert list(project.verdicts("gate", "Track_Rate")) == [("track_rate",)]
    assert list(project.verdicts("gate", "HEAD", r"--bench=work\(1")) == [("time_work", "1")]
    assert "Did you mean 'time_work'?" in project.rlxbench("gate", "time_wrok", status=2)
    assert "is not a regular expression" in project.rlxbench("gate", "--bench=(", status=2)


def test_a_benchmark_that_breaks_or_disappears_fails_the_gate_alone(project, base):
    project.write("benchmarks/others.py", OTHERS)
    package(project, rate="None", megabytes="'many'", sizes=(1,))
    rows = project.verdicts("gate", status=1)
    assert {key: row["verdict"] for key, row in rows.items()} == {
        ("time_work", "1"): "same",
        ("time_work", "2"): "lost",
        ("track_rate",): "failed",
        ("peakmem_block",): "failed",
    }
    assert "TypeError" in rows["peakmem_block",]["reason"] and "others.py:" in rows["peakmem_block",]["reason"]


def test_a_project_without_patterns_never_gets_the_built_in_ones(project):
    project.commit()
    assert "has no benchmarks" in project.rlxbench("gate", status=2)
    assert "This project has no benchmarks" in project.rlxbench("run", status=2)


def test_stock_asv_stores_a_peak_of_memory_that_is_not_its_own(project, base):
    project.write("benchmarks/others.py", OTHERS)
    package(project, megabytes=1)
    head = project.commit()
    project.asv("run", "--bench=peakmem")
    assert project.values(head)["others.peakmem_block", ()] < 50 << 20  # asv's process, with SciPy, is far larger.


def test_anchors_tell_a_slow_commit_from_a_slow_rig_and_bisect_names_it(project, base):
    package(project, sizes=(2,))
    project.profile(anchor=True)
    commits = [project.commit(), project.commit()]
    package(project, seconds=1.2, sizes=(2,))
    commits += [project.commit(), project.commit()]
    project.asv("run", f"{commits[0]}^!")
    project.asv("run", f"{commits[1]}^!", SLOWNESS="3")
    project.rlxbench("track", commits[3], "--no-publish")

    (row,) = project.json("compare", commits[0], commits[1])["cells"]
    assert (row["head"] / row["base"], row["change"], row["anchored"]) == (pytest.approx(3), 0, True)
    assert project.log(commits[3])[-1]["anchor"]["ratios"] == pytest.approx([1.2] * 5)
    (found,) = project.json("regressions", status=1)["regressions"]
    assert (found["benchmark"], found["state"], found["anchored"]) == ("suite.Suite.time_work", "open", True)
    assert found["change"] == pytest.approx(0.2, abs=0.01)
    assert project.json("bisect", commits[3][:8])["commit"] == commits[2]


UNSTEADY_NAMES = """
import mypkg

def track_is_slow(letters, objects):
    return mypkg.SECONDS > 1
track_is_slow.params = [[set("abcdefgh")], [[object()]]]
"""


def test_a_parameter_that_is_spelled_differently_in_each_process_is_still_measured(project, base):
    project.write("benchmarks/suite.py", UNSTEADY_NAMES)
    project.commit()
    package(project, seconds=2)
    (row,) = project.json("gate", status=1)["cells"]
    assert (row["verdict"], row["base"], row["head"]) == ("worse", 0, 1)


def test_an_editable_install_does_not_supply_a_module_that_the_commit_lacks(project, base):
    project.write("benchmarks/suite.py", "def track_size():\n    import helper\n    return helper.SIZE")
    project.commit()
    project.write("src/helper.py", "SIZE = 1")
    (row,) = project.json("gate", status={0, 1}, PYTHONPATH=str(project.path / "src"))["cells"]
    assert (row["base"], row["head"]) == (None, 1)
