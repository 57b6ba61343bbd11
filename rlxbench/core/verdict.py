"""The verdicts of a comparison, and the one rule that turns an estimated change into a verdict.

`compare` estimates a change from stored results, and the gate from pairs of workers. Both end in `Estimate.verdict`,
so a verdict means the same whichever command gave it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

# These four are not tuned. They define the verdicts, and the manual states them.
LEAST_CHANGE = 0.02
"""The smallest relative change that is called worse or better. It is the default of `--least`."""
SAME_WITHIN = 0.05
"""A series is the same if its confidence interval lies within this relative change of zero."""
SUSPECT_FROM = 0.10
"""An unsure series that may be this much worse makes a comparison inconclusive."""
CONFIDENCE = 0.95
"""The confidence level of each change's interval."""

SHARE_THAT_EXPLAINS = 0.5
"""A cause explains a change if it accounts for half of it, and so for more than all other causes together."""

_WIDEST_INTERVAL = math.log(1000)  # Chosen by hand: an interval that spans a factor of 1000 tells a reader nothing.
MAX_EXPONENT = 700
"""A round number below 709.8, from which `exp` overflows a float."""


class Verdict(StrEnum):
    """What a comparison says about one series. Reports show the verdicts in this order.

    `Estimate.verdict` gives those that rest on statistics. The table in `analysis/compare/verdicts.py` gives those that
    follow from a missing figure.
    """

    FAILED = "failed"  # It failed or gave a wrong answer at HEAD.
    LOST = "lost"  # It has a figure at BASE, and is skipped at HEAD.
    WORSE = "worse"
    DIFFERENT = "different"  # It would be better, but it computes something else than BASE.
    BETTER = "better"
    UNSURE = "unsure"  # The evidence shows neither a change nor the absence of one.
    NEW = "new"  # BASE lacks it, skips it or did not try it.
    REMOVED = "removed"  # The benchmark and the code that it calls are both gone.
    INCOMPARABLE = "incomparable"  # BASE has it, and it could not be measured alike on both commits.
    SAME = "same"

    @property
    def is_finding(self) -> bool:
        """Whether this verdict makes the comparison fail."""
        return self in (Verdict.FAILED, Verdict.LOST, Verdict.WORSE)


@dataclass(frozen=True)
class Estimate:
    """The change in one series from BASE to HEAD, with its confidence interval.

    The numbers are log ratios of HEAD's cost to BASE's, so a positive change is worse, whatever the unit.
    """

    change: float
    low: float
    high: float
    # This is stricter than an interval that excludes zero, as it allows for all the series that were compared.
    is_significant: bool

    @property
    def interval(self) -> tuple[float, float] | None:
        """The interval as relative changes, or None if there is too little evidence to bound it."""
        if self.high - self.low < _WIDEST_INTERVAL:
            return relative_change(self.low), relative_change(self.high)
        return None

    def holds(self, change: float) -> bool:
        return self.low <= change <= self.high

    def verdict(self, least: float) -> Verdict:
        """Return the verdict on this change, given the smallest relative change that counts."""
        if self.is_significant and abs(self.change) >= math.log1p(least):
            return Verdict.WORSE if self.change > 0 else Verdict.BETTER
        tolerance = max(SAME_WITHIN, least)
        if -tolerance <= relative_change(self.low) and relative_change(self.high) <= tolerance:
            return Verdict.SAME
        return Verdict.UNSURE


def with_mutual_support(estimates: Sequence[Estimate], least: float) -> list[Estimate]:
    """Return the estimates of one cell's series, after letting them support each other.

    Once one series is worse or better, another that moved the same way needs only an interval that excludes zero.
    That adds no false alarm to the comparison, as the cell has that verdict already.
    """
    verdicts = {estimate.verdict(least) for estimate in estimates}
    supported = []
    for estimate in estimates:
        is_also_worse = Verdict.WORSE in verdicts and estimate.low > 0
        is_also_better = Verdict.BETTER in verdicts and estimate.high < 0
        supported.append(replace(estimate, is_significant=True) if is_also_worse or is_also_better else estimate)
    return supported


def factor_of(change: float) -> float:
    """Return a relative change as a factor in either direction, such as 2 for both +100 % and -50 %."""
    return max(1 + change, 1 / (1 + change)) if change > -1 else math.inf


def relative_change(log_ratio: float) -> float:
    """Return a log ratio as a relative change, such as 0.1 for log(1.1)."""
    return math.expm1(min(log_ratio, MAX_EXPONENT))
