import contextlib
import fcntl
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import ROOT, cell, hasty_runner, require

from rlxbench.backends.devices import Device
from rlxbench.core.cell import Status
from rlxbench.measure.rig.lock import LockError, holding, machine_lock

HOLDER = """
import os, sys, time
from rlxbench.measure.rig.lock import holding
if user := int(sys.argv[2]):
    os.umask(0o077)
    os.setuid(user)
while True:
    with holding([sys.argv[1]], "a long test", 5, lambda message: None):
        print("held", flush=True)
        time.sleep(float(sys.argv[3]))
"""
RELEASED_HOLDER = """
with machine_lock("gpu").hold("a long test", wait=5, notify=lambda message: None, drain=lambda: None):
    print("held", flush=True)
    time.sleep(60)
"""


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as path:
        Path(path).chmod(0o1777)
        monkeypatch.setenv("RLXBENCH_LOCK_DIR", path)
        yield path


@pytest.fixture
def holder():
    started = []

    def start(kind="gpu", user=0, seconds=60, code=HOLDER):
        command = [sys.executable, "-c", code, kind, str(user), str(seconds)]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        assert started[-1].stdout.readline() == "held\n"
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def hold(wait=0, notify=print, drain=lambda: None):
    return machine_lock("gpu").hold("a test", wait=wait, notify=notify, drain=drain)


def is_free():
    def attempt():
        with hold():
            return True

    with ThreadPoolExecutor() as other_thread:
        return other_thread.submit(attempt).exception() is None


@pytest.mark.slow
def test_a_waiter_says_who_holds_it_and_fails_at_its_deadline(holder):
    process, said = holder(), []
    with pytest.raises(LockError, match=f"after 1.2 s: process {process.pid} "), hold(1.2, said.append):
        pass
    assert len(said) == 1
    assert f"process {process.pid} of " in said[0]
    assert "a long test" in said[0]


@pytest.mark.slow
def test_a_dead_holder_frees_it(holder):
    process = holder()
    assert not is_free()
    process.kill()
    process.wait()
    assert is_free()


def test_it_is_reentrant_in_a_thread_and_the_outermost_release_drains_first():
    free_while_draining = []
    with hold():
        with hold(drain=lambda: free_while_draining.append(is_free())):
            pass
        assert free_while_draining == []
        assert not is_free()
    assert free_while_draining == [False]
    assert is_free()


def test_a_drain_that_raises_still_releases():
    with pytest.raises(ZeroDivisionError), hold(drain=lambda: 1 / 0):
        pass
    assert is_free()


@pytest.mark.slow
def test_a_run_that_keeps_taking_it_does_not_starve_a_waiter(holder):
    holder(seconds=0.1)
    for _ in range(5):
        with hold(wait=1):
            time.sleep(0.01)
        time.sleep(0.15)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become other users")
@pytest.mark.slow
def test_it_holds_across_users(holder):
    first = holder(user=60001)
    assert not is_free()
    first.kill()
    holder(user=60002)
    assert not is_free()


@pytest.mark.slow
def test_it_survives_a_cleaned_folder(holder, folder):
    assert is_free()
    Path(folder, "rlxbench-gpu.lock").unlink()
    holder()
    assert not is_free()


def test_a_link_in_its_place_is_not_written_through(folder, tmp_path):
    (tmp_path / "precious").write_text("mine")
    Path(folder, "rlxbench-gpu.lock").symlink_to(tmp_path / "precious")
    with pytest.raises(LockError, match="RLXBENCH_LOCK_DIR"), hold():
        pass
    assert (tmp_path / "precious").read_text() == "mine"


@pytest.mark.parametrize(
    ("kind", "blocked", "free"), [("gpu", "cupy-cuda", "numpy-cpu"), ("cpu", "numpy-cpu", "jax-tpu")]
)
@pytest.mark.slow
def test_a_device_waits_for_its_own_kind_alone_and_then_fails(holder, kind, blocked, free):
    holder(kind)
    with hasty_runner(lock_wait=0.1) as runner:
        outcome = runner.measure(cell(blocked))
        assert outcome.status is Status.FAILED
        assert f"{kind.upper()} lock" in outcome.reason
        assert not runner.measure(cell(free)).status.is_finding


@pytest.mark.slow
def test_a_device_that_admits_one_process_keeps_the_lock_while_its_worker_lives(monkeypatch):
    monkeypatch.setattr(Device, "is_exclusive", True)
    monkeypatch.setattr(Device, "lock", "gpu")
    with hasty_runner() as runner:
        assert runner.measure(cell()).status is Status.OK
        assert not is_free()
    assert is_free()


def is_free_for(kind, wait=0):
    with contextlib.suppress(LockError), holding([kind], "a test", wait, print):
        return True
    return False


@pytest.mark.slow
def test_cards_are_locked_apart_and_any_one_excludes_a_run_on_all(holder):
    holder("gpu-one")
    assert [is_free_for(kind) for kind in ("gpu-one", "gpu-two", "gpu", "cpu")] == [False, True, False, True]


def test_a_run_on_all_cards_may_go_on_to_one_and_not_the_other_way(folder):
    with Path(folder, "rlxbench-gpu-one.lock").open("w") as card, hold():
        fcntl.flock(card, fcntl.LOCK_EX)  # Another run has taken its card, and waits for this one to end.
        assert is_free_for("gpu-one")
    with holding(["gpu-one"], "a test", 0, print), pytest.raises(LockError, match="only one card"), hold():
        pass
    assert is_free()


@pytest.fixture
def released_holder(tmp_path):
    """The holder's code, with the lock of release 0.1.0."""
    shown = subprocess.run(["git", "show", "ebabdc3:rlxbench/measure/_lock.py"], cwd=ROOT, capture_output=True)
    require(shown.returncode == 0, "the commit ebabdc3, which `git fetch --unshallow` brings")
    return f"{shown.stdout.decode()}\n{RELEASED_HOLDER}"


@pytest.mark.slow
def test_the_released_version_excludes_every_card(holder, released_holder):
    process = holder(code=released_holder)
    with pytest.raises(LockError, match=f"process {process.pid} "), holding(["gpu-one"], "a test", 0.2, print):
        pass


@pytest.mark.slow
def test_runs_that_overlap_on_their_cards_do_not_starve_the_released_version(holder, released_holder):
    for card, seconds in (("one", 0.21), ("two", 0.34), ("three", 0.55)):
        holder(f"gpu-{card}", seconds=seconds)
    holder(code=released_holder)  # This gives up after five seconds.
    assert not is_free_for("gpu-four")


@pytest.mark.slow
def test_a_run_on_all_cards_does_not_starve_a_run_on_one(holder):
    holder(seconds=0.1)
    for _ in range(3):
        assert is_free_for("gpu-one", wait=1)
        time.sleep(0.15)


def test_a_suspended_waiter_does_not_block_the_cards(folder):
    with Path(folder, "rlxbench-gpu.queue").open("w") as queue:
        fcntl.flock(queue, fcntl.LOCK_SH)
        assert is_free_for("gpu-one")
