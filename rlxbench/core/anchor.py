"""What came of measuring a cell beside its anchor: the same cell at a fixed commit, which meets the same noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from rlxbench.core.output_change import OutputChange
from rlxbench.core.series import MEAN, P95, TIME

ANCHOR_SERIES = (TIME, P95, MEAN)
"""The series that are logged for the anchor itself. Its code never changes, so they show what the rig did."""


@dataclass(frozen=True)
class AnchorReading:
    """The anchor's side of a measurement."""

    commit: str  # the anchor's
    figures: Mapping[str, float]  # the anchor's own, by series key
    ratios: Sequence[float]  # the cell's wall time over the anchor's, in each pair of workers
    # A digest of the user's benchmarks, which both sides ran. An edit to those changes the anchor's work too.
    edition: str | None = None
    output: OutputChange | None = None  # of the cell against the anchor's, if that can be told

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{**data, "output": data["output"] and OutputChange(**data["output"])})
