"""The requests that a benchmark process sends to asv's own process, which holds the locks and owns the workers.

Workers import this with a user's suite, so it must not import asv.
"""

import os
from enum import StrEnum

from rlxbench.core.cell import Cell, Outcome
from rlxbench.measure import system
from rlxbench.measure.workers.channel import Channel

ADDRESS_VARIABLE = "_RLXBENCH_RUNNER"


class Request(StrEnum):
    HOLD = "hold"  # Take the lock and start the device. The answer is the outcome, if that settles it.
    MEASURE = "measure"  # The answer is the outcome.
    RELEASE = "release"  # Let go of the lock, once the device has drained.


class Client:
    """A benchmark process's end. Every method raises `OSError` if asv's process has gone."""

    def __init__(self) -> None:
        if ADDRESS_VARIABLE not in os.environ:
            raise RuntimeError('These benchmarks need "plugins": [".rlxbench.asv.plugin"] in asv.conf.json.')
        self._channel = Channel(system.connect(os.environ[ADDRESS_VARIABLE]))

    def ask(self, request: Request, cell: Cell) -> Outcome | None:
        reply = self._channel.ask({"do": request, "cell": cell.to_json()})
        return Outcome.from_json(reply) if reply else None

    def close(self) -> None:
        self._channel.close()
