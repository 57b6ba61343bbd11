"""Commands on a device that admits one process at a time, as a TPU does. A locked file stands in for the chip."""

import pytest

ONE_PROCESS_AT_A_TIME = """
import fcntl, os
from rlxbench.backends.base import Unsupported

def start(self, real=Backend.start):
    self.chip = open(os.path.expanduser("~/chip"), "w")
    try:
        fcntl.flock(self.chip, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise AssertionError("another process has the chip") from None
    real(self)

def load(self, workload, inputs, policy, real=Backend.load):
    if workload.name != "matmul" or workload.m > 8:
        raise Unsupported("the chip is small, which spares the tests its ceilings")
    return real(self, workload, inputs, policy)

Backend.start = start
Backend.load = load
"""


@pytest.fixture
def project(project):
    """A project with two backends on the chip. Both skip bf16, as NumPy does."""
    for name in ("toy", "twin"):
        project.extend(ONE_PROCESS_AT_A_TIME, f"src/{name}.py")
    (project.site / "toy-1.0.dist-info/entry_points.txt").write_text(
        "[rlxbench.devices]\ntoy-tpu = toy\ntwin-tpu = twin\n"
    )
    project.env["RLXBENCH_LOCK_DIR"] = str(project.home)
    return project


def statuses(project, commit):
    return {(record["device"], record["policy"], record["status"]) for record in project.log(commit)}


def test_track_checks_a_logged_skip_between_commits_without_waiting_for_itself(project):
    skipped = project.commit()
    project.profile("lock_wait = 1", devices="toy-tpu", policies="bf16")
    project.rlxbench("track", "--no-publish", "HEAD~1..HEAD", status=1)  # There is no figure.
    project.profile("lock_wait = 1", devices="toy-tpu", policies=["f32", "bf16"])
    newer = project.commit()
    assert "lock" not in project.rlxbench("track", "--no-publish", "HEAD~2..HEAD")
    for commit in (skipped, newer):
        assert statuses(project, commit) == {("toy-tpu", "f32", "ok"), ("toy-tpu", "bf16", "skipped")}
    # If the check had found the chip taken, the skipped cell would have been tried again.
    assert [record["policy"] for record in project.log(skipped)].count("bf16") == 1


def test_two_backends_take_turns_on_one_chip(project):
    project.profile("lock_wait = 1", devices=["toy-tpu", "twin-tpu"])
    rows = project.json("run", "matmul")
    assert [row["status"] for row in rows] == ["ok", "ok"]


@pytest.mark.parametrize("device", ["toy-tpu", "toy-cuda"])
def test_it_gets_a_plain_time_and_the_reason_for_having_no_ratio(project, device):
    """A TPU is known to be exclusive, and a GPU in exclusive mode is found to be."""
    (project.site / "toy-1.0.dist-info/entry_points.txt").write_text(f"[rlxbench.devices]\n{device} = toy\n")
    project.profile("lock_wait = 1", devices=device, anchor=True)
    commits = [project.commit(), project.commit()]
    project.rlxbench("track", "--no-publish", "HEAD~2..HEAD")
    for commit in commits:
        (record,) = project.log(commit)
        assert (record["status"], record["anchor"]) == ("ok", None)
        assert record["unanchored"].startswith("the device takes one process at a time")
