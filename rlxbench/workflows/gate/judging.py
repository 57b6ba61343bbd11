"""Turning the pairs that the gate measured into verdicts, and into notes on what it could not measure."""

import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import replace

from rlxbench.analysis.comparison import Judged, Judgement, describe_common_shifts, some_of
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cause, Cell, Status
from rlxbench.core.errors import UsageError
from rlxbench.core.policy import Policy
from rlxbench.core.series import COUNTED, JUDGED, MEAN, THROUGHPUT, TIME, VALUE, Series
from rlxbench.core.verdict import Estimate, Verdict, with_mutual_support
from rlxbench.measure.external.suite import ExternalSuite
from rlxbench.measure.side import Pair
from rlxbench.store.history import differences
from rlxbench.store.series_id import SeriesId
from rlxbench.workflows.gate.rounds import CellEvidence, Rounds

_OTHER_INPUTS = "the two graphs take inputs of different shapes or types"


def judge(rounds: Rounds, rig: str, catalog: Catalog, least: float, suite: ExternalSuite | None = None) -> Judged:
    """Return a verdict on each series of each cell, or raise `UsageError` if both sides skip every cell."""
    judgements: list[Judgement] = []
    skip_reasons: dict[Cell, str] = {}
    for cell, evidence in rounds.evidence_by_cell.items():
        series_id = suite.series_id(cell) if suite and cell.is_external else SeriesId.of_cell(catalog, cell, TIME)
        undecided = Judgement(
            series_id,
            rig,
            Verdict.UNSURE,
            pairs=len(evidence.pairs),
            checked=not cell.is_external and catalog.patterns[cell.pattern].checked,
            work_changed=evidence.work_changed,
        )
        if evidence.ending and evidence.ending.is_skipped_by_both:
            skip_reasons[cell] = str(evidence.ending.head.reason)
        if evidence.ending:
            judgements += _judge_ending(undecided, evidence.ending)
        elif evidence.pairs and cell.is_external:
            judgements.append(_judge_external(undecided, evidence, rounds, least))
        elif evidence.pairs and evidence.pairs[0].base.work != evidence.pairs[0].head.work:
            judgements.append(replace(undecided, verdict=Verdict.INCOMPARABLE, reason=_OTHER_INPUTS))
        elif evidence.pairs:
            judgements += _judge_series(undecided, cell, rounds, catalog, least)
        else:
            reason = evidence.interruption or "the budget ended before it was reached"
            judgements.append(replace(undecided, reason=reason))
    if not judgements:
        distinct_reasons = list(dict.fromkeys(skip_reasons.values()))
        raise UsageError(f"No cell ran on either side: {'; '.join(distinct_reasons[:3])}.")

    notes = [*_describe_environments(rounds.evidence_by_cell), *describe_common_shifts(judgements)]
    if skip_reasons:
        notes.append(f"Both sides skip {some_of(map(str, skip_reasons), 1)}: {some_of(skip_reasons.values(), 2)}.")
    return Judged(judgements, notes, list(_describe_unreached(rounds.evidence_by_cell)))


def _judge_series(
    undecided: Judgement, cell: Cell, rounds: Rounds, catalog: Catalog, least: float
) -> Iterator[Judgement]:
    """Yield a judgement for each series of a cell that both sides measured."""
    evidence = rounds.evidence_by_cell[cell]
    measured = [series for series in JUDGED if series.key in evidence.changes]
    estimates = [rounds.test.estimate(evidence.changes[series.key]) for series in measured]
    pattern = catalog.pattern_of(cell)
    for series, estimate in zip(measured, with_mutual_support(estimates, least), strict=True):
        base, head = _figures(evidence, series, estimate)
        judgement = replace(undecided, verdict=estimate.verdict(least), estimate=estimate)
        yield replace(judgement, series_id=SeriesId.of_cell(catalog, cell, series), base=base, head=head)
        if series is TIME:
            # A series that restates the time in another unit, such as GFLOP/s, shares the time's verdict.
            for restated, (scale, power) in pattern.restated_series(Policy(cell.policy)).items():
                series_id = SeriesId.of_cell(catalog, cell, restated)
                yield replace(judgement, series_id=series_id, base=scale * base**power, head=scale * head**power)
        # So does the throughput, unless the mean that it comes from has a verdict of its own.
        if series is (MEAN if MEAN in measured else TIME) and THROUGHPUT in pattern.series and pattern.items_per_call:
            before, after = (pattern.items_per_call / mean for mean in _figures(evidence, MEAN, estimate))
            yield replace(judgement, series_id=SeriesId.of_cell(catalog, cell, THROUGHPUT), base=before, head=after)


def _judge_external(undecided: Judgement, evidence: CellEvidence, rounds: Rounds, least: float) -> Judgement:
    """Return the judgement of an external benchmark's one figure."""
    estimate = rounds.test.estimate(evidence.changes[VALUE.key])
    base = statistics.median_low(pair.base.figures[VALUE.key] for pair in evidence.pairs)
    head = statistics.median_low(pair.head.figures[VALUE.key] for pair in evidence.pairs)
    if undecided.series_id.is_timed and min(base, head) > 0:  # `_figures` says why.
        head = base * math.exp(-estimate.change if undecided.series_id.is_rate else estimate.change)
    return replace(undecided, verdict=estimate.verdict(least), estimate=estimate, base=base, head=head)


def _figures(evidence: CellEvidence, series: Series, estimate: Estimate) -> tuple[float, float]:
    """Return the figures to show for BASE and for HEAD.

    The rig's speed moves between pairs, so HEAD's own median time would not agree with the paired change.
    HEAD's time is therefore BASE's median, times that change.
    """
    pairs = [pair for pair in evidence.pairs if series.key in pair.base.figures and series.key in pair.head.figures]
    base = statistics.median_low(pair.base.figures[series.key] for pair in pairs)
    if series in COUNTED:
        return base, statistics.median_low(pair.head.figures[series.key] for pair in pairs)
    return base, base * math.exp(estimate.change)


def _judge_ending(undecided: Judgement, ending: Pair) -> Iterator[Judgement]:
    """Yield the one judgement of a cell for which a side had no figure, or none if both sides simply skip it."""
    base = ending.base
    head = ending.head
    key = VALUE.key if head.cell.is_external else TIME.key
    judgement = replace(undecided, base=base.figures.get(key), head=head.figures.get(key))
    at_base = f"at BASE, {base.reason}"
    at_head = f"at HEAD, {head.reason}"
    if head.status.is_finding:
        yield replace(judgement, verdict=Verdict.FAILED, reason=head.reason)
    elif Cause.VERSION in (base.cause, head.cause):
        yield replace(judgement, verdict=Verdict.INCOMPARABLE, reason=at_base if base.cause else at_head)
    elif base.status is Status.OK:
        yield replace(judgement, verdict=Verdict.LOST, reason=head.reason)
    elif head.status is Status.OK:
        # A cell that BASE did measure in an earlier pair is not new.
        yield replace(judgement, verdict=Verdict.UNSURE if judgement.pairs else Verdict.NEW, reason=at_base)
    elif base.status.is_finding:
        yield replace(judgement, verdict=Verdict.INCOMPARABLE, reason=f"{at_base}; {at_head}")


def _describe_environments(evidence_by_cell: Mapping[Cell, CellEvidence]) -> Iterator[str]:
    """Yield a sentence for each distinct way in which the two sides' environments differ."""
    first_pairs = [evidence.pairs[0] for evidence in evidence_by_cell.values() if evidence.pairs]
    for change in dict.fromkeys(differences(pair.base.environment, pair.head.environment) for pair in first_pairs):
        if change:
            yield f"The two sides differ in their environment too: {change}."


def _describe_unreached(evidence_by_cell: Mapping[Cell, CellEvidence]) -> Iterator[str]:
    """Yield sentences on the cells that had no complete pair when the budget ended."""
    unmeasured = {cell: evidence for cell, evidence in evidence_by_cell.items() if not evidence.has_result}
    not_begun = [str(cell) for cell, evidence in unmeasured.items() if not evidence.interruption]
    if not_begun:
        total = len(evidence_by_cell)
        yield f"The budget ended before {len(not_begun)} of {total} cells were reached: {some_of(not_begun, 5)}."
    for cell, evidence in unmeasured.items():
        if evidence.interruption:
            yield f"The budget ended in the first pair of {cell}: {evidence.interruption}."
