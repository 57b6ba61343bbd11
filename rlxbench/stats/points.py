"""The figures of one series, as parallel arrays."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class Points(NamedTuple):
    """The figures of one series. A run has no point if it has no figure, and several if it was measured again."""

    runs: np.ndarray  # The index of each figure's run in the rig's history
    values: np.ndarray
    widths: np.ndarray  # The width of the interval from the run's own samples, over the value; NaN if unknown
    environments: np.ndarray  # An integer that identifies the environment in which the figure was measured

    def where(self, selection: np.ndarray | slice) -> "Points":
        """Return the points that a mask, an array of positions or a slice selects."""
        return Points(*(column[selection] for column in self))

    def with_point(self, run: int, value: float, width: float, environment: int) -> "Points":
        """Return these points with one more at the end."""
        return Points(
            np.append(self.runs, run),
            np.append(self.values, value),
            np.append(self.widths, width),
            np.append(self.environments, environment),
        )

    def by_environment(self) -> "Points":
        """Return the points with each environment's together, ending with the one that measured the newest run."""
        if not self.breaks:
            return self
        environments = self.environments.tolist()
        last_position = {environment: position for position, environment in enumerate(environments)}
        return self.where(np.argsort([last_position[environment] for environment in environments], kind="stable"))

    @property
    def breaks(self) -> list[int]:
        """The positions at which another environment begins."""
        return (np.flatnonzero(np.diff(self.environments)) + 1).tolist()

    def nearest_across_breaks(self) -> Iterator[tuple[int, int]]:
        """Yield, for each break, the positions of the two points across it that are nearest in time, the earlier first.

        They need not be neighbours, as an environment may have returned, or have gone back to fill in old commits.
        """
        bounds = [0, *self.breaks, len(self.runs)]
        for start, at, end in zip(bounds, bounds[1:], bounds[2:], strict=False):
            distances = np.abs(self.runs[start:at, None] - self.runs[None, at:end])
            left_offset, right_offset = np.argwhere(distances == distances.min())[-1].tolist()
            left = start + left_offset
            right = at + right_offset
            yield (left, right) if self.runs[left] <= self.runs[right] else (right, left)
