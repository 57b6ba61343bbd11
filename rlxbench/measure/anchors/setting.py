"""What measuring beside anchors needs for a whole command, including the code of commits that a rebase has removed."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rlxbench.core.cell import Cell
from rlxbench.core.errors import UsageError
from rlxbench.core.files import digest_of
from rlxbench.measure.pairs.bench import PairBench
from rlxbench.measure.pairs.evidence import CellEvidence
from rlxbench.measure.pairs.loop import StoppingRule, take_pairs
from rlxbench.measure.runner import Runner
from rlxbench.measure.side import Side
from rlxbench.project.benchmark_files import python_files
from rlxbench.project.build.builds import Build, Builds
from rlxbench.project.git.repository import Repository
from rlxbench.project.project import Project
from rlxbench.project.settings.profile import Profile, WhenUnfit
from rlxbench.project.settings.rigs import Rig
from rlxbench.store.rig_folder import RigFolder


class Missing(Exception):
    """The commit's code cannot be had. The message says why."""


class AnchorCode:
    """Builds each commit at most once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._builds: dict[str, Builds] = {}  # by asv's environment
        self._found: dict[tuple[str, str], Path | str] = {}  # a commit's folder, or why it has none

    def folder(self, commit: str, tree: str | None, beside: Build) -> Path:
        """Return the commit's code in the environment of the other build. Raises `Missing`."""
        if commit == beside.commit and beside.code:
            return beside.code
        key = (beside.asv_environment, commit)
        if key not in self._found:
            self._found[key] = self._build(commit, tree, beside.asv_environment)
        found = self._found[key]
        if isinstance(found, str):
            raise Missing(found)
        return found

    def _build(self, commit: str, tree: str | None, asv_environment: str) -> Path | str:
        """Return the commit's build, which may outlive it, or else that of a commit with the same tree."""
        if not self._builds:
            self._builds = {builds.asv_environment: builds for builds in Builds.for_each_environment(self._project)}
        builds = self._builds[asv_environment]
        git = self._project.git
        if not git.find(commit) and not builds.has_built(commit):
            twins = [each.hash for each in git.describe(git.first_parents("HEAD")) if each.tree == tree]
            if not twins:
                return "this clone does not have it"
            commit = twins[0]
        try:
            return builds.code_of(commit, commit[:8])
        except UsageError as error:
            return str(error).rstrip(".")


def edition_of(benchmarks: Path) -> str:
    """Return a digest of the Python files in that folder."""
    return digest_of(python_files(benchmarks))


@dataclass(frozen=True)
class AnchorSetting:
    """Where and how one command measures."""

    runner: Runner  # of the commits themselves. The anchors' runners reuse its inputs and references.
    rig: Rig
    profile: Profile
    folder: RigFolder
    code: AnchorCode
    repository: Repository
    edition: str  # of the project's benchmarks
    notify: Callable[[str], None]

    def side_of(self, commit: str, tree: str | None, beside: Build) -> Side:
        """Return the commit as one side of a pair, in the environment of the other build. Raises `Missing`."""
        return Side(commit, self.code.folder(commit, tree, beside), self.rig, beside.variables, self.runner.subjects)

    def take_ratios(self, base: Side, head: Side, rule: StoppingRule) -> Mapping[Cell, CellEvidence]:
        """Measure the pairs that the rule asks for, with no time limit, and return its evidence."""
        # The rig has been checked, and taking turns cancels what changes since.
        profile = replace(self.profile, budget=replace(self.profile.budget, when_unfit=WhenUnfit.IGNORE))
        with PairBench(base, head, profile, math.inf, self.notify, beside=self.runner, for_ratios=True) as bench:
            for _ in take_pairs(bench, rule):
                pass
        return rule.evidence_by_cell
