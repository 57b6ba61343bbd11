"""Where each series stands now: the one change that our pages and asv's list show beside its latest figure."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlxbench.analysis.history.findings import Finding, FindingMember, FindingState
from rlxbench.analysis.history.review import Review
from rlxbench.stats.change_points.change_point import ChangeKind
from rlxbench.store.history.rig_history import RigHistory, State
from rlxbench.store.series_id import SeriesId

_RECENT_RUNS = 30  # Chosen by hand: a change that needs no action is shown for this many runs.


class Hit(NamedTuple):
    """One change of a series, with the finding that it belongs to."""

    finding: Finding
    member: FindingMember


@dataclass(frozen=True)
class Standing:
    """A change of a series, together with those that have followed it."""

    hits: Sequence[Hit]  # oldest first

    @property
    def first(self) -> Hit:
        """The change that gives it its state, and since which it counts."""
        return self.hits[0]

    @property
    def change(self) -> float:
        return math.prod(1 + hit.member.change.change for hit in self.hits) - 1


def hits_by_series(review: Review, history: RigHistory) -> dict[SeriesId, list[Hit]]:
    """Return the changes of each of a rig's series that has any, oldest first."""
    hits = defaultdict(list)
    for finding in sorted(review.findings, key=lambda finding: finding.until):
        for member in finding.members:
            if (member.change.rig, member.change.asv_environment) == (history.rig, history.asv_environment):
                hits[member.change.series_id].append(Hit(finding, member))
    return hits


def standings_of(review: Review, history: RigHistory, hits: Mapping[SeriesId, Sequence[Hit]]) -> dict[int, Standing]:
    """Return, by row, the standing of each series that has one."""
    places = np.array([review.survey.timeline.places[run.commit] for run in history.runs])
    standings = {}
    for row, series_id in enumerate(history.series_ids):
        # A failure is left out, as the figure's own state shows it.
        own = [hit for hit in hits.get(series_id, ()) if hit.member.change.kind is not ChangeKind.FAILURE]
        standing = _slowdowns(own) or _latest_change(own, recent_from=places[-_RECENT_RUNS:][0])
        if standing and not _is_undone(standing, history, row, places):
            standings[row] = standing
    return standings


def _slowdowns(hits: Sequence[Hit]) -> Standing | None:
    """Return the first slowdown that needs action, with all that commits have surely added or taken away since."""
    for state in (FindingState.OPEN, FindingState.UNCONFIRMED):
        for at in (at for at, hit in enumerate(hits) if hit.member.state is state):
            later = [hit for hit in hits[at + 1 :] if hit.member.change.is_confirmed or hit.member.state is state]
            standing = Standing([hits[at], *(hit for hit in later if not hit.member.change.environment)])
            if standing.change > 0:
                return standing
    return None


def _latest_change(hits: Sequence[Hit], recent_from: int) -> Standing | None:
    confirmed = [hit for hit in hits if hit.member.change.is_confirmed]
    if not confirmed or confirmed[-1].finding.until < recent_from or confirmed[-1].member.change.undone_by:
        return None
    return Standing(confirmed[-1:])


def _is_undone(standing: Standing, history: RigHistory, row: int, places: np.ndarray) -> bool:
    """Return whether the latest figures are back at the level before it. `places` has that of each run."""
    _, member = standing.first
    if member.change.anchored:  # The series' own figures are too noisy to tell.
        return False
    runs = np.flatnonzero((history.states[row] == State.MEASURED) & (places >= member.change.until))
    if not len(runs) or np.ptp(history.environment_ids[row, runs]):  # An upgrade may have made up for it.
        return False
    # One lucky run does not clear an open slowdown.
    latest = history.values[row, runs[-2 if member.state is FindingState.OPEN else -1 :]]
    moves = latest - member.change.before
    return bool((moves * (member.change.after - member.change.before) <= 0).all())
