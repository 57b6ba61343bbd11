"""`track` in a project that also has ordinary asv benchmarks."""

import json

import pytest
from support import stored_cells

PLAIN = """
import os

def track_answer():
    assert not os.environ.get("PLAIN_FAILS")
    return 42
"""


@pytest.fixture
def project(users_project):
    users_project.write("benchmarks/plain.py", PLAIN)
    return users_project


def answer(project, commit):
    return stored_cells(project.result_file(commit), "result")["plain.track_answer", ()]


def test_a_rerun_that_fails_leaves_the_stored_figure(project):
    project.asv("run", "--bench=track_answer")
    project.asv("run", "--bench=track_answer", status=2, PLAIN_FAILS="1")
    assert answer(project, project.first) == 42


def test_an_edited_benchmark_that_fails_on_an_old_commit_leaves_its_figure_and_is_not_tried_for_ever(project):
    (project.path / "benchmarks/models.py").unlink()
    project.profile(patterns=None, sizes=None)
    project.asv("run")
    project.replace("benchmarks/plain.py", "return 42", "import mypkg; return mypkg.ANSWER")
    project.write("mypkg.py", "ANSWER = 43")
    head = project.commit()
    project.rlxbench("track", "ALL", "--no-publish", status=1)
    assert (answer(project, project.first), answer(project, head)) == (42, 43)
    assert "Nothing is missing" in project.rlxbench("track", "ALL", "--no-publish")


def test_a_newest_commit_that_does_not_build_stops_no_other(project):
    conf = json.loads((project.path / "asv.conf.json").read_text())
    del conf["build_command"]
    project.write("asv.conf.json", json.dumps(conf))
    project.write("setup.py", "raise SystemExit('not today')")
    broken = project.commit()
    assert project.rlxbench("track", "--no-publish", status=1).count(f"{broken[:8]} does not build:") == 1
    assert project.stored(project.first) > 0
    assert answer(project, project.first) == 42
    assert project.stored(broken) is None
    assert answer(project, broken) is None
    assert "Nothing is missing" in project.rlxbench("track", "ALL", "--no-publish")
