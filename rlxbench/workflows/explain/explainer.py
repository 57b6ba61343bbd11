"""Explaining cells: profiling BASE and HEAD in a few pairs of fresh workers, within a time budget.

`explain`, the gate, `bisect` and `track` all come through here. In each pair of workers, the cells are timed and
checked first, and only then profiled, since a profiler slows its process for good.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rlxbench.analysis.op_difference import PAIRS_FOR_A_SPEED, ProfiledPair, changed_ops, new_graph_breaks
from rlxbench.core.cell import Cell, Outcome, Status
from rlxbench.core.explanation import Explanation
from rlxbench.core.op_profile import Span
from rlxbench.core.series import TIME
from rlxbench.measure.pairs.bench import PairBench
from rlxbench.measure.rig.lock import LockError
from rlxbench.measure.rig.monitor import Unfit
from rlxbench.measure.runner import NoFigures
from rlxbench.measure.side import Pair, Side
from rlxbench.measure.workers.process import PROFILING_VARIABLES, OutOfTime
from rlxbench.project.settings.profile import Profile

# Chosen by hand. An op that seems merely slower or faster gets up to this many pairs, any of which may dismiss it.
_MOST_PAIRS = 5
_RESERVED_SHARE = 0.6  # of the budget, for profiling the cells that have been timed. Chosen by hand.
_MOST_GRAPH_BREAKS = 3  # that get a note. Chosen by hand, to keep a report short.
_BUDGET_ENDED = "the budget ended before it was profiled"


@dataclass(frozen=True)
class ExplanationWithTraces:
    """A cell's explanation, with what is not stored of it."""

    explanation: Explanation
    traces: tuple[Sequence[Span], Sequence[Span]] | None = None  # of one call at BASE, and one at HEAD
    ending: Pair | None = None  # a pair in which a side had no figure


@dataclass
class _Evidence:
    known: Explanation  # what was known of the cell beforehand
    timed: list[Pair] = field(default_factory=list)
    profiled: list[ProfiledPair] = field(default_factory=list)
    ending: Pair | None = None
    trouble: str | None = None  # why it can be measured or profiled no more

    @property
    def seconds(self) -> tuple[float, float] | None:
        """The wall times of BASE and HEAD. As in the gate, HEAD's is BASE's times the paired change."""
        if self.known.base is not None and self.known.head is not None:
            return self.known.base, self.known.head
        if not self.timed:
            return None
        base = statistics.median_low(pair.base.figures[TIME.key] for pair in self.timed)
        return base, base * math.exp(statistics.median(pair.changes[TIME.key] for pair in self.timed))


@dataclass(frozen=True)
class Explainer:
    """The rules for explaining."""

    profile: Profile
    seconds: float  # the budget
    least: float  # the smallest relative change that counts
    notify: Callable[[str], None]
    same_output: bool = False

    def explain(self, base: Side, head: Side, known: Iterable[Explanation]) -> list[ExplanationWithTraces]:
        """Complete what is known of each cell. One whose wall times are known is not timed again."""
        catalog = head.catalog or self.profile.catalog
        evidence = {
            each.cell: _Evidence(replace(each, checked=catalog.patterns[each.cell.pattern].checked)) for each in known
        }
        base, head = (replace(side, variables={**side.variables, **PROFILING_VARIABLES}) for side in (base, head))
        unfit = None
        with PairBench(base, head, self.profile, self.seconds, self.notify, same_output=self.same_output) as bench:
            try:
                for pairs_done in range(_MOST_PAIRS):
                    wanted = {cell: each for cell, each in evidence.items() if self._needs_another_pair(each)}
                    bench.renew(list(wanted), pairs_ahead=max(1, PAIRS_FOR_A_SPEED - pairs_done))
                    _take_round(bench, wanted, _RESERVED_SHARE * self.seconds)
            except OutOfTime:
                pass
            except Unfit as error:
                unfit = str(error)
        return [self._conclude(each, unfit) for each in evidence.values()]

    def explain_after_a_verdict(self, base: Side, head: Side, known: Sequence[Explanation]) -> list[Explanation]:
        """Do the same where a verdict waits to be printed, which neither Ctrl-C nor any error must cost."""
        self.notify(f"Finding out why takes up to {self.seconds:g} s more. Ctrl-C skips that.")
        try:
            return [each.explanation for each in self.explain(base, head, known)]
        except KeyboardInterrupt:
            reason = "it was interrupted"
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
        return [replace(each, reason=reason) for each in known]

    def _needs_another_pair(self, evidence: _Evidence) -> bool:
        if evidence.trouble or len(evidence.profiled) < PAIRS_FOR_A_SPEED:
            return not evidence.trouble
        assert evidence.seconds
        rows = changed_ops(evidence.profiled, evidence.seconds, self.least)
        return any(row.change.is_of_speed for row in rows)

    def _conclude(self, evidence: _Evidence, unfit: str | None) -> ExplanationWithTraces:
        explanation = replace(evidence.known, pairs=len(evidence.profiled))
        if evidence.timed:
            explanation = replace(explanation, work_changed=evidence.timed[0].work_changed)
        if seconds := evidence.seconds:
            explanation = replace(explanation, base=seconds[0], head=seconds[1])
        if evidence.ending or not (seconds and evidence.profiled):
            explanation = replace(explanation, reason=evidence.trouble or unfit or _BUDGET_ENDED)
            return ExplanationWithTraces(explanation, ending=evidence.ending)

        pairs = evidence.profiled
        explanation = replace(explanation, rows=changed_ops(pairs, seconds, self.least), notes=list(_notes(pairs)))
        return ExplanationWithTraces(explanation, (pairs[-1].base[-1].trace, pairs[-1].head[-1].trace))


def _take_round(bench: PairBench, evidence: Mapping[Cell, _Evidence], reserved_seconds: float) -> None:
    """Give each cell one more pair, but begin no new cell in the reserved time. Raises `OutOfTime` and `Unfit`."""
    for device in dict.fromkeys(cell.device for cell in evidence):
        on_device = {cell: each for cell, each in evidence.items() if cell.device == device}
        for cell, each in on_device.items():
            if each.seconds is None and bench.seconds_left() <= reserved_seconds:
                each.trouble = "the budget had no room for it. Raise --budget, or choose fewer cells"
            elif each.known.base is None:
                _require_time(bench)
                _time(bench, cell, each)
        # If the budget ends meanwhile, the cells that slowed most have been profiled.
        to_profile = [cell for cell, each in on_device.items() if not each.trouble]
        for cell in sorted(to_profile, key=lambda cell: -_ratio(evidence[cell])):
            _require_time(bench)
            try:
                evidence[cell].profiled.append(ProfiledPair(*bench.profile(cell)))
            except (NoFigures, LockError) as error:
                evidence[cell].trouble = f"it could not be profiled: {error}"


def _time(bench: PairBench, cell: Cell, evidence: _Evidence) -> None:
    pair = bench.measure(cell, counts=not evidence.timed)
    troubles = [_describe(name, outcome) for name, outcome in (("HEAD", pair.head), ("BASE", pair.base))]
    evidence.trouble = next(filter(None, troubles), None)
    if evidence.trouble:
        evidence.ending = pair
    else:
        evidence.timed.append(pair)


def _describe(side: str, outcome: Outcome) -> str | None:
    return None if outcome.status is Status.OK else f"{outcome.status} at {side}: {outcome.reason}"


def _require_time(bench: PairBench) -> None:
    if bench.seconds_left() <= 0:
        raise OutOfTime(_BUDGET_ENDED)


def _ratio(evidence: _Evidence) -> float:
    assert evidence.seconds
    base, head = evidence.seconds
    return head / base


def _notes(pairs: Sequence[ProfiledPair]) -> Iterator[str]:
    base = pairs[-1].base[-1]
    head = pairs[-1].head[-1]
    yield from map(str, new_graph_breaks(pairs[-1])[:_MOST_GRAPH_BREAKS])
    yield from dict.fromkeys([*base.problems, *head.problems])
    if len(pairs) < PAIRS_FOR_A_SPEED:
        yield (
            f"There was time for {len(pairs)} of {PAIRS_FOR_A_SPEED} pairs of processes, "
            "so an op that is merely slower is not listed."
        )
