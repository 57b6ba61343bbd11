"""One run of the gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rlxbench._cell import Cell
from rlxbench.gate._judging import Namer, judge
from rlxbench.gate._rounds import Rounds
from rlxbench.history._comparison import Comparison
from rlxbench.history._verdict import Verdict
from rlxbench.measure._pairs import PairBench, Side
from rlxbench.measure.conditions._watch import Unfit
from rlxbench.profiles._profile import Profile


@dataclass(frozen=True)
class Gate:
    profile: Profile
    cells: Sequence[Cell]
    line_of: Namer
    seconds: float
    least: float
    notify: Callable[[str], None]
    shows_rounds: bool = True

    def compare(self, base: Side, head: Side) -> Comparison:
        # A device's cells go together, as its workers are ended when the next device's start.
        rounds = Rounds(sorted(self.cells, key=lambda cell: cell.device), self.least)
        stopped = None
        with PairBench(base, head, self.profile, self.notify) as bench:
            try:
                for number, undecided in enumerate(rounds.run(bench, self.seconds, bench.clock), 1):
                    if self.shows_rounds:
                        compared = sum(bool(record.pairs) for record in rounds.records.values())
                        self.notify(f"Round {number}: {undecided} of {compared} cells undecided")
            except Unfit as unfit:
                if not all(record.pairs or record.ending for record in rounds.records.values()):
                    raise
                stopped = f"Measuring stopped early, as {unfit}."
        judgements, notes = judge(rounds, head.rig.name, self.line_of, self.least)
        unsure = {each.line.cell for each in judgements if each.verdict is Verdict.UNSURE}
        if not stopped and (cut := unsure.intersection(rounds.undecided())):
            stopped = f"The budget ended with {len(cut)} undecided. Raise --budget, or choose fewer cells."
        return Comparison(base.commit, head.commit, judgements, [*notes, stopped] if stopped else notes)
