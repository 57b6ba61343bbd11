"""Giving asv's list view, regressions page and feed our findings, in place of the steps that asv would find.

asv searches each graph alone, and knows nothing of disturbed runs, anchors, environments or acknowledgements.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from asv.graph import GraphSet
from asv.plugins import regressions, summarylist

from rlxbench.analysis.history.drawn_series import DrawnChange, DrawnSeries
from rlxbench.asv.patch import Stock, wrapped
from rlxbench.store.asv_files.staging import Staging, graph_key
from rlxbench.workflows.pages import ChangesByBranch

Step = tuple[int, int, float, float, float]
"""A level, as asv has it: its first revision, the one after its last, and its median, minimum and mean deviation."""


class OurSteps:
    def __init__(self, staging: Staging, changes: ChangesByBranch) -> None:
        self._staging = staging
        self._changes = changes
        # These two are by graph and position. asv has a graph for each environment, and lists each by itself.
        self._open: dict[tuple[str, int | None], list[DrawnChange]] = defaultdict(list)
        self._latest: dict[tuple[str, int | None], DrawnSeries] = {}

    @contextlib.contextmanager
    def in_place_of_asvs(self) -> Iterator[None]:
        with (
            wrapped(GraphSet, "detect_steps", lambda *_, **__: None),
            wrapped(summarylist.SummaryList, "publish", self._publish_list),
            wrapped(regressions.Regressions, "publish", self._publish_regressions),
        ):
            yield

    def _publish_list(
        self, stock: Stock, conf: Any, repo: Any, benchmarks: Any, graphs: Any, revisions: Mapping[str, int]
    ) -> None:
        """Set each graph's steps. The list view is the first of asv's pages to ask for them."""
        self._match_to_graphs(repo, benchmarks, graphs, revisions)
        for path, graph in graphs:
            measured = sorted(revision for revision, values in graph.data_points.items() if values)
            table = np.array([graph.data_points[revision][-1] for revision in measured], float)
            graph._steps = []
            for position in range(graph.n_series or 1):
                series = self._latest.get((path, None if graph.scalar_series else position))
                last = np.flatnonzero(np.isfinite(table[:, position]))[-1:].tolist() if measured else []
                has_figure = last and (series is None or series.has_figure)
                standing = series.standing if series else None
                graph._steps.append(
                    _as_listed(measured[last[0]], float(table[last[0], position]), standing, revisions)
                    if has_figure
                    else []
                )
        stock(conf, repo, benchmarks, graphs, revisions)

    def _match_to_graphs(self, repo: Any, benchmarks: Any, graphs: Any, revisions: Mapping[str, int]) -> None:
        paths = {
            (graph.benchmark_name, graph.params["branch"], graph_key(graph.params)): path for path, graph in graphs
        }

        @cache
        def positions_in(benchmark: str) -> dict[tuple[str, ...], int | None]:
            axes = benchmarks[benchmark]["params"]
            return {values: at if axes else None for at, values in enumerate(product(*axes))}

        def place_of(series: DrawnSeries, branch: str, commit: str) -> tuple[str, int | None] | None:
            """It is None outside the range that asv was given."""
            key = self._staging.graph_keys.get((series.rig, series.asv_environment, commit), frozenset())
            path = paths.get((series.benchmark, branch, key))
            if path is None or commit not in revisions or series.stored not in positions_in(series.benchmark):
                return None
            return path, positions_in(series.benchmark)[series.stored]

        for branch, all_series in self._changes.items():
            name = repo.get_branch_name(branch)
            for series in all_series:
                if place := place_of(series, name, series.last_commit):
                    self._latest[place] = series
                for change in series.changes:
                    is_drawn = change.is_open and self._staging.has_row(series.benchmark, change.seen_at)
                    if is_drawn and _has_ends(change, revisions) and (place := place_of(series, name, change.seen_at)):
                        self._open[place].append(change)

    def _publish_regressions(
        self, _stock: Stock, conf: Any, repo: Any, benchmarks: Any, graphs: Any, revisions: Mapping[str, int]
    ) -> None:
        """Write the page's data and the feed. asv.conf.json's two settings for them still leave changes out."""
        settings = regressions._GraphDataFilter(conf, repo, revisions)
        varying = {name for name, values in graphs.get_params().items() if len(values) > 1}
        by_path = dict(graphs)
        rows = []
        for (path, position), changes in self._open.items():
            graph = by_path[path]
            benchmark = benchmarks[graph.benchmark_name]
            values = [] if position is None else list(product(*benchmark["params"]))[position]
            name = benchmark["name"] + (f"({', '.join(values)})" if values else "")
            first = settings._get_start_revision(graph, benchmark, name)
            has_threshold = any(
                re.match(each, f"{name}@{graph.params['branch']}") for each in conf.regressions_thresholds
            )
            least = settings._get_threshold(graph, benchmark, name) if has_threshold else 0
            jumps = [
                _as_jump(change, revisions)
                for change in changes
                if first is not None and first <= revisions[change.until]
                if max(change.before, change.after) >= (1 + least) * min(change.before, change.after)
            ]
            if jumps:
                shown = {key: value for key, value in graph.params.items() if key in varying}
                latest = self._latest.get((path, position))
                total = latest.standing if latest and len(jumps) == len(changes) else None
                best, last = (total.before, total.after) if total and total.is_open else (jumps[0][2], jumps[-1][3])
                rows.append([name, f"{path}.json", shown, position, last, best, jumps])
        regressions.Regressions._save(conf, {"regressions": rows})
        commits = {revision: commit for commit, revision in revisions.items()}
        regressions.Regressions._save_feed(conf, benchmarks, rows, revisions, commits)


def _has_ends(change: DrawnChange, revisions: Mapping[str, int]) -> bool:
    """Return whether asv has the commits that bound the change. Without the first, it would blame the last."""
    return change.until in revisions and (change.is_one_commit or change.since in revisions)


def _as_jump(change: DrawnChange, revisions: Mapping[str, int]) -> tuple[int | None, int, float, float]:
    """Return a change as asv has it, which is without its first revision if it is of a single commit."""
    since = None if change.is_one_commit else revisions[change.since]
    return since, revisions[change.until], change.before, change.after


def _as_listed(revision: int, value: float, change: DrawnChange | None, revisions: Mapping[str, int]) -> list[Step]:
    """Return the levels from which asv's list shows that latest figure, and that change in size and commits."""
    if change is None or not change.after or not _has_ends(change, revisions):
        return [(revision, revision + 1, value, value, 0)]
    start = revisions[change.until]
    earlier = value * change.before / change.after
    end_of_earlier = start if change.is_one_commit else revisions[change.since] + 1
    return [(0, end_of_earlier, earlier, earlier, 0), (start, revision + 1, value, value, 0)]
