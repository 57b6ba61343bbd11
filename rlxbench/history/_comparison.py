"""What came of comparing two commits, whether from stored results or from the gate."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rlxbench._series import TIME
from rlxbench.history._lines import Line
from rlxbench.history._verdict import Estimate, Verdict, relative

_ORDER = list(Verdict)
_ENOUGH_FOR_A_SHIFT, _SHARE_IN_A_SHIFT, _LEAST_SHIFT = 6, 0.8, 0.03


@dataclass(frozen=True)
class Judgement:
    """Of one series on one rig."""

    line: Line
    rig: str
    verdict: Verdict
    base: float | None = None
    head: float | None = None
    estimate: Estimate | None = None
    reason: str | None = None
    asv_environment: str | None = None
    pairs: int | None = None  # of workers, in the gate

    @property
    def cell(self) -> str:
        """The same for all the series of one measurement."""
        where = "/".join(filter(None, (self.rig, self.asv_environment)))
        return f"{where}: {self.line.workload}{self.line.arguments}"

    @property
    def group(self) -> str:
        """The same for rows with one cause."""
        if self.verdict in (Verdict.FAILED, Verdict.LOST) and self.reason:
            return f"{self.rig}: {self.verdict}: {self.reason}"
        return self.cell


@dataclass(frozen=True)
class Group:
    """Judgements with one cause, as people are shown them: by the row that says most."""

    lead: Judgement
    cells: int


@dataclass(frozen=True)
class Comparison:
    base: str  # commits, or words in their place
    head: str
    judgements: Sequence[Judgement]
    notes: Sequence[str]

    @property
    def fails(self) -> bool:
        return any(judgement.verdict.is_finding for judgement in self.judgements)

    def groups(self) -> list[Group]:
        """Worst first."""
        groups = defaultdict(list)
        for judgement in self.judgements:
            groups[judgement.group].append(judgement)
        found = [Group(min(rows, key=_rank), len({row.cell for row in rows})) for rows in groups.values()]
        return sorted(found, key=lambda group: (_ORDER.index(group.lead.verdict), -_size(group.lead)))


def _rank(judgement: Judgement) -> tuple[int, bool, float]:
    """A change in any series leads. Otherwise the median time does, not the noisier series beside it."""
    position = min(_ORDER.index(judgement.verdict), _ORDER.index(Verdict.UNSURE))
    return position, judgement.line.series is not TIME, -_size(judgement)


def _size(judgement: Judgement) -> float:
    return abs(judgement.estimate.change) if judgement.estimate else 0.0


def shifts(judgements: Iterable[Judgement]) -> Iterator[str]:
    """Where nearly every time moved the same way. That is shown and never subtracted: it may be a broad regression."""
    changes: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for each in judgements:
        if each.estimate and each.line.series is TIME:
            changes[each.rig][each.line.cell.device if each.line.cell else ""].append(each.estimate.change)
    for rig, devices in changes.items():
        if whole := _shift(f"The whole run on {rig}", [change for own in devices.values() for change in own]):
            yield whole
        else:
            yield from filter(None, (_shift(f"All of {name} on {rig}", own) for name, own in devices.items()))


def _shift(what: str, changes: Sequence[float]) -> str | None:
    middle = float(np.median(changes))
    along = sum(change * math.copysign(1, middle) > _LEAST_SHIFT / 3 for change in changes)
    if len(changes) < _ENOUGH_FOR_A_SHIFT or abs(middle) < _LEAST_SHIFT or along < _SHARE_IN_A_SHIFT * len(changes):
        return None
    return (
        f"{what} shifted together: {along} of {len(changes)} times moved one way, by {relative(middle):+.0%} "
        "at the median. That is the rig, or code that they all share."
    )
