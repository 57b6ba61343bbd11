"""Spending a time budget on the cells that are still undecided. Each round has fresh workers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Protocol

from rlxbench._cell import Cell, Status
from rlxbench.gate._evidence import Rule
from rlxbench.history._verdict import Verdict
from rlxbench.measure._pairs import Pair

_ROUNDS_AHEAD, _LEAST_ROUND = 20, 2.0  # A shorter round, in seconds, would be spent on starting its workers.
_USUAL_NOISE = 0.04  # of one pair
_REPEATS, _PLAIN_TO_SEE = 3, 0.2


class Bench(Protocol):
    def renew(self) -> None: ...
    def measure(self, cell: Cell) -> Pair: ...


@dataclass
class Record:
    """Of one cell."""

    pairs: list[Pair] = field(default_factory=list)
    changes: dict[str, list[float]] = field(default_factory=dict)  # of the series that every pair has
    ending: Pair | None = None  # one in which a side had no figure
    cost: float = math.inf  # in seconds, of the quickest measurement

    def add(self, repeats: Sequence[Pair]) -> None:
        """Measuring again in the same workers is cheap and steadies the figure, but it is still one pair."""
        so_far = self.changes if self.pairs else {key: [] for key in repeats[0].changes}
        self.changes = {
            key: [*changes, median(pair.changes[key] for pair in repeats)]
            for key, changes in so_far.items()
            if all(key in pair.changes for pair in repeats)
        }
        self.pairs.append(repeats[-1])


class Rounds:
    def __init__(self, cells: Sequence[Cell], least: float) -> None:
        self.records = {cell: Record() for cell in cells}
        self.rule = Rule(1, least)
        self._least = least

    def run(self, bench: Bench, seconds: float, clock: Callable[[], float]) -> Iterator[int]:
        """Yields the number of undecided cells after each round. The first checks every output, so it is never cut."""
        deadline, cells = clock() + seconds, list(self.records)
        while cells:
            bench.renew()
            for cell in cells:
                if clock() < deadline or not self.records[cell].pairs:
                    self._add_pair(cell, bench, clock)
            compared = [record.pairs[0] for record in self.records.values() if record.pairs]
            self.rule = Rule(max(1, sum(len(pair.changes) for pair in compared)), self._least)
            if clock() >= deadline:
                return
            undecided = self.undecided()
            yield len(undecided)
            cells = self._affordable(undecided, max((deadline - clock()) / _ROUNDS_AHEAD, _LEAST_ROUND))

    def undecided(self) -> list[Cell]:
        return [cell for cell, record in self.records.items() if self._is_open(record)]

    def _add_pair(self, cell: Cell, bench: Bench, clock: Callable[[], float]) -> None:
        record, found = self.records[cell], []
        for _ in range(self._repeats(cell)):
            start = clock()
            found.append(pair := bench.measure(cell))
            record.cost = min(record.cost, clock() - start)
            if not pair.base.status is pair.head.status is Status.OK:
                record.ending = pair
                return
        record.add(found)

    def _repeats(self, cell: Cell) -> int:
        is_close = len(self.records[cell].pairs) > 1 and math.log1p(self._least) <= self._size(cell) < _PLAIN_TO_SEE
        return _REPEATS if is_close else 1

    def _is_open(self, record: Record) -> bool:
        """A cell that is worse on one clock is a finding, whatever the other would say."""
        series = [] if record.ending else list(record.changes.values())
        is_worse = any(self.rule.estimate(changes).verdict(self._least) is Verdict.WORSE for changes in series)
        return not is_worse and not all(map(self.rule.is_decided, series))

    def _affordable(self, cells: list[Cell], seconds: float) -> list[Cell]:
        """When time is short, it is better to decide the likeliest changes than to leave every cell unsure."""
        chosen = set()
        for cell in sorted(cells, key=self._suspicion, reverse=True):
            chosen.add(cell)
            if (seconds := seconds - self.records[cell].cost * self._repeats(cell)) < 0:
                break
        return [cell for cell in cells if cell in chosen]

    def _suspicion(self, cell: Cell) -> float:
        """How large its change may be, so that a cell is not passed over for a few lucky pairs."""
        return self._size(cell) + 2 * _USUAL_NOISE / math.sqrt(len(self.records[cell].pairs))

    def _size(self, cell: Cell) -> float:
        return max(abs(median(changes)) for changes in self.records[cell].changes.values())
