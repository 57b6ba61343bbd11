"""Turning the pairs that the gate measured into verdicts, and into notes on what it could not measure."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from rlxbench.analysis.comparison import FELL_TO_ZERO, Files, Judged, Judgement, describe_common_shifts, some_of
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cell
from rlxbench.core.onnx_model import OnnxModel
from rlxbench.core.policy import Policy
from rlxbench.core.series import COUNTED, JUDGED, MEAN, THROUGHPUT, TIME, VALUE, Series
from rlxbench.core.verdict import Estimate, Verdict, with_mutual_support
from rlxbench.measure.side import Pair
from rlxbench.stats.paired import LARGE_CHANGE
from rlxbench.store.history import differences
from rlxbench.store.series_id import SeriesId
from rlxbench.workflows.gate.attempts import Attempt, Attempts
from rlxbench.workflows.gate.editions import Arrangement
from rlxbench.workflows.gate.endings import ending_of
from rlxbench.workflows.gate.evidence import CellEvidence
from rlxbench.workflows.gate.rounds import Rounds

_FILES_USED = {
    Files.BASE: "Both sides ran BASE's file for {cells}, as {why}.",
    Files.OWN: "Each side ran its own file for {cells}, as {why}, and HEAD cannot run BASE's.",
}


def judge(rounds: Rounds, attempts: Attempts, rig: str, least: float, should_run: Callable[[Cell], bool]) -> Judged:
    """Return a verdict on each series of each cell that is not skipped by both sides.

    `should_run` tells whether a cell is a gap when its framework is missing.
    """
    judgements: list[Judgement] = []
    skip_reasons: dict[Cell, str] = {}
    for cell, evidence in rounds.evidence_by_cell.items():
        arrangement = attempts.arrangement_of(cell)
        catalog = arrangement.head.catalog
        undecided = Judgement(
            arrangement.head.series_id(cell),
            rig,
            Verdict.UNSURE,
            pairs=len(evidence.pairs),
            checked=not cell.is_external and catalog.patterns[cell.pattern].checked,
            work_changed=evidence.work_changed,
            files=attempts.editions.files_of(arrangement),
        )
        if evidence.ending and evidence.ending.is_cut_short:
            judgements.append(_judge_cut_short(undecided, evidence.ending))
        elif evidence.ending:
            tried = [*attempts.earlier[cell], Attempt(arrangement, evidence.ending)]
            verdict, reason = ending_of(cell, tried, attempts.editions, lacks_framework=should_run(cell))
            if evidence.pairs and verdict in (None, Verdict.NEW):  # Both sides did have figures before.
                verdict = Verdict.INCOMPARABLE
            if verdict is None:
                skip_reasons[cell] = str(reason)
            else:
                judgements.append(replace(_with_figures(undecided, evidence.ending), verdict=verdict, reason=reason))
        elif not evidence.pairs:
            reason = evidence.interruption or "the budget ended before it was reached"
            judgements.append(replace(undecided, reason=reason, is_unfinished=True))
        elif reason := _how_work_differs(cell, evidence.pairs[0], arrangement):
            judgement = _with_figures(undecided, evidence.pairs[0])
            judgements.append(replace(judgement, verdict=Verdict.INCOMPARABLE, reason=reason))
        elif cell.is_external:
            judgements.append(_judge_external(undecided, evidence, rounds, least))
        else:
            judgements += _judge_series(undecided, cell, rounds, catalog, least)

    notes = [
        *_describe_unreached(rounds.evidence_by_cell),
        *_describe_environments(rounds.evidence_by_cell),
        *_describe_files(rounds.evidence_by_cell, attempts),
        *describe_common_shifts(judgements),
    ]
    if new := [each for each in judgements if each.verdict is Verdict.NEW]:
        notes.append(f"New: {some_of((each.series_id.subject for each in new), 1)}, as {new[0].reason}.")
    if skip_reasons:
        notes.append(f"Both sides skip {some_of(map(str, skip_reasons), 1)}: {some_of(skip_reasons.values(), 2)}.")
    return Judged(judgements, notes, [])


def _marked_if_unfinished(judgement: Judgement, rounds: Rounds, evidence: CellEvidence, key: str) -> Judgement:
    if judgement.verdict is not Verdict.UNSURE or not rounds.seems_much_slower(evidence, key):
        return judgement
    where = " at its fastest" if rounds.estimate(evidence, key).change < LARGE_CHANGE else ""
    return replace(judgement, is_unfinished=True, reason=f"it seems much slower{where}, and was not decided")


def _how_work_differs(cell: Cell, pair: Pair, arrangement: Arrangement) -> str | None:
    """Return why the two sides' figures are not of the same work, or None if they are."""
    base = dict(pair.base.work)
    head = dict(pair.head.work)
    if cell.is_external:
        return f"the number of {differences(base, head)}" if base != head else None
    if arrangement.base.catalog.version_of(cell) != arrangement.head.catalog.version_of(cell):
        return "the benchmark has another version"
    are_inputs_alike = base.pop("inputs", None) == head.pop("inputs", None)
    if base != head:
        return f"its shape changed, {differences(base, head)}"
    # A side's own file may pass a further argument. With one file, only an ONNX graph can change its inputs.
    if not are_inputs_alike and (arrangement.base is arrangement.head or _is_a_graph(cell, arrangement)):
        return "the two graphs take inputs of different shapes or types"
    return None


def _is_a_graph(cell: Cell, arrangement: Arrangement) -> bool:
    return issubclass(arrangement.head.catalog.patterns[cell.pattern], OnnxModel)


def _judge_series(
    undecided: Judgement, cell: Cell, rounds: Rounds, catalog: Catalog, least: float
) -> Iterator[Judgement]:
    """Yield a judgement for each series of a cell that both sides measured."""
    evidence = rounds.evidence_by_cell[cell]
    measured = [series for series in JUDGED if series.key in evidence.changes]
    estimates = [rounds.estimate(evidence, series.key) for series in measured]
    pattern = catalog.pattern_of(cell)
    for series, estimate in zip(measured, with_mutual_support(estimates, least), strict=True):
        base, head = _figures(evidence, series, estimate)
        judgement = replace(undecided, verdict=estimate.verdict(least), estimate=estimate)
        judgement = _marked_if_unfinished(judgement, rounds, evidence, series.key)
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
    estimate = rounds.estimate(evidence, VALUE.key)
    base = statistics.median_low(pair.base.figures[VALUE.key] for pair in evidence.pairs)
    head = statistics.median_low(pair.head.figures[VALUE.key] for pair in evidence.pairs)
    if undecided.series_id.is_timed and min(base, head) > 0:  # `_figures` says why.
        head = base * math.exp(-estimate.change if undecided.series_id.is_rate else estimate.change)
    judgement = replace(undecided, verdict=estimate.verdict(least), estimate=estimate, base=base, head=head)
    if judgement.verdict is Verdict.BETTER and undecided.series_id.is_timed and head <= 0:
        return replace(judgement, verdict=Verdict.FAILED, estimate=None, reason=FELL_TO_ZERO)
    return _marked_if_unfinished(judgement, rounds, evidence, VALUE.key)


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


def _with_figures(judgement: Judgement, pair: Pair) -> Judgement:
    key = VALUE.key if pair.head.cell.is_external else TIME.key
    return replace(judgement, base=pair.base.figures.get(key), head=pair.head.figures.get(key))


def _judge_cut_short(undecided: Judgement, pair: Pair) -> Judgement:
    """Return the judgement of a call that was not waited for. Its change is at least the one that is given."""
    (change,) = pair.changes.values()
    estimate = Estimate(change, change, math.inf, is_significant=True)
    return replace(_with_figures(undecided, pair), verdict=Verdict.WORSE, estimate=estimate, reason=pair.head.reason)


def _describe_files(evidence_by_cell: Mapping[Cell, CellEvidence], attempts: Attempts) -> Iterator[str]:
    """Yield sentences on whose benchmark files were run, if the commits and the working tree differ in them."""
    editions = attempts.editions
    by_files: dict[Files, list[Cell]] = defaultdict(list)
    for cell, evidence in evidence_by_cell.items():
        if evidence.pairs or (evidence.ending and evidence.ending.is_cut_short):
            by_files[editions.files_of(attempts.arrangement_of(cell))].append(cell)
    todays = by_files.pop(Files.WORKING_TREE, None)
    for files, cells in by_files.items():
        outcomes = [outcome for each in attempts.earlier[cells[0]][:1] for outcome in (each.pair.base, each.pair.head)]
        why = next(
            (f"one side cannot run the working tree's ({each.reason})" for each in outcomes if each.reason), None
        )
        why = why or "the working tree lacks the benchmark"
        yield _FILES_USED[files].format(cells=some_of(map(str, cells)), why=why)
    if todays and editions.base not in (None, editions.todays):
        which = " for the other cells" if by_files else ""
        yield f"The benchmarks have been edited since BASE. Both sides ran the working tree's files{which}."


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
