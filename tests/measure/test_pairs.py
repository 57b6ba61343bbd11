"""The workers behind the gate's pairs, on a rig that is given more room than this one may have."""

import os
import select
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support import ROOT, cell, is_a_worker

from rlxbench.backends.devices import Device
from rlxbench.measure import system
from rlxbench.measure.pairs import bench as pairs
from rlxbench.measure.pairs.bench import PairBench
from rlxbench.measure.pairs.loop import FixedPairs, take_pairs
from rlxbench.measure.rig import capacity
from rlxbench.measure.side import Side
from rlxbench.measure.subjects.pattern.cases import CaseCache
from rlxbench.measure.subjects.pattern.loaded import LoadedPattern
from rlxbench.measure.subjects.pattern.subject import PatternSubject
from rlxbench.measure.workers.process import WorkerError, WorkerProcess
from rlxbench.measure.workers.worker import _Worker
from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.project.settings.precedence import settings_for
from rlxbench.project.settings.rigs import Rig


@pytest.fixture
def bench(monkeypatch, tmp_path):
    monkeypatch.setattr(pairs, "workers_that_fit", lambda **rig: 6)
    _, profile = settings_for("test", tmp_path, BUILT_IN)
    profile = replace(profile, budget=replace(profile.budget, when_unfit="ignore"))
    side = Side("commit", ROOT, Rig("test", threads=1), {})
    with PairBench(side, side, profile, 600, print) as bench:
        yield bench


@pytest.fixture
def timed(monkeypatch):
    """The process and the cores of each timed block."""
    seen = set()

    def block(self, *arguments, real=LoadedPattern.time_block):
        cores = os.sched_getaffinity(self.worker.pid) if hasattr(os, "sched_getaffinity") else ()
        seen.add((self.worker.pid, frozenset(cores)))
        return real(self, *arguments)

    monkeypatch.setattr(LoadedPattern, "time_block", block)
    return seen


def workers():
    children = psutil.Process().children()
    return {child.pid: child.status() for child in children if is_a_worker(child)}


@pytest.mark.slow
def test_workers_start_ahead_and_wait_suspended_and_none_serves_two_rounds(bench, timed):
    started = []
    for _ in range(4):
        bench.renew([cell()], 10)
        assert bench.measure(cell()).head.status == "ok"
        started.append(workers())
    assert [len(each) for each in started] == [6, 4, 2, 6]
    assert list(started[0].values()).count(psutil.STATUS_STOPPED) >= 4
    assert len({pid for pid, _ in timed}) == 8
    bench.renew([], 10)
    assert not workers()


@pytest.mark.slow
def test_references_are_made_while_workers_start_and_a_faulty_one_costs_only_its_cell(bench, monkeypatch):
    made = []

    def reference(self, pattern, files, real=CaseCache._reference):
        made.append(pattern.name)
        if pattern.name == "ffn":
            raise ValueError("a slip")
        return real(self, pattern, files)

    monkeypatch.setattr(CaseCache, "_reference", reference)
    faulty = cell(pattern="ffn")
    bench.renew([cell(), faulty], 3)
    assert bench.measure(cell()).head.status == "ok"
    assert made == ["matmul", "ffn"]
    assert "a slip" in bench.measure(faulty).head.reason


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="macOS cannot hold a process to a core")
@pytest.mark.parametrize("is_accelerator", [True, False])
@pytest.mark.slow
def test_only_a_gpus_workers_share_one_core_and_only_while_timed(bench, timed, monkeypatch, is_accelerator):
    monkeypatch.setattr(Device, "is_accelerator", is_accelerator)
    bench.renew([cell()], 1)
    bench.measure(cell())
    (cores,) = {cores for _, cores in timed}
    assert len(cores) == (1 if is_accelerator else len(os.sched_getaffinity(0)))
    assert [os.sched_getaffinity(pid) for pid, _ in timed] == [os.sched_getaffinity(0)] * 2


@pytest.mark.slow
def test_a_pair_needs_none_of_the_calls_that_python_on_macos_may_lack(bench, monkeypatch):
    for module, name in ((os, "sched_getaffinity"), (os, "sched_setaffinity"), (select, "poll")):
        monkeypatch.delattr(module, name, raising=False)
    monkeypatch.setattr(psutil._psposix, "can_use_pidfd_open", lambda: False, raising=False)  # Only Linux can.
    monkeypatch.setattr(Device, "is_accelerator", True)
    bench.renew([cell()], 1)
    assert bench.measure(cell()).head.status == "ok"


def test_cores_and_both_kinds_of_memory_limit_the_workers(monkeypatch):
    monkeypatch.setattr(capacity, "usable_cores", lambda: range(16))
    for host, card, count in ((1e12, 1e11, 16), (1e12, 8e9, 2), (1e12, None, 4), (9e9, 1e11, 3)):
        monkeypatch.setattr(capacity, "free_host_bytes", lambda host=host: host)
        assert capacity.workers_that_fit(on_gpu=True, free_gpu_bytes=card) == count


def test_a_short_first_call_only_warms_up():
    worker = _Worker()
    calls = []
    worker._programs = [SimpleNamespace(run=lambda: calls.append(None))]
    for limit, count in ((0, 1), (60, 2)):
        calls.clear()
        assert (len(worker.sample(0, 0, drop_first_under=limit)), len(calls)) == (1, count)


@pytest.fixture
def requests(monkeypatch):
    """Each request to a worker, and each answer, in order."""
    seen = []

    def request(self, name, *descriptors, real=WorkerProcess.request, **arguments):
        seen.append((name, self.pid))
        real(self, name, *descriptors, **arguments)

    def await_answer(self, real=WorkerProcess.await_answer):
        seen.append(("answer", self.pid))
        return real(self)

    monkeypatch.setattr(WorkerProcess, "request", request)
    monkeypatch.setattr(WorkerProcess, "await_answer", await_answer)
    monkeypatch.setattr(capacity, "usable_cores", lambda: range(6))
    return seen


@pytest.mark.slow
def test_after_its_first_pair_a_cell_loads_side_by_side_and_is_checked_no_more(bench, requests):
    rule = FixedPairs([cell(), cell(pattern="ffn")], 6)
    rounds = len(list(take_pairs(bench, rule)))
    names = [name for name, _ in requests]
    assert rounds == 3  # of one lane, three, and the two that were still needed
    assert [len(evidence.pairs) for evidence in rule.evidence_by_cell.values()] == [6, 6]
    assert all(pair.head.error is not None for each in rule.evidence_by_cell.values() for pair in each.pairs)
    assert names.count("outputs") == names.count("ops_digest") == 2  # Both sides have the same code.
    first = names.index("load_ahead")
    assert names[:first].count("load") == 4
    assert names[first : first + 12] == ["load_ahead"] * 6 + ["answer"] * 6
    assert len({pid for name, pid in requests if name == "sample"}) == 12


@pytest.mark.slow
def test_a_cell_that_takes_much_memory_gets_no_lanes(bench, requests, monkeypatch):
    monkeypatch.setattr(capacity, "free_host_bytes", lambda: 1e7)
    assert len(list(take_pairs(bench, FixedPairs([cell()], 3)))) == 3
    assert "load_ahead" not in dict(requests)


@pytest.mark.slow
def test_a_worker_that_dies_beside_others_costs_no_pair(bench, requests, monkeypatch):
    def begin_load(self, runner, real=PatternSubject.begin_load, **options):
        worker = real(self, runner, **options)
        if runner.workers.lane == 1:
            worker.kill()
        return worker

    monkeypatch.setattr(PatternSubject, "begin_load", begin_load)
    rule = FixedPairs([cell()], 4)
    list(take_pairs(bench, rule))
    assert "load_ahead" in dict(requests)
    assert len(rule.evidence_by_cell[cell()].pairs) == 4


def test_the_copies_of_a_cell_are_limited_by_its_own_memory(monkeypatch):
    monkeypatch.setattr(capacity, "usable_cores", lambda: range(16))
    monkeypatch.setattr(capacity, "free_host_bytes", lambda: 1e11)
    for host, card, count in ((1e9, 1e9, 16), (2e10, 1e9, 2), (1e9, 1e10, 4), (1e9, 5e10, 0), (1e9, None, 0)):
        assert capacity.copies_that_fit(host, card, free_gpu_bytes=8e10, threads=1) == count


def test_copies_that_load_together_share_no_core(monkeypatch):
    monkeypatch.setattr(capacity, "usable_cores", lambda: range(16))
    assert [capacity.copies_that_fit(1, 0, None, threads) for threads in (1, 4, 16, None)] == [16, 4, 1, 1]


@pytest.mark.slow
def test_a_failure_beside_other_lanes_counts_only_if_it_comes_again_alone(bench, requests, monkeypatch):
    def time_block(self, *arguments, real=LoadedPattern.time_block):
        if len(self._runner.workers.in_use()) > 1:
            raise WorkerError("CUBLAS_STATUS_ALLOC_FAILED")
        return real(self, *arguments)

    monkeypatch.setattr(LoadedPattern, "time_block", time_block)
    rule = FixedPairs([cell()], 4)
    list(take_pairs(bench, rule))
    assert "load_ahead" in dict(requests)
    assert len(rule.evidence_by_cell[cell()].pairs) == 4


@pytest.mark.slow
def test_a_cell_that_takes_none_of_the_cards_memory_still_gets_lanes(bench, requests, monkeypatch):
    card = SimpleNamespace(free_bytes=lambda: 8e10)
    monkeypatch.setattr(Device, "is_accelerator", True)
    monkeypatch.setattr(bench, "_check_rig", lambda hardware: None)
    for runner in bench._runners:
        monkeypatch.setattr(runner.workers, "gpu_of", lambda device: card)
    list(take_pairs(bench, FixedPairs([cell()], 3)))
    assert "load_ahead" in dict(requests)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="macOS cannot hold a process to a core")
def test_the_thread_of_a_backward_pass_is_held_to_the_core_too():
    everywhere = os.sched_getaffinity(0)
    done = threading.Event()
    threads = [threading.Thread(target=done.wait) for _ in range(2)]
    for thread, name in zip(threads, ("pt_autograd_0", "other"), strict=True):
        thread.start()
        Path(f"/proc/self/task/{thread.native_id}/comm").write_text(name)
    try:
        system.set_cores(os.getpid(), {min(everywhere)})
        assert [os.sched_getaffinity(thread.native_id) for thread in threads] == [{min(everywhere)}, everywhere]
    finally:
        os.sched_setaffinity(0, everywhere)
        done.set()
