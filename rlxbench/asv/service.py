"""Serving asv's benchmark processes. Each asks for one series of one cell, and a cell is measured only once."""

import contextlib
import select
import socket
import statistics
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import TypeVar

from rlxbench.asv.requests import Request
from rlxbench.core.cell import Cell, Outcome, Status
from rlxbench.measure import system
from rlxbench.measure.commit import CommitMeasurer
from rlxbench.measure.rig.lock import LockError
from rlxbench.measure.subjects.registry import Subjects
from rlxbench.measure.workers.channel import Channel
from rlxbench.project.build.builds import Build

T = TypeVar("T")


class BenchmarkService:
    """Remembers the outcomes of the commit that asv is at, and measures the cells that have none yet."""

    def __init__(self, measurer: CommitMeasurer, listener: socket.socket) -> None:
        self.outcomes: dict[Cell, Outcome] = {}
        self.measurer = measurer
        self._listener = listener
        self._wrong: dict[tuple[str | None, str], dict[Cell, Outcome]] = defaultdict(dict)

    def begin(self, build: Build, subjects: Subjects) -> None:
        """Turn to a commit, or to another round of it. No later round can clear a wrong result."""
        self._build = build
        self.measurer.begin_commit(build, subjects)
        self.outcomes = dict(self._wrong[build.commit, build.asv_environment])

    def finish(self) -> None:
        """Measure the further pairs that the commit needs. asv's file gets their figures from the log."""
        for measurement in self.measurer.finish_commit():
            self._remember(measurement.outcome)

    def known_outcome(self, cell: Cell) -> Outcome | None:
        """Return the cell's outcome if it takes no measuring: it has one, or its device is known not to start."""
        if cell not in self.outcomes and self.measurer.runner.ruled_out(cell):
            self.measure([cell])
        return self.outcomes.get(cell)

    def measure(self, cells: Sequence[Cell]) -> None:
        for measurement in self.measurer.measure(cells):
            self._remember(measurement.outcome)

    def fail(self, cell: Cell, reason: str) -> Outcome:
        outcome = Outcome(cell, Status.FAILED, reason)
        self.measurer.record(outcome)
        self._remember(outcome)
        return outcome

    def forget_figures(self, cell: Cell) -> None:
        """Have the cell measured again, unless it failed or was skipped."""
        if self.outcomes[cell].status is Status.OK:
            del self.outcomes[cell]

    def record_pooled(self, cell: Cell, samples: Mapping[str, Sequence[float]]) -> None:
        """Log the figures that come from pooling the cell's new samples with earlier ones, so that those count."""
        outcome = self.outcomes[cell]
        medians = {key: statistics.median(values) for key, values in samples.items()}
        pooled = replace(outcome, figures={**outcome.figures, **medians}, samples={**outcome.samples, **samples})
        self.measurer.record(pooled)

    def serve_while(self, run_process: Callable[[], T]) -> T:
        """Answer requests until `run_process`, which waits for a benchmark process, has returned.

        The waiting is done in another thread, because only the main thread is told of Ctrl-C and Ctrl-Z.
        """
        result: Future[T] = Future()
        finished, closed_when_finished = system.socket_pair()

        def wait_for_process() -> None:
            with closed_when_finished:
                try:
                    result.set_result(run_process())
                except Exception as error:
                    result.set_exception(error)

        threading.Thread(target=wait_for_process, daemon=True).start()
        with finished:
            while self._listener in select.select([self._listener, finished], [], [])[0]:
                self._serve(Channel(self._listener.accept()[0]))
        return result.result()

    def _serve(self, channel: Channel) -> None:
        """Answer one benchmark process. One that dies lets go of its lock, as one that leaves does."""
        with contextlib.suppress(ConnectionError), contextlib.closing(channel), contextlib.ExitStack() as lock:
            while True:
                request = channel.receive()
                cell = Cell.from_json(request["cell"])
                outcome = None
                match Request(request["do"]):
                    case Request.HOLD:
                        outcome = self.known_outcome(cell) or self._start_device(cell, lock)
                    case Request.MEASURE:
                        if self.known_outcome(cell) is None:
                            self.measure([cell])
                        outcome = self.outcomes[cell]
                    case Request.RELEASE:
                        lock.close()
                channel.send(outcome.to_json() if outcome else None)

    def _start_device(self, cell: Cell, lock: contextlib.ExitStack) -> Outcome | None:
        """Take the lock and start the device. Return the cell's outcome if either fails."""
        try:
            lock.enter_context(self.measurer.runner.hold(cell.device, str(cell)))
            self.measurer.start_device(cell)
        except LockError as error:
            return self.fail(cell, str(error))
        return self.known_outcome(cell)

    def _remember(self, outcome: Outcome) -> None:
        self.outcomes[outcome.cell] = outcome
        if outcome.status is Status.WRONG:
            self._wrong[self._build.commit, self._build.asv_environment][outcome.cell] = outcome
