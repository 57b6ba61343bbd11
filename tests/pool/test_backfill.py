"""`track --scheduler` on a real cluster."""

import json
import re
import socket

import pytest
from sleeping import roughly, sleeping
from support import CPU_COUNTERS, press_ctrl_c, stored_cells, wait_for

from rlxbench.core.errors import UsageError

pytestmark = pytest.mark.slow

ON_THIS_HOST = "{} * float(os.environ.get('SLOWDOWN', 1))"
# A commit waits, as it is imported, for as long as a file named barrier is in its host's home.
HELD = """
import pathlib, time
while (pathlib.Path.home() / "barrier").exists():
    (pathlib.Path.home() / "is waiting").touch()
    time.sleep(0.02)
"""
WITHOUT_DASKS_LIMITS = """
import os
assert "OMP_NUM_THREADS" not in os.environ and os.environ["MALLOC_TRIM_THRESHOLD_"] != "65536"
"""
# It starts once, for the survey.
DYING_DEVICE = """
import pathlib
from rlxbench.backends.base import Unusable

def start_once(self, *arguments, real=Backend.__init__):
    if (pathlib.Path.home() / "started").exists():
        raise Unusable("it has fallen off the bus")
    (pathlib.Path.home() / "started").touch()
    real(self, *arguments)

Backend.__init__ = start_once
"""


def on_pool(cluster, *arguments):
    return ("track", *arguments, "--scheduler", cluster.address, "--machine", "rig", "--no-publish")


def commits_taking(project, units):
    """Return new commits whose calls take those units of time, times their host's SLOWDOWN."""
    commits = []
    for each in units:
        project.write("mypkg.py", sleeping(ON_THIS_HOST.format(each)))
        commits.append(project.commit())
    return commits


def logged(project):
    return {path.stem for path in project.results.glob("rig/log/*.jsonl")}


def hosts_of(project, commit):
    return {record["host"].rpartition("/")[2] for record in project.log(commit)}


def test_a_slow_host_and_one_that_dies_leave_the_planted_step_as_the_only_finding(users_project, cluster):
    project = users_project
    cluster.add_worker("fast")
    cluster.add_worker("slow", SLOWDOWN=1.3)
    project.profile(anchor=True, explain=20)
    commits = commits_taking(project, [1] * 7 + [1.6] * 3)
    cluster.await_workers()

    track = project.start("rlxbench", *on_pool(cluster, f"{project.first}..HEAD"))
    wait_for(lambda: track.poll() is not None or (len(logged(project)) >= 4 and cluster.is_measuring("fast")), 120)
    cluster.started["fast"].kill()
    output = track.communicate(timeout=200)[0]

    assert track.returncode == 0, output
    assert "/fast has left the pool" in output
    assert "10/10 " in output
    records = [project.log(commit)[-1] for commit in commits]
    assert {record["host"].rpartition("/")[2] for record in records} == {"fast", "slow"}
    assert len({(record["fingerprint"], record["anchor"]["commit"]) for record in records}) == 1
    assert all(project.stored(commit) > 0 for commit in commits)
    found = project.json("regressions", status=1)
    assert [each["group"] for each in found["explanations"]] == [commits[7][:8]]
    rows = [row for row in found["regressions"] if row["state"] == "open"]
    assert {(row["group"], *row["range"]) for row in rows} == {(commits[7][:8], commits[6], commits[7])}
    assert [row["change"] for row in rows if row["benchmark"] == project.benchmark] == [roughly(0.6)]
    wait_for(lambda: not cluster.leftovers() and not cluster.processes_of("fast") and not project.processes(), 10)


def hold(project, cluster, host, code=""):
    """Return a commit that waits on that host, the file that holds it, and one that appears once it is waiting."""
    project.write("mypkg.py", HELD + code + sleeping(1))
    home = cluster.folder / host
    (home / "barrier").touch()
    return project.commit(), home / "barrier", home / "is waiting"


def test_killing_the_client_loses_neither_the_stored_commits_nor_the_one_under_way(users_project, cluster):
    project = users_project
    cluster.add_worker("only")
    held, barrier, is_waiting = hold(project, cluster, "only")
    (newest,) = commits_taking(project, [1])

    track = project.start("rlxbench", *on_pool(cluster, "ALL"))
    wait_for(is_waiting.exists)
    track.kill()
    track.communicate()
    assert logged(project) == {newest, project.first}
    barrier.unlink()
    output = project.rlxbench(*on_pool(cluster, "ALL"))

    assert "An earlier call was killed" in output
    assert "Nothing is missing from 3 commits" in output
    assert [len(project.log(commit)) for commit in (project.first, held, newest)] == [1, 1, 1]
    assert project.stored(held) > 0


def test_ctrl_c_ends_the_work_on_the_hosts_and_a_budget_stops_it(users_project, cluster):
    project = users_project
    cluster.add_worker("only")
    held, barrier, is_waiting = hold(project, cluster, "only")

    track = project.start("rlxbench", *on_pool(cluster, "ALL"))
    wait_for(is_waiting.exists)
    assert press_ctrl_c(track).endswith("rlxbench: Interrupted.\n")
    wait_for(lambda: not cluster.leftovers(), 5)
    assert not list(cluster.folder.glob("only/**/parcel"))

    barrier.unlink()
    output = project.rlxbench(*on_pool(cluster, "ALL", "--budget=0"))
    assert "The budget is spent" in output
    assert "earlier call" not in output
    assert logged(project) == {held}


def test_a_later_host_takes_over_once_all_have_died_and_dasks_limits_do_not_reach_the_cells(users_project, cluster):
    project = users_project
    cluster.add_worker("first", OPENBLAS_NUM_THREADS=2)
    held, _, is_waiting = hold(project, cluster, "first", WITHOUT_DASKS_LIMITS)

    track = project.start("rlxbench", *on_pool(cluster, "HEAD"))
    wait_for(is_waiting.exists)
    cluster.started["first"].terminate()  # as Slurm does when a job's time is up
    cluster.add_worker("second", nanny=True, OPENBLAS_NUM_THREADS=2)
    output = track.communicate(timeout=100)[0]

    assert track.returncode == 0, output
    assert hosts_of(project, held) == {"second"}
    assert not cluster.processes_of("first")


def test_a_commit_that_dask_gives_up_on_is_named_and_fails_the_call(users_project, monkeypatch, request):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    cluster = request.getfixturevalue("cluster")
    cluster.add_worker("only")
    held, _, is_waiting = hold(users_project, cluster, "only")
    track = users_project.start("rlxbench", *on_pool(cluster, "HEAD"))
    wait_for(is_waiting.exists)
    cluster.started["only"].kill()
    assert f"{held[:8]} is left out" in track.communicate(timeout=60)[0]
    assert track.returncode == 1


def test_the_callers_working_tree_supplies_no_module_on_a_shared_disk(users_project, cluster):
    project = users_project
    cluster.add_worker("only", PYTHONPATH=project.path)  # as an editable install does
    project.git("rm", "--quiet", "mypkg.py")
    without = project.commit()
    project.undo()
    project.rlxbench(*on_pool(cluster, "HEAD"), status=1)
    assert [record["status"] for record in project.log(without)] == ["skipped"]


def with_site(cluster, name, files):
    """Return variables under which every Python on that host imports from a folder with those files."""
    for file, text in files.items():
        (path := cluster.folder / f"{name}-site" / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return {"PYTHONPATH": cluster.folder / f"{name}-site"}


def test_an_unlike_host_is_refused_by_name_and_an_unfit_one_hands_its_commit_back(users_project, cluster):
    project = users_project
    other_scipy = {"scipy-0.1.dist-info/METADATA": "Name: scipy\nVersion: 0.1\n"}
    for name, files in {
        "good": {"sitecustomize.py": CPU_COUNTERS.format(when="False")},
        "busy": {"sitecustomize.py": CPU_COUNTERS.format(when="True")},
        "aged": other_scipy,
    }.items():
        cluster.add_worker(name, **with_site(cluster, name, files))
    project.profile(when_unfit="wait", budget="rig_wait = 0")
    commits = [project.first, *commits_taking(project, [1])]
    cluster.await_workers()

    output = project.rlxbench(*on_pool(cluster, "ALL"))
    assert re.search(r"/aged is refused, as it differs from \S+: on numpy-cpu, scipy \S+ → 0.1\.", output)
    assert "/busy hands its work back, as the rig is unfit: other programs use" in output
    assert re.search(r"Set aside, for the reasons above: \S+/aged, \S+/busy\.", output)
    assert [hosts_of(project, commit) for commit in commits] == [{"good"}, {"good"}]

    cluster.started["good"].kill()
    (newest,) = commits_taking(project, [1])
    output = project.rlxbench(*on_pool(cluster, "ALL"), status=1)
    assert "/aged is refused, as it differs from the stored results: on numpy-cpu, scipy" in output
    assert "Gave up on 1. Stopping, as the rig is unfit." in output
    assert newest not in logged(project)


def test_a_host_whose_device_dies_stores_no_failure(project, cluster):
    cluster.add_worker("only", PYTHONPATH=project.env["PYTHONPATH"])
    project.extend(DYING_DEVICE)
    project.commit()
    output = project.rlxbench(*on_pool(cluster, "HEAD"), status=2)
    assert "hands its work back, as it has changed since it joined: toy-cpu does not start" in output
    assert "No host of rig can measure" in output
    assert not logged(project)


def test_plain_benchmarks_run_on_the_hosts_too(users_project, cluster):
    project = users_project
    cluster.add_worker("only")
    project.write("benchmarks/plain.py", "import os\ndef track_home():\n    return len(os.environ['HOME'])\n")
    (project.home / ".asv-machine.json").unlink()

    project.rlxbench(*on_pool(cluster, "HEAD"))
    assert stored_cells(project.result_file(project.first))["plain.track_home", ()] == len(f"{cluster.folder}/only")
    assert "plain.track_home" in json.loads((project.results / "benchmarks.json").read_text())
    assert hosts_of(project, project.first) == {"only"}
    # That file's only entry would become the name of the machine itself.
    assert not list(cluster.folder.parent.glob("**/.asv-machine.json"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scheduler", "tcp://127.0.0.1:1"], "needs --machine"),
        (["--scheduler", " ", "--machine", "rig"], "--scheduler is empty"),
        (["--scheduler", "web://127.0.0.1:1", "--machine", "rig"], "Cannot reach a Dask scheduler at web://"),
    ],
)
def test_bad_options_are_named_and_store_nothing(users_project, options, message):
    assert message in users_project.rlxbench("track", *options, status=2)
    assert not (users_project.results / "rig").exists()


def test_a_port_that_stays_silent_is_no_scheduler(tmp_path, monkeypatch):
    connection = pytest.importorskip("rlxbench.workflows.pool.cluster")
    monkeypatch.setattr(connection, "_CONNECTING_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(UsageError, match="another kind of server"):
        connection.Cluster(f"127.0.0.1:{server.getsockname()[1]}", tmp_path)
