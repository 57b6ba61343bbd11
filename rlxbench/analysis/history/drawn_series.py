"""What asv's own pages show of a history, so that they agree with ours. It can pass from one process to another."""

from collections.abc import Iterator
from dataclasses import dataclass

from rlxbench.analysis.history.findings import FindingState
from rlxbench.analysis.history.review import Review
from rlxbench.analysis.history.standings import Hit, hits_by_series, standings_of
from rlxbench.stats.change_points.change_point import ChangeKind
from rlxbench.store.history.rig_history import State


@dataclass(frozen=True)
class DrawnChange:
    since: str  # The change came after this commit,
    until: str  # and no later than this one.
    is_one_commit: bool
    seen_at: str  # The commit of its own rig's first run after it
    before: float
    after: float
    is_open: bool


@dataclass(frozen=True)
class DrawnSeries:
    """A series that has changed, or whose last attempt gave no figure."""

    rig: str
    asv_environment: str
    benchmark: str
    stored: tuple[str, ...]  # the values of its parameters
    last_commit: str  # at which it was tried
    has_figure: bool  # there
    changes: list[DrawnChange]  # A failure is none of them, as it has no figure to be drawn at.
    standing: DrawnChange | None  # The change that our overview shows

    @property
    def commits(self) -> set[str]:
        """Those that asv needs in order to show it."""
        return {self.last_commit, *(end for each in self.changes for end in (each.since, each.until, each.seen_at))}


def drawn_series(review: Review) -> Iterator[DrawnSeries]:
    commits = review.survey.timeline.commits

    def drawn(hit: Hit, relative: float | None = None) -> DrawnChange:
        """Its range is the finding's, which all of its series have narrowed."""
        finding, change = hit.finding, hit.member.change
        after = change.after
        if relative is not None and min(change.before, after) > 0:
            after = change.series_id.with_change(change.before, relative)
        since, until = commits[max(finding.since, 0)], commits[finding.until]
        is_open = hit.member.state is FindingState.OPEN
        return DrawnChange(
            since, until, finding.until - finding.since == 1, commits[change.until], change.before, after, is_open
        )

    for history in review.survey.histories:
        hits = hits_by_series(review, history)
        standings = standings_of(review, history, hits)
        last_runs = history.last_tried_runs()
        for row, (series_id, last_run) in enumerate(zip(history.series_ids, last_runs.tolist(), strict=True)):
            has_figure = bool(history.states[row, last_run] == State.MEASURED)
            if series_id in hits or (not has_figure and State.MEASURED in history.states[row]):
                standing = standings.get(row)
                yield DrawnSeries(
                    rig=history.rig,
                    asv_environment=history.asv_environment,
                    benchmark=series_id.benchmark,
                    stored=series_id.stored,
                    last_commit=history.runs[last_run].commit,
                    has_figure=has_figure,
                    changes=[
                        drawn(hit)
                        for hit in hits.get(series_id, ())
                        if hit.member.change.kind is not ChangeKind.FAILURE
                    ],
                    standing=drawn(standing.first, standing.change) if standing else None,
                )
