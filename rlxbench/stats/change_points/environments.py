"""Putting together what the environments of one series saw, so that each change is counted once.

Each environment's runs are fitted together, even if other environments ran in between. A step may therefore show three
times: in the environment that measured it, in one that measured only before and after it, and between the two. The
change that is placed most narrowly is kept, and any other that it explains is left out.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rlxbench.core.verdict import SHARE_THAT_EXPLAINS
from rlxbench.stats.change_points.change_point import MIN_CHANGE, MIN_SHARE_OF_STEP, ChangeKind, ChangePoint
from rlxbench.stats.change_points.segmentation import Segmentation
from rlxbench.stats.noise import MIN_RUNS_FOR_NOISE
from rlxbench.stats.points import Points
from rlxbench.stats.robust import OUTLIER_SIGMAS


def steps_while_away(
    fit: Segmentation, changes: Sequence[ChangePoint], breaks: Sequence[int], returns: Sequence[int]
) -> list[ChangePoint]:
    """Return a step for each environment that came back at another level than the one at which it left."""
    if not returns:
        return []
    later = np.array(returns)
    ends = {*breaks, len(fit.costs)}
    steps = []
    for at in later[_levels_differ(fit, changes, breaks, later - 1, later)].tolist():
        before, after = fit.fitted[at - 1 : at + 1].tolist()
        # As with a jump, one run alone cannot confirm it.
        steps.append(ChangePoint(ChangeKind.STEP, at, at - 1, at, before, after, is_confirmed=at + 1 not in ends))
    return steps


def without_duplicates(changes: Sequence[ChangePoint], points: Points) -> list[ChangePoint]:
    """Return the steps and drifts, without those that other environments saw across fewer runs."""
    runs = points.runs

    def overlap(one: ChangePoint, other: ChangePoint) -> bool:
        is_elsewhere = points.environments[one.at] != points.environments[other.at]
        since = max(runs[one.last_before], runs[other.last_before])
        return bool(is_elsewhere and since < min(runs[one.first_after], runs[other.first_after]))

    kept: list[ChangePoint] = []
    for change in sorted(changes, key=lambda each: (runs[each.first_after] - runs[each.last_before], runs[each.at])):
        shares = {index: other.size / change.size for index, other in enumerate(kept) if overlap(change, other)}
        # What is left of a change that others saw in part shows between the environments.
        if sum(max(share, 0) for share in shares.values()) < MIN_SHARE_OF_STEP:
            kept.append(change)
        elif sum(shares.values()) >= SHARE_THAT_EXPLAINS:
            largest = max(shares, key=shares.__getitem__)
            kept[largest] = _seconded(kept[largest], change, runs)
    return kept


def _seconded(change: ChangePoint, duplicate: ChangePoint, runs: np.ndarray) -> ChangePoint:
    """Return the change with what its duplicate adds, which may be confirmation or a narrower range."""
    if duplicate.is_confirmed and not change.is_confirmed:
        change = replace(change, is_confirmed=True, is_presumed=duplicate.is_presumed)
    are_steps = change.kind is duplicate.kind is ChangeKind.STEP
    if are_steps and runs[change.last_before] < runs[duplicate.last_before] < runs[change.at]:
        change = replace(change, last_before_elsewhere=duplicate.last_before)
    return change


def changes_of_environment(fit: Segmentation, changes: Sequence[ChangePoint], points: Points) -> list[ChangePoint]:
    """Return the changes of level between neighbouring runs in different environments that no step explains.

    The difference between two environments is returned once, at the newest switch between them, so that a rig which
    alternates does not have a change for each run.
    """
    earlier, later = points.switches()
    runs = points.runs
    sizes = fit.fitted[later] - fit.fitted[earlier]
    of_steps = np.zeros(len(sizes))
    for step in changes:
        if step.kind is ChangeKind.STEP:
            since = np.maximum(runs[earlier], runs[step.last_before])
            of_steps[since < np.minimum(runs[later], runs[step.first_after])] += step.size

    differ = _levels_differ(fit, changes, [*points.breaks, *points.returns], earlier, later)
    are_shown = _shows_level(fit, earlier, -1, [0, *later.tolist()]) & _shows_level(fit, later, 1, earlier.tolist())
    is_explained = of_steps * np.sign(sizes) >= SHARE_THAT_EXPLAINS * np.abs(sizes)
    # Where a step is reported at the switch itself, the size of the switch holds that step, whichever way it goes.
    is_at_step = np.isin(later, [change.at for change in changes])
    holds_step = is_at_step & (np.abs(of_steps) >= MIN_SHARE_OF_STEP * np.abs(sizes))
    left = np.flatnonzero(differ & are_shown & ~is_explained & ~holds_step)[::-1]
    # A switch in the range of a step may hold a part of it, above all if it goes the same way.
    left = left[np.lexsort((of_steps[left] * sizes[left] > 0, of_steps[left] != 0))]
    old, new = points.environments[earlier], points.environments[later]
    found = []
    while len(left):
        first, left = left[0], left[1:]
        before, at = int(earlier[first]), int(later[first])
        found.append(ChangePoint(ChangeKind.ENVIRONMENT, at, before, at, *fit.fitted[[before, at]].tolist()))
        is_repeat = (old[left] == old[first]) & (new[left] == new[first])
        is_reversal = (old[left] == new[first]) & (new[left] == old[first])
        known = sizes[first] * is_repeat - sizes[first] * is_reversal
        shares = np.maximum(known / sizes[left], (known + of_steps[left]) / sizes[left])
        left = left[shares < SHARE_THAT_EXPLAINS]
    return found


def _shows_level(fit: Segmentation, positions: np.ndarray, direction: int, alone: Sequence[int]) -> np.ndarray:
    """Return whether the run at each position had its level, or the next one in that direction did, as after a spike.

    `alone` holds the positions whose next run in time is another environment's. On a rig that alternates, a step on the
    first or the newest runs leaves too few in one environment to move its fit, and must not pass for a change of it.
    """
    following = np.where(np.isin(positions, alone), positions, np.minimum(positions + direction, len(fit.costs) - 1))
    distances = np.abs(fit.costs[[positions, following]] - fit.fitted[positions])
    return distances.min(axis=0) < OUTLIER_SIGMAS * fit.sigma


def _levels_differ(
    fit: Segmentation, changes: Sequence[ChangePoint], breaks: Sequence[int], earlier: np.ndarray, later: np.ndarray
) -> np.ndarray:
    """Return whether the levels at each pair of positions are three standard errors apart, and worth reporting."""
    count = len(fit.costs)
    lengths = np.diff(sorted({0, *breaks, *(change.end for change in changes), count}))
    # In a few runs, the estimate of the noise may be mostly the change itself.
    sigma = fit.sigma if count > MIN_RUNS_FOR_NOISE else 0
    variances = np.repeat(sigma**2 / lengths, lengths)
    least = np.maximum(OUTLIER_SIGMAS * np.sqrt(variances[earlier] + variances[later]), MIN_CHANGE)
    return np.abs(fit.fitted[later] - fit.fitted[earlier]) >= least
