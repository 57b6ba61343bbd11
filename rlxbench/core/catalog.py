"""The patterns that a command knows.

A catalog is a value that is passed in. Loading a user's file returns a new catalog and changes no other.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

from rlxbench.core.cell import Cell
from rlxbench.core.command import Command
from rlxbench.core.errors import UsageError
from rlxbench.core.pattern import Pattern


class Suite:
    """A class that asv discovers and that tracks one pattern. Users subclass it through `rlxbench.PatternSuite`."""

    tracked_pattern: ClassVar[type[Pattern]]


@dataclass(frozen=True)
class Catalog:
    """The built-in patterns, and those of a project or a user's file."""

    patterns: Mapping[str, type[Pattern]]  # by name, as are the next two
    # The file of each pattern that is not built in. Workers load the pattern from it.
    sources: Mapping[str, Path] = field(default_factory=dict)
    # The asv class of each pattern that the project tracks, such as "models.Matmul".
    suites: Mapping[str, str] = field(default_factory=dict)
    # By their names in asv, such as "programs.Kernels".
    commands: Mapping[str, type[Command]] = field(default_factory=dict)
    is_a_projects: bool = False
    # Within this, `import` finds what the patterns' files found, if they are not the working tree's.
    imports: Callable[[], AbstractContextManager[None]] = nullcontext

    @property
    def default_names(self) -> list[str]:
        """The patterns to measure when none is named: the project's own, or the built-in ones outside a project."""
        return list(self.suites or self.sources or (() if self.is_a_projects else self.patterns))

    def pattern_of(self, cell: Cell) -> Pattern:
        """Return the cell's pattern at the cell's size and variant."""
        return self.patterns[cell.pattern].at(cell.size, cell.variant)

    def with_pattern(self, kind: type[Pattern], source: Path) -> Self:
        """Return the catalog with a user's pattern, which is defined in `source`."""
        if kind.name in self.patterns and self.sources.get(kind.name) != source:
            raise UsageError(f"{source}: there is a pattern called {kind.name} already. Give {kind.__name__} a `name`.")
        return replace(self, patterns={**self.patterns, kind.name: kind}, sources={**self.sources, kind.name: source})

    def with_suite(self, suite: type[Suite]) -> Self:
        return replace(self, suites={**self.suites, suite.tracked_pattern.name: _name_in_asv(suite)})

    def with_command(self, command: type[Command]) -> Self:
        return replace(self, commands={**self.commands, _name_in_asv(command): command})


def _name_in_asv(kind: type) -> str:
    """Return a class's name as asv spells it: without the package of the benchmarks."""
    module = kind.__module__.partition(".")[2]
    return f"{module}.{kind.__name__}".lstrip(".")
