"""Checking a GPU for throttling and for other programs' work. `nvidia.py` and `amd.py` read each vendor's sensors."""

import math
import time
from collections.abc import Collection

from rlxbench.measure.rig.check import Check, Fitness
from rlxbench.measure.rig.processes import other_gpu_processes

# Chosen by hand, to tolerate light use such as drawing a desktop.
_BUSY_PERCENT = 10
# A card reports its utilisation over a window of up to one second, so our own last call shows for that long.
_SETTLE_SECONDS = 1.3
_POLL_SECONDS = 0.05
# Settling is slow, so an idle card with the same processes is trusted for this long. Chosen by hand.
_TRUST_IDLE_SECONDS = 20.0


class Gpu:
    """A GPU's sensors. This base class stands for a GPU that cannot be read, so all its checks are `unknown`."""

    def __init__(self) -> None:
        self._idle_until = -math.inf  # on the monotonic clock
        self._idle_processes: list[int] = []

    def is_readable(self) -> bool:
        return self._percent_busy() is not None or bool(self.reading())

    def name(self) -> str | None:
        """Return what tells this card from the machine's others, in any process or container, if that can be read."""
        return None

    def pci_id(self) -> tuple[int, int] | None:
        """Return the PCI ids of the card's vendor and model, or None if they cannot be read."""
        return None

    def reading(self) -> dict[str, float]:
        """Return the clocks, temperature and power that can be read, for the log."""
        return {}

    def free_bytes(self) -> int | None:
        """Return the card's free memory, or None if it cannot be read."""
        return None

    def joules(self) -> float | None:
        """Return the card's counter of the energy that it has used, or None if it has none."""
        return None

    def checks(self, worker_pids: Collection[int]) -> list[Check]:
        """Check for throttling and contention. The caller's own work on the card must have ended."""
        return [self._throttling(), self._contention(worker_pids)]

    def _throttling(self) -> Check:
        return Check("gpu throttling", Fitness.UNKNOWN, "only NVIDIA's driver reports it, and none answers")

    def _percent_busy(self) -> int | None:
        return None

    def _processes(self) -> list[int]:
        """Return the ids of the processes that have the card open."""
        return []

    def _contention(self, worker_pids: Collection[int]) -> Check:
        """Check whether another program is using the card.

        This goes by the card's utilisation while we leave it idle. Its list of processes cannot decide, because inside
        a container those ids cannot be matched to our workers.
        """
        idle = Check("gpu contention", Fitness.OK, "no other program is loading it")
        processes = self._processes()
        if time.monotonic() < self._idle_until and processes == self._idle_processes:
            return idle
        self._idle_until = -math.inf
        busy = self._settled_percent_busy()
        if busy is None:
            return Check("gpu contention", Fitness.UNKNOWN, "the card in use is not known, or does not report its load")
        if busy < _BUSY_PERCENT:
            self._idle_until = time.monotonic() + _TRUST_IDLE_SECONDS
            self._idle_processes = processes
            return idle
        who = ", ".join(other_gpu_processes(worker_pids)[:3]) or "a program of another user or container"
        detail = f"the GPU is {busy} % busy with {who}"
        return Check("gpu contention", Fitness.UNFIT, detail, "Stop it, or wait for it.")

    def _settled_percent_busy(self) -> int | None:
        """Return the card's utilisation, after waiting if necessary for our own last call to leave its window."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        busy = self._percent_busy()
        while busy is not None and busy >= _BUSY_PERCENT and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            busy = self._percent_busy()
        return busy
