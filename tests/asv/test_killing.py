"""Whatever is killed: readable results, a free lock, and no process or temporary folder left."""

import errno
import os
import signal

import psutil
import pytest
from support import wait_for

from rlxbench.core.files import write_atomically
from rlxbench.measure.rig.lock import machine_lock


@pytest.fixture
def stuck(project, tmp_path):
    """Starts a run, and returns once its second cell is stuck in a worker that has a child of its own."""
    marker = tmp_path / "stuck"
    project.plant(
        f"""
        if len(x) == 256 and os.environ.get("STICK") and not os.path.exists({str(marker)!r}):
            if os.fork():
                open({str(marker)!r}, "w").write(str(os.getpid()))
            else:
                os.closerange(0, 100)
            time.sleep(600)
        """
    )
    project.head = project.commit()

    def start(*command):
        project.profile(devices=["toy-cpu", "twin-cpu"], patterns=["attention", "matmul"], sizes=["tiny", "small"])
        run = project.start(*command, STICK="1")
        return run, psutil.Process(int(wait_for(lambda: marker.exists() and marker.read_text())))

    yield start
    for process in project.processes():
        process.kill()


def assert_nothing_is_left(project):
    wait_for(lambda: not project.processes(), 10)
    assert not list(project.temp.glob("rlxbench-*"))
    with machine_lock("cpu").hold("a test", wait=5, notify=print, drain=lambda: None):
        pass


@pytest.mark.parametrize(("command", "status"), [(["asv", "run"], 2), (["rlxbench", "track", "HEAD"], 1)])
def test_killing_a_worker_costs_one_cell(project, stuck, command, status):
    run, worker = stuck(*command)
    worker.kill()
    output = run.communicate(timeout=100)[0]
    assert run.returncode == status, output
    assert "7 ok, 1 failed" in output
    assert_nothing_is_left(project)
    records = project.log(project.head)
    assert len(records) == 8
    assert ["SIGKILL" in record["reason"] for record in records if record["reason"]] == [True]
    assert project.stored(project.head, size="small") is None
    assert project.stored(project.head, device="twin-cpu", size="small") > 0


@pytest.mark.parametrize(
    ("command", "how"),
    [
        (["asv", "run"], signal.SIGKILL),
        (["asv", "run"], signal.SIGINT),
        (["asv", "run", "--launch-method=spawn", "--bench=time_"], signal.SIGKILL),
        (["rlxbench", "track", "HEAD"], signal.SIGKILL),
        (["rlxbench", "run"], signal.SIGKILL),
    ],
)
def test_killing_the_command_loses_no_stored_value(project, stuck, command, how):
    project.asv("run")
    stored = project.result_file(project.head).read_bytes()
    run, _ = stuck(*command)
    run.send_signal(how)
    run.communicate(timeout=30)
    assert_nothing_is_left(project)
    assert project.result_file(project.head).read_bytes() == stored
    assert project.log(project.head)[0]["status"] == "ok"


def test_a_write_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(tmp_path / "a.json", "old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "a.json", "new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.json", "old")]


def test_asv_dying_as_it_saves_leaves_the_old_results(project):
    project.asv("run")
    stored = project.result_file(project.first).read_bytes()
    project.at_startup(
        f"""
        import os, sys

        def die_before_replacing_the_result(event, arguments):
            if event == "os.rename" and str(arguments[1]).endswith({project.result_file(project.first).name!r}):
                os.kill(os.getpid(), 9)

        sys.addaudithook(die_before_replacing_the_result)
        """
    )
    project.asv("run", status=-signal.SIGKILL)
    assert project.result_file(project.first).read_bytes() == stored
    project.at_startup("")
    assert "Error" not in project.asv("compare", "HEAD", "HEAD")
