"""External benchmarks under `asv run`: asv runs the plain ones under our locks, and we run the commands for it."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from asv import runner, util
from asv.benchmarks import Benchmarks
from asv.console import log

from rlxbench.asv.patch import Stock, wrapped
from rlxbench.asv.plain import PlainRun
from rlxbench.core.cell import EXTERNAL, Cell, Outcome, Status
from rlxbench.core.files import WORKING_TREE
from rlxbench.core.measurement import UNBUILT
from rlxbench.core.output import last_words
from rlxbench.core.series import VALUE
from rlxbench.core.terminal import to_stderr
from rlxbench.measure.commit import CommitMeasurer
from rlxbench.measure.rig.lock import LockError, holding
from rlxbench.measure.rig.monitor import Unfit
from rlxbench.measure.side import Side
from rlxbench.measure.subjects.command.program import CommandResult, CommandSide
from rlxbench.measure.subjects.suite import ExternalSuite, cells_of, measured, without_figure
from rlxbench.measure.system import scratch_folder
from rlxbench.project.build.builds import Build, Builds
from rlxbench.project.build.environment import LayeredEnvironment
from rlxbench.project.project import Project
from rlxbench.project.settings.profile import Budget
from rlxbench.project.settings.rigs import Rig
from rlxbench.store.index import Benchmark, Index, add_to_index, command_of, describe_command, is_ours


def notify(message: str) -> None:
    """Print a message on a line of its own. asv leaves its last line open."""
    log.flush()
    to_stderr(message)


def discovering_commands(project: Project) -> contextlib.AbstractContextManager[None]:
    """Have asv discover each command too, with the benchmarks that it has reported so far."""

    def discover(stock: Stock, *args: Any) -> list[Benchmark]:
        commands = project.catalog.commands
        reported = Index.read_or_empty(project.results).reported_by(commands)
        return [*stock(*args), *reported, *(describe_command(name, command) for name, command in commands.items())]

    return wrapped(Benchmarks, "_disc_benchmarks", discover)


class ExternalRun:
    """The external benchmarks of one commit, in one round."""

    def __init__(
        self,
        project: Project,
        rig: Rig,
        budget: Budget,
        measurer: CommitMeasurer,
        build: Build,
        env: Any,
        benchmarks: Any,
    ) -> None:
        self._rig = rig
        self._budget = budget
        self._measurer = measurer
        self._build = build
        self._benchmarks = benchmarks
        builds = Builds(project, env) if isinstance(env, LayeredEnvironment) else None
        self._suite = ExternalSuite(project, builds, project.git)
        self._suite.add(each for each in benchmarks.values() if not is_ours(each) and not command_of(each))
        self._outcomes: dict[Cell, Outcome] = {}
        if builds:
            env.exposed_variables = measurer.imported.variables_for(EXTERNAL)
        self.plain = PlainRun(
            self._suite, self._side(EXTERNAL), budget.timeout, partial(measurer.imported.usage_of, EXTERNAL)
        )

    def _side(self, user: str) -> Side:
        build = self._build
        variables = {**build.variables, **self._measurer.imported.variables_for(user)}
        return Side(build.commit or "", build.code or WORKING_TREE, self._rig, variables)

    def run_plain(self, stock: Stock, benchmark: Benchmark, spawner: Any, index: int, **kwargs: Any) -> Any:
        """Have asv run one cell of a plain benchmark."""
        cell = cells_of(benchmark)[index]
        with self.holding(cell):
            result = self.plain.run(stock, benchmark, spawner, index, **kwargs)
        (value,) = result.result
        if value is None:
            self._outcomes[cell] = without_figure(cell, Status.FAILED, last_words(result.stderr))
        elif isinstance(value, float) and math.isnan(value):
            self._outcomes[cell] = without_figure(cell, Status.SKIPPED, "the benchmark skips itself")
        return result

    def run_commands(self, results: Any, *, is_stored: bool) -> None:
        """Run each command that has a chosen benchmark, and add all that it reports to asv's results."""
        for name in dict.fromkeys(filter(None, map(command_of, self._benchmarks.values()))):
            with scratch_folder() as scratch:
                program = CommandSide(self._suite, self._side(name), scratch, notify)
                program.build(name)
                with self.holding(Cell.of_benchmark(name, ())):
                    result = program.run(name)
            for note in result.notes:
                log.warning(note)
            metrics = [each for each in self._suite.reported.values() if command_of(each) == name]
            if is_stored:
                add_to_index(self._suite.project.results, metrics)
            self._add_to_results(name, metrics, result, results)

    def _add_to_results(self, command: str, metrics: Sequence[Benchmark], result: CommandResult, results: Any) -> None:
        """A command that has never reported anything fails under its own name, which a later success withdraws."""
        whole = self._suite.benchmarks[command]
        if metrics and command in results.get_all_result_keys():
            results.add_result(whole, runner.BenchmarkResult([math.nan], [None], [None], 0, "", None))
        for benchmark in metrics or [whole]:
            outcomes = [result.outcome_of(cell) for cell in cells_of(benchmark)]
            self._outcomes |= {outcome.cell: outcome for outcome in outcomes}
            values = [None if each.status.is_finding else each.figures.get(VALUE.key, math.nan) for each in outcomes]
            nothing = [None] * len(values)
            results.add_result(
                benchmark, runner.BenchmarkResult(values, nothing, nothing, int(None in values), "", None)
            )
            log.info(benchmark["name"], reserve_space=True)
            runner.log_benchmark_result(results, benchmark)
        failures = [each for each in result.outcomes.values() if each.status.is_finding]
        for reason in [result.failure] if result.failure else [f"{each.cell}: {each.reason}" for each in failures]:
            log.error(reason)

    def record(self, results: Any) -> None:
        """Log each cell that has just run, after measuring it beside its anchor."""
        for name, benchmark in self._benchmarks.items():
            if not is_ours(benchmark) and not command_of(benchmark) and name in results.errcode:
                values = results.get_result_value(name, benchmark["params"])
                for index, cell in self._chosen_cells(benchmark):
                    if isinstance(values[index], int | float) and math.isfinite(values[index]):
                        self._outcomes[cell] = measured(cell, values[index])
        self._measurer.record_external(self._build, self._suite, self._outcomes.values())

    def record_unbuilt(self) -> None:
        cells = [
            cell for each in self._benchmarks.values() if not is_ours(each) for _, cell in self._chosen_cells(each)
        ]
        outcomes = [without_figure(cell, Status.FAILED, UNBUILT) for cell in cells]
        self._measurer.record_external(self._build, self._suite, outcomes)

    def _chosen_cells(self, benchmark: Benchmark) -> list[tuple[int, Cell]]:
        cells = cells_of(benchmark)
        indices = self._benchmarks.benchmark_selection.get(benchmark["name"])
        return [(index, cells[index]) for index in (range(len(cells)) if indices is None else indices)]

    @contextlib.contextmanager
    def holding(self, cell: Cell) -> Iterator[None]:
        """Hold the cell's locks, on a rig that is fit. Otherwise stop, as a failure would replace a stored figure."""
        locks = self._suite.locks(cell)
        try:
            with holding(locks, str(cell), self._budget.lock_wait, notify):
                self._measurer.runner.monitor.wait_until_fit(locks[-1])
                yield
        except (LockError, Unfit) as error:
            raise util.UserError(f"Stopping before {cell}: {error}.") from None
