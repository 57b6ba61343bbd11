"""The changes that asv's own pages show, so that they agree with ours."""

from collections.abc import Iterator
from dataclasses import dataclass

from rlxbench.analysis.history.findings import FindingState
from rlxbench.analysis.history.review import Review
from rlxbench.stats.change_points.change_point import ChangeKind


@dataclass(frozen=True)
class DrawnChange:
    """A change in one series, in terms that can pass from one process to another."""

    rig: str
    asv_environment: str
    benchmark: str
    stored: tuple[str, ...]  # the values of its parameters
    since: str  # The change came after this commit,
    until: str  # and no later than this one.
    is_one_commit: bool
    before: float
    after: float
    is_confirmed: bool
    is_open: bool


def drawn_changes(review: Review) -> Iterator[DrawnChange]:
    """Yield each change of the findings. A failure has no figure to be drawn at."""
    commits = review.survey.timeline.commits
    for finding in review.findings:
        for member in finding.members:
            change = member.change
            if change.kind is not ChangeKind.FAILURE:
                yield DrawnChange(
                    rig=change.rig,
                    asv_environment=change.asv_environment,
                    benchmark=change.series_id.benchmark,
                    stored=change.series_id.stored,
                    since=commits[max(change.since, 0)],
                    until=commits[change.until],
                    is_one_commit=change.until - change.since == 1,
                    before=change.before,
                    after=change.after,
                    is_confirmed=change.is_confirmed,
                    is_open=member.state is FindingState.OPEN,
                )
