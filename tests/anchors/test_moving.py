"""A history of ratios goes on when its anchor cannot run, is rebased away, or was chosen twice."""

import copy
import json
import shutil

from sleeping import roughly, sleeping
from support import USERS_MODEL

RELATIVE = "models.MineSuite.track_relative_mine"


def track(project, *arguments):
    return " ".join(project.rlxbench("track", *arguments, "--no-publish").split())


def tracked_commit(project, source=None):
    if source:
        project.write("mypkg.py", source)
    commit = project.commit()
    track(project, "HEAD")
    return commit


def anchor_of(project, commit):
    return project.log(commit)[-1]["anchor"]["commit"]


def events(project):
    return [json.loads(line) for line in (project.results / "rig/anchors.jsonl").read_text().splitlines()]


def time_in_comparison(project, base, head):
    cells = project.json("compare", base, head, status={0, 1})["cells"]
    (row,) = [row for row in cells if row["benchmark"] == project.benchmark]
    return row


def open_commits(project):
    rows = project.json("regressions", status={0, 1})["regressions"]
    return {row["commit"] for row in rows if row["state"] == "open"}


def forget_old_commits(project):
    """Make the repository like a fresh clone, which has neither the commits that a rebase left nor their builds."""
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "--quiet", "--prune=now")
    shutil.rmtree(project.path / ".asv")


def test_an_anchor_that_can_no_longer_run_is_moved_and_bridged(project):
    track(project)
    with_both = tracked_commit(project, sleeping(2) + "g = f\n")
    project.write("benchmarks/models.py", USERS_MODEL.replace("mypkg.f", "mypkg.g"))
    project.write("mypkg.py", sleeping(3) + "g = f\n")
    moved = project.commit()
    assert f"The anchor moves from {project.first[:8]} to {moved[:8]}" in track(project, "HEAD")
    later = tracked_commit(project)

    _, move, bridged = events(project)
    assert move["replaces"] == [project.first]
    assert "has no attribute 'g'" in move["reason"]
    assert bridged["bridge"] == {"to": project.first, "ratio": roughly(3), "via": with_both, "pairs": 7}
    assert anchor_of(project, later) == moved
    assert project.log(later)[-1]["figures"]["relative"] == roughly(1)
    assert project.stored(later, RELATIVE) == roughly(3)
    # The slowdown that came with the move is not lost in it.
    assert time_in_comparison(project, with_both, moved)["change"] + 1 == roughly(1.5)
    assert open_commits(project) == {with_both, moved}


def test_an_anchor_that_was_only_reworded_stays(project):
    track(project)
    project.git("commit", "--amend", "--quiet", "--message=Better words")
    forget_old_commits(project)
    head = tracked_commit(project, sleeping(2))
    assert anchor_of(project, head) == project.first
    assert project.stored(head, RELATIVE) == roughly(2)
    assert len(events(project)) == 1


def test_an_anchor_that_was_rebased_away_is_replaced_through_a_commit_that_is_left(project):
    anchor = tracked_commit(project, sleeping(2))
    track(project, project.first)
    project.git("reset", "--quiet", "--hard", project.first)
    kept_build = tracked_commit(project)
    assert anchor_of(project, kept_build) == anchor

    forget_old_commits(project)
    head = project.commit()
    assert "this clone does not have it" in track(project, "HEAD")
    assert anchor_of(project, head) == head
    assert project.stored(head, RELATIVE) == roughly(0.5)
    assert time_in_comparison(project, kept_build, head)["anchored"]
    assert open_commits(project) == set()


def clone_of(project, path, *options):
    """Return a clone that measures under the same rig's name."""
    project.git("clone", "--quiet", *options, project.path.as_uri(), str(path))
    clone = copy.copy(project)
    clone.path = path
    clone.results = path / "results"
    return clone


def test_a_shallow_clone_does_not_move_the_anchor_for_everyone(project, tmp_path):
    track(project)
    head = project.commit()
    shallow = clone_of(project, tmp_path / "shallow", "--depth=1")
    shutil.copytree(project.results, shallow.results, dirs_exist_ok=True)
    assert f"this clone lacks the anchor, {project.first[:8]}" in track(shallow, "HEAD")
    assert shallow.stored(head) > 0
    assert events(shallow) == events(project)


def test_two_clones_that_chose_their_own_anchors_merge_into_one_history(project, tmp_path):
    project.write("mypkg.py", sleeping(2))
    slow = project.commit()
    third, fourth = project.commit(), project.commit()
    one, other = clone_of(project, tmp_path / "one"), clone_of(project, tmp_path / "other")
    track(one, project.first)
    track(other, slow)
    for clone in (one, other, one):
        clone.rlxbench("sync")
    assert {event["commit"] for event in events(one)} == {project.first, slow}

    # Both go on with the earlier choice, and each bridges the two anchors for itself.
    track(one, third)
    track(other, fourth)
    for clone in (one, other, one):
        clone.rlxbench("sync")
    for clone in (one, other):
        assert anchor_of(clone, third) == anchor_of(clone, fourth) == project.first
        row = time_in_comparison(clone, project.first, slow)
        assert (row["verdict"], row["anchored"], row["change"] + 1) == ("worse", True, roughly(2))
        assert open_commits(clone) == {slow}
    assert time_in_comparison(one, project.first, slow) == time_in_comparison(other, project.first, slow)
    assert time_in_comparison(one, slow, third)["change"] + 1 == roughly(1)
