"""Finding the changes in each series of a rig's history: steps, slow drifts, and a jump on the newest runs.

1. `segmentation.py` splits each series into segments of constant level.
2. `shared_noise.py` removes the noise that the series share, and those that it corrects are split again.
3. This module explains each change of level as a step, or several of them as a drift if a ramp fits better.
4. `jumps.py` tests the newest runs, which are too few to form a segment.
5. `significance.py` decides which changes are confirmed, allowing for how many series were searched.
6. `environments.py` counts once what several environments saw, and adds the changes of environment.

The paired test may already have confirmed a step in a ratio to an anchor. Such a step is not tested again.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, groupby
from typing import NamedTuple

import numpy as np

from rlxbench.core.series import NoiseClass
from rlxbench.stats.change_points.change_point import MIN_CHANGE, MIN_SHARE_OF_STEP, ChangeKind, ChangePoint, KnownStep
from rlxbench.stats.change_points.environments import changes_of_environment, steps_while_away, without_duplicates
from rlxbench.stats.change_points.jumps import find_jump
from rlxbench.stats.change_points.segmentation import (
    TAIL_DEGREES_OF_FREEDOM,
    Segmentation,
    segment,
    with_streaks_as_segments,
)
from rlxbench.stats.change_points.shared_noise import without_shared_noise
from rlxbench.stats.change_points.significance import confirm_significant, pool_noise
from rlxbench.stats.noise import MIN_RUNS_FOR_NOISE
from rlxbench.stats.points import Points
from rlxbench.stats.robust import OUTLIER_SIGMAS, median

RECOVERED_BELOW = 0.25
"""A change has recovered when less than this share of it is left."""

OBVIOUS_STEP = math.log(2)
"""A slowdown of this size needs no test, if no earlier run of its level was near it."""

_MIN_DRIFT_RUNS = 8  # A shorter ramp is reported as steps, which name their commits.
_RAMP_KNOTS = 9  # The number of evenly spaced positions at which a ramp may start or end
_PLAUSIBLE_WITHIN = 2.5  # A step may lie at any position whose log-likelihood is this close to the best.


@dataclass(frozen=True)
class SeriesFit:
    """What was found in one series."""

    change_points: Sequence[ChangePoint]
    fitted: np.ndarray  # The level at each position, with the drifts and the jump
    sigma: float  # The standard deviation of the noise


def detect_changes(
    costs: Sequence[np.ndarray],
    points: Sequence[Points],
    noise_classes: Sequence[NoiseClass],
    total_series: int,
    known_steps: Mapping[int, Sequence[KnownStep]] | None = None,
) -> list[SeriesFit]:
    """Return the fit of each of those series, which must come from one rig.

    `total_series` is the number of series that are searched in all, on every rig. The more there are, the more evidence
    a change needs to be confirmed. `known_steps` holds, by the index of a series, its confirmed steps.
    """
    known = [(known_steps or {}).get(index, []) for index in range(len(points))]
    breaks = [
        sorted([*series.breaks, *(step.at for step in steps)]) for series, steps in zip(points, known, strict=True)
    ]
    # Commits may have changed the level while an environment was away, so its earlier runs must not decide it.
    starts = [sorted({*own, *series.returns}) for own, series in zip(breaks, points, strict=True)]
    raw = segment(costs, starts)
    denoised = _segment_without_shared_noise(raw, points, starts)
    pooled_noise = pool_noise(raw, noise_classes)
    fits = []
    for index, noise_class in enumerate(noise_classes):
        segmentation = with_streaks_as_segments(denoised.get(index, raw[index]), starts[index], points[index])
        changes, fitted = _find_change_points(segmentation, raw[index], points[index], known[index])
        given = [change for change in changes if any(change.at == step.at for step in known[index])]
        proposed = [change for change in changes if change not in given]
        tested = confirm_significant(proposed, raw[index], breaks[index], pooled_noise[noise_class], total_series)
        if noise_class not in (NoiseClass.AVERAGED, NoiseClass.FEW_SAMPLES):
            tested = [_presumed_if_obvious(change, tested, raw[index].costs, breaks[index]) for change in tested]
        lasting = {change.at for change in changes if change.is_confirmed}
        changes = [*given, *tested]
        if points[index].breaks:
            changes = without_duplicates(changes, points[index])
            changes += changes_of_environment(replace(raw[index], fitted=fitted), changes, points[index])
        fits.append(SeriesFit(list(_with_recoveries(changes, lasting, points[index].runs)), fitted, raw[index].sigma))
    return fits


def _presumed_if_obvious(
    change: ChangePoint, changes: Sequence[ChangePoint], costs: np.ndarray, breaks: Sequence[int]
) -> ChangePoint:
    """Return an unconfirmed slowdown as confirmed if it is large, and every run since shows it."""
    if change.is_confirmed or change.kind is not ChangeKind.STEP or change.size < OBVIOUS_STEP:
        return change
    confirmed = [other.end for other in changes if other.is_confirmed]
    start = max(bound for bound in (0, *breaks, *confirmed) if bound < change.at)
    end = min(bound for bound in (len(costs), *breaks) if bound > change.at)
    is_obvious = costs[change.at : end].min() - costs[start : change.at].max() >= change.size / 2
    return replace(change, is_confirmed=True, is_presumed=True) if is_obvious else change


def corner_positions(fitted: np.ndarray) -> list[int]:
    """Return the positions that a graph must join with straight lines to draw the fit."""
    bends = np.flatnonzero(np.abs(np.diff(fitted, 2)) > 1e-9) + 1
    return sorted({0, len(fitted) - 1, *bends.tolist()})


def _segment_without_shared_noise(
    raw: Sequence[Segmentation], points: Sequence[Points], breaks: Sequence[Sequence[int]]
) -> dict[int, Segmentation]:
    """Return, by index, a new segmentation of each series that is steadier without the rig's shared noise."""
    indices_by_runs = defaultdict(list)
    for index, series in enumerate(points):
        indices_by_runs[series.runs.tobytes()].append(index)
    corrected = {}
    for indices in indices_by_runs.values():
        for position, costs in without_shared_noise([raw[index] for index in indices]).items():
            corrected[indices[position]] = costs
    segmentations = segment(list(corrected.values()), [breaks[index] for index in corrected])
    return dict(zip(corrected, segmentations, strict=True))


def _find_change_points(
    segmentation: Segmentation, raw: Segmentation, points: Points, known_steps: Sequence[KnownStep]
) -> tuple[list[ChangePoint], np.ndarray]:
    """Return the steps and drifts of one series, and the fit that shows them. `raw` still has the shared noise."""
    returns = [at for at in points.returns if all(at != step.at for step in known_steps)]
    breaks = [*points.breaks, *returns, *(step.at for step in known_steps)]
    changes, fitted = _steps_and_drifts(segmentation, breaks)
    for step in known_steps:
        changes.append(ChangePoint(ChangeKind.STEP, *step, float(fitted[step.at - 1]), float(fitted[step.at])))
    changes = [change for change in changes if abs(change.size) >= MIN_CHANGE]

    start = max([*breaks, segmentation.last_segment_start])
    # A jump is sought in the raw costs, because on the newest run a broad regression looks like shared noise.
    jump = find_jump(replace(raw, bounds=segmentation.bounds), fitted, start)
    # Removing shared noise keeps a series' mean, which follows the runs in which the whole rig was far off. Reports
    # show the level of a typical run.
    offset = median(raw.costs - segmentation.costs)
    fitted += offset
    changes = [replace(change, before=change.before + offset, after=change.after + offset) for change in changes]
    if jump:
        if jump.at >= MIN_RUNS_FOR_NOISE:
            jump = replace(jump, before=float(fitted[jump.at - 1]))
        changes.append(jump)
        # In a short series, the jump's level before is not the segment's, which holds the newest runs too.
        fitted[start : jump.at] += jump.before - fitted[jump.at - 1]
        fitted[jump.at :] = jump.after
    return changes + steps_while_away(replace(raw, fitted=fitted), changes, breaks, returns), fitted


class _Ramp(NamedTuple):
    """A drift, with its fit to the segments that it replaces."""

    drift: ChangePoint
    span: slice
    fitted: np.ndarray


def _steps_and_drifts(segmentation: Segmentation, breaks: Sequence[int]) -> tuple[list[ChangePoint], np.ndarray]:
    """Return each change of level as a step or as part of a drift, and the fit with a ramp for each drift."""
    changes = []
    fitted = segmentation.fitted.copy()

    def direction_into(segment_index: int) -> float:
        at = segmentation.bounds[segment_index]
        return 0 if at in breaks else np.sign(segmentation.fitted[at] - segmentation.fitted[at - 1])

    def add_drift(ramp: _Ramp) -> None:
        changes.append(ramp.drift)
        fitted[ramp.span] = ramp.fitted

    # Steps in a row that go one way may be a drift.
    in_a_drift: set[int] = set()
    for direction, group in groupby(range(1, segmentation.segment_count), direction_into):
        if not direction:
            continue
        stepped_into = list(group)
        segments = range(stepped_into[0] - 1, stepped_into[-1] + 1)
        if ramp := _fit_ramp(segmentation, segments):
            add_drift(ramp)
            in_a_drift.update(segments)
        else:
            changes += [_locate_step(segmentation, index) for index in stepped_into]

    # A single segment may hide a drift, too.
    for index in range(segmentation.segment_count):
        if index not in in_a_drift and (ramp := _fit_ramp(segmentation, range(index, index + 1))):
            add_drift(ramp)
    return changes, fitted


def _locate_step(segmentation: Segmentation, segment_index: int) -> ChangePoint:
    """Return the step into that segment, with its likeliest position and the range in which it may lie.

    The capped loss cannot tell a run that is a little off one level from one that is nowhere near the other. Each
    position is therefore weighed again, by its likelihood under Student's t.
    """
    start, boundary, end = segmentation.bounds[segment_index - 1 : segment_index + 2]
    before = float(segmentation.fitted[boundary - 1])
    after = float(segmentation.fitted[boundary])
    costs = segmentation.costs[start:end]
    squares = np.square((costs - [[before], [after]]) / segmentation.sigma)
    if_before, if_after = -(TAIL_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(squares / TAIL_DEGREES_OF_FREEDOM)

    positions = np.arange(start + 1, end)
    log_likelihoods = np.cumsum(if_before - if_after)[:-1]  # For a step at each position, up to a constant
    at = int(positions[np.argmax(log_likelihoods)])
    plausible = positions[log_likelihoods >= log_likelihoods.max() - _PLAUSIBLE_WITHIN]

    # A commit is blamed only if the series moved there. Otherwise the largest move in the plausible range is.
    share_of_step = np.diff(segmentation.costs, prepend=np.nan) / ((after - before) or 1)
    if share_of_step[at] < MIN_SHARE_OF_STEP:
        at = int(plausible[np.argmax(share_of_step[plausible])])
    return ChangePoint(
        ChangeKind.STEP,
        at=at,
        last_before=min(at, int(plausible[0])) - 1,
        first_after=max(at, int(plausible[-1])),
        before=before,
        after=after,
    )


def _fit_ramp(segmentation: Segmentation, segments: range) -> _Ramp | None:
    """Return the best ramp over those segments, if it explains them better than their constant levels do.

    A ramp is flat, then rises or falls in a straight line, and is then flat again. One is fitted by least squares,
    without the outliers, for each pair of knots at which it may start and end.
    """
    start = segmentation.bounds[segments.start]
    end = segmentation.bounds[segments.stop]
    costs = segmentation.costs[start:end]
    residuals = segmentation.residuals[start:end]
    is_inlier = np.abs(residuals) < OUTLIER_SIGMAS * segmentation.sigma
    knots = np.unique(np.linspace(0, len(costs) - 1, _RAMP_KNOTS).round().astype(int)).tolist()
    knot_pairs = np.array([(first, last) for first, last in combinations(knots, 2) if last - first >= _MIN_DRIFT_RUNS])
    if not len(knot_pairs) or is_inlier.sum() < _MIN_DRIFT_RUNS:
        return None

    # Each row is one candidate's shape. It rises by one, so its coefficient is the size of the drift.
    shapes = np.clip((np.arange(len(costs)) - knot_pairs[:, :1]) / np.diff(knot_pairs), 0, 1)
    shapes -= shapes[:, is_inlier].mean(axis=1, keepdims=True)
    inlier_shapes = shapes[:, is_inlier]
    mean = costs[is_inlier].mean()
    cross_products = inlier_shapes @ (costs[is_inlier] - mean)
    sizes = cross_products / np.maximum(np.square(inlier_shapes).sum(axis=1), 1e-9)
    explained_squares = sizes * cross_products
    best = int(np.argmax(explained_squares))
    fitted = mean + sizes[best] * shapes[best]

    loss = segmentation.loss
    steps = len(segments) - 1
    # A ramp pays one penalty more than a single step, and saves the penalties of any further steps.
    min_gain = loss.penalty * min(1, 2 - steps)
    if loss.total(residuals) - loss.total(costs - fitted) <= min_gain:
        return None
    last_before, first_after = (start + knot_pairs[best]).tolist()
    drift = ChangePoint(
        ChangeKind.DRIFT,
        at=last_before + 1,
        last_before=last_before,
        first_after=first_after,
        before=float(fitted[0]),
        after=float(fitted[-1]),
    )
    return _Ramp(drift, slice(start, end), fitted)


def _with_recoveries(
    changes: Sequence[ChangePoint], lasting: Collection[int], runs: np.ndarray
) -> Iterator[ChangePoint]:
    """Yield the changes in the order of their runs, each with the position at which later commits undid it.

    `lasting` holds the positions of the changes that are more than a jump on one run. Only those can undo another.
    """
    changes = sorted(changes, key=lambda change: runs[change.first_after])
    for index, change in enumerate(changes):
        later_changes = [later for later in changes[index + 1 :] if later.at in lasting or later.is_confirmed]
        yield replace(change, undone_at=_undone_at(change, later_changes))


def _undone_at(change: ChangePoint, later_changes: Sequence[ChangePoint]) -> int | None:
    """Return the position by which later changes had undone this one. A change of environment undoes nothing."""
    remaining = change.size
    for later in later_changes:
        if later.kind is not ChangeKind.ENVIRONMENT:
            remaining += later.size
        if remaining / change.size < RECOVERED_BELOW:
            return later.end
    return None
