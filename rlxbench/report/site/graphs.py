"""What the pages draw on a series' graph besides its figures: its level, its changes, and changes of environment."""

from itertools import pairwise
from typing import Any

import numpy as np

from rlxbench.analysis.history.standings import Hit, Standing
from rlxbench.analysis.history.survey import FittedSeries
from rlxbench.report.site.encoding import number, without_blanks
from rlxbench.stats.change_points.change_point import ChangeKind
from rlxbench.stats.change_points.detection import corner_positions
from rlxbench.store.history.rig_history import differences

_LEVEL_DIGITS = 4  # A level is only drawn.


def mark_data(hit: Hit) -> dict[str, Any]:
    change = hit.member.change
    return without_blanks(
        finding=hit.finding.id,
        state=hit.member.state,
        kind=change.kind,
        change=None if change.kind is ChangeKind.FAILURE else number(change.change),
        before=number(change.before),
        after=number(change.after),
        isDerived=change.is_derived,
        anchored=change.anchored,
        reason=change.reason or change.environment or hit.member.reason,
    )


def standing_data(standing: Standing) -> dict[str, Any]:
    """Return its first change, with the size of them all."""
    steps = len(standing.hits)
    return mark_data(standing.first) | without_blanks(change=number(standing.change), steps=steps > 1 and steps)


def fit_data(fitted: FittedSeries) -> dict[str, Any]:
    """Return the corners of the series' level while each environment ran, its noise, and where that changed."""
    points = fitted.points
    levels = fitted.values_at(fitted.fit.fitted)
    lines = []
    for start, end in pairwise(sorted([0, *points.breaks, *points.returns, len(points.runs)])):
        corners = start + np.array(corner_positions(fitted.fit.fitted[start:end]))
        lines.append([[int(points.runs[at]), number(float(f"{levels[at]:.{_LEVEL_DIGITS}g}"))] for at in corners])
    environments = fitted.history.environments
    breaks = [
        [int(points.runs[new]), differences(*(environments[points.environments[at]] for at in (old, new)))]
        for old, new in points.nearest_across_breaks()
    ]
    return {"level": lines, "noise": round(min(float(fitted.fit.sigma), 1), _LEVEL_DIGITS), "breaks": breaks}
