"""One side of a command: building its program for a commit, running it, and reading what it reports."""

import hashlib
import math
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rlxbench.core.cell import Cell, Outcome, Status
from rlxbench.core.command import Command
from rlxbench.core.errors import UsageError
from rlxbench.core.files import digest_of, locked_folder
from rlxbench.core.output import last_words, why_build_failed
from rlxbench.measure.external.formats import Report, Unreadable, read_reports
from rlxbench.measure.external.shell import end_of, run_shell, with_paths
from rlxbench.measure.external.suite import ExternalSuite, measured, without_figure
from rlxbench.measure.process import OutOfTime
from rlxbench.measure.side import Side
from rlxbench.project.build_cache import mark_as_used
from rlxbench.project.checkout import check_out
from rlxbench.store.index import describe_metric


class _Failed(Exception):
    """The command has no results. The message says why, in one line."""


@dataclass(frozen=True)
class CommandResult:
    """What came of one run of a program."""

    outcomes: Mapping[Cell, Outcome] = field(default_factory=dict)
    failure: str | None = None

    def outcome_of(self, cell: Cell) -> Outcome:
        if self.failure:
            return without_figure(cell, Status.FAILED, self.failure)
        return self.outcomes.get(cell) or without_figure(cell, Status.SKIPPED, "the program did not report it")


class CommandSide:
    """A failure is returned as a result, so that it costs only its own command."""

    def __init__(self, suite: ExternalSuite, side: Side, scratch: Path, notify: Callable[[str], None]) -> None:
        self._suite = suite
        self._side = side
        self._scratch = scratch
        self._notify = notify
        self._built: dict[str, Path | str] = {}  # by the build's shell line: the folder to run in, or why it failed

    def build(self, name: str) -> None:
        """Build the command's program, unless it is built. Commands that build in the same way share the result."""
        command = self._suite.commands[name]
        if command.build not in self._built:
            try:
                self._built[command.build] = self._folder_with_build(name, command)
            except _Failed as failed:
                self._built[command.build] = str(failed)

    def run(self, name: str, seconds_left: float = math.inf, hang_seconds: float = math.inf) -> CommandResult:
        """Run the program once. `build` has come first, and the caller holds the lock. Raises `OutOfTime`."""
        command = self._suite.commands[name]
        folder = self._built[command.build]
        if isinstance(folder, str):
            return CommandResult(failure=folder)
        try:
            reports = self._run(name, command, folder, seconds_left, hang_seconds)
        except _Failed as failed:
            return CommandResult(failure=str(failed))
        outcomes = [self._outcome(name, report) for report in reports]
        return CommandResult({outcome.cell: outcome for outcome in outcomes})

    def _outcome(self, command: str, report: Report) -> Outcome:
        """Return the report as its cell's outcome, and add that cell to the suite."""
        name = f"{command}.{report.metric.method}"
        cell = Cell.of_benchmark(name, [repr(report.name)])
        (known,) = self._suite.benchmarks.get(name, {}).get("params", [[]])
        if repr(report.name) not in known:
            kind = self._suite.commands[command]
            self._suite.add([describe_metric(command, kind, name, report.metric.unit, [*known, repr(report.name)])])
        if report.status is Status.OK:
            return measured(cell, report.value)
        return without_figure(cell, report.status, report.reason)

    def _run(
        self, name: str, command: type[Command], folder: Path, seconds_left: float, hang_seconds: float
    ) -> list[Report]:
        with (
            tempfile.TemporaryDirectory(dir=self._scratch) as own,
            Path(own, "stdout").open("w+b") as stdout,
            Path(own, "stderr").open("w+b") as stderr,
        ):
            output = Path(own, "output.json")
            reads_file = "{output}" in command.run
            line = with_paths(command.run, output=output, benchmarks=self._suite.project.benchmarks.resolve())
            timeout = min(command.timeout, hang_seconds, max(seconds_left, 0))
            try:
                problem = run_shell(
                    line, folder, self._suite.variables(self._side), timeout, stdout, stdout if reads_file else stderr
                )
                if problem is None:
                    return read_reports(command.output, output if reads_file else Path(stdout.name))
            except TimeoutError:
                if timeout not in (command.timeout, hang_seconds):
                    raise OutOfTime(f"{name} had not ended after {timeout:.0f} s") from None
                limit = "its `timeout`" if timeout == command.timeout else "far longer than the other commit takes"
                problem = f"had not ended after {timeout:.3g} s, which is {limit}"
            except Unreadable as unreadable:
                problem = f"cannot be read, as {unreadable}"
            printed = "\n".join(map(end_of, (stdout, stderr)))
            raise _Failed(f"{name} {problem}: {last_words(printed)}")

    def _folder_with_build(self, name: str, command: type[Command]) -> Path:
        """Return the project's folder in a checkout that has been built. Two runs may ask at once."""
        builds = self._suite.builds
        subfolder = self._suite.project.conf.repo_subdir
        if builds is None:
            in_place = self._suite.repository.folder / subfolder
            self._build_in(in_place, name, command)
            return in_place
        shared_sources = _digest_of_folder(self._suite.project.benchmarks) if "{benchmarks}" in command.build else None
        recipe = repr((command.build, shared_sources, self._side.code.name, self._suite.python(self._side)))
        cached = builds.folder / "commands" / f"{self._side.commit}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
        # Build tools remember their own paths, so the folder cannot be renamed once it is ready.
        is_ready = cached / "ready"
        with locked_folder(cached.parent):
            if not is_ready.exists():
                shutil.rmtree(cached, ignore_errors=True)
                try:
                    check_out(self._suite.repository, self._side.commit, cached / "source")
                except UsageError as error:
                    raise _Failed(f"{name} does not build: {error}") from None
                self._build_in(cached / "source" / subfolder, name, command)
                is_ready.touch()
            mark_as_used(cached, builds.kept)
        return cached / "source" / subfolder

    def _build_in(self, folder: Path, name: str, command: type[Command]) -> None:
        if not command.build:
            return
        commit = self._side.commit[:8] or "the working tree"
        self._notify(f"Building {name} at {commit}")
        line = with_paths(command.build, benchmarks=self._suite.project.benchmarks.resolve())
        with tempfile.TemporaryFile() as log:
            try:
                problem = run_shell(line, folder, self._suite.variables(self._side), command.build_timeout, log, log)
            except TimeoutError:
                problem = f"had not ended after its `build_timeout` of {command.build_timeout:g} s"
            if problem:
                why = why_build_failed(end_of(log))
                self._notify(f"The build of {name} at {commit} {problem}:\n{why}")
                raise _Failed(f"the build of {name} {problem}: {' '.join(why.split())[:400]}")


def _digest_of_folder(folder: Path) -> str:
    """Return a digest of the files there, without Python's caches and hidden folders such as asv's own."""
    paths = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return digest_of(
        folder / path for path in paths if not any(part.startswith((".", "__pycache__")) for part in path.parts)
    )
