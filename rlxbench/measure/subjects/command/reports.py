"""What a command's program reports, in any format."""

import math
from typing import NamedTuple

from rlxbench.core.cell import Status


class Unreadable(Exception):
    """The output is not in the format that the command names. The message says why."""


class Metric(NamedTuple):
    """One kind of figure that a program reports for its benchmarks."""

    method: str  # the last part of its asv benchmark's name
    unit: str


class Report(NamedTuple):
    """One figure of one of the program's benchmarks."""

    metric: Metric
    name: str
    value: float = math.nan
    status: Status = Status.OK
    reason: str | None = None
    # Reports with one name and one identity are repetitions of a benchmark. Without one, each is a benchmark.
    identity: tuple[int, int] | None = None
