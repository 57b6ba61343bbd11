"""The further pairs that follow a commit's first looks: to bridge two anchors, and to confirm a change at once.

A pair of processes is the unit of evidence, so each further pair needs fresh workers. They are therefore left until all
of the commit's cells have had their first look, and one pair of workers then serves every cell that needs it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rlxbench.core.cell import Cell
from rlxbench.core.measurement import Measurement
from rlxbench.core.series import RELATIVE
from rlxbench.measure.anchors.setting import AnchorSetting, Missing
from rlxbench.measure.side import Side
from rlxbench.measure.subjects.suite import ExternalSuite
from rlxbench.project.build.builds import Build
from rlxbench.stats.ratios import (
    PAIRS_TO_CONFIRM,
    PAIRS_TO_DISMISS,
    RatioRun,
    baseline_of,
    centre,
    needs_more_pairs,
    pair_noises,
)
from rlxbench.store.anchors import AnchorEvent, AnchorKey, Anchors, Bridge, CellAnchors
from rlxbench.store.journal import timestamp
from rlxbench.store.neighbours import Neighbour, Neighbours

# Both were chosen by hand, and the manual states them.
BRIDGE_PAIRS = 7
_LINKS_TO_TRY = 2
# Starting a round's workers takes seconds, so a few cells may as well take turns for longer. Chosen by hand.
_SECONDS_PER_ROUND = 0.5
_LEAST_SECONDS_PER_PAIR = 0.1

_WantsMore = Callable[[Cell, Sequence[float]], bool]
"""Given a cell's further pairs so far, returns whether to measure another."""


class _Link(NamedTuple):
    """A commit through which a bridge may go."""

    commit: str
    tree: str | None
    over_other: float  # the logarithm of its wall time over the other anchor's


@dataclass
class FollowUp:
    """Follows up the measurements of one commit that have a ratio."""

    setting: AnchorSetting
    build: Build
    measurements: Mapping[Cell, Measurement]
    anchors: Anchors
    neighbours: Neighbours
    suite: ExternalSuite | None  # of those cells that are external benchmarks

    def bridge_anchors(self) -> None:
        """Join each cell's anchor to the others that it has had, whether it was moved or another clone chose them."""
        cells_by_gap = defaultdict(list)
        for cell in self.measurements:
            for other in self._anchors_of(cell).unbridged(self._anchor_of(cell)):
                cells_by_gap[self._anchor_of(cell), other].append(cell)
        for (anchor, other), cells in cells_by_gap.items():
            # An earlier bridge may have joined this one's chain already.
            self._bridge(anchor, other, [cell for cell in cells if other in self._anchors_of(cell).unbridged(anchor)])

    def look_again(self) -> list[Measurement]:
        """Measure more pairs of each cell that may have changed, and return its measurement with those added."""
        nearby = {cell: self._nearby_runs(cell) for cell in self.measurements}
        noises = dict(zip(nearby, pair_noises(list(nearby.values())), strict=True))

        def wants_more(cell: Cell, further: Sequence[float]) -> bool:
            anchors = self._anchors_of(cell)
            offset = math.log(anchors.scale(self._anchor_of(cell)).factor)
            pairs = [*anchors.run_of(self.measurements[cell]).pairs, *(offset + change for change in further)]
            # With no neighbour, the commit is held against the anchor itself.
            neighbours = nearby[cell] or [RatioRun([offset], exact=offset)]
            return needs_more_pairs(pairs, neighbours, noises[cell], len(nearby))

        suspects_by_anchor = defaultdict(list)
        for cell in self.measurements:
            if wants_more(cell, []):
                suspects_by_anchor[self._anchor_of(cell)].append(cell)
        updated = []
        for anchor, cells in suspects_by_anchor.items():
            more = f" and {len(cells) - 1} more" if len(cells) > 1 else ""
            self.setting.notify(f"Measuring more pairs of {cells[0]}{more}, as the first look suggests a change.")
            assert self.build.commit
            commit = self._side(self.build.commit, self.build.tree)
            further = self._measure_pairs(self._anchor_side(anchor, cells[0]), commit, cells, wants_more)
            updated += [_with_pairs(self.measurements[cell], changes) for cell, changes in further.items() if changes]
        return updated

    def _anchors_of(self, cell: Cell) -> CellAnchors:
        return self.anchors[AnchorKey.of(self.measurements[cell])]

    def _anchor_of(self, cell: Cell) -> str:
        reading = self.measurements[cell].anchor
        assert reading
        return reading.commit

    def _neighbours_of(self, cell: Cell, anchor: str, *, with_own: bool = False) -> list[Neighbour]:
        measurement = self.measurements[cell]
        return self.neighbours.comparable(AnchorKey.of(measurement), measurement.work, anchor, with_own=with_own)

    def _nearby_runs(self, cell: Cell) -> list[RatioRun]:
        return [neighbour.run for neighbour in self._neighbours_of(cell, self._anchor_of(cell))]

    def _bridge(self, anchor: str, other: str, cells: Sequence[Cell]) -> None:
        """Measure the bridge of each cell through the first of its links that runs, and store what came of it."""
        links = {cell: self._links(cell, other) for cell in cells}
        bridges = {cell: Bridge(other, ratio=None) for cell in cells if links[cell]}
        if bridges:
            self.setting.notify(f"Measuring the bridge between the anchors {other[:8]} and {anchor[:8]}.")
        for attempt in range(_LINKS_TO_TRY):
            by_commit: dict[str, dict[Cell, _Link]] = defaultdict(dict)
            for cell, bridge in bridges.items():
                if bridge.ratio is None and attempt < len(links[cell]):
                    by_commit[links[cell][attempt].commit][cell] = links[cell][attempt]
            for link_by_cell in by_commit.values():
                bridges |= self._bridges_through(anchor, other, link_by_cell)
        for cell, bridge in bridges.items():
            key = AnchorKey.of(self.measurements[cell])
            self.setting.folder.add_anchor(self.anchors, AnchorEvent(**key._asdict(), commit=anchor, bridge=bridge))
        if failed := [cell for cell, bridge in bridges.items() if bridge.ratio is None]:
            self.setting.notify(
                f"No commit runs beside both anchors, so plain times are compared there, as for {failed[0]}."
            )

    def _links(self, cell: Cell, other: str) -> list[_Link]:
        """Return the commits that can be built and whose ratio to the other anchor is known, best first."""
        anchors = self._anchors_of(cell)
        scale = anchors.scale(other)
        neighbours = self._neighbours_of(cell, other, with_own=True)
        runs = [neighbour.run for neighbour in neighbours]
        (noise,) = pair_noises([runs])
        links = [_Link(other, anchors.trees[other], 0.0)] if other in anchors.usable else []
        for index, neighbour in enumerate(neighbours[:_LINKS_TO_TRY]):
            links.append(_Link(neighbour.commit, None, baseline_of(runs[index:], noise).level - math.log(scale.factor)))
        return [link for link in links if self._can_build(link)]

    def _can_build(self, link: _Link) -> bool:
        try:
            self._side(link.commit, link.tree)
        except Missing:
            return False
        return True

    def _bridges_through(self, anchor: str, other: str, links: Mapping[Cell, _Link]) -> dict[Cell, Bridge]:
        """Return the bridges that could be measured through the one commit that all those links name."""
        first_cell, via = next(iter(links.items()))
        if via.commit == anchor:
            return {cell: Bridge(other, math.exp(link.over_other), anchor) for cell, link in links.items()}
        sides = (self._side(via.commit, via.tree), self._anchor_side(anchor, first_cell))
        pairs = self._measure_pairs(*sides, list(links), lambda _, changes: len(changes) < BRIDGE_PAIRS)
        return {
            cell: Bridge(other, math.exp(links[cell].over_other + centre(changes)), via.commit, len(changes))
            for cell, changes in pairs.items()
            if len(changes) >= PAIRS_TO_DISMISS
        }

    def _anchor_side(self, anchor: str, cell: Cell) -> Side:
        return self._side(anchor, self._anchors_of(cell).trees.get(anchor))

    def _side(self, commit: str, tree: str | None) -> Side:
        """Raises `Missing`."""
        return self.setting.side_of(commit, tree, self.build)

    def _measure_pairs(
        self, base: Side, head: Side, cells: Sequence[Cell], wants_more: _WantsMore
    ) -> dict[Cell, list[float]]:
        """Return the change from one side to the other in each pair, for as long as the two can take turns."""
        changes: dict[Cell, list[float]] = {cell: [] for cell in cells}
        open_cells = sorted(cells, key=lambda cell: cell.device)
        with self.setting.bench_of((base, head), self.suite) as bench:
            while open_cells:
                bench.renew(open_cells, pairs_ahead=PAIRS_TO_CONFIRM - 1)
                seconds = max(_SECONDS_PER_ROUND / len(open_cells), _LEAST_SECONDS_PER_PAIR)
                for cell in list(open_cells):
                    change = bench.measure_ratio(cell, seconds)
                    if change is not None:
                        changes[cell].append(change)
                    if change is None or not wants_more(cell, changes[cell]):
                        open_cells.remove(cell)
        return changes


def _with_pairs(measurement: Measurement, changes: Sequence[float]) -> Measurement:
    """Return a later record of the measurement, whose ratio rests on those further pairs too."""
    assert measurement.anchor
    ratios = [*measurement.anchor.ratios, *map(math.exp, changes)]
    return replace(
        measurement,
        time=timestamp(),
        figures={**measurement.figures, RELATIVE.key: math.exp(centre(list(map(math.log, ratios))))},
        anchor=replace(measurement.anchor, ratios=ratios),
    )
