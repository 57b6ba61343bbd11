"""What the pages draw on a series' graph besides its figures: its level, its changes, and changes of environment."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rlxbench.analysis.history.findings import Finding, FindingMember, FindingState
from rlxbench.analysis.history.survey import FittedSeries
from rlxbench.report.site.encoding import number, without_blanks
from rlxbench.stats.change_points.change_point import ChangeKind
from rlxbench.stats.change_points.detection import corner_positions
from rlxbench.store.history.rig_history import differences

_LEVEL_DIGITS = 4  # A level is only drawn.


class Hit(NamedTuple):
    """One change of a series, with the finding that it belongs to."""

    finding: Finding
    member: FindingMember

    @property
    def needs_action(self) -> bool:
        return self.member.state in (FindingState.OPEN, FindingState.UNCONFIRMED)

    def as_data(self) -> dict[str, Any]:
        change = self.member.change
        return without_blanks(
            finding=self.finding.id,
            state=self.member.state,
            kind=change.kind,
            change=None if change.kind is ChangeKind.FAILURE else number(change.change),
            before=number(change.before),
            after=number(change.after),
            anchored=change.anchored,
            reason=change.reason or change.environment or self.member.reason,
        )


def current_hit(hits: Sequence[Hit], recent_from: int) -> Hit | None:
    """Return the change that marks a series' latest figure.

    It is the most pressing of those that need action. Failing that, it is the last, if that lies at or after the place
    `recent_from`. A failure marks nothing, as the figure's own state says that.
    """
    changes = [hit for hit in hits if hit.member.change.kind is not ChangeKind.FAILURE]
    if pressing := [hit for hit in changes if hit.needs_action]:
        return min(pressing, key=lambda hit: (hit.member.state is not FindingState.OPEN, -hit.member.change.change))
    recent = [hit for hit in changes if hit.finding.until >= recent_from and hit.member.change.is_confirmed]
    lasting = [hit for hit in recent if not hit.member.change.undone_by]
    return max(lasting, key=lambda hit: hit.finding.until, default=None)


def fit_data(fitted: FittedSeries) -> dict[str, Any]:
    """Return the corners of the series' level in each environment, its noise, and where the environment changed."""
    points = fitted.points
    levels = fitted.values_at(fitted.fit.fitted)
    lines = []
    for start, end in pairwise([0, *points.breaks, len(points.runs)]):
        corners = start + np.array(corner_positions(fitted.fit.fitted[start:end]))
        lines.append([[int(points.runs[at]), number(float(f"{levels[at]:.{_LEVEL_DIGITS}g}"))] for at in corners])
    environments = fitted.history.environments
    breaks = [
        [int(points.runs[new]), differences(*(environments[points.environments[at]] for at in (old, new)))]
        for old, new in points.nearest_across_breaks()
    ]
    return {"level": lines, "noise": round(min(float(fitted.fit.sigma), 1), _LEVEL_DIGITS), "breaks": breaks}
