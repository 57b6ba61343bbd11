"""`track --scheduler` on a real cluster."""

import json
import socket
import sys

import pytest
from pool_projects import commits_taking, hold, hosts_of, logged, on_pool
from sleeping import roughly
from support import press_ctrl_c, stored_cells, wait_for

from rlxbench.core.errors import UsageError
from rlxbench.store.log.settlements import read_settlements

pytestmark = pytest.mark.slow

# Part of a build, which leaves the build's process group
DETACHING = """
import os, pathlib, time
os.setsid()
(pathlib.Path.home() / "is waiting").touch()
time.sleep(100)
"""
WITHOUT_DASKS_LIMITS = """
import os
assert "OMP_NUM_THREADS" not in os.environ and os.environ["MALLOC_TRIM_THRESHOLD_"] != "65536"
"""


def test_a_slow_host_and_one_that_dies_leave_the_planted_step_as_the_only_finding(users_project, cluster):
    project = users_project
    cluster.add_worker("fast")
    cluster.add_worker("slow", SLOWDOWN=1.3)
    project.profile(anchor=True, explain=20)
    commits = commits_taking(project, [1] * 7 + [1.6] * 3)
    cluster.await_workers()

    track = project.start("rlxbench", *on_pool(cluster, f"{project.first}..HEAD"))

    def is_midway():
        logs = [path.read_text() for path in project.results.glob("rig/log/*")]
        return len(logs) >= 4 and "/fast" in "".join(logs) and cluster.is_measuring("fast")

    wait_for(lambda: track.poll() is not None or is_midway(), 120)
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


def test_killing_the_client_loses_neither_the_stored_commits_nor_the_one_under_way(users_project, cluster):
    project = users_project
    cluster.add_worker("only")
    held, barrier, is_waiting = hold(project, cluster, "only")
    (newest,) = commits_taking(project, [1])

    track = project.start("rlxbench", *on_pool(cluster, "ALL"))
    wait_for(is_waiting.exists)
    assert "Another `track --scheduler` is storing to" in project.rlxbench(*on_pool(cluster, "ALL"), status=2)
    track.kill()
    track.communicate()
    assert logged(project) == {newest, project.first}
    barrier.unlink()
    output = project.rlxbench(*on_pool(cluster, "ALL"))

    assert "An earlier call was killed" in output
    assert "Nothing is missing from 3 commits" in output
    assert [len(project.log(commit)) for commit in (project.first, held, newest)] == [1, 1, 1]
    assert project.stored(held) > 0
    assert not list(cluster.folder.glob("only/**/parcel"))


def test_ctrl_c_ends_the_work_on_the_hosts_and_a_budget_stops_it(users_project, cluster):
    project = users_project
    cluster.add_worker("only")
    conf = (project.path / "asv.conf.json").read_text()
    project.write("build.sh", f"{sys.executable} -c '{DETACHING}' & wait")
    project.replace("asv.conf.json", '"build_command": []', '"build_command": ["/bin/sh {build_dir}/build.sh"]')
    newest = project.commit()

    track = project.start("rlxbench", *on_pool(cluster, "ALL"))
    wait_for((cluster.folder / "only/is waiting").exists)
    assert press_ctrl_c(track).endswith("rlxbench: Interrupted.\n")
    wait_for(lambda: not cluster.processes_of("only"), 5)
    assert not list(cluster.folder.glob("only/**/parcel"))

    project.write("asv.conf.json", conf)
    output = project.rlxbench(*on_pool(cluster, "ALL", "--budget=0"))
    assert "The budget is spent" in output
    assert "earlier call" not in output
    assert logged(project) == {newest}


def test_a_later_host_takes_over_once_all_have_died_and_dasks_limits_do_not_reach_the_cells(users_project, cluster):
    project = users_project
    cluster.add_worker("first", OPENBLAS_NUM_THREADS=2)
    held, _, is_waiting = hold(project, cluster, "first", WITHOUT_DASKS_LIMITS)
    # The agent imports this file, and so has to be killed without tidying up.
    project.replace(
        "benchmarks/models.py", "import rlxbench", "import rlxbench, signal\nsignal.signal(2, signal.SIG_IGN)"
    )

    track = project.start("rlxbench", *on_pool(cluster, "HEAD"))
    wait_for(is_waiting.exists)
    cluster.started["first"].terminate()  # as Slurm does when a job's time is up
    cluster.add_worker("second", nanny=True, OPENBLAS_NUM_THREADS=2)
    output = track.communicate(timeout=100)[0]

    assert track.returncode == 0, output
    assert hosts_of(project, held) == {"second"}
    wait_for(lambda: not cluster.processes_of("first") and not cluster.leftovers(), 10)


def test_the_callers_working_tree_supplies_no_module_on_a_shared_disk(users_project, cluster):
    project = users_project
    cluster.add_worker("only", PYTHONPATH=project.path)  # as an editable install does
    project.git("rm", "--quiet", "mypkg.py")
    without = project.commit()
    project.undo()
    project.rlxbench(*on_pool(cluster, "HEAD"), status=1)
    assert [record["status"] for record in project.log(without)] == ["skipped"]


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
    connection = pytest.importorskip("rlxbench.workflows.remote.pool.cluster")
    monkeypatch.setattr(connection, "_CONNECTING_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(UsageError, match="another kind of server"):
        connection.Cluster(f"127.0.0.1:{server.getsockname()[1]}", tmp_path)


def test_a_host_settles_a_doubt_and_the_caller_stores_that(users_project, cluster):
    project = users_project
    cluster.add_worker("only")
    project.profile(settle=60)
    (slow,) = commits_taking(project, [5])
    assert "measured in turn" in project.rlxbench(*on_pool(cluster, "ALL"))
    assert (slow, "p50", "worse") in {(s.until, s.series, s.verdict) for s in read_settlements(project.results / "rig")}
