"""One run of the gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rlxbench.analysis.comparison import Comparison, hardware_in, some_of
from rlxbench.core.cell import Cell
from rlxbench.core.series import Series
from rlxbench.measure.conditions.monitor import Unfit
from rlxbench.measure.external.suite import ExternalSuite
from rlxbench.measure.pairs import PairBench
from rlxbench.measure.side import Side
from rlxbench.project.profile import Profile
from rlxbench.workflows.gate.judging import judge
from rlxbench.workflows.gate.rounds import Rounds


@dataclass(frozen=True)
class Gate:
    """The cells to compare, and the rules for comparing them."""

    profile: Profile
    cells: Sequence[Cell]
    seconds: float  # the budget
    least: float  # the smallest relative change that counts
    notify: Callable[[str], None]
    shows_rounds: bool = True
    only: Series | None = None  # the one series to judge
    same_output: bool = False  # whether a model must compute at HEAD what it did at BASE
    suite: ExternalSuite | None = None  # of those cells that are external benchmarks

    def compare(self, base: Side, head: Side) -> Comparison:
        """Measure rounds of pairs until every cell is decided or the budget ends. Raises `Unfit`."""
        rounds = Rounds(sorted(self.cells, key=lambda cell: cell.device), self.least, self.only)
        stopped = None
        with PairBench(
            base, head, self.profile, self.seconds, self.notify, same_output=self.same_output, suite=self.suite
        ) as bench:
            try:
                for number, undecided in enumerate(rounds.run(bench), 1):
                    if self.shows_rounds:
                        compared = sum(not evidence.ending for evidence in rounds.evidence_by_cell.values())
                        self.notify(f"Round {number}: {undecided} of {compared} cells undecided")
            except Unfit as unfit:
                has_all_results = all(evidence.has_result for evidence in rounds.evidence_by_cell.values())
                if not has_all_results and not rounds.has_worse_cell():
                    raise
                stopped = f"Measuring stopped early, as {unfit}."
        judgements, notes, left_out = judge(rounds, head.rig.name, self.profile.catalog, self.least, self.suite)
        if bench.disturbances:
            notes.append(f"{head.rig.name} was disturbed while it measured: {some_of(bench.disturbances)}.")
        if stopped:
            notes.append(stopped)
        elif undecided_cells := [cell for cell in rounds.undecided() if rounds.evidence_by_cell[cell].has_result]:
            notes.append(
                f"The budget ended with {len(undecided_cells)} undecided. Raise --budget, or choose fewer cells."
            )
        environments = [
            evidence.pairs[0].head.environment for evidence in rounds.evidence_by_cell.values() if evidence.pairs
        ]
        hardware = {head.rig.name: hardware_in(environments)}
        return Comparison(base.commit, head.commit, judgements, notes, left_out, hardware=hardware)
