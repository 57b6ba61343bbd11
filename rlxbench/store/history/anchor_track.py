"""What the log knows of one cell's anchor over a rig's runs, for a history to hold beside the cell's ratios."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlxbench.core.anchor import ANCHOR_SERIES
from rlxbench.core.measurement import Measurement
from rlxbench.stats.points import Points
from rlxbench.stats.ratios import RatioRun
from rlxbench.store.log.anchors import CellAnchors

_NONE = -1  # in place of the number of an anchor


class AnchorUse(NamedTuple):
    """The anchor that a measurement was taken beside."""

    commit: str
    origin: str  # the first anchor of its chain
    edition: str | None
    is_vague: bool  # whether the measurement's pairs are too scattered to say anything


class AnchorTimes(NamedTuple):
    """The anchor's own figures in some runs."""

    costs: np.ndarray  # a row per run and a column per series of `ANCHOR_SERIES`, on the scale of its chain
    chains: np.ndarray  # Ratios are comparable only where this number is the same. It is negative without an anchor.
    works: np.ndarray  # The same for the anchor's own figures, which an edit to the benchmarks may change too

    def where(self, selection: np.ndarray | slice) -> "AnchorTimes":
        return AnchorTimes(self.costs[selection], self.chains[selection], self.works[selection])


def anchor_costs(measurement: Measurement, anchors: CellAnchors) -> list[float]:
    """Return the logarithms of the anchor's own figures, on the scale of its chain. One that is missing is NaN."""
    assert measurement.anchor
    factor = anchors.scale(measurement.anchor.commit).factor
    figures = [measurement.anchor.figures.get(series.key, 0) for series in ANCHOR_SERIES]
    return [math.log(figure / factor) if figure > 0 else math.nan for figure in figures]


class AnchorTrack:
    """A figure is found by its run and its environment, as a commit may have been measured in several."""

    def __init__(self, runs: int) -> None:
        self.commits: list[str] = []  # the anchors, by their numbers
        self.anchors = np.full(runs, _NONE, np.int32)  # of each run's figure that counts
        costs = np.full((runs, len(ANCHOR_SERIES)), np.nan, np.float32)
        self._times = AnchorTimes(costs, np.full(runs, _NONE, np.int32), np.full(runs, _NONE, np.int32))
        self._works: dict[tuple[int, str | None], int] = {}  # their numbers, by chain and edition
        self._replaced_times: dict[tuple[int, int], tuple[Sequence[float], int, int]] = {}
        self._ratio_runs: dict[tuple[int, int], RatioRun] = {}  # Most runs have one pair, and are left out.

    def add_runs(self, runs: np.ndarray, anchor: AnchorUse, costs: np.ndarray) -> None:
        """Add the runs whose figures that count were measured beside that anchor."""
        self._times.chains[runs], self._times.works[runs] = self._chain_and_work(anchor)
        self._times.costs[runs] = costs
        self.anchors[runs] = self._number(anchor.commit)

    def add_replaced(self, run: int, environment: int, anchor: AnchorUse, costs: Sequence[float]) -> None:
        """Add a figure that one from another environment has replaced."""
        self._replaced_times[run, environment] = (costs, *self._chain_and_work(anchor))

    def add_pairs(self, run: int, environment: int, ratio_run: RatioRun) -> None:
        self._ratio_runs[run, environment] = ratio_run

    def times_at(self, runs: np.ndarray, environments: np.ndarray) -> AnchorTimes:
        """Return the anchor's figures beside those of any of the cell's series but its ratio."""
        times = self._times.where(runs)
        for (run, environment), (costs, chain, work) in self._replaced_times.items():
            is_that = (runs == run) & (environments == environment)
            times.costs[is_that] = costs
            times.chains[is_that] = chain
            times.works[is_that] = work
        return times

    def ratio_runs(self, points: Points) -> Sequence[RatioRun]:
        """Return the pairs behind each point of the cell's ratio."""
        keys = zip(points.runs.tolist(), points.environments.tolist(), strict=True)
        costs = np.log(points.values).tolist()
        return [self._ratio_runs.get(key) or RatioRun([cost]) for key, cost in zip(keys, costs, strict=True)]

    def exact_ratios(self) -> dict[tuple[int, int], float]:
        """Return, by run and environment, the logarithm of the true ratio of each commit that is its own anchor."""
        return {key: run.exact for key, run in self._ratio_runs.items() if run.exact is not None}

    def renumber_ratios(self, numbers: Mapping[tuple[int, int], int]) -> None:
        """Give the ratio of each run and environment the number of its period, as its points then have."""
        self._ratio_runs = {(key[0], numbers[key]): run for key, run in self._ratio_runs.items() if key in numbers}

    def _chain_and_work(self, anchor: AnchorUse) -> tuple[int, int]:
        chain = self._number(anchor.origin)
        return chain, self._works.setdefault((chain, anchor.edition), len(self._works))

    def _number(self, commit: str) -> int:
        if commit not in self.commits:
            self.commits.append(commit)
        return self.commits.index(commit)
