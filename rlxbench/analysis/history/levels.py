"""Helpers for assigning blame: the runs on each side of a change, and whether later changes undid it."""

from collections.abc import Sequence
from dataclasses import replace

from rlxbench.analysis.history.survey import Change, FittedSeries
from rlxbench.stats.change_points.change_point import ChangeKind, ChangePoint
from rlxbench.stats.change_points.detection import RECOVERED_BELOW


def point_of(change: Change) -> ChangePoint:
    assert change.point
    return change.point


def sides_of(change: Change, fitted: FittedSeries) -> tuple[slice, slice]:
    """Return the positions of the level before the change, and of the level after it."""
    point = point_of(change)
    points = fitted.points
    others = [other for other in fitted.fit.change_points if other is not point]
    bounds = [0, *points.breaks, *points.returns, len(points.runs)]
    bounds += [bound for other in others for bound in (other.at, other.end)]

    def level_around(position: int) -> tuple[int, int]:
        return max(bound for bound in bounds if bound <= position), min(bound for bound in bounds if bound > position)

    start, _ = level_around(point.last_before)
    _, end = level_around(point.first_after)
    return slice(start, point.last_before + 1), slice(point.first_after, end)


def may_be_the_same(one: Change, other: Change) -> bool:
    """Return whether two changes go the same way, and may lie at the same commit."""
    return one.change * other.change > 0 and max(one.since, other.since) < min(one.until, other.until)


def with_recoveries(changes: Sequence[Change]) -> list[Change]:
    """Return the changes, each with the commit by which later ones had undone it, whichever series showed those."""
    ordered = sorted(changes, key=lambda change: change.until)
    recovered = []
    for index, change in enumerate(ordered):
        remaining = 1.0
        undone_by = None
        for later in ordered[index + 1 :]:
            if later.is_confirmed and later.kind is not ChangeKind.ENVIRONMENT and not may_be_the_same(change, later):
                remaining += point_of(later).size / point_of(change).size
            if remaining < RECOVERED_BELOW:
                undone_by = later.commit
                break
        recovered.append(replace(change, undone_by=undone_by))
    return recovered
