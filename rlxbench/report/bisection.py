"""The result of `rlxbench bisect`, as a sentence and as JSON."""

from typing import Any

from rlxbench.analysis.history.bisection import Bisection
from rlxbench.core.verdict import Estimate, relative_change
from rlxbench.report import explanation
from rlxbench.report.numbers import describe_change, describe_interval


def as_json(result: Bisection) -> dict[str, Any]:
    """Return the object that `rlxbench bisect --json` prints."""
    has_one_cause = result.is_confirmed and len(result.suspects) == 1
    return {
        "commit": result.suspects[0] if has_one_cause else None,
        "suspects": result.suspects,
        "reproduced": None if result.is_undecided else bool(result.suspects),
        "confirmed": result.is_confirmed,
        "change": relative_change(result.estimate.change) if result.estimate else None,
        "skipped": result.skipped,
        "explanation": explanation.as_json(result.explanation) if result.explanation else None,
    }


def conclusion(result: Bisection) -> str:
    """Return what the search found, followed by a line for each suspect."""
    size = _describe_size(result.estimate, result.unit)
    if result.is_undecided:
        return f"The budget ended before a verdict on the whole range, which measures {size}. Raise --budget."
    if not result.suspects:
        return f"The slowdown does not reproduce here: the whole range measures {size}."
    listed = "".join(f"\n  {commit} {result.subjects.get(commit, '')}" for commit in result.suspects)
    if not result.is_confirmed:
        return f"The range is slower, but no one commit is clearly the cause. The likeliest, at {size}:{listed}"
    if len(result.suspects) > 1:
        return f"One of these is the cause, at {size}. All but the last could not be measured:{listed}"
    return f"This commit is the cause, at {size}:{listed}"


def _describe_size(estimate: Estimate | None, unit: str) -> str:
    if estimate is None:
        return "no figure"
    size = describe_change(relative_change(estimate.change), unit)
    return f"{size} ({describe_interval(estimate.interval, unit)})" if estimate.interval else size
