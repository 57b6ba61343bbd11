"""A worker that dies is found dead at once, even though a child that it forked holds its socket open."""

import os
import signal
import time

import psutil
import pytest
from support import cell, hasty_runner, wait_for

from rlxbench.measure import system
from rlxbench.measure.rig.lock import machine_lock

# A fork by a C library runs none of Python's hooks, so its child keeps every descriptor.
FORKS = ["os.fork()", "ctypes.PyDLL(None).fork()"]
ABORT_WITH_A_CHILD = """
import ctypes, os, pathlib, resource, time

def abort_with_a_child():
    child = {fork}
    if child == 0:
        time.sleep(60)
        os._exit(0)
    pathlib.Path({record!r}).write_text(str(child))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()
"""
TIMEOUT = 20


def has_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("fork", FORKS)
def test_a_cell_that_aborts_is_reported_at_once_and_its_child_goes(protocol_project, tmp_path, fork):
    record = tmp_path / "child"
    protocol_project.extend(ABORT_WITH_A_CHILD.format(fork=fork, record=str(record)))
    protocol_project.plant("abort_with_a_child()")
    start = time.monotonic()
    with hasty_runner(protocol_project.code, timeout=TIMEOUT) as runner:
        assert "died of SIGABRT" in runner.measure(cell()).reason
        assert time.monotonic() - start < TIMEOUT
        wait_for(lambda: has_gone(int(record.read_text())), 5)


def test_a_spare_that_aborts_is_not_waited_for(protocol_project, tmp_path):
    protocol_project.extend(ABORT_WITH_A_CHILD.format(fork=FORKS[1], record=str(tmp_path / "child")))
    protocol_project.extend("abort_with_a_child()")
    with hasty_runner(protocol_project.code, timeout=TIMEOUT) as runner, runner.hold("numpy-cpu", "a test"):
        runner.workers.start_spares("numpy-cpu", "f32", 1)
        wait_for(lambda: not runner.workers.spares.are_still_starting(), TIMEOUT)
        runner.workers.await_spares("numpy-cpu")
        assert "died of SIGABRT" in runner.ruled_out(cell()).reason


def test_a_child_that_leaves_the_workers_group_does_not_keep_the_lock_of_a_killed_run(
    protocol_project, tmp_path, monkeypatch
):
    monkeypatch.setenv("RLXBENCH_LOCK_DIR", str(tmp_path))
    record = tmp_path / "child"
    protocol_project.extend(
        f"""
        import os, pathlib, time
        if os.fork() == 0:
            os.setsid()
            pathlib.Path({str(record)!r}).write_text(str(os.getpid()))
            time.sleep(60)
            os._exit(0)
        """
    )
    with hasty_runner(protocol_project.code) as runner:
        assert runner.probe("numpy-cpu") is None
        child = int(wait_for(lambda: record.exists() and record.read_text()))
    # A killed run closes its descriptor without unlocking it, so the lock lasts as long as any copy does.
    descriptor = machine_lock("cpu").fileno()
    try:
        assert system.try_lock(descriptor)
        os.close(descriptor)
        with (tmp_path / "rlxbench-cpu.lock").open() as next_run:
            assert system.try_lock(next_run.fileno())
    finally:
        os.kill(child, signal.SIGKILL)
