"""Spending a time budget on the cells that are still undecided. Each round has fresh workers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from rlxbench._cell import Cell, Status
from rlxbench.gate._evidence import Rule
from rlxbench.measure._pairs import Pair

_ROUNDS_AHEAD = 8


class Bench(Protocol):
    def renew(self) -> None: ...
    def measure(self, cell: Cell) -> Pair: ...


@dataclass
class Record:
    """Of one cell."""

    pairs: list[Pair] = field(default_factory=list)
    ending: Pair | None = None  # one in which a side had no figure
    cost: float = float("inf")  # in seconds, of the quickest pair

    @property
    def changes(self) -> dict[str, list[float]]:
        """By series."""
        keys = [key for key in self.pairs[0].changes if all(key in pair.changes for pair in self.pairs)]
        return {key: [pair.changes[key] for pair in self.pairs] for key in keys}


class Rounds:
    def __init__(self, cells: Sequence[Cell], least: float) -> None:
        self.records = {cell: Record() for cell in cells}
        self.rule = Rule(1, least)
        self._least = least

    def run(self, bench: Bench, seconds: float, clock: Callable[[], float]) -> Iterator[int]:
        """Yields the number of undecided cells after each round."""
        deadline, cells = clock() + seconds, list(self.records)
        while cells:
            bench.renew()
            for cell in cells:
                if (start := clock()) >= deadline:
                    break
                record, pair = self.records[cell], bench.measure(cell)
                record.cost = min(record.cost, clock() - start)
                if pair.base.status is pair.head.status is Status.OK:
                    record.pairs.append(pair)
                else:
                    record.ending = pair
            compared = [record.pairs[0] for record in self.records.values() if record.pairs]
            self.rule = Rule(max(1, sum(len(pair.changes) for pair in compared)), self._least)
            if clock() >= deadline:
                return
            undecided = [cell for cell, record in self.records.items() if self._is_open(record)]
            yield len(undecided)
            cells = self._affordable(undecided, (deadline - clock()) / _ROUNDS_AHEAD)

    def _is_open(self, record: Record) -> bool:
        return record.ending is None and not all(map(self.rule.is_decided, record.changes.values()))

    def _affordable(self, cells: list[Cell], seconds: float) -> list[Cell]:
        """When time is short, it is better to decide the likeliest changes than to leave every cell unsure."""
        chosen = set()
        for cell in sorted(cells, key=self._suspicion, reverse=True):
            chosen.add(cell)
            if (seconds := seconds - self.records[cell].cost) < 0:
                break
        return [cell for cell in cells if cell in chosen]

    def _suspicion(self, cell: Cell) -> float:
        return max(abs(self.rule.estimate(changes).change) for changes in self.records[cell].changes.values())
