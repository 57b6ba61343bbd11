"""Sensors that this machine lacks are stood in for. The CPU's load is real."""

import os
import subprocess
import sys
import threading

import psutil
import pytest
from support import ROOT, cell, hasty_runner

from rlxbench.measure.rig import gpu as gpus
from rlxbench.measure.rig import host as hosts
from rlxbench.measure.rig import monitor, processes
from rlxbench.measure.rig.check import Check, Fitness
from rlxbench.measure.rig.load import CpuLoad

HOT = Check("cpu throttling", Fitness.UNFIT, "it is hot", "Let it cool.")


def states(checks):
    assert all(check.remedy for check in checks if check.state in ("warning", "unfit"))
    return [check.state for check in checks]


def files(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def test_what_cannot_be_read_is_unknown(tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "_pmset", lambda what: "")
    assert states([*hosts.Linux(tmp_path).checks(), *hosts.Mac().checks(), *gpus.Gpu().checks([])]) == ["unknown"] * 8


def test_linux(tmp_path):
    counter, policy = (
        "devices/system/cpu/cpu0/thermal_throttle/core_throttle_count",
        "devices/system/cpu/cpufreq/policy0",
    )
    files(tmp_path, {counter: 7, f"{policy}/scaling_governor": "performance", f"{policy}/scaling_cur_freq": 3200000})
    files(tmp_path / "class/power_supply", {"BAT0/type": "Battery", "BAT0/status": "Full"})
    host = hosts.Linux(tmp_path)
    assert (states(host.checks()), host.reading()) == (["ok"] * 3, {"cpu_mhz": 3200})
    files(
        tmp_path,
        {counter: 8, f"{policy}/scaling_governor": "powersave", "class/power_supply/BAT0/status": "Discharging"},
    )
    assert states(host.checks()) == ["unfit", "warning", "unfit"]
    assert states(host.checks())[0] == "ok"


@pytest.mark.parametrize(("limit", "mode", "source", "state"), [(100, 0, "AC", "ok"), (62, 1, "Battery", "unfit")])
def test_macos(monkeypatch, limit, mode, source, state):
    answers = {
        "therm": f"Note: No thermal warning level has been recorded\n\tCPU_Speed_Limit \t= {limit}\n",
        "live": f"Currently in use:\n lowpowermode         {mode}\n",
        "batt": f"Now drawing from '{source} Power'\n",
    }
    monkeypatch.setattr(hosts, "_pmset", answers.get)
    assert states(hosts.Mac().checks()) == [state] * 3


@pytest.mark.slow
def test_other_programs_load_counts_and_our_workers_does_not():
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())]
    try:
        strangers, own = CpuLoad(list), CpuLoad(lambda: [hog.pid for hog in hogs])
        threading.Event().wait(1)
        busy, excused = strangers.check(on_cpu=True), own.check(on_cpu=True)
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    assert busy.state == "unfit"
    assert float(excused.detail.split()[3]) < float(busy.detail.split()[3]) - 0.3


@pytest.fixture
def script(monkeypatch):
    """Whether the rig is hot at each look, and then for ever as at the last."""
    answers = []
    monkeypatch.setattr(
        monitor.RigMonitor, "_checks", lambda *_, **__: [HOT] * (answers.pop(0) if answers[1:] else answers[0])
    )
    monkeypatch.setattr(monitor, "_PAUSE_SECONDS", 0)
    return answers


def measured(**budget):
    with hasty_runner(**{"when_unfit": "wait", **budget}) as runner:
        return runner.measure(cell())


@pytest.mark.slow
def test_a_run_waits_for_the_rig(script, capsys):
    script += [True, True, False]
    assert (measured().status, script) == ("ok", [False])
    assert "Waiting up to 300 s for the rig: it is hot" in capsys.readouterr().err


@pytest.mark.slow
def test_it_then_refuses_unless_allowed_and_marks_what_it_measures(script, monkeypatch):
    script += [True]
    refused = measured(rig_wait=0.3)
    assert (refused.status, refused.cause, refused.figures) == ("failed", "unfit", {})
    assert measured(when_unfit="warn").disturbed == "it is hot"
    monkeypatch.setenv("RLX_ALLOW_THROTTLE", "1")
    assert measured().disturbed == "it is hot"


@pytest.mark.parametrize("stays", [False, True])
@pytest.mark.slow
def test_a_disturbed_cell_is_measured_again_and_marked_if_it_stays_so(script, stays):
    script += [False, True, False, stays, None]
    outcome = measured()
    assert (bool(outcome.disturbed), script) == (stays, [None])
    assert outcome.conditions.keys() == {"before", "after"}


@pytest.mark.slow
def test_a_disturbed_figure_is_kept_if_the_rig_is_then_too_unfit_to_measure_again(script):
    script += [False, True]
    outcome = measured(rig_wait=0.3)
    assert (outcome.status, outcome.disturbed) == ("ok", "it is hot") and outcome.figures


ANOTHER_RUN = """
import os, sys
from support import hasty_runner
os.sched_setaffinity(0, {int(sys.argv[1])})
with hasty_runner() as runner:
    with runner.hold("numpy-cpu", "a test"):
        runner.probe("numpy-cpu")
        print(*runner.workers.pids(), flush=True)
        input()
    print("It has let go.", flush=True)
    input()
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_getaffinity") or os.cpu_count() < 2, reason="it needs two cores to choose")
def test_another_run_is_counted_while_it_measures_on_the_same_cores(tmp_path, monkeypatch):
    core, other_core, *_ = os.sched_getaffinity(0)
    variables = {**os.environ, "RLXBENCH_LOCK_DIR": str(tmp_path), "PYTHONPATH": str(ROOT / "tests")}
    command = [sys.executable, "-c", ANOTHER_RUN, str(core)]
    # Other tests' runs are at work too.
    monkeypatch.setattr(psutil, "pids", lambda: [child.pid for child in psutil.Process().children(recursive=True)])

    def counted():
        return [reading.get("other_runs") for reading in runner.measure(cell()).conditions.values()]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=variables, **pipes) as other, hasty_runner() as runner:
        assert other.stdout.readline()
        assert counted() == [1, 1]
        with monkeypatch.context() as apart:
            apart.setattr(processes, "usable_cores", lambda: {other_core})
            assert counted() == [None, None]
        print(file=other.stdin, flush=True)
        assert other.stdout.readline()
        assert counted() == [None, None]
        other.communicate("\n")
