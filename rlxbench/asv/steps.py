"""Giving asv's list view, regressions page and feed our findings, in place of the steps that asv would find.

asv searches each graph alone, and knows nothing of disturbed runs, anchors, environments or acknowledgements.
"""

import bisect
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
from asv.graph import GraphSet
from asv.plugins import regressions, summarylist

from rlxbench.analysis.history.drawn_changes import DrawnChange
from rlxbench.asv.patch import Stock, wrapped
from rlxbench.store.asv_files.staging import Staging, graph_key
from rlxbench.workflows.pages import ChangesByBranch

Step = tuple[int, int, float, float, float]
"""A level, as asv has it: its first revision, the one after its last, and its median, minimum and mean deviation."""


class OurSteps:
    def __init__(self, staging: Staging, changes: ChangesByBranch) -> None:
        self._staging = staging
        self._changes = changes
        self._by_series: dict[tuple[str, int | None], list[DrawnChange]] = defaultdict(list)  # by graph and position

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
            steps = []
            for position in range(graph.n_series or 1):
                changes = self._by_series.get((path, None if graph.scalar_series else position), ())
                starts = [revisions[change.until] for change in changes if change.is_confirmed]
                steps.append(_levels(measured, table[:, position], starts) if measured else [])
            graph._steps = steps
        stock(conf, repo, benchmarks, graphs, revisions)

    def _match_to_graphs(self, repo: Any, benchmarks: Any, graphs: Any, revisions: Mapping[str, int]) -> None:
        paths = {
            (graph.benchmark_name, graph.params["branch"], graph_key(graph.params)): path for path, graph in graphs
        }
        positions: dict[str, dict[tuple[str, ...], int]] = {}
        for branch, changes in self._changes.items():
            branch_name = repo.get_branch_name(branch)
            for change in changes:
                key = self._staging.graph_keys.get((change.rig, change.asv_environment, change.until), frozenset())
                path = paths.get((change.benchmark, branch_name, key))
                if path is None or change.until not in revisions:  # It is outside the range that asv was given.
                    continue
                axes = benchmarks[change.benchmark]["params"]
                if change.benchmark not in positions:
                    positions[change.benchmark] = {values: at for at, values in enumerate(product(*axes))}
                if change.stored in positions[change.benchmark]:
                    self._by_series[path, positions[change.benchmark][change.stored] if axes else None].append(change)

    def _publish_regressions(
        self, _stock: Stock, conf: Any, repo: Any, benchmarks: Any, graphs: Any, revisions: Mapping[str, int]
    ) -> None:
        """Write the page's data and the feed. asv.conf.json's two settings for them still leave changes out."""
        settings = regressions._GraphDataFilter(conf, repo, revisions)
        varying = {name for name, values in graphs.get_params().items() if len(values) > 1}
        by_path = dict(graphs)
        rows = []
        for (path, position), changes in self._by_series.items():
            graph = by_path[path]
            benchmark = benchmarks[graph.benchmark_name]
            name = benchmark["name"] + ("" if position is None else f"({', '.join(changes[0].stored)})")
            first = settings._get_start_revision(graph, benchmark, name)
            has_threshold = any(
                re.match(each, f"{name}@{graph.params['branch']}") for each in conf.regressions_thresholds
            )
            least = settings._get_threshold(graph, benchmark, name) if has_threshold else 0
            steps = graph.get_steps() if position is None else graph.get_steps()[position]
            jumps = [
                _as_jump(change, revisions)
                for change in sorted(changes, key=lambda change: revisions[change.until])
                if change.is_open and steps and first is not None and first <= revisions[change.until]
                if self._can_be_listed(change, revisions)
                if max(change.before, change.after) >= (1 + least) * min(change.before, change.after)
            ]
            if jumps:
                shown = {key: value for key, value in graph.params.items() if key in varying}
                rows.append([name, f"{path}.json", shown, position, jumps[-1][3], jumps[0][2], jumps])
        regressions.Regressions._save(conf, {"regressions": rows})
        commits = {revision: commit for commit, revision in revisions.items()}
        regressions.Regressions._save_feed(conf, benchmarks, rows, revisions, commits)

    def _can_be_listed(self, change: DrawnChange, revisions: Mapping[str, int]) -> bool:
        """Return whether asv has the commits that bound the change. Without the first, it would blame the last."""
        ends = [change.until] if change.is_one_commit else [change.since, change.until]
        return all(end in revisions and self._staging.has_row(change.benchmark, end) for end in ends)


def _as_jump(change: DrawnChange, revisions: Mapping[str, int]) -> tuple[int | None, int, float, float]:
    """Return a change as asv has it, which is without its first revision if it is of a single commit."""
    since = None if change.is_one_commit else revisions[change.since]
    return since, revisions[change.until], change.before, change.after


def _levels(revisions: Sequence[int], values: np.ndarray, starts: Sequence[int]) -> list[Step]:
    """Return the levels of a series, given the revisions at which it changed."""
    bounds = sorted({0, len(revisions), *(bisect.bisect_left(revisions, start) for start in starts)})
    steps = []
    for start, end in pairwise(bounds):
        positions = start + np.flatnonzero(np.isfinite(values[start:end]))
        if len(positions):
            own = values[positions]
            median = float(np.median(own))
            deviation = float(np.abs(own - median).mean())
            steps.append((revisions[positions[0]], revisions[positions[-1]] + 1, median, float(own.min()), deviation))
    return steps
