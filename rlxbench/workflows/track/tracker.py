"""`rlxbench track`: measure what a rig's history lacks, in an order that is useful wherever it stops."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Protocol

from rlxbench.core.cell import Cause, Cell
from rlxbench.core.errors import UsageError
from rlxbench.core.explanation import Explanation
from rlxbench.core.measurement import Measurement
from rlxbench.measure.ceilings import ceilings, keep, wanted_for
from rlxbench.measure.commit import CommitMeasurer
from rlxbench.project.builds import Build, Builds
from rlxbench.project.environment import Unbuilt
from rlxbench.project.machine import register
from rlxbench.project.profile import Profile
from rlxbench.project.project import Project
from rlxbench.project.rigs import Rig
from rlxbench.store.asv_format import ResultFile, Row
from rlxbench.store.carry import Lineage
from rlxbench.store.index import update_index
from rlxbench.store.rig_folder import SHORT_HASH, CommitFiles, RigFolder
from rlxbench.workflows.track.explanations import explain_findings
from rlxbench.workflows.track.missing import MissingCells, StoredCommit, Wanted
from rlxbench.workflows.track.narrowing import next_to_narrow, skipped_between
from rlxbench.workflows.track.order import coarse_to_fine
from rlxbench.workflows.track.plain import PlainBenchmarks
from rlxbench.workflows.track.upkeep import repair_result_files, store_carried_results

RECENT_COMMITS = 3
"""How many commits are tracked when no range is given."""
WHOLE_HISTORY = "ALL"


class Progress(Protocol):
    """Told what `track` is doing."""

    def notify(self, message: str) -> None: ...

    def begin_commit(self, commit: str, subject: str, asv_environment: str | None) -> None:
        """The environment is given only if the project has several."""

    def each_cell(self, cells: Sequence[Cell]) -> Iterable[Cell]: ...

    def end_commit(self, measurements: Sequence[Measurement]) -> None: ...

    def explained(self, explanation: Explanation) -> None: ...


class Stop(Enum):
    """Why `track` left commits unmeasured."""

    BUDGET = auto()
    UNFIT = auto()


class _Purpose(Enum):
    """Why `track` looks at a commit."""

    ASKED = auto()
    LAST_MEASURED = auto()
    NARROWING = auto()


@dataclass
class Tracked:
    """What came of one `track`."""

    asked: int  # commits
    measured: list[str] = field(default_factory=list)  # commits
    has_findings: bool = False
    has_figures: bool = False  # Whether any commit that it measured has a figure, or else any that was asked for
    followed_up: int = 0  # cells that got further pairs
    stop: Stop | None = None


def _is_spent(deadline: float | None, tracked: Tracked) -> bool:
    """Return whether no further commit may be begun. The first always may."""
    return bool(tracked.measured) and deadline is not None and time.monotonic() > deadline


class Tracker:
    def __init__(self, project: Project, rig: Rig, profile: Profile, progress: Progress) -> None:
        self._project = project
        self._rig = rig
        self._profile = profile
        self._progress = progress
        self._folder = RigFolder(project.results / rig.name)
        self._cells = [cell for cell in profile.cells() if cell.pattern in profile.catalog.suites]
        self._environments = Builds.for_each_environment(project)
        self._missing = MissingCells(rig, profile, profile.choice.devices, progress.notify)
        self._plain = PlainBenchmarks(project, rig.name, profile)
        self._machine = register(rig.name, self._folder.machine())

    def track(self, commit_range: str | None, deadline: float | None) -> Tracked:
        """Measure the range. No commit but the first is begun after `deadline`, which is on the monotonic clock."""
        self._project.fetch_new_commits(self._progress.notify)
        git = self._project.git
        history = git.first_parents(git.resolve("HEAD"))[::-1]
        if commit_range is None:
            asked = history[:RECENT_COMMITS]
        else:
            asked = history if commit_range == WHOLE_HISTORY else git.range(commit_range)
        lineage = Lineage(git, list(dict.fromkeys([*asked, *history])))
        self._plain.discover(lineage.commits)
        self._require_something_to_track()
        self._index = update_index(self._project.results, self._profile.catalog)
        self._folder.write_machine(self._machine)
        store_carried_results(self._folder, lineage, self._index, self._progress.notify)

        tracked = Tracked(len(asked))
        # Without a range, a finding is narrowed even where it lies beyond the recent commits.
        may_narrow = set(history if commit_range is None else asked)
        inventory = self._folder.inventory()
        measured = {commit for commit in lineage.commits if commit[:SHORT_HASH] in inventory}
        order = self._order(asked, history, measured, may_narrow, tracked, deadline)
        plan = self._plan(order, asked, inventory, is_backfill=commit_range == WHOLE_HISTORY)
        named = self._profile.choice.devices
        notify = self._progress.notify
        with CommitMeasurer(self._project, self._rig, self._profile, self._folder, named, notify) as measurer:
            for commit, files, wanted in plan:
                self._track_commit(measurer, commit, files, wanted, tracked, deadline)
                if tracked.stop:
                    break
        tracked.has_figures = self._has_any_figure(tracked.measured or asked)
        self._store_ceilings(asked[0])
        if tracked.measured and self._profile.budget.explain and not tracked.stop and not _is_spent(deadline, tracked):
            self._explain_findings(tracked, deadline)
        return tracked

    def _explain_findings(self, tracked: Tracked, deadline: float | None) -> None:
        notify = self._progress.notify
        explanations = explain_findings(
            self._project, self._rig, self._profile, self._cells, self._environments, notify
        )
        try:
            for explanation in explanations:
                self._progress.explained(explanation)
                if _is_spent(deadline, tracked):
                    return
        except UsageError as error:  # Measuring does not depend on what a search needs, such as acknowledged.toml.
            notify(f"No finding is explained: {error}")

    def _require_something_to_track(self) -> None:
        catalog = self._profile.catalog
        if catalog.sources and not catalog.suites:
            name = catalog.patterns[next(iter(catalog.sources))].__name__
            raise UsageError(
                f"asv needs a class to track. Add `class {name}Suite(rlxbench.PatternSuite, pattern={name}): ...`"
            )
        if self._cells or self._plain:
            return
        if catalog.suites:
            raise UsageError(
                f"The {self._profile.name} profile has no cell of this project. --profile chooses another."
            )
        raise UsageError(f"{self._project.benchmarks} has no benchmarks. `rlxbench init` writes an example.")

    def _order(
        self,
        asked: Sequence[str],
        history: Sequence[str],
        measured: Set[str],
        may_narrow: Set[str],
        tracked: Tracked,
        deadline: float | None,
    ) -> Iterator[tuple[str, _Purpose]]:
        """Yield each commit to look at. Each must be tracked before the next is chosen.

        The rig's last measured commit goes first, even if it was not asked for. If the environment has changed,
        it is measured again, so that the upgrade and the next commit can be told apart.
        The newest commit comes next, and then the ranges of open findings go before anything else.
        """
        order = coarse_to_fine(asked, measured)
        last_measured = next((commit for commit in history if self._has_figures(commit)), None)
        done = set()
        if last_measured:
            done.add(last_measured)
            yield last_measured, _Purpose.LAST_MEASURED
        if asked[0] not in done | measured:
            done.add(asked[0])
            yield asked[0], _Purpose.ASKED
        searched_after = None  # Searching a long history is slow, so it is repeated only when a change may have shown.
        for commit in [*order, None]:
            while searched_after != tracked.followed_up:
                skipped = skipped_between(history, measured | done) & may_narrow
                if skipped and not _is_spent(deadline, tracked) and (inside := self._next_to_narrow(skipped)):
                    done.add(inside)
                    yield inside, _Purpose.NARROWING
                else:
                    searched_after = tracked.followed_up
            if commit and commit not in done:
                done.add(commit)
                yield commit, _Purpose.ASKED

    def _next_to_narrow(self, skipped: Set[str]) -> str | None:
        cells = {*self._cells, None} if self._plain else set(self._cells)
        try:
            found = next_to_narrow(self._project, self._rig.name, cells, skipped)
        except UsageError as error:  # Measuring does not depend on what a search needs, such as acknowledged.toml.
            self._progress.notify(f"No finding is narrowed: {error}")
            return None
        if found is None:
            return None
        commit, finding = found
        self._progress.notify(f"{commit[:8]} is next, as it lies in the range of the finding {finding.id}.")
        return commit

    def _plan(
        self,
        order: Iterable[tuple[str, _Purpose]],
        asked: Sequence[str],
        inventory: Mapping[str, CommitFiles],
        *,
        is_backfill: bool,
    ) -> Iterator[tuple[str, CommitFiles, Wanted]]:
        """Yield each commit with its stored files and the kinds of cell to measure there."""
        asked_for = set(asked)
        for commit, purpose in order:
            files = inventory.get(commit[:SHORT_HASH], CommitFiles())
            # Reading every result file would make a long backfill slow to resume.
            if not is_backfill or not files.results or self._folder.is_out_of_date(commit):
                repair_result_files(self._folder, files, self._index, self._progress.notify)
            is_asked_for = commit in asked_for or purpose is _Purpose.NARROWING
            wanted = Wanted(
                gaps=is_asked_for,
                own_failures=is_asked_for and not is_backfill,
                disturbed=is_asked_for,
                other_environment=purpose is _Purpose.LAST_MEASURED,
            )
            yield commit, files, wanted

    def _has_figures(self, commit: str) -> bool:
        return any(measurement.figures for measurement in self._folder.measurements(commit))

    def _has_any_figure(self, commits: Sequence[str]) -> bool:
        inventory = self._folder.inventory()
        stored = (inventory.get(commit[:SHORT_HASH], CommitFiles()) for commit in commits)
        files = (file for of_commit in stored for file in self._folder.read(of_commit, self._index, lambda _: None))
        return any(
            entry.is_a_number for file in files for row in file.rows.values() for entry in row.entries().values()
        )

    def _track_commit(
        self,
        measurer: CommitMeasurer,
        commit: str,
        files: CommitFiles,
        wanted: Wanted,
        tracked: Tracked,
        deadline: float | None,
    ) -> None:
        missing: dict[Builds, list[Cell]] = {}
        lacks_plain = False
        for builds in self._environments:
            stored = StoredCommit(self._folder, files, builds.asv_environment, self._profile.catalog)
            if cells := self._missing.among(self._cells, stored, wanted, builds.variables):
                missing[builds] = cells
            lacks_plain |= self._plain.are_missing(stored, wanted)
        if not missing and not lacks_plain:
            return
        if _is_spent(deadline, tracked):
            tracked.stop = Stop.BUDGET
            return
        tracked.measured.append(commit)
        built: dict[Builds, Build] = {}
        for builds, cells in missing.items():
            environment = builds.asv_environment if len(self._environments) > 1 else None
            self._progress.begin_commit(commit, self._project.git.subjects([commit]).get(commit, ""), environment)
            built[builds] = self._build(builds, commit)
            measurements = self._measure(measurer, built[builds], cells)
            tracked.has_findings |= any(measurement.status.is_finding for measurement in measurements)
            tracked.followed_up += sum(len(each.anchor.ratios) > 1 for each in measurements if each.anchor)
            if any(measurement.cause is Cause.UNFIT for measurement in measurements):
                tracked.stop = Stop.UNFIT
                return
        if lacks_plain:
            all_built = [built.get(builds) or self._build(builds, commit) for builds in self._environments]
            tracked.has_findings |= not self._measure_plain(measurer, commit, all_built)

    def _measure(self, measurer: CommitMeasurer, build: Build, cells: list[Cell]) -> list[Measurement]:
        first_looks = measurer.measure_commit(build, self._progress.each_cell(cells))
        measurements = list({each.cell: each for each in [*first_looks, *measurer.finish_commit()]}.values())
        self._write_result_file(build, {})
        self._progress.end_commit(measurements)
        return measurements

    def _measure_plain(self, measurer: CommitMeasurer, commit: str, builds: Sequence[Build]) -> bool:
        """Run the commit's plain benchmarks, and return whether all of them succeeded."""
        if any(build.code for build in builds):
            return self._plain.measure(commit)
        # Given this commit alone, asv may be unable even to discover them, and would store nothing.
        for build in builds:
            for outcome in self._plain.unbuilt_outcomes():
                measurer.record(build, outcome)
            self._write_result_file(build, self._plain.failed_rows())
        return False

    def _write_result_file(self, build: Build, plain_rows: Mapping[str, Row]) -> None:
        assert build.commit is not None and build.date is not None
        empty = ResultFile.empty(self._machine, build.asv_environment, build.commit, build.date, build.variables)
        self._folder.write(replace(empty, rows=plain_rows), self._index, self._progress.notify)

    def _build(self, builds: Builds, commit: str) -> Build:
        (described,) = self._project.git.describe([commit])
        try:
            code = builds.code_of(commit, commit[:8])
        except Unbuilt as unbuilt:
            self._progress.notify(str(unbuilt))
            code = None
        return Build(code, builds.asv_environment, builds.variables, commit, described.tree, described.date)

    def _store_ceilings(self, commit: str) -> None:
        """Store the rig's ceilings for the kinds of work that the commit's cells did, measuring any that are new."""
        cells = set(self._cells)
        last = {measurement.cell: measurement.outcome for measurement in self._folder.measurements(commit)}
        wanted = wanted_for(self._profile.catalog, [outcome for cell, outcome in last.items() if cell in cells])
        keep(self._folder.path, ceilings(self._rig, self._profile.budget, wanted, self._progress.notify))
