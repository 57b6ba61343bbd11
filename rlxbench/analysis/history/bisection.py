"""The result of a search for the commit that caused a slowdown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rlxbench.core.explanation import Explanation
from rlxbench.core.verdict import Estimate, Verdict


@dataclass(frozen=True)
class Bisection:
    """The commits that a search ended at, and how much slower they measure."""

    # There is one suspect, unless commits beside it could not be measured, and none if the range is not slower.
    suspects: Sequence[str]
    estimate: Estimate | None  # The change across the suspects, or across the whole range if there are none
    least: float  # The smallest relative change that counts
    skipped: Sequence[str] = ()  # The commits that could not be measured
    unit: str = "seconds"  # Of the series that was measured
    subjects: Mapping[str, str] = field(default_factory=dict)  # Of the suspects, by commit
    explanation: Explanation | None = None  # Of the change across the suspects

    @property
    def is_confirmed(self) -> bool:
        """Whether the suspects are slower when they are measured on their own."""
        return bool(self.suspects) and self._verdict is Verdict.WORSE

    @property
    def is_undecided(self) -> bool:
        """Whether the budget ended before the whole range was shown to be slower or not."""
        return not self.suspects and self._verdict is Verdict.UNSURE

    @property
    def _verdict(self) -> Verdict | None:
        return self.estimate.verdict(self.least) if self.estimate else None
