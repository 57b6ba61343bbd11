"""The worse a commit is, the sooner the gate fails. Each commit here would otherwise outlast the tests' timeout."""

import subprocess
import sys

import pytest
from support import paced

HANG = "import time\ndef f(*x): time.sleep(10**6)"
# A compiler is told by the names in its stack.
COMPILES = """
import time
def compile_graph():
    time.sleep(3)
def f(x, compiled=[]):
    compiled or compiled.append(compile_graph())
    return x @ x
"""
AWKWARD = """
import time, numpy

def track_scalar():
    return numpy.float32(1.5)

class S:
    number = 500
    timeout = 2
    rounds = 1
    def setup(self): time.sleep(0.05)
    def time_f(self): time.sleep(0.001)
"""


def test_a_plain_benchmark_that_hangs_fails_whatever_its_own_timeout(project):
    project.profile(budget="timeout = 4")
    project.write("pkg.py", "def f(): pass")
    project.write("benchmarks/b.py", "import pkg\ndef time_f(): pkg.f()\ntime_f.timeout = 600")
    project.commit()
    project.write("pkg.py", HANG)
    report = project.gate(status=1)
    assert report.verdicts == {"time_f": "failed"} and "far longer than the other commit" in report.text
    assert not project.processes()


def test_a_call_that_takes_many_times_bases_is_worse_and_is_not_waited_for(users_project):
    users_project.write(
        "mypkg.py",
        "import time\ndef f(x, calls=[]):\n    time.sleep(len(calls) * 10**6)\n    calls.append(1)\n    return x @ x",
    )
    (row,) = users_project.json("gate", status=1)["cells"]
    assert (row["verdict"], row["reason"]) == ("worse", "a call had not ended after 5 s")


@pytest.mark.parametrize(("name", "has_failed"), [("compile_graph", False), ("dawdle", True)])
def test_a_first_call_that_compiles_is_no_hang(users_project, name, has_failed):
    users_project.profile(budget="timeout = 4")
    users_project.write("mypkg.py", paced(0.05))
    users_project.commit()
    users_project.write("mypkg.py", COMPILES.replace("compile_graph", name))
    report = users_project.json("gate", "HEAD", "--budget=5", status={0, 1})
    assert ("failed" in {row["verdict"] for row in report["cells"]}) == has_failed


def test_a_coroutine_or_a_generator_that_never_runs_is_refused(project):
    source = "async def work(): pass\nasync def time_a(): await work()\ndef time_b(): work()\ndef time_c(): yield"
    project.write("benchmarks/b.py", source)
    commit = project.commit()
    rows = project.verdicts("gate", "HEAD", "HEAD", status=1)
    assert [row["verdict"] for row in rows.values()] == ["failed"] * 3
    assert all("Have the benchmark run it" in row["reason"] for row in rows.values())
    project.asv("run", "HEAD^!", "--attribute=rounds=1", status=2)
    assert list(project.values(commit).values()) == [None] * 3


def test_a_slow_setup_with_a_large_number_and_a_numpy_scalar_are_measured(project):
    project.write("benchmarks/b.py", AWKWARD)
    commit = project.commit()
    rows = project.verdicts("gate", "HEAD", "HEAD", "--budget=3", status={0, 1})
    assert rows["track_scalar",]["head"] == 1.5 and 0.001 <= rows["time_f",]["head"] < 0.05
    project.asv("run", "HEAD^!")
    values = project.values(commit)
    assert values["b.track_scalar", ()] == 1.5 and 0.001 <= values["b.S.time_f", ()] < 0.05


@pytest.mark.parametrize("library", ["numba", "unheard_of"])
def test_a_library_that_has_begun_threads_at_import_is_not_forked(project, library):
    """Like an OpenMP runtime, this one waits for ever in a forked process."""
    (project.site / f"{library}.py").write_text(
        "import os, time\nPID = os.getpid()\ndef op(): time.sleep((os.getpid() != PID) * 999)"
    )
    timeout = 600 if library == "numba" else 3  # A known library is not even tried.
    project.setting('"launch_method": "forkserver"')
    project.write(
        "benchmarks/b.py", f"import {library}\ndef track_f(): return {library}.op() or 1\ntrack_f.timeout = {timeout}"
    )
    commit = project.commit()
    project.asv("run", "HEAD^!")
    assert project.values(commit) == {("b.track_f", ()): 1}


def test_two_pairs_decide_nothing_while_another_program_keeps_a_core_busy(project):
    project.write("pkg.py", "COST = 1")
    project.write("benchmarks/b.py", "import pkg, random\ndef track_cost(): return pkg.COST + random.random() / 100")
    project.commit()
    project.write("pkg.py", "COST = 10")
    project.commit()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other_program:
        try:
            (row,) = project.verdicts("gate", "HEAD~1", "HEAD", status=1).values()
        finally:
            other_program.kill()
    assert (row["verdict"], row["pairs"]) == ("worse", 8)
