"""Real histories with anchors, as `track` and stock asv measure them."""

import json
import re
from xml.etree import ElementTree

import pytest
from support import USERS_MODEL, paced

RELATIVE = "models.MineSuite.track_relative_mine"
# The rig is as slow as a file in the home folder says, whichever commit runs.
ON_A_SLOW_RIG = """\
import os, time
rig = float(open(os.path.expanduser("~/rig")).read())
def f(x):
    end = time.perf_counter() + {} * rig
    while time.perf_counter() < end: pass
    return x @ x
"""
HOLDING_THE_MEMORY = """\
import fcntl, os
memory = open(os.path.expanduser("~/memory"), "w")
fcntl.flock(memory, fcntl.LOCK_EX | fcntl.LOCK_NB)
"""


def track(project, *arguments):
    return project.rlxbench("track", *arguments, "--no-publish")


def test_a_slowdown_is_confirmed_by_its_own_commit_and_bisected(project):
    project.commit()
    track(project)
    project.write("mypkg.py", paced(0.0013))
    slow = project.commit()
    assert "Measuring more pairs of mine small f32 on numpy-cpu" in track(project)

    first_look, followed_up = project.log(slow)
    assert len(first_look["anchor"]["ratios"]) == 1
    assert len(followed_up["anchor"]["ratios"]) >= 5
    assert followed_up["anchor"]["commit"] != slow
    assert followed_up["anchor"]["figures"]["p50"] == pytest.approx(0.001, rel=0.1)
    assert project.stored(slow) == first_look["figures"]["p50"] == pytest.approx(0.0013, rel=0.1)
    assert project.stored(slow, RELATIVE) == followed_up["figures"]["relative"] == pytest.approx(1.3, rel=0.05)

    rows = project.json("regressions", status=1)["regressions"]
    (row,) = [row for row in rows if row["benchmark"] == project.benchmark]
    assert (row["commit"], row["state"], row["anchored"]) == (slow, "open", True)
    assert project.json("bisect", row["group"])["commit"] == slow


def test_stock_asv_run_measures_beside_the_anchor_too(project):
    project.asv("run", "HEAD^!")
    project.write("mypkg.py", paced(0.0013))
    slow = project.commit()
    project.asv("run", "HEAD^!")
    assert project.log(slow)[-1]["anchor"]["commit"] == project.first
    assert project.stored(slow, RELATIVE) == pytest.approx(1.3, rel=0.05)
    assert re.search(r"^\| \+ .*time_mine", project.asv("compare", project.first, slow), re.MULTILINE)


def test_a_slow_rig_is_in_no_feed_and_the_real_slowdown_is(project):
    commits = []
    for rig, seconds in [(1, 0.001)] * 3 + [(3, 0.001)] * 3 + [(3, 0.002)] * 3:
        (project.home / "rig").write_text(str(rig))
        project.write("mypkg.py", ON_A_SLOW_RIG.format(seconds))
        commits.append(project.commit())
        track(project, "HEAD")
    project.asv("publish")

    revisions = json.loads((project.path / "html/index.json").read_text())["revision_to_hash"]
    listed = json.loads((project.path / "html/regressions.json").read_text())["regressions"]
    blamed = {name.partition("(")[0]: [revisions[str(jump[1])] for jump in jumps] for name, *_, jumps in listed}
    assert blamed[project.benchmark] == blamed[RELATIVE] == [commits[6]]
    feed = ElementTree.tostring(ElementTree.parse(project.path / "html/regressions.xml").getroot(), encoding="unicode")
    assert commits[6][:8] in feed
    assert commits[3][:8] not in feed

    report = project.json("regressions", status=1)
    assert {row["commit"] for row in report["regressions"] if row["state"] == "open"} == {commits[6]}
    (group,) = {row["group"] for row in report["environment_changes"] if row["benchmark"] == project.benchmark}
    assert "No commit caused" in project.rlxbench("bisect", group, status=2)


def test_track_measures_inside_an_open_findings_range_first(project):
    track(project)
    commits = [project.commit() for _ in range(2)]
    project.write("mypkg.py", paced(0.002))
    commits += [project.commit() for _ in range(8)]
    output = track(project)

    # After the last measured commit and the recent ones, it halves the range. It leaves the others alone.
    assert re.findall(r"(\w{8}) is next", output)[-1] in (commits[1][:8], commits[2][:8])
    assert not (project.results / f"rig/log/{commits[5]}.jsonl").exists()
    rows = project.json("regressions", status=1)["regressions"]
    assert {tuple(row["range"]) for row in rows if row["state"] == "open"} == {(commits[1], commits[2])}


def test_the_profile_switches_anchors_off(project):
    project.profile(anchor=False)
    track(project)
    (record,) = project.log(project.first)
    assert record["anchor"] is None
    assert "relative" not in record["figures"]
    assert not (project.results / "rig/anchors.jsonl").exists()

    project.profile(anchor="no")
    assert "true or false, without quotes" in project.rlxbench("track", status=2)


def test_a_cell_that_does_not_fit_in_memory_twice_keeps_its_plain_time_and_says_why(project):
    project.at_startup(
        """
        import psutil
        psutil.virtual_memory = lambda real=psutil.virtual_memory: real()._replace(available=1)
        """
    )
    assert "no ratio to an anchor, as the host's memory does not hold two workers" in " ".join(track(project).split())
    (record,) = project.log(project.first)
    assert (record["status"], record["anchor"]) == ("ok", None)
    assert project.stored(project.first) > 0


def test_cells_that_only_one_process_can_hold_keep_their_plain_times(project):
    """A locked file stands in for a card's memory, which a worker keeps from one cell to the next."""
    project.write("benchmarks/models.py", USERS_MODEL.replace('"small": (16,)', '"small": (16,), "medium": (32,)'))
    project.profile(anchor=True, sizes=["small", "medium"])
    project.write("mypkg.py", HOLDING_THE_MEMORY + paced(0.001))
    commit = project.commit()
    track(project, "HEAD")
    records = project.log(commit)
    assert [(record["status"], record["anchor"]) for record in records] == [("ok", None)] * 2
    assert all(record["unanchored"].startswith("its anchor runs only alone: BlockingIOError") for record in records)


def test_a_new_version_of_the_pattern_takes_a_new_anchor_and_blames_no_commit(project):
    track(project)
    project.write("benchmarks/models.py", USERS_MODEL.replace("    n: int", "    version = 2\n    n: int"))
    project.write("mypkg.py", paced(0.002))
    head = project.commit()
    track(project, "HEAD")
    assert project.log(head)[-1]["anchor"]["commit"] == head
    assert project.json("regressions")["regressions"] == []
