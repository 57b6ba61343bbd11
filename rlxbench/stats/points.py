"""The figures of one series, as parallel arrays."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlxbench.stats.noise import MIN_RUNS_FOR_NOISE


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
        return ((self.environments[1:] != self.environments[:-1]).nonzero()[0] + 1).tolist()

    @property
    def returns(self) -> list[int]:
        """The positions at which an environment comes back, after others have had enough runs to show a level."""
        if not self.breaks:
            return []
        runs_away = np.diff(np.unique(self.runs, return_inverse=True)[1]) - 1
        return (np.flatnonzero((runs_away >= MIN_RUNS_FOR_NOISE) & (np.diff(self.environments) == 0)) + 1).tolist()

    def switches(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of the points just before and just after each change of environment, oldest first.

        Those are neighbours in time. They need not be neighbours here, as an environment may have returned, or have
        gone back to fill in old commits.
        """
        if not self.breaks:
            return np.empty(0, int), np.empty(0, int)
        ranks = np.unique(self.runs, return_inverse=True)[1] + 1
        environments = np.unique(self.environments, return_inverse=True)[1]
        is_measured = np.zeros((ranks.max() + 2, environments.max() + 1), int)
        is_measured[ranks, environments] = 1
        has_previous, has_next = is_measured[ranks - 1, environments], is_measured[ranks + 1, environments]
        # Of the environments that measured one commit, the one that ends there is the earlier.
        order = np.lexsort((has_next - has_previous, ranks))
        earlier, later = order[:-1], order[1:]
        # Nothing was switched between two commits if one environment measured both.
        is_bridged = (ranks[earlier] != ranks[later]) & (has_next[earlier] + has_previous[later] > 0)
        is_switch = (environments[earlier] != environments[later]) & ~is_bridged
        return earlier[is_switch], later[is_switch]

    def nearest_across_breaks(self) -> Iterator[tuple[int, int]]:
        """Yield the positions on either side of the newest switch from each environment to each other, oldest first.

        A rig that alternates between two environments thus has two of them, and not one for each run.
        """
        environments = self.environments.tolist()
        switches = list(zip(*(side.tolist() for side in self.switches()), strict=True))
        newest = {(environments[old], environments[new]): index for index, (old, new) in enumerate(switches)}
        yield from (switches[index] for index in sorted(newest.values()))
