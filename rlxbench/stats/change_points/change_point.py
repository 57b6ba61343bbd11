"""A change in one series, located by positions in the series' array of costs."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

MIN_CHANGE = math.log1p(0.01)
"""A smaller change is not worth a reader's time, however certain it is."""

MIN_SHARE_OF_STEP = 0.25
"""A series that moved by less than this share of a step between two runs did not step there."""


class ChangeKind(StrEnum):
    """The shape or the cause of a change."""

    STEP = "step"  # The level changed from one run to the next.
    DRIFT = "drift"  # The level changed gradually, over many runs.
    ENVIRONMENT = "environment"  # The packages, the driver or the hardware changed, and the level with them.
    FAILURE = "failure"  # The series failed, and has had no figure since.


class KnownStep(NamedTuple):
    """A step that other evidence has confirmed, at the positions that a `ChangePoint` has."""

    at: int
    last_before: int
    first_after: int


@dataclass(frozen=True)
class ChangePoint:
    """A change of level in one series, with the range of positions in which it may lie."""

    kind: ChangeKind
    at: int  # The first position at the new level, or the first of a drift
    last_before: int  # The last position that is surely from before the change
    first_after: int  # The first position that is surely from after it
    before: float  # The levels on either side
    after: float
    is_confirmed: bool = True  # False if it may yet be noise
    is_presumed: bool = False  # True if only its size confirms it
    undone_at: int | None = None  # The position by which later changes had undone it
    last_before_elsewhere: int | None = None  # `last_before` in another environment that saw it, if that is later

    @property
    def size(self) -> float:
        """The change as a log ratio, which is positive if it is for the worse."""
        return self.after - self.before

    @property
    def end(self) -> int:
        """The first position that shows the whole change."""
        return self.first_after if self.kind is ChangeKind.DRIFT else self.at
