"""From what a user asks of `rlxbench gate` or `rlxbench explain` to two commits and their cells."""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rlxbench.analysis.comparison import some_of
from rlxbench.analysis.pins import unapplied_pins
from rlxbench.backends.devices import DEVICES
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cell
from rlxbench.core.errors import UsageError, choose
from rlxbench.core.verdict import LEAST_CHANGE
from rlxbench.measure.pairs import Side
from rlxbench.project.asked import cells_asked_for, parse_choice
from rlxbench.project.benchmark_files import plain_benchmarks
from rlxbench.project.builds import Builds
from rlxbench.project.choice import Choice
from rlxbench.project.git import Repository
from rlxbench.project.profile import Profile
from rlxbench.project.project import Project, settings_here, this_project
from rlxbench.project.rigs import Rig
from rlxbench.project.snapshot import snapshot, with_scratch_objects

# In seconds, chosen by hand as a tolerable wait for a pull request. docs/figures.md has the times of real gates.
DEFAULT_BUDGET = 300.0
WORKING_TREE_NAME = "."  # It stands for the working tree, in place of a commit's name.


@dataclass(frozen=True)
class GateRequest:
    """The arguments and options of `rlxbench gate` and `rlxbench explain`, with names as they were typed."""

    arguments: Sequence[str] = ()  # up to two commits, then patterns
    devices: Sequence[str] | None = None
    policies: Sequence[str] | None = None
    sizes: Sequence[str] | None = None
    variants: Sequence[str] | None = None
    profile: str | None = None
    machine: str | None = None
    budget: float = DEFAULT_BUDGET
    least: float = LEAST_CHANGE  # as a relative change
    base_python: str | None = None
    head_python: str | None = None
    same_output: bool = False
    explain_budget: float | None = None  # None stands for the profile's


@dataclass(frozen=True)
class UnbuiltSide:
    """BASE or HEAD, before its commit is built."""

    name: str  # as it was typed
    commit: str
    rig: Rig

    def build(self, builds: Builds, git: Repository) -> Side:
        label = "The working tree" if self.name == WORKING_TREE_NAME else self.name
        return Side(self.commit, builds.code_of(self.commit, label, git), self.rig, builds.variables)

    def name_in_commands(self, checked_out: str) -> str:
        """Return the commit's short hash, unless it is a snapshot, whose hash would mean nothing in another clone."""
        is_snapshot = self.name == WORKING_TREE_NAME and self.commit != checked_out
        return WORKING_TREE_NAME if is_snapshot else self.commit[:8]


@dataclass(frozen=True)
class GateSetup:
    """The two sides, and what to measure on them."""

    project: Project
    git: Repository  # It holds the snapshot of the working tree, if a side is that.
    profile: Profile
    base: UnbuiltSide
    head: UnbuiltSide
    patterns: Sequence[str]  # as they were typed
    cells: Sequence[Cell]  # There are none if the project has only plain asv benchmarks.
    plain: Sequence[str]  # the plain asv benchmarks that are left out

    def build_sides(self) -> tuple[Side, Side]:
        builds = Builds(self.project)
        return self.base.build(builds, self.git), self.head.build(builds, self.git)

    def describe_left_out(self) -> list[str]:
        """Return sentences about what cannot be measured: plain asv benchmarks, and changes to dependencies."""
        sentences = []
        if self.plain:
            sentences.append(
                f"The gate cannot measure plain asv benchmarks, and left out {some_of(self.plain, 5)}. "
                "`asv continuous` compares those."
            )
        if self.base.rig == self.head.rig:  # With an interpreter for one side, the user has applied the pins.
            sentences += unapplied_pins(self.git, self.base.commit, self.head.commit)
        return sentences


@contextlib.contextmanager
def set_up_gate(request: GateRequest, notify: Callable[[str], None]) -> Iterator[GateSetup]:
    """Find the commits and the cells in this project. A snapshot of the working tree lasts as long as the block."""
    project = this_project()
    project.fetch_new_commits(notify)
    catalog = project.catalog
    with with_scratch_objects(project.git) as git:
        base_name, head_name, patterns = _parse_arguments(request.arguments, catalog, git)
        asked = parse_choice(catalog, patterns, request.devices, request.policies, request.sizes, request.variants)
        rig, profile = settings_here(catalog, request.machine, request.profile, asked)
        base = _find_side(git, base_name, rig, request.base_python)
        head = _find_side(git, head_name, rig, request.head_python)

        # A user who names patterns leaves the plain benchmarks out on purpose.
        plain = [] if patterns else plain_benchmarks(project.benchmarks)
        has_own_patterns = bool(catalog.suites or catalog.sources)
        # The built-in patterns would say nothing about a project that has only plain benchmarks.
        cells = _cells_to_measure(profile, asked) if has_own_patterns or not plain else []
        if cells and base.commit == head.commit and base.rig == head.rig:
            notify("Both sides are the same code, so this measures only the rig's noise.")
        yield GateSetup(project, git, profile, base, head, patterns, cells, plain)


def _parse_arguments(arguments: Sequence[str], catalog: Catalog, git: Repository) -> tuple[str, str, Sequence[str]]:
    """Return the names of BASE and HEAD, with their defaults, and the patterns that follow them."""
    names = []
    for argument in arguments[:2]:
        if _is_pattern(catalog, argument) and not git.find(argument):  # A branch may have a pattern's name.
            break
        names.append(argument)
    base = names[0] if names else git.merge_base(git.resolve("HEAD"))
    head = names[1] if len(names) > 1 else WORKING_TREE_NAME
    return base, head, arguments[len(names) :]


def _is_pattern(catalog: Catalog, argument: str) -> bool:
    try:
        return all(choose("pattern", name, catalog.patterns) for name in argument.split(","))
    except UsageError:
        return False


def _find_side(git: Repository, name: str, rig: Rig, python: str | None) -> UnbuiltSide:
    if python is not None:
        rig = _with_python(rig, python)
    commit = snapshot(git) if name == WORKING_TREE_NAME else git.resolve(name)
    return UnbuiltSide(name, commit, rig)


def _with_python(rig: Rig, python: str) -> Rig:
    """Return the rig with that interpreter for every backend."""
    found = shutil.which(Path(python).expanduser() if "/" in python else python)
    if not found:
        raise UsageError(f"There is no interpreter at {python}. Name one, such as other-venv/bin/python.")
    return replace(rig, python={device.backend: str(Path(found).absolute()) for device in DEVICES.values()})


def _cells_to_measure(profile: Profile, asked: Choice) -> list[Cell]:
    cells = [cell for cell in cells_asked_for(profile, asked) if not profile.why_excluded(cell)]
    if not cells:
        raise UsageError(f"The {profile.name} profile leaves out all of these cells. `rlxbench run` says why.")
    return cells
