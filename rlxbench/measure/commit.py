"""Measuring cells of a commit and logging the records. `rlxbench track` and stock `asv run` both come through here."""

import contextlib
import os
import uuid
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Self

import rlxbench
from rlxbench.core import pool_variables
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cell, Outcome, Status
from rlxbench.core.files import WORKING_TREE, digest_of
from rlxbench.core.measurement import UNBUILT, Measurement, fingerprint
from rlxbench.measure.anchors.anchoring import Anchoring
from rlxbench.measure.anchors.external import ExternalAnchoring
from rlxbench.measure.anchors.follow_up import FollowUp
from rlxbench.measure.anchors.setting import AnchorCode, AnchorSetting, edition_of
from rlxbench.measure.runner import Runner
from rlxbench.measure.subjects.suite import ExternalSuite
from rlxbench.measure.system import scratch_folder
from rlxbench.measure.workers.imported import ImportedPackages
from rlxbench.project.build.builds import Build
from rlxbench.project.build.dependencies import dependencies_of
from rlxbench.project.project import Project
from rlxbench.project.settings.profile import Profile
from rlxbench.project.settings.rigs import Rig
from rlxbench.store.asv_format import sample_statistics
from rlxbench.store.journal import timestamp
from rlxbench.store.rig_folder import RigFolder

# The packages whose code decides how a cell is timed, what its inputs are, and whether its output is right.
_HARNESS_PACKAGES = ("core", "measure", "patterns")


class CommitMeasurer:
    """Measures commits on one rig, for as long as one command runs."""

    def __init__(
        self,
        project: Project,
        rig: Rig,
        profile: Profile,
        folder: RigFolder | None,
        named: Collection[str],
        notify: Callable[[str], None],
    ) -> None:
        """With no `folder`, nothing is logged. `named` are the devices that the user asked for by name."""
        self.runner = Runner.for_profile(rig, profile, named=named, notify=notify)
        self._profile = profile
        self._folder = folder
        self.is_stored = folder is not None
        self._run = uuid.uuid4().hex[:12]
        self._build: Build | None = None
        self._setting = None
        if folder and profile.anchor:
            code = AnchorCode(project)
            edition = edition_of(project.benchmarks)
            self._setting = AnchorSetting(self.runner, rig, profile, folder, code, project.git, edition, notify)
        self._anchoring: Anchoring | None = None  # of the build
        self._latest: dict[Cell, Measurement] = {}  # of the build
        self._suite: ExternalSuite | None = None  # of the build
        self._to_close = contextlib.ExitStack()
        self._scratch = self._to_close.enter_context(scratch_folder())
        self.imported = ImportedPackages(self._scratch, None)  # by the build's benchmarks

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._end_anchoring()
        self.runner.close()
        self._to_close.close()

    def measure_commit(self, build: Build, cells: Iterable[Cell]) -> list[Measurement]:
        """Measure those cells of a built commit, and return a record for each. Each is logged as soon as it is made."""
        if build.code is None:
            return [self.record(build, Outcome(cell, Status.FAILED, UNBUILT)) for cell in cells]
        if build != self._build:
            self.start_afresh(build)
        measure = self._anchoring.measure if self._anchoring else self.runner.measure
        return [self.record(build, measure(cell)) for cell in cells]

    def record_external(self, build: Build, suite: ExternalSuite, outcomes: Iterable[Outcome]) -> None:
        """Log what came of some external benchmarks, each with its ratio to an anchor if the profile asks for one."""
        self._suite = suite
        with contextlib.ExitStack() as stack:
            anchoring = None
            if self._setting and self._anchoring:
                self.runner.workers.end()
                anchoring = ExternalAnchoring(self._setting, build, self._anchoring.choice, suite)
                stack.callback(anchoring.close)
            for outcome in outcomes:
                outcome = replace(outcome, work={"version": str(suite.benchmarks[outcome.cell.pattern].get("version"))})
                self.record(build, anchoring.with_ratio(outcome) if anchoring else outcome)

    def finish_commit(self) -> list[Measurement]:
        """End the build's workers, and measure the further pairs that it needs. Return the records that those add."""
        anchoring = self._anchoring
        build = self._build
        self._end_anchoring()
        self._build = None
        self.runner.workers.end()  # A worker may hold a TPU, or GPU memory that plain benchmarks need.
        with_ratios = {cell: measurement for cell, measurement in self._latest.items() if measurement.has_ratio}
        if not (anchoring and with_ratios):
            return []
        assert self._setting and build and build.commit
        follow_up = FollowUp(self._setting, build, with_ratios, anchoring.anchors, anchoring.neighbours, self._suite)
        follow_up.bridge_anchors()
        updated = follow_up.look_again()
        if updated:
            self._setting.folder.append(build.commit, *updated)
        return updated

    def start_device(self, cell: Cell) -> None:
        """Start the cell's device, so that `runner.ruled_out` knows if it works. Raises `LockError`."""
        if self._anchoring:
            self._anchoring.start_device(cell)
        self.runner.probe(cell.device, cell.policy)

    def start_afresh(self, build: Build) -> None:
        """Make the next cell of the build start fresh workers."""
        self._end_anchoring()
        self._build = build
        self._latest = {}
        self.imported = ImportedPackages(self._scratch, build.code)
        if build.code:
            self.runner.workers.use(build.code, build.variables, self.imported.variables_for)
        # The working tree may be stored under a commit's name, but is not that commit.
        if self._setting and build.commit and build.code not in (None, WORKING_TREE):
            self._anchoring = Anchoring(self._setting, build)

    def _end_anchoring(self) -> None:
        if self._anchoring:
            self._anchoring.close()
        self._anchoring = None

    def record(self, build: Build, outcome: Outcome) -> Measurement:
        """Return the outcome as a record, and log it unless the build is the working tree."""
        catalog = self._profile.catalog
        cell = outcome.cell
        command = self._suite.command_of(cell) if self._suite and cell.pattern in self._suite.benchmarks else None
        usage = self.imported.usage_of(command or cell.device) if outcome.figures else None
        measurement = Measurement(
            time=timestamp(),
            run=self._run,
            host=os.environ.get(pool_variables.HOST),
            harness=harness_version(catalog, cell.pattern),
            profile=self._profile.name,
            asv_environment=build.asv_environment,
            commit=build.commit or "",
            commit_date=build.date,
            tree=build.tree,
            own_dependencies=bool(build.code and dependencies_of(build.code)),
            suite=catalog.suites.get(cell.pattern),
            pattern=cell.pattern,
            pattern_version=catalog.version_of(cell),
            variant=cell.variant,
            size=cell.size,
            policy=cell.policy,
            device=cell.device,
            work=outcome.work,
            ops_digest=outcome.ops_digest,
            status=outcome.status,
            cause=outcome.cause,
            reason=outcome.reason,
            error=outcome.error,
            checked=outcome.checked,
            reference=outcome.reference if outcome.checked else None,
            figures=outcome.figures,
            series_versions={} if cell.is_external else catalog.patterns[cell.pattern].series_versions,
            statistics={key: sample_statistics(samples) for key, samples in outcome.samples.items()},
            samples=outcome.samples,
            anchor=outcome.anchor,
            unanchored=outcome.unanchored,
            disturbed=outcome.disturbed,
            conditions=outcome.conditions,
            fingerprint=fingerprint(outcome.environment),
            environment=outcome.environment,
            packages=usage.logged_versions if usage else None,
        )
        if self._folder and build.commit:
            self._folder.append(build.commit, measurement)
        self._latest[cell] = measurement
        return measurement


def harness_version(catalog: Catalog, pattern: str) -> str:
    """Return the release, and a digest of the code that times and checks the pattern. A user's file is part of that."""
    return f"{rlxbench.__version__}+{_digest(catalog.sources.get(pattern))}"


@cache
def _digest(users_file: Path | None) -> str:
    package = Path(rlxbench.__file__).parent
    paths = [path for name in _HARNESS_PACKAGES for path in sorted((package / name).rglob("*.py"))]
    if users_file:
        paths.append(users_file)
    return digest_of(paths)
