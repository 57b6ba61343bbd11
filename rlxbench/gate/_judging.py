"""From the gate's pairs to verdicts."""

import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from rlxbench._cell import Cause, Cell, Outcome, Status
from rlxbench._errors import UsageError
from rlxbench._policy import Policy
from rlxbench._series import KERNEL_TIME, TIME, Series
from rlxbench.gate._rounds import Record, Rounds
from rlxbench.history._comparison import Judgement, shifts
from rlxbench.history._lines import Line
from rlxbench.history._track import differences
from rlxbench.history._verdict import Verdict
from rlxbench.measure._pairs import Pair
from rlxbench.patterns._registry import PATTERNS

Namer = Callable[[Cell, Series], Line]


def judge(rounds: Rounds, rig: str, line_of: Namer, least: float) -> tuple[list[Judgement], list[str]]:
    """The judgements, and notes."""
    judgements: list[Judgement] = []
    for cell, record in rounds.records.items():
        plain = Judgement(line_of(cell, TIME), rig, Verdict.UNSURE, pairs=len(record.pairs))
        if record.ending:
            judgements += _ended(plain, record.ending)
            continue
        for series in (TIME, KERNEL_TIME):
            if series.key in record.changes:
                estimate = rounds.rule.estimate(record.changes[series.key])
                base, head = _medians(record, series)
                found = replace(plain, verdict=estimate.verdict(least), estimate=estimate)
                forms = PATTERNS[cell.pattern].at(cell.size, cell.variant).restated(Policy(cell.policy))
                judgements += [
                    replace(found, line=line_of(cell, form), base=scale * base**power, head=scale * head**power)
                    for form, (scale, power) in ({series: (1, 1)} | (forms if series is TIME else {})).items()
                ]
    if not judgements:
        reasons = dict.fromkeys(str(record.ending.head.reason) for record in rounds.records.values() if record.ending)
        raise UsageError(f"No cell ran on either side: {'; '.join(list(reasons)[:3])}.")
    return judgements, [*_environments(rounds.records.values()), *shifts(judgements)]


def _ended(plain: Judgement, pair: Pair) -> Iterator[Judgement]:
    base, head = pair.base, pair.head
    plain = replace(plain, base=base.figures.get(TIME.key), head=head.figures.get(TIME.key))
    if head.status.is_finding:
        yield replace(plain, verdict=Verdict.FAILED, reason=head.reason)
    elif Cause.VERSION in (base.cause, head.cause):
        yield replace(plain, verdict=Verdict.INCOMPARABLE, reason=_why(base if base.cause else head, pair))
    elif base.status is Status.OK:
        yield replace(plain, verdict=Verdict.LOST, reason=head.reason)
    elif head.status is Status.OK:
        yield replace(plain, verdict=Verdict.UNSURE if plain.pairs else Verdict.NEW, reason=_why(base, pair))


def _why(outcome: Outcome, pair: Pair) -> str:
    return f"at {'BASE' if outcome is pair.base else 'HEAD'}, {outcome.reason}"


def _medians(record: Record, series: Series) -> tuple[float, float]:
    return (
        statistics.median(pair.base.figures[series.key] for pair in record.pairs),
        statistics.median(pair.head.figures[series.key] for pair in record.pairs),
    )


def _environments(records: Iterable[Record]) -> Iterator[str]:
    firsts = [record.pairs[0] for record in records if record.pairs]
    for change in dict.fromkeys(differences(pair.base.environment, pair.head.environment) for pair in firsts):
        if change:
            yield f"The two sides differ in their environment too: {change}."
