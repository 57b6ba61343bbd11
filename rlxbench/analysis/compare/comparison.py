"""The result of comparing two commits, whether by stored results or in the gate.

Each series has a `Judgement`. Reports show one row per `JudgementGroup`, which is usually one cell. The whole
`Comparison` has a `Conclusion`, which sets the exit status.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from rlxbench.core.cell import CheckKind
from rlxbench.core.explanation import Explanation
from rlxbench.core.series import AVERAGED, FEW_SAMPLES, KERNEL_TIME, RESTATED, TIME, TIMED
from rlxbench.core.verdict import SUSPECT_FROM, Estimate, Verdict, factor_of, relative_change
from rlxbench.store.series_id import SeriesId

FELL_TO_ZERO = "its figure fell to zero"
OUTPUT_CHANGED = "its output changed"
_VERDICT_ORDER = list(Verdict)
_FEW_SAMPLES_SUSPECT_FROM = math.log(2)  # On an H200, an unchanged p95 often moves by half.

# When a report says that a rig's times shifted together. These were chosen by hand, and affect no verdict.
_SHIFT_MIN_SERIES = 6
_SHIFT_MIN_MEDIAN = 0.03  # The median change must be at least this,
_SHIFT_MIN_SHARE = 0.8  # and this share of the series must have moved the same way,
_SHIFT_MIN_MOVE = 0.01  # each by more than this.


class Conclusion(StrEnum):
    """The result of a whole comparison. The manual and the JSON output call it the outcome."""

    WORSE = "worse"
    INCOMPLETE = "incomplete"  # Something that BASE had was not judged.
    INCONCLUSIVE = "inconclusive"  # Noise leaves a slowdown possible.
    PASSED = "passed"


class Files(StrEnum):
    """Whose benchmark files the two sides of the gate ran."""

    WORKING_TREE = "working tree"
    BASE = "base"
    OWN = "own"  # Each side ran its own commit's.


@dataclass(frozen=True)
class Gap:
    """Something other than a cell that was not judged, such as a pin that was not applied."""

    key: str  # Its name in acknowledged.toml
    sentence: str  # It says what is missing, and gives the remedy.
    accepted: str | None = None  # The reason for which HEAD accepts it


@dataclass(frozen=True)
class Judgement:
    """The verdict on one series on one rig, with the figures behind it."""

    series_id: SeriesId
    rig: str
    verdict: Verdict
    base: float | None = None  # The two figures, in the series' own unit
    head: float | None = None
    estimate: Estimate | None = None  # The commit's part of the change, which gives the verdict
    # The change between the two runs, as a log ratio of costs. It is None if the estimate is of those two alone.
    measured: float | None = None
    reason: str | None = None
    asv_environment: str | None = None
    pairs: int | None = None  # How many pairs of workers the gate measured. It is None for stored results.
    checked: bool = True  # It is false if either figure is of an output that nothing checked.
    check: CheckKind | None = None  # The weaker of the two figures' checks, if that is known
    unchecked: str | None = None  # Why a figure is not checked
    output_changed: bool | None = None  # Whether HEAD computes something else. It is None if that is not known.
    how_output_changed: str | None = None
    must_match: bool = False  # Whether that fails the comparison
    anchored: bool = False  # Whether the estimate comes from the cell's ratios to its anchor
    work_changed: bool | None = None  # Whether the cell ran other ops at HEAD. It is None if that is not known.
    files: Files | None = None  # It is None for stored results.
    # Whether the gate has left it unsure, though it has no pair or seems much slower. That cannot be accepted.
    is_unfinished: bool = False
    accepted: str | None = None  # The reason for which HEAD accepts it

    @property
    def key(self) -> str:
        return self.series_id.key_on(self.rig)

    @property
    def change(self) -> float | None:
        """The relative change, which is positive if it is for the worse."""
        if self.estimate is None:
            return None
        size = self.estimate.change if self.measured is None else self.measured
        return self.series_id.relative_change(self.base, self.head, size)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The interval of that change. It has none if the rig has made much of it, or the evidence is too little."""
        if self.estimate is None or not (self.measured is None or self.estimate.holds(self.measured)):
            return None
        return self.estimate.interval

    @property
    def fails(self) -> bool:
        return (self.verdict.is_finding or self.is_refused) and not self.accepted

    @property
    def is_refused(self) -> bool:
        """Whether it is `different`, in a gate that asks for the same output."""
        return self.must_match and self.verdict is Verdict.DIFFERENT

    def with_output(self, has_changed: bool | None, how: str | None = None, *, must_match: bool = False) -> Self:
        """Return the judgement, given whether the cell's output has changed. Other work is never better."""
        verdict = Verdict.DIFFERENT if has_changed and self.verdict is Verdict.BETTER else self.verdict
        return replace(self, verdict=verdict, output_changed=has_changed, how_output_changed=how, must_match=must_match)

    @property
    def why(self) -> str | None:
        """Its reason, and whether its output changed."""
        output = ": ".join(filter(None, [OUTPUT_CHANGED, self.how_output_changed]))
        return "; ".join(filter(None, [self.reason, output if self.output_changed and self.estimate else None])) or None

    @property
    def cell(self) -> str:
        """A key that all the series of one cell on one rig share."""
        where = "/".join(filter(None, (self.rig, self.asv_environment)))
        return f"{where}: {self.series_id.workload}{self.series_id.arguments}"

    @property
    def group(self) -> str:
        """A key that judgements with one cause share: their cell, or their reason if they have no figure at HEAD."""
        lacks_figure = self.verdict is Verdict.INCOMPARABLE and self.head is None
        if (self.verdict in (Verdict.FAILED, Verdict.LOST) or lacks_figure) and self.reason and not self.accepted:
            return f"{self.rig}: {self.verdict}: {self.reason}"
        return self.cell

    @property
    def is_suspect(self) -> bool:
        """Whether the series is unsure, and may be 10 % worse or more."""
        if self.verdict is not Verdict.UNSURE:
            return False
        if self.estimate is None:
            return True
        if self.series_id.series in FEW_SAMPLES:
            # Its interval nearly always allows 10 %, so the measured change itself must look bad.
            return self.estimate.change >= _FEW_SAMPLES_SUSPECT_FROM
        if self.series_id.series in AVERAGED:
            # Its interval often allows 10 % too, so it must have measured that much worse, and beyond its noise.
            return self.estimate.low > 0 and relative_change(self.estimate.change) >= SUSPECT_FROM
        return relative_change(self.estimate.high) >= SUSPECT_FROM

    @property
    def looks_worse(self) -> bool:
        """Whether the series is a suspect that did measure 10 % worse, and is not merely too noisy to tell."""
        if not (self.is_suspect and self.estimate):
            return False
        # Stored runs of a noisy series often differ by that much. A gate's few pairs are all that is known.
        is_beyond_noise = self.pairs is not None or self.estimate.low > 0
        return is_beyond_noise and relative_change(self.estimate.change) >= SUSPECT_FROM


class Judged(NamedTuple):
    """What judging the series adds to a `Comparison`, which describes these fields."""

    judgements: list[Judgement]
    notes: list[str]
    left_out: list[str]


@dataclass(frozen=True)
class JudgementGroup:
    """The judgements that have one cause, which a report shows as one row."""

    lead: Judgement  # The judgement that says most, and gives the row its verdict
    cells: int


@dataclass(frozen=True)
class Comparison:
    """Everything that a report on two commits needs."""

    base: str  # The two commits' hashes
    head: str
    judgements: Sequence[Judgement]
    notes: Sequence[str] = ()  # Sentences for the reader, which do not affect the conclusion
    left_out: Sequence[str] = ()  # Sentences on what a rig has not measured yet, with the remedy
    gaps: Sequence[Gap] = ()
    subjects: Mapping[str, str] = field(default_factory=dict)  # Each commit's subject line
    hardware: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Each rig's cards and processors
    command: Sequence[str] = ()  # The command that repeats this comparison
    gate_command: Sequence[str] = ()  # The command that would settle the unsure cells, once they are added to it
    explanations: Sequence[Explanation] = ()  # Of the gate's worst cells
    is_interrupted: bool = False  # Whether Ctrl-C ended the gate's measuring

    @property
    def fails(self) -> bool:
        """Whether the command exits with 1, even without `--strict`."""
        return self.conclusion in (Conclusion.WORSE, Conclusion.INCOMPLETE)

    @cached_property
    def conclusion(self) -> Conclusion:
        """The overall result. A pass needs each of BASE's benchmarks to be judged, removed or accepted."""
        if any(judgement.fails for judgement in self.judgements):
            return Conclusion.WORSE
        is_unfinished = self.is_interrupted or any(judgement.is_unfinished for judgement in self.judgements)
        is_all_accepted = all(each.accepted for each in self.incomparable) and all(gap.accepted for gap in self.gaps)
        if is_unfinished or not is_all_accepted:
            return Conclusion.INCOMPLETE
        is_judged = any(each.estimate or each.accepted or each.verdict is Verdict.REMOVED for each in self.judgements)
        return Conclusion.INCONCLUSIVE if self.left_out or self.suspects or not is_judged else Conclusion.PASSED

    @cached_property
    def incomparable(self) -> list[Judgement]:
        """The leading series of each cell that could not be compared. A cell whose time could be is not among them."""
        by_cell = defaultdict(list)
        for judgement in self.judgements:
            by_cell[judgement.cell].append(judgement)
        leads = (min(judgements, key=_order_in_cell) for judgements in by_cell.values())
        return [lead for lead in leads if lead.verdict is Verdict.INCOMPARABLE]

    @cached_property
    def groups(self) -> list[JudgementGroup]:
        """The rows of a report, in order."""
        by_cause = defaultdict(list)
        for judgement in self.judgements:
            by_cause[judgement.group].append(judgement)
        groups = []
        for judgements in by_cause.values():
            cells = {judgement.cell for judgement in judgements}
            groups.append(JudgementGroup(min(judgements, key=_order_in_cell), len(cells)))
        return sorted(groups, key=lambda group: _order_in_report(group.lead))

    @cached_property
    def suspects(self) -> list[Judgement]:
        """The leading suspect of each cell that has one and is not a finding already, in the order of a report."""
        failing_cells = {judgement.cell for judgement in self.judgements if judgement.verdict.is_finding}
        suspects = [judgement for judgement in self.judgements if judgement.is_suspect]
        by_cell: dict[str, Judgement] = {}
        for judgement in sorted(suspects, key=_order_in_cell):
            if judgement.cell not in failing_cells:
                by_cell.setdefault(judgement.cell, judgement)
        return sorted(by_cell.values(), key=_order_in_report)


def _order_in_cell(judgement: Judgement) -> tuple[float, ...]:
    """Return a sort key for the series of one cell. The first of them gives the cell its verdict.

    False sorts before True, so `not condition` puts first the judgements that meet the condition.
    """
    series = judgement.series_id.series
    verdict = judgement.verdict
    has_changed = verdict.is_finding or verdict in (Verdict.DIFFERENT, Verdict.BETTER)
    return (
        not judgement.fails,
        _VERDICT_ORDER.index(verdict) if verdict.is_finding else len(_VERDICT_ORDER),
        not judgement.looks_worse,
        not has_changed,
        not judgement.is_suspect,
        # With no suspect in the cell, a device clock that is the same outweighs a noisier wall time.
        not (series is KERNEL_TIME and verdict is Verdict.SAME),
        series not in TIMED,
        -_smallest_plausible_change(judgement) if has_changed else 0,
        series is not TIME,
        series in RESTATED,
    )


def _order_in_report(judgement: Judgement) -> tuple[float, ...]:
    """Return a sort key for the rows of a report: findings, then suspects, and within each the largest change."""
    change = judgement.change or 0
    return (
        not judgement.fails,
        not judgement.verdict.is_finding,
        not judgement.looks_worse,
        not judgement.is_suspect,
        _VERDICT_ORDER.index(judgement.verdict),
        -change if judgement.is_suspect else -factor_of(change),
    )


def _smallest_plausible_change(judgement: Judgement) -> float:
    """Return how far the confidence interval stays from zero."""
    return max(judgement.estimate.low, -judgement.estimate.high) if judgement.estimate else 0.0


def describe_common_shifts(judgements: Iterable[Judgement]) -> Iterator[str]:
    """Yield a sentence for each rig, or else each device, on which nearly all wall times moved the same way.

    Such a shift is reported and never subtracted, because it may be a regression in code that all cells share.
    """
    changes_by_rig: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for judgement in judgements:
        if judgement.estimate and judgement.series_id.series is TIME and not judgement.anchored:
            cell = judgement.series_id.cell
            changes_by_rig[judgement.rig][cell.device if cell else ""].append(judgement.estimate.change)
    for rig, changes_by_device in changes_by_rig.items():
        all_changes = [change for changes in changes_by_device.values() for change in changes]
        if sentence := _describe_shift(f"The whole run on {rig}", all_changes):
            yield sentence
            continue
        for device, changes in changes_by_device.items():
            if sentence := _describe_shift(f"All of {device} on {rig}", changes):
                yield sentence


def _describe_shift(subject: str, changes: Sequence[float]) -> str | None:
    """Return a sentence on the shift that those changes share, or None if they share none."""
    median = float(np.median(changes))
    if len(changes) < _SHIFT_MIN_SERIES or abs(median) < _SHIFT_MIN_MEDIAN:
        return None
    direction = math.copysign(1, median)
    agreeing = sum(direction * change > _SHIFT_MIN_MOVE for change in changes)
    if agreeing < _SHIFT_MIN_SHARE * len(changes):
        return None
    return (
        f"{subject} shifted together: {agreeing} of {len(changes)} times moved one way, by "
        f"{relative_change(median):+.0%} at the median. That is the rig, or code that they all share."
    )


def hardware_in(environments: Iterable[Mapping[str, str]]) -> list[str]:
    """Return the distinct names of the cards and processors in those environments."""
    names = (environment.get("device") or environment.get("cpu") for environment in environments)
    return list(dict.fromkeys(filter(None, names)))


def name_series(series_ids: Sequence[SeriesId]) -> str:
    """Return a phrase for some series of our cells, such as "the mean and throughput of net small f32 on jax-cpu"."""
    *others, last = dict.fromkeys(series_id.series.label for series_id in series_ids if series_id.series)
    labels = f"{', '.join(others)} and {last}" if others else last
    return f"the {labels} of {some_of((series_id.subject for series_id in series_ids), 1)}"


def some_of(names: Iterable[str], most: int = 3) -> str:
    """Return the first few distinct names as a phrase, such as "a, b, c and 4 more"."""
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + rest
