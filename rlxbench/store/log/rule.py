"""The one rule for which figure counts when a cell was tried more than once.

A rerun, a merge of two rigs' copies and a reader of the log all decide by `that_counts`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from rlxbench.core.cell import Cause, Cell, Status
from rlxbench.core.measurement import Measurement


class Attempt(Protocol):
    """A record of the log, or what one of asv's files holds for a cell or a benchmark."""

    @property
    def status(self) -> Status: ...

    @property
    def cause(self) -> Cause | None: ...


A = TypeVar("A", bound=Attempt)


def that_counts(attempts: Sequence[A]) -> A:
    """Return the attempt that counts, given all the attempts at one cell, oldest first.

    A removal withdraws every attempt before it. The last figure counts, unless a wrong result has withdrawn it since.
    A skip or a failure says nothing against an earlier figure, so the last of those counts only if there is none.
    A rig's refusal to measure says nothing about the commit, so it counts only if nothing else does.
    """
    counting = attempts[0]
    for attempt in attempts[1:]:
        if attempt.cause is Cause.REMOVED or _precedence(attempt) >= _precedence(counting):
            counting = attempt
    return counting


def _precedence(attempt: Attempt) -> int:
    if attempt.status in (Status.OK, Status.WRONG):
        return 2
    return 0 if attempt.cause is Cause.UNFIT else 1


def attempts_by_cell(measurements: Iterable[Measurement]) -> dict[Cell, list[Measurement]]:
    """Return the attempts at each cell, given the measurements of one commit and environment, oldest first.

    Figures from two versions of a benchmark cannot stand together, so only the version that counts is included.
    """
    by_pattern: dict[str, list[Measurement]] = defaultdict(list)
    for measurement in measurements:
        by_pattern[measurement.pattern].append(measurement)
    by_cell: dict[Cell, list[Measurement]] = defaultdict(list)
    for attempts in by_pattern.values():
        version = that_counts(attempts).version
        for attempt in attempts:
            if attempt.version == version:
                by_cell[attempt.cell].append(attempt)
    return dict(by_cell)


def counting_by_cell(measurements: Iterable[Measurement]) -> dict[Cell, Measurement]:
    """Return the measurement that counts for each cell, given those of one commit and environment, oldest first."""
    return {cell: that_counts(attempts) for cell, attempts in attempts_by_cell(measurements).items()}
