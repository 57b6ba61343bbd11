"""One run of the gate."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from rlxbench.analysis.compare.comparison import Comparison, Judgement, hardware_in, some_of
from rlxbench.backends.devices import DEVICES
from rlxbench.core.cell import Cell
from rlxbench.core.errors import Unfit
from rlxbench.core.series import Series
from rlxbench.core.verdict import Verdict
from rlxbench.measure.pairs.bench import PairBench
from rlxbench.measure.pairs.loop import take_pairs
from rlxbench.measure.rig.cards import Cards
from rlxbench.measure.side import Side
from rlxbench.measure.workers.pace import Race
from rlxbench.measure.workers.process import worker_variables
from rlxbench.project.settings.profile import Profile
from rlxbench.workflows.gate.attempts import Attempts
from rlxbench.workflows.gate.benches import Benches, sides_for
from rlxbench.workflows.gate.editions import Arrangement, Editions
from rlxbench.workflows.gate.judging import BUDGET_ENDED, Judge
from rlxbench.workflows.gate.rule import UntilDecided


class GateProgress(Protocol):
    """Told how a gate stands, for a user who is waiting."""

    def decided(self, judgements: Sequence[Judgement]) -> None:
        """Takes the verdicts on a cell that needs no more pairs."""

    def end_round(self, number: int, undecided: int, cells: int) -> None: ...


@dataclass(frozen=True)
class Gate:
    """The cells to compare, and the rules for comparing them."""

    profile: Profile
    editions: Editions
    cells: Sequence[Cell]
    seconds: float  # the budget
    least: float  # the smallest relative change that counts
    notify: Callable[[str], None]
    progress: GateProgress | None = None  # With one, Ctrl-C ends the measuring and not the command.
    only: Series | None = None  # the one series to judge
    same_output: bool = False  # whether a model must compute at HEAD what it did at BASE
    may_overrun: bool = False  # whether it goes on after the budget, until it can earn a pass
    is_thorough: bool = False  # whether the size of a slowdown matters, and not only that there is one

    def compare(self, base: Side, head: Side) -> Comparison:
        """Measure rounds of pairs until every cell is decided or the budget ends. Raises `Unfit`."""
        attempts = Attempts(self.editions)
        rule = UntilDecided(
            sorted(self.cells, key=lambda cell: cell.device),
            self.least,
            self.only,
            attempts=attempts,
            may_overrun=self.may_overrun,
            is_thorough=self.is_thorough,
        )
        race = Race(self.profile.budget.timeout, ends_slow_calls=not self.is_thorough)
        should_run = partial(self._should_run, attempts, Cards(), head, rule)
        judge = Judge(rule, attempts, head.rig.name, self.least, should_run, same_output=self.same_output)
        stopped = None
        is_interrupted = False
        with contextlib.closing(Benches(attempts, partial(self._bench, (base, head), race))) as benches:
            try:
                self._measure(benches, rule, judge)
            except Unfit as unfit:
                has_all_results = all(evidence.has_result for evidence in rule.evidence_by_cell.values())
                if not has_all_results and not rule.has_worse_cell():
                    raise
                stopped = f"Measuring stopped early, as {unfit}."
            except KeyboardInterrupt:
                if not (self.progress and any(evidence.has_result for evidence in rule.evidence_by_cell.values())):
                    raise
                is_interrupted = True
        judgements, notes = judge.of_all("it was interrupted" if is_interrupted else BUDGET_ENDED)
        notes += benches.notes
        if benches.disturbances:
            notes.append(f"{head.rig.name} was disturbed while it measured: {some_of(benches.disturbances)}.")
        if stopped:
            notes.append(stopped)
        elif not is_interrupted and (count := sum(rule.evidence_by_cell[cell].has_result for cell in rule.undecided())):
            notes.append(f"The budget ended with {count} undecided. Raise --budget, or choose fewer cells.")
        environments = (each.pairs[0].head.environment for each in rule.evidence_by_cell.values() if each.pairs)
        hardware = {head.rig.name: hardware_in(environments)}
        return Comparison(base.commit, head.commit, judgements, notes, hardware=hardware, is_interrupted=is_interrupted)

    def _measure(self, benches: Benches, rule: UntilDecided, judge: Judge) -> None:
        def show_if_decided(cell: Cell) -> None:
            evidence = rule.evidence_by_cell[cell]
            if not self.progress or (not evidence.ending and rule.needs_pair(cell, evidence)):
                return
            # Any other cell without a figure may yet turn out to be renamed or removed.
            if judgements := [each for each in judge.of_cell(cell) if each.estimate or each.verdict is Verdict.FAILED]:
                self.progress.decided(judgements)

        for number, _ in enumerate(take_pairs(benches, rule, show_if_decided), 1):
            if self.progress:
                compared = sum(not evidence.ending for evidence in rule.evidence_by_cell.values())
                self.progress.end_round(number, len(rule.undecided()), compared)

    def _bench(self, sides: Sequence[Side], race: Race, arrangement: Arrangement) -> PairBench:
        base, head = sides_for(self.editions, arrangement, sides)
        return PairBench(
            base,
            head,
            self.profile,
            self.seconds,
            self.notify,
            race=race,
            may_overrun=self.may_overrun,
        )

    def _should_run(self, attempts: Attempts, cards: Cards, head: Side, rule: UntilDecided, cell: Cell) -> bool:
        """Return whether it is a gap that the cell's framework is missing.

        A pattern for every backend runs on those that the rig has. It needs one of them, and each that is named.
        """
        if cell.device not in DEVICES:
            return False
        device = DEVICES[cell.device]
        is_written_for_it = attempts.arrangement_of(cell).head.catalog.patterns[cell.pattern].backend is not None
        is_named = not {device.name, device.backend}.isdisjoint(self.profile.choice.devices)
        siblings = (each for other, each in rule.evidence_by_cell.items() if other.pattern == cell.pattern)
        is_needed = is_written_for_it or is_named or not any(each.has_a_figure for each in siblings)
        return is_needed and cards.has(device.hardware, worker_variables(head.rig, head.variables))
