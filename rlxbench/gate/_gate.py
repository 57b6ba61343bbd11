"""One run of the gate."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rlxbench._cell import Cell
from rlxbench.gate._judging import Namer, judge
from rlxbench.gate._rounds import Rounds
from rlxbench.history._comparison import Comparison
from rlxbench.measure._pairs import PairBench, Side
from rlxbench.profiles._profile import Profile


@dataclass(frozen=True)
class Gate:
    profile: Profile
    cells: Sequence[Cell]
    line_of: Namer
    seconds: float
    least: float
    notify: Callable[[str], None]

    def compare(self, base: Side, head: Side) -> Comparison:
        # A device's cells go together, as its workers are ended when the next device's start.
        rounds = Rounds(sorted(self.cells, key=lambda cell: cell.device), self.least)
        with PairBench(base, head, self.profile, self.notify) as bench:
            for number, undecided in enumerate(rounds.run(bench, self.seconds, time.monotonic), 1):
                self.notify(f"Round {number}: {undecided} of {len(self.cells)} cells undecided")
        return Comparison(base.commit, head.commit, *judge(rounds, head.rig.name, self.line_of, self.least))
