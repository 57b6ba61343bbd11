"""Keeping out of asv's regressions page and feed the steps that anchors show to be no commit's fault.

asv searches each graph alone. It finds a real slowdown in the cell's ratio, so only the others need to be held back.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from rlxbench.analysis.rig_shift import anchor_explains, is_on_host_clock, restates_wall_time
from rlxbench.asv.grid import cells_of
from rlxbench.asv.patch import Stock, by_name
from rlxbench.core.cell import Cell
from rlxbench.core.measurement import Measurement
from rlxbench.core.series import RELATIVE
from rlxbench.store.anchor_track import AnchorTimes, anchor_costs
from rlxbench.store.anchors import AnchorKey
from rlxbench.store.index import Benchmark, is_ours
from rlxbench.store.results_folder import ResultsFolder
from rlxbench.store.rig_folder import RigFolder
from rlxbench.store.rule import counting_by_cell
from rlxbench.store.series_id import SeriesId

# All three were chosen by hand.
_RUNS_PER_SIDE = 5
_KEPT_LOGS = 64
_SHARE_IN_RATIO = 0.5  # of a step in the wall time, that the ratio must show too


class AnchoredFeed:
    def __init__(self, results: Path, benchmarks: Mapping[str, Benchmark]) -> None:
        self._benchmarks = benchmarks
        self._folders = {folder.machine()["machine"]: folder for folder in ResultsFolder(results).rig_folders()}
        self._with_ratios = lru_cache(_KEPT_LOGS)(_with_ratios)

    def process_regression(self, stock: Stock, *args: Any, **kwargs: Any) -> None:
        """Wrap the function by which asv adds one graph's regression to its list."""
        arguments = by_name(stock, args, kwargs)
        regressions = arguments["regressions"]
        count = len(regressions)
        stock(**arguments)
        index, name, steps, _ = arguments["graph_data"]
        benchmark = self._benchmarks[name.partition("(")[0]]
        folder = self._folders.get(arguments["graph"].params.get("machine"))
        if len(regressions) == count or not is_ours(benchmark) or folder is None:
            return
        cell = cells_of(benchmark)[index]
        series_id = SeriesId.of(benchmark["name"], cell.stored_params, benchmark)
        commits = arguments["revision_to_hash"]

        def measurements(revisions: range) -> list[Measurement]:
            nearest = [commits[revision] for revision in revisions if revision in commits][:_RUNS_PER_SIDE]
            return [each for commit in nearest for each in self._with_ratios(folder, commit).get(cell, ())]

        def stands(jump: Sequence[Any]) -> bool:
            _, revision, old, new = jump
            earlier = max((step for step in steps if step[1] <= revision), key=lambda step: step[1])
            later = min((step for step in steps if step[1] > revision), key=lambda step: step[1])
            before = measurements(range(earlier[0], earlier[1])[::-1])[::-1]
            after = measurements(range(later[0], later[1]))
            if min(old, new) <= 0 or not after:
                return True
            # A graph does not name its asv environment, so a step stands if it does in any.
            return any(
                _is_the_commits(math.log(new / old), series_id, _those_of(name, before), _those_of(name, after), folder)
                for name in {each.asv_environment for each in after}
            )

        jumps = regressions[-1][-1]
        jumps[:] = filter(stands, jumps)
        if not jumps:
            regressions.pop()


def _with_ratios(folder: RigFolder, commit: str) -> dict[Cell, list[Measurement]]:
    """Return each cell's measurement in each asv environment, if it has a ratio."""
    log = folder.rescaled_measurements(commit)
    found = defaultdict(list)
    for asv_environment in {each.asv_environment for each in log}:
        for cell, measurement in counting_by_cell(_those_of(asv_environment, log)).items():
            if measurement.has_ratio:
                found[cell].append(measurement)
    return found


def _those_of(asv_environment: str, measurements: Sequence[Measurement]) -> list[Measurement]:
    return [each for each in measurements if each.asv_environment == asv_environment]


def _is_the_commits(
    size: float, series_id: SeriesId, before: Sequence[Measurement], after: Sequence[Measurement], folder: RigFolder
) -> bool:
    """Return whether a step may be a commit's, given the measurements with ratios on each side of it."""
    if not before or not after:
        return True
    anchors = folder.anchors()[AnchorKey.of(after[0])]

    def anchors_work(measurement: Measurement) -> tuple[str, str | None]:
        assert measurement.anchor
        return anchors.scale(measurement.anchor.commit).origin, measurement.anchor.edition

    work = anchors_work(after[0])
    if series_id.series is RELATIVE:
        return anchors_work(before[-1]) == work
    sides = [[each for each in side if anchors_work(each) == work] for side in (before, after)]
    if not sides[0] or not is_on_host_clock(series_id):
        return True
    if restates_wall_time(series_id):
        old, new = (np.median([each.figures[RELATIVE.key] for each in side]) for side in sides)
        return math.log(new / old) >= _SHARE_IN_RATIO * size
    costs = np.array([anchor_costs(each, anchors) for side in sides for each in side])
    alike = np.zeros(len(costs), int)
    times = AnchorTimes(costs, chains=alike, works=alike)
    step = len(sides[0])
    return not anchor_explains(size, series_id, times, (slice(0, step), slice(step, len(costs))))
