"""The editions of a project's benchmarks that the gate may run: the working tree's, BASE's and HEAD's.

A pull request may edit the benchmarks. The gate starts from BASE's list, and looks for files that both sides can run.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from rlxbench.analysis.comparison import Files
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cell
from rlxbench.core.series import TIME
from rlxbench.measure.side import BASE
from rlxbench.measure.subjects.plain.subject import Listing
from rlxbench.measure.subjects.plain.worker import lasting_form
from rlxbench.measure.subjects.suite import ExternalSuite, cells_of
from rlxbench.project.settings.choice import Choice
from rlxbench.store.index import command_of
from rlxbench.store.series_id import SeriesId


@dataclass(eq=False)
class Edition:
    """One folder of benchmarks."""

    folder: Path
    catalog: Catalog
    suite: ExternalSuite | None = None
    checkout: Path | None = None  # the project's folder around it, unless that is the working tree's
    unloadable: Mapping[Path, str] = field(default_factory=dict)  # the error of each such file of patterns or commands
    listings: dict[int, Listing] = field(default_factory=dict)  # of the plain benchmarks, by the side that found them
    _listed: dict[int, set[Hashable]] = field(default_factory=dict)

    def add_listing(self, side: int, listing: Listing) -> None:
        assert self.suite
        self.suite.add(listing.benchmarks)
        self.listings[side] = listing
        self._listed[side] = {identity_of(cell) for benchmark in listing.benchmarks for cell in cells_of(benchmark)}

    def plain_cells(self) -> dict[Hashable, Cell]:
        """Return the cells that either side has listed. Parameters that look alike are told apart by their order."""
        cells: dict[Hashable, Cell] = {}
        for listing in self.listings.values():
            counts: Counter[Hashable] = Counter()
            for cell in (cell for benchmark in listing.benchmarks for cell in cells_of(benchmark)):
                identity = identity_of(cell)
                counts[identity] += 1
                cells[identity, counts[identity]] = cell
        return cells

    def has(self, cell: Cell, side: int | None = None) -> bool:
        """Return whether the edition has the cell, on one side or on any. Only a run lists a command's cells."""
        if not cell.is_external:
            choice = Choice((cell.pattern,), (cell.device,), (cell.policy,), (cell.size,), (cell.variant,))
            return cell in choice.cells(self.catalog)
        if self.suite is None or cell.pattern not in self.suite.benchmarks:
            return False
        if command := command_of(self.suite.benchmarks[cell.pattern]):
            return command in self.suite.commands
        sides = [each for each in self.listings if side in (None, each)]
        return any(identity_of(cell) in self._listed[each] or self.is_broken(cell, each) for each in sides)

    def is_broken(self, cell: Cell, side: int) -> bool:
        """Return whether that side cannot import the module which a plain benchmark's name points to."""
        errors = self.listings[side].errors if side in self.listings else {}
        return any(cell.pattern.startswith(f"{module}.") or not module for module in errors)

    def source_of(self, cell: Cell) -> Hashable:
        """Return what two editions must share for it to make no difference which of them runs the cell."""
        name = self.suite.command_of(cell) if self.suite and cell.is_external else None
        if self.suite is None or name is None:
            return self
        command = self.suite.commands[name]
        return (
            self
            if "{benchmarks}" in command.build + command.run
            else (command.build, command.run, repr(command.output), command.heading)
        )

    def series_id(self, cell: Cell) -> SeriesId:
        """Return the identity of the cell's main figure."""
        return (
            self.suite.series_id(cell)
            if self.suite and cell.is_external
            else SeriesId.of_cell(self.catalog, cell, TIME)
        )


def identity_of(cell: Cell) -> Hashable:
    """Return what is the same for one cell in every process, though the spelling of a parameter may not be."""
    return (cell.pattern, *map(lasting_form, cell.stored_params)) if cell.is_external else cell


class Arrangement(NamedTuple):
    """The edition that each side runs."""

    base: Edition
    head: Edition


@dataclass(frozen=True)
class Editions:
    """The three editions. Those with the same files are one object, and a commit without benchmarks has None."""

    todays: Edition
    base: Edition | None
    head: Edition | None

    @classmethod
    def only(cls, todays: Edition) -> Self:
        return cls(todays, todays, todays)

    @property
    def distinct(self) -> list[Edition]:
        return list(dict.fromkeys(filter(None, (self.todays, self.base, self.head))))

    def base_has(self, cell: Cell) -> bool:
        return self.base is not None and self.base.has(cell, BASE)

    def head_has(self, cell: Cell) -> bool:
        return self.head is not None and self.head.has(cell)

    def arrangements(self, cell: Cell) -> Sequence[Arrangement]:
        """Return what to try, in order: the working tree's file on both sides, BASE's on both, and each side's own."""
        choices = []
        if self.todays.has(cell) or not self.base_has(cell):
            choices.append(Arrangement(self.todays, self.todays))
        if self.base and self.base_has(cell):
            choices.append(Arrangement(self.base, self.base))
            if self.head and self.head_has(cell):
                choices.append(Arrangement(self.base, self.head))
        distinct: dict[Hashable, Arrangement] = {}
        for choice in choices:
            distinct.setdefault((choice.base.source_of(cell), choice.head.source_of(cell)), choice)
        return list(distinct.values())

    def is_own(self, side: int, edition: Edition, cell: Cell) -> bool:
        """Return whether running the cell from the edition is as good as running it from that side's own."""
        own = self.base if side == BASE else self.head
        return own is not None and own.has(cell) and own.source_of(cell) == edition.source_of(cell)

    def files_of(self, arrangement: Arrangement) -> Files:
        if arrangement.base is not arrangement.head:
            return Files.OWN
        return Files.WORKING_TREE if arrangement.base is self.todays else Files.BASE
