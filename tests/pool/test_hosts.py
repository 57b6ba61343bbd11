"""Hosts that cannot measure, and commits that no host can."""

import re

import pytest
from pool_projects import commits_taking, hold, hosts_of, logged, on_pool
from support import CPU_COUNTERS, wait_for

pytestmark = pytest.mark.slow

# As the system does when memory runs out
KILLING = """
import psutil
agent = psutil.Process().parent()
{}.kill()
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


def with_site(cluster, name, files):
    """Return variables under which every Python on that host imports from a folder with those files."""
    for file, text in files.items():
        (path := cluster.folder / f"{name}-site" / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return {"PYTHONPATH": cluster.folder / f"{name}-site"}


def test_a_commit_that_dask_gives_up_on_is_named_and_fails_the_call(users_project, monkeypatch, request):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    cluster = request.getfixturevalue("cluster")
    cluster.add_worker("only")
    held, _, is_waiting = hold(users_project, cluster, "only")
    track = users_project.start("rlxbench", *on_pool(cluster, "HEAD"))
    wait_for(is_waiting.exists)
    cluster.started["only"].kill()
    assert f"Leaving out {held[:8]}, as one Dask worker after another died" in track.communicate(timeout=60)[0]
    assert track.returncode == 1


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
    assert re.search(r"/busy hands \w{8} back, as the rig is unfit: other programs use", output)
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
    assert "back, as it has changed since it joined: toy-cpu does not start" in output
    assert "No host of rig can go on" in output
    assert not logged(project)


def test_a_commit_that_kills_each_restarted_worker_is_left_out(users_project, cluster):
    cluster.add_worker("only", nanny=True)
    users_project.write("mypkg.py", KILLING.format("agent.parent()"))
    deadly = users_project.commit()
    assert f"Leaving out {deadly[:8]}" in users_project.rlxbench(*on_pool(cluster, "HEAD"), status=1)


def test_a_commit_that_fails_on_two_hosts_is_left_out_and_the_hosts_go_on(users_project, cluster):
    project = users_project
    for name in ("one", "two"):
        cluster.add_worker(name)
    commits = [project.first, *commits_taking(project, [1, 1])]
    project.write("mypkg.py", KILLING.format("agent"))
    deadly = project.commit()
    cluster.await_workers()
    output = project.rlxbench(*on_pool(cluster, "ALL"), status=1)
    assert f"/one hands {deadly[:8]} back, as rlxbench ended there with status -9" in output
    assert f"Leaving out {deadly[:8]}, as it failed twice" in output
    assert logged(project) == set(commits)


def test_a_host_that_is_unfit_for_a_plain_benchmark_says_so(users_project, cluster):
    project = users_project
    cluster.add_worker("busy", **with_site(cluster, "busy", {"sitecustomize.py": CPU_COUNTERS.format(when="True")}))
    project.write("benchmarks/models.py", "def track_one():\n    return 1\n")
    project.profile(patterns=None, when_unfit="wait", budget="rig_wait = 0")
    assert "back, as the rig is unfit" in project.rlxbench(*on_pool(cluster, "HEAD"), status=1)
