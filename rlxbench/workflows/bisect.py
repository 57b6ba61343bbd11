"""Narrowing a range of commits to the one that made a cell slower."""

from collections.abc import Callable, Sequence

from rlxbench.analysis.history.bisection import Bisection
from rlxbench.core.verdict import Estimate, Verdict

MeasureChange = Callable[[str, str], Estimate | None]
"""Returns the change from one commit to another, or None if the second cannot be measured."""


def bisect(commits: Sequence[str], measure: MeasureChange, least: float) -> Bisection:
    """Find the commit that caused a slowdown, by binary search.

    The first commit must be from before the slowdown, and the last from after it. Each commit that is tried is measured
    against the first, and counts as slow if it shows more than half of the whole change.
    """
    whole_range = measure(commits[0], commits[-1])
    if whole_range is None or whole_range.verdict(least) is not Verdict.WORSE:
        return Bisection(suspects=[], estimate=whole_range, least=least, skipped=[])

    good = 0
    bad = len(commits) - 1
    skipped: list[int] = []
    while candidates := [index for index in range(good + 1, bad) if index not in skipped]:
        middle = min(candidates, key=lambda index: abs(index - (good + bad) / 2))
        estimate = measure(commits[0], commits[middle])
        if estimate is None:
            skipped.append(middle)
        elif estimate.change > whole_range.change / 2:
            bad = middle
        else:
            good = middle

    # One wrong turn would blame an innocent commit, so the answer is measured on its own.
    is_whole_range = bad - good == len(commits) - 1
    estimate = whole_range if is_whole_range else measure(commits[good], commits[bad])
    return Bisection(
        suspects=commits[good + 1 : bad + 1],
        estimate=estimate,
        least=least,
        skipped=[commits[index] for index in skipped],
    )
