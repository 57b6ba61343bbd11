"""A project's plain asv benchmarks and commands, which `rlxbench track` hands to stock `asv run`."""

import math
import re
import time
from collections.abc import Sequence
from functools import partial
from subprocess import CompletedProcess

from rlxbench.core.cell import Outcome, Status
from rlxbench.core.errors import UsageError
from rlxbench.core.measurement import UNBUILT
from rlxbench.measure.subjects.suite import cells_of, without_figure
from rlxbench.project.benchmark_files import check_syntax, may_have_plain_benchmarks
from rlxbench.project.project import Project
from rlxbench.project.settings.machine import require_registered
from rlxbench.project.settings.profile import Profile
from rlxbench.store.asv_format import Row
from rlxbench.store.index import Index, command_of, describe_command
from rlxbench.workflows.stock_asv import run_asv
from rlxbench.workflows.track.missing import CommitAttempts, Wanted

_SOME_FAILED = 2  # asv's exit status when it ran and a benchmark failed
_MOST_COMMITS_TO_DISCOVER_AT = 10  # Chosen by hand. asv tries one after the other, and each try costs a build.


def may_have_external_benchmarks(project: Project) -> bool:
    return bool(project.catalog.commands) or may_have_plain_benchmarks(project.benchmarks)


def discover_plain(project: Project, rig: str, profile: Profile, commits: Sequence[str]) -> None:
    """Have asv import the benchmarks against the first of the commits that builds, and write their index."""
    if not may_have_external_benchmarks(project):
        return
    require_registered(rig)
    listed = commits[:_MOST_COMMITS_TO_DISCOVER_AT]
    done = _asv_run(project, rig, profile, listed, ["--bench=just-discover"], is_quiet=True)
    if done.returncode:
        check_syntax(project.benchmarks)  # asv's own report of that is a traceback for each commit.
        raise UsageError(f"asv could not discover the benchmarks:\n{done.stdout.strip()}")


def _asv_run(
    project: Project, rig: str, profile: Profile, commits: Sequence[str], options: Sequence[str], *, is_quiet: bool
) -> CompletedProcess[str]:
    arguments = ["run", "HASHFILE:-", f"--machine={rig}", *options]
    variables = {"RLXBENCH_PROFILE": str(profile.path)}
    return run_asv(project, arguments, stdin="\n".join(commits), variables=variables, is_quiet=is_quiet)


class PlainBenchmarks:
    """Those that `discover_plain` has found."""

    def __init__(self, project: Project, rig: str, profile: Profile) -> None:
        self._asv_run = partial(_asv_run, project, rig, profile, is_quiet=False)
        index = Index.read_or_empty(project.results) if may_have_external_benchmarks(project) else Index()
        self._benchmarks = list(index.plain.values())
        reported = set(map(command_of, self._benchmarks))
        commands = project.catalog.commands
        self._benchmarks += [describe_command(name, kind) for name, kind in commands.items() if name not in reported]
        self._our_names = index.ours

    def __bool__(self) -> bool:
        return bool(self._benchmarks)

    def are_missing(self, stored: CommitAttempts, wanted: Wanted) -> bool:
        if not wanted.gaps:
            return False
        statuses = {stored.plain_status(benchmark) for benchmark in self._benchmarks}
        return None in statuses or (wanted.own_failures and Status.FAILED in statuses)

    def failed_rows(self) -> dict[str, Row]:
        """Return what asv stores for each of them at a commit that does not build."""
        rows = {}
        for benchmark in self._benchmarks:
            axes = tuple(map(tuple, benchmark["params"]))
            failures = [None] * math.prod(map(len, axes))
            rows[benchmark["name"]] = Row(axes, benchmark.get("version"), failures).started_at(time.time())
        return rows

    def unbuilt_outcomes(self) -> list[Outcome]:
        return [without_figure(cell, Status.FAILED, UNBUILT) for each in self._benchmarks for cell in cells_of(each)]

    def measure(self, commit: str) -> bool:
        """Run those that the commit lacks, in every environment, and return whether all of them succeeded."""
        ours = "|".join(map(re.escape, self._our_names))
        # asv matches the expression against a benchmark's name followed by its parameters in brackets.
        status = self._asv_run([commit], ["--skip-existing-successful", rf"--bench=^(?!({ours})\()"]).returncode
        if status not in (0, _SOME_FAILED):
            raise UsageError(f"asv could not run the benchmarks of {commit[:8]}. Its output above says why.")
        return status == 0
