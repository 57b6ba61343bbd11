"""What a page needs, beside a series' figures, to give the change that `rlxbench compare` does for any two runs.

That change is a quotient of two figures, so the page only has to choose them. `static/change.js` does.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rlxbench.analysis.blame import Evidence
from rlxbench.analysis.compare.stored_changes import settles
from rlxbench.analysis.evidence import RigEvidence
from rlxbench.analysis.history.review import Review
from rlxbench.analysis.history.settled import estimate_in
from rlxbench.core.series import OPTIONAL
from rlxbench.core.verdict import LEAST_CHANGE, relative_change
from rlxbench.report.site.encoding import number, without_blanks
from rlxbench.report.site.states import checksum
from rlxbench.store.history.ratio_periods import scale_of
from rlxbench.store.history.rig_history import RigHistory


class AnyPair:
    """A series is identified by its row in the rig's history."""

    def __init__(self, history: RigHistory, review: Review) -> None:
        self._history = history
        self._settlements = review.settlements
        self._evidence = RigEvidence(history)
        self._runs: Mapping[str, int] = {run.commit: at for at, run in enumerate(history.runs)}
        self._restating = history.time_rows_of_rates(range(len(history.series_ids)))
        self._settled_commits = review.settlements.commits_by_cell(history.rig, history.asv_environment)

    def data(self, row: int) -> dict[str, Any]:
        is_ratio = row in self._history.anchor_tracks
        return without_blanks(
            restates=is_ratio or row in self._restating,
            isOptional=self._history.series_ids[row].series in OPTIONAL,
            hasRatio=self._evidence.ratio_row(row) is not None,
            otherFigures=list(self._other_figures(row)) or None,
            periods=self._periods(row) if is_ratio else None,
            settled=None if is_ratio else list(self._settled(row)) or None,
        )

    def _other_figures(self, row: int) -> Iterator[tuple[int, int, float | None]]:
        """Yield the run, the environment and the value of each figure that is compared and is not in the tiles."""
        history = self._history
        figures = {(each.run, each.environment): each.value for each in history.replaced.get(row, ())}
        if track := history.anchor_tracks.get(row):
            figures |= {key: math.exp(level) for key, level in track.exact_ratios().items()}
        for (run, environment), value in figures.items():
            yield run, checksum(history.environments[environment]), number(value)

    def _periods(self, row: int) -> list[tuple[int, int, int]] | None:
        """Return each run at which a ratio gets another scale or another edition of the benchmarks, with both."""
        history = self._history
        environments = history.environment_ids[row]
        works = history.anchor_tracks[row].times_at(np.arange(len(history.runs)), environments).works
        runs = np.flatnonzero(works >= 0)
        starts = runs[(np.diff(works[runs], prepend=-1) != 0) | (np.diff(environments[runs], prepend=-1) != 0)].tolist()
        periods = [
            (run, checksum(scale_of(history.environments[environments[run]])), int(works[run])) for run in starts
        ]
        return periods if len(periods) > 1 else None

    def _settled(self, row: int) -> Iterator[tuple[int, int, float | None]]:
        """Yield each two runs whose commits `track` has measured in turn, with the change that it found."""
        history = self._history
        series_id = history.series_ids[row]
        for commits in self._settled_commits.get(series_id.measured_cell, ()):
            paired = estimate_in(self._settlements.find(history.rig, history.asv_environment, series_id, *commits))
            if paired and self._runs.keys() >= set(commits):
                base, head = (self._runs[commit] for commit in commits)
                size = series_id.change_in_cost(*history.values[row, [base, head]])
                if settles(Evidence(size, paired=paired), LEAST_CHANGE):
                    yield base, head, number(relative_change(paired.change))
