"""Finding a jump: a step on the newest runs, which are still too few to form a segment.

Each of those runs is compared with a prediction interval from the runs before it. The interval uses Student's t with
few degrees of freedom, because timings have heavier tails than a normal distribution. A jump must also exceed the
series' own earlier outliers.
"""

import math

import numpy as np

from rlxbench.stats.change_points.change_point import ChangeKind, ChangePoint
from rlxbench.stats.change_points.segmentation import (
    BEYOND_USUAL_NOISE,
    MAX_JUMP_RUNS,
    TAIL_DEGREES_OF_FREEDOM,
    Segmentation,
    without_lone_gaps,
)
from rlxbench.stats.noise import MIN_RUNS_FOR_NOISE, t_quantile
from rlxbench.stats.robust import low_median, median, robust_mean

_ALPHA = 0.015  # This can be generous, because a jump on one run is unconfirmed and fails nothing.
_MIN_JUMP = math.log1p(0.03)  # Very steady series often have outliers smaller than this.
_OUTLIER_MARGIN = 1.2  # The next outlier may be a little larger than those so far.


def find_jump(segmentation: Segmentation, fitted: np.ndarray, start: int) -> ChangePoint | None:
    """Return the jump on the newest runs, if they have left the level. Two runs that agree confirm it.

    `fitted` is the series' fit with its drifts, and `start` is the first run of the level that a jump must leave.
    """
    costs = segmentation.costs
    runs = len(costs)
    if runs > MIN_RUNS_FOR_NOISE and abs(costs[-1] - fitted[-1]) < _MIN_JUMP:
        return None
    candidates = []
    for at in range(runs - 1, max(start, runs - 1 - MAX_JUMP_RUNS), -1):
        is_noise_known = at >= MIN_RUNS_FOR_NOISE
        level = float(fitted[at - 1]) if is_noise_known else low_median(costs[start:at])
        side = 1 if costs[-1] > level else -1
        limit = _limit(segmentation.truncated(fitted[:at]), side) if is_noise_known else BEYOND_USUAL_NOISE
        newest = costs[at:]
        if without_lone_gaps(side * (newest - level) > limit).all():
            jump = ChangePoint(
                ChangeKind.STEP,
                at=at,
                last_before=at - 1,
                first_after=at,
                before=level,
                # If two runs are far apart, both vouch only for the level that is nearer to the old one.
                after=side * robust_mean(side * newest, segmentation.sigma),
                is_confirmed=len(newest) > 1,
            )
            candidates.append(jump)

    def absolute_error(jump: ChangePoint) -> float:
        parts = (costs[start : jump.at], costs[jump.at :])
        return float(sum(np.abs(part - median(part)).sum() for part in parts))

    return min(candidates, key=absolute_error, default=None)


def _limit(earlier: Segmentation, side: int) -> float:
    """Return how far from its level the next run must be to count as a jump. A `side` of 1 is above, and -1 below."""
    level_runs = len(earlier.costs) - earlier.last_segment_start
    prediction_limit = t_quantile(TAIL_DEGREES_OF_FREEDOM, _ALPHA) * earlier.sigma * math.sqrt(1 + 1 / level_runs)
    # The last of those runs has not come back yet, so it is not known to be an outlier.
    second_largest, largest = np.sort(side * earlier.residuals[:-1])[-2:]
    # A large outlier that came only once may have been a real change that was reverted, so it counts only in part.
    outlier = max(second_largest, min(largest, BEYOND_USUAL_NOISE))
    return float(max(prediction_limit, _OUTLIER_MARGIN * outlier, _MIN_JUMP))
