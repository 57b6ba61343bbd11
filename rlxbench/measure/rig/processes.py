"""Telling which processes are workers, and which use a GPU. Only Linux shows what a process has open."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

import psutil

from rlxbench.measure.rig.load import usable_cores

# A process that computes on a card has one of these open.
CUDA_DEVICE_FILE = "/dev/nvidia-uvm"
ROCM_DEVICE_FILE = "/dev/kfd"


class OtherRuns:
    """Counts the other runs of rlxbench that are measuring on this run's cores, as those on other cards may be."""

    def __init__(self) -> None:
        # A large host has thousands of processes, so each one's command is read only once.
        self._seen: set[int] = set()
        self._workers: set[int] = set()

    def count(self) -> int:
        living = set(psutil.pids())
        for pid in living - self._seen:
            with contextlib.suppress(psutil.Error, OSError):
                # A child that a model forks has its worker's command, but leads no process group.
                if _is_worker(psutil.Process(pid).cmdline()) and os.getpgid(pid) == pid:
                    self._workers.add(pid)
        self._seen = living
        self._workers &= living
        runs = set()
        for pid in self._workers:
            with contextlib.suppress(psutil.Error):
                worker = psutil.Process(pid)
                if _is_awake_on_our_cores(worker):
                    runs.add(worker.ppid())
        return len(runs - {os.getpid()})


def _is_awake_on_our_cores(worker: psutil.Process) -> bool:
    """A run suspends its workers whenever it lets go of its lock. macOS keeps no process to some of its cores."""
    if worker.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
        return False
    return not hasattr(worker, "cpu_affinity") or not set(worker.cpu_affinity()).isdisjoint(usable_cores())


def workers_of_any_run() -> set[int]:
    """Return the ids of all visible workers. Another run's are idle on a card while this run holds its lock."""
    return {process.pid for process in psutil.process_iter(["cmdline"]) if _is_worker(process.info["cmdline"] or [])}


def other_gpu_processes(worker_pids: Collection[int]) -> list[str]:
    """Describe each visible process that has a card open for computing, except for any run's workers."""
    found = []
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or ["?"]
        is_ours = process.pid in (*worker_pids, os.getpid()) or _is_worker(words)
        if not is_ours and has_open(process.pid, CUDA_DEVICE_FILE, ROCM_DEVICE_FILE):
            found.append(f"process {process.pid} ({_short_command(words)})")
    return found


def has_open(pid: int, *device_files: str) -> bool:
    """Return whether the process is seen to have one of these files open."""
    try:
        return any(os.path.realpath(path).startswith(device_files) for path in Path(f"/proc/{pid}/fd").iterdir())
    except OSError:
        return False


def _is_worker(words: list[str]) -> bool:
    return any(word.endswith("measure/workers/worker.py") for word in words)


def _short_command(words: list[str]) -> str:
    """Return a program's name and first argument on one short line."""
    command = " ".join([Path(words[0]).name, *words[1:2]])
    return " ".join(command.split())[:60]
