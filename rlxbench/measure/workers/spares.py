"""Workers that are started ahead of their use, side by side, and wait suspended."""

import contextlib
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from rlxbench.core.cell import Cause
from rlxbench.measure.workers.process import Refused, WorkerError, WorkerProcess, end_together


class Started(NamedTuple):
    worker: WorkerProcess
    environment: dict[str, str]


class Spares:
    """The spare workers of one runner, by device."""

    def __init__(self) -> None:
        self._starting: list[WorkerProcess] = []
        self._ready: dict[str, list[Started]] = defaultdict(list)

    def add(self, worker: WorkerProcess) -> None:
        """Add a worker that has been told to open its device. `await_started` must follow before the lock is freed."""
        self._starting.append(worker)

    def are_still_starting(self) -> bool:
        return not all(worker.has_answered() for worker in self._starting)

    def await_started(self, device: str) -> None:
        """Wait until the workers that were added are ready. Raises `Refused` or `WorkerError` if none can start.

        Where several started together, one that fails may have been one too many. It is dropped without blame,
        with those after it, and the runner goes on to start a worker alone.
        """
        opened = []
        try:
            for worker in self._starting:
                opened.append(Started(worker, worker.await_answer()))
                worker.request("settle")
        except (Refused, WorkerError) as error:
            if len(self._starting) == 1 or (isinstance(error, Refused) and error.refusal == Cause.ABSENT):
                self.keep_only(self._ready)
                raise
            end_together(self._starting[len(opened) :])
        for started in opened:
            with contextlib.suppress(WorkerError):
                started.worker.await_answer()
                started.worker.suspend()
                self._ready[device].append(started)
        self._starting.clear()

    def has(self, device: str) -> bool:
        return bool(self._ready[device])

    def take(self, device: str) -> Started | None:
        return self._ready[device].pop() if self.has(device) else None

    def workers(self) -> list[WorkerProcess]:
        return [*self._starting, *(started.worker for ready in self._ready.values() for started in ready)]

    def keep_only(self, devices: Collection[str]) -> None:
        """End the spares of all other devices, and any that are still starting."""
        unwanted = [started.worker for device in set(self._ready) - set(devices) for started in self._ready.pop(device)]
        end_together([*self._starting, *unwanted])
        self._starting.clear()
