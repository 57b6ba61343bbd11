"""One side of a command: building its program for a commit, running it, and reading what it reports."""

import ast
import hashlib
import math
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rlxbench.core.cell import Cause, Cell, Lacking, Outcome, Status
from rlxbench.core.command import Command, OutputFormat, output_format
from rlxbench.core.errors import UsageError
from rlxbench.core.files import digest_of, locked_folder
from rlxbench.core.measurement import NOT_REPORTED
from rlxbench.core.output import last_words, says_code_is_missing, why_build_failed
from rlxbench.measure.side import Side
from rlxbench.measure.subjects.command.formats import read_reports
from rlxbench.measure.subjects.command.naming import in_known_folders, in_known_units
from rlxbench.measure.subjects.command.reports import Metric, Report, Unreadable
from rlxbench.measure.subjects.command.shell import end_of, run_shell, with_paths
from rlxbench.measure.subjects.suite import ExternalSuite, measured, without_figure
from rlxbench.measure.workers.pace import UNHURRIED, Pace
from rlxbench.measure.workers.process import OutOfTime
from rlxbench.project.benchmark_files import files_in
from rlxbench.project.build.cache import mark_as_used
from rlxbench.project.build.fingerprint import build_fingerprint
from rlxbench.project.build.layer import make_layer, point_at_rig
from rlxbench.project.git.checkout import check_out
from rlxbench.project.git.repository import Repository
from rlxbench.project.startup.rlxbench_guard import FORGIVES, RECORD
from rlxbench.store.index import describe_metric
from rlxbench.store.names import NAMESAKES, without_number


class _Failed(Exception):
    """The command has no results. The message says why, in one line."""

    def __init__(self, reason: str, printed: str = "") -> None:
        super().__init__(reason)
        self.lacking = Lacking.CODE if says_code_is_missing(printed) else None


class _Built(NamedTuple):
    folder: Path  # to run in
    variables: Mapping[str, str]


@dataclass(frozen=True)
class CommandResult:
    """What came of one run of a program."""

    outcomes: Mapping[Cell, Outcome] = field(default_factory=dict)
    failure: str | None = None
    lacking: Lacking | None = None
    notes: Sequence[str] = ()

    def outcome_of(self, cell: Cell) -> Outcome:
        if self.failure:
            return without_figure(cell, Status.FAILED, self.failure, self.lacking)
        if cell in self.outcomes:
            return self.outcomes[cell]
        names = [repr(without_number(ast.literal_eval(name))) for name in cell.stored_params]
        if Cell.of_benchmark(cell.pattern, names) in self.outcomes:
            return Outcome(cell, Status.SKIPPED, "fewer lines have its name", Cause.VERSION, reference=None)
        return without_figure(cell, Status.SKIPPED, NOT_REPORTED, Lacking.BENCHMARK)


class CommandSide:
    """A failure is returned as a result, so that it costs only its own command."""

    def __init__(
        self, suite: ExternalSuite, side: Side, scratch: Path, notify: Callable[[str], None], pace: Pace = UNHURRIED
    ) -> None:
        self._suite = suite
        self._side = side
        self._scratch = scratch
        self._notify = notify
        self._pace = pace
        self._built: dict[str, _Built | _Failed] = {}  # by the build's shell line

    def build(self, name: str) -> None:
        """Build the command's program, unless it is built. Commands that build in the same way share the result."""
        command = self._suite.commands[name]
        if command.build not in self._built:
            try:
                self._built[command.build] = self._checkout_with_build(name, command)
            except _Failed as failed:
                self._built[command.build] = failed

    def run(self, name: str, seconds_left: float = math.inf) -> CommandResult:
        """Run the program once. `build` has come first, and the caller holds the lock. Raises `OutOfTime`."""
        command = self._suite.commands[name]
        try:
            reports = self._run(name, command, seconds_left)
        except _Failed as failed:
            return CommandResult(failure=str(failed), lacking=failed.lacking)

        @cache
        def known(metric: Metric) -> dict[str, None]:
            (names,) = self._suite.reported.get(f"{name}.{metric.method}", {}).get("params", [[]])
            return dict.fromkeys(map(ast.literal_eval, names))

        notes = []
        if not isinstance(command.output, str):
            matched = {report.metric.unit for report in reports}
            notes = [f"No line of {name} fits its unit {unit}." for unit in command.output if unit not in matched]
            reports = list(in_known_units(reports, command.output, known))
        elif output_format(command.output) is OutputFormat.PYTEST_BENCHMARK and self._side.catalog:
            reports = list(in_known_folders(reports, known))

        for metric in dict.fromkeys(report.metric for report in reports):
            names = known(metric) | {report.name: None for report in reports if report.metric == metric}
            benchmark = describe_metric(name, command, f"{name}.{metric.method}", metric.unit, [*map(repr, names)])
            self._suite.reported[benchmark["name"]] = benchmark
        namesakes = Counter((report.metric, without_number(report.name)) for report in reports)
        outcomes = [_outcome(name, each, namesakes[each.metric, without_number(each.name)]) for each in reports]
        return CommandResult({outcome.cell: outcome for outcome in outcomes}, notes=notes)

    def _run(self, name: str, command: type[Command], seconds_left: float) -> list[Report]:
        built = self._built[command.build]
        if isinstance(built, _Failed):
            raise built
        with (
            tempfile.TemporaryDirectory(dir=self._scratch) as own,
            Path(own, "stdout").open("w+b") as stdout,
            Path(own, "stderr").open("w+b") as stderr,
        ):
            output = Path(own, "output.json")
            reads_file = "{output}" in command.run
            line = with_paths(command.run, output=output, benchmarks=self._suite.folder)
            timeout = min(command.timeout, max(seconds_left, 0))
            try:
                problem = run_shell(line, *built, timeout, stdout, stdout if reads_file else stderr, self._pace)
                if problem is None:
                    return read_reports(command.output, output if reads_file else Path(stdout.name), command.heading)
            except TimeoutError:
                if timeout != command.timeout:
                    raise OutOfTime(f"{name} had not ended after {timeout:.0f} s") from None
                problem = f"had not ended after {timeout:.3g} s, which is its `timeout`"
            except Unreadable as unreadable:
                problem = f"cannot be read, as {unreadable}"
            printed = "\n".join(map(end_of, (stdout, stderr)))
            raise _Failed(f"{name} {problem}: {last_words(printed)}", printed)

    def _checkout_with_build(self, name: str, command: type[Command]) -> _Built:
        """Return a checkout that has been built. Two runs may ask at once."""
        suite = self._suite
        subfolder = suite.project.conf.repo_subdir
        if suite.builds is None:
            in_place = _Built(suite.repository.folder / subfolder, suite.variables(self._side))
            self._build_in(in_place, name, command)
            return in_place
        is_bases = FORGIVES in self._side.variables  # HEAD is running BASE's benchmarks.
        shared_sources = digest_of(files_in(suite.folder)) if "{benchmarks}" in command.build or is_bases else None
        settings = command.build and build_fingerprint()
        recipe = repr((command.build, settings, shared_sources, self._side.code.name, suite.python(self._side)))
        digest = hashlib.sha256(recipe.encode()).hexdigest()[:8]
        cached = suite.builds.folder / "commands" / f"{self._side.commit}-{digest}"
        source = cached / "source"
        layer = cached / "layer"
        built = _Built(source / subfolder, suite.variables(self._side, source, layer))
        # Build tools remember their own paths, so the folder cannot be renamed once it is ready.
        is_ready = cached / "ready"
        with locked_folder(cached.parent):
            if not is_ready.exists():
                shutil.rmtree(cached, ignore_errors=True)
                try:
                    check_out(suite.repository, self._side.commit, source)
                except UsageError as error:
                    raise _Failed(f"{name} does not build: {error}") from None
                if is_bases:
                    _restore_benchmarks(suite.folder, source)
                make_layer(layer)
                self._build_in(built, name, command)
                is_ready.touch()
            point_at_rig(layer)
            mark_as_used(cached, suite.builds.kept)
        return built

    def _build_in(self, built: _Built, name: str, command: type[Command]) -> None:
        if not command.build:
            return
        commit = self._side.commit[:8] or "the working tree"
        self._notify(f"Building {name} at {commit}")
        line = with_paths(command.build, benchmarks=self._suite.folder)
        # What only the build imports is nothing that the benchmarks use.
        variables = {key: value for key, value in built.variables.items() if key != RECORD}
        with tempfile.TemporaryFile() as log:
            try:
                problem = run_shell(line, built.folder, variables, command.build_timeout, log, log)
            except TimeoutError:
                problem = f"had not ended after its `build_timeout` of {command.build_timeout:g} s"
            if problem:
                why = why_build_failed(end_of(log))
                self._notify(f"The build of {name} at {commit} {problem}:\n{why}")
                raise _Failed(f"the build of {name} {problem}: {' '.join(why.split())[:400]}", end_of(log))


def _restore_benchmarks(folder: Path, checkout: Path) -> None:
    """Give a checkout the files that it lacks from that folder of benchmarks, since those are not its code."""
    path = Repository(folder).path_from_top(folder)
    for file in files_in(folder) if path and path != "." else ():
        copy = checkout / str(path) / file.relative_to(folder)
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)


def _outcome(command: str, report: Report, namesakes: int) -> Outcome:
    cell = Cell.of_benchmark(f"{command}.{report.metric.method}", [repr(report.name)])
    if report.status is Status.OK:
        return replace(measured(cell, report.value), work={NAMESAKES: str(namesakes)})
    return without_figure(cell, report.status, report.reason)
