"""Finding the plain asv benchmarks and the commands that the gate is asked to measure."""

import contextlib
import difflib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rlxbench.analysis.comparison import some_of
from rlxbench.core.cell import Cell
from rlxbench.core.errors import UsageError
from rlxbench.measure.external.pairs import ExternalPairs
from rlxbench.measure.external.suite import ExternalSuite, cells_of
from rlxbench.measure.process import WorkerError, unlimited
from rlxbench.measure.side import Side
from rlxbench.project.benchmark_files import check_syntax, may_have_plain_benchmarks
from rlxbench.project.selection import Selection, is_named
from rlxbench.store.index import Benchmark, command_of
from rlxbench.workflows.gate.setup import GateSetup


class ChosenExternal(NamedTuple):
    suite: ExternalSuite | None
    cells: Sequence[Cell]
    left_out: Sequence[str]
    notes: Sequence[str]


def choose_external(setup: GateSetup, sides: Sequence[Side], notify: Callable[[str], None]) -> ChosenExternal:
    """Return the external cells that the user's selection has, or raise `UsageError` if there is nothing to measure."""
    selection = setup.selection
    if selection is None:
        return ChosenExternal(None, [], [], [])
    project = setup.project
    suite = ExternalSuite(project, setup.builds, setup.git)
    left_out = []
    if may_have_plain_benchmarks(project.benchmarks):
        check_syntax(project.benchmarks)
        with contextlib.closing(ExternalPairs(suite, sides, setup.profile.budget, notify, unlimited)) as pairs:
            try:
                suite.add(pairs.discover())
            except WorkerError as error:
                left_out.append(f"Neither commit can import the plain asv benchmarks: {error}.")
                if selection.names or not (setup.cells or suite.commands):
                    raise UsageError(left_out[0]) from None

    known = list(suite.benchmarks.values())
    # A metric that only the gate has seen is in no index, so its name stands for its command.
    names = [next((each for each in suite.commands if name.startswith(f"{each}.")), name) for name in selection.names]
    _require_known(names, known)
    selection = Selection(names, selection.expressions)
    cells = {
        _whole_command(benchmark) or cell: None
        for benchmark in known
        for cell in cells_of(benchmark)
        if selection.matches(cell.pattern, cell.stored_params)
    }
    tracked = {command_of(benchmark) for benchmark in known if benchmark["params"]}
    unknown = [name for name in suite.commands if name not in tracked and Cell.of_benchmark(name, ()) not in cells]
    notes = []
    if selection.expressions and unknown:
        notes.append(f"--bench knows only the benchmarks of commands that have been tracked. Name {some_of(unknown)}.")
    if not (cells or setup.cells):
        raise UsageError(" ".join([str(selection.nothing_matches()), *notes]))
    return ChosenExternal(suite, list(cells), left_out, notes)


def _whole_command(benchmark: Benchmark) -> Cell | None:
    """Return the cell of the command that reports the benchmark. A program is run whole, and all of it is judged."""
    command = command_of(benchmark)
    return Cell.of_benchmark(command, ()) if command else None


def _require_known(names: Sequence[str], benchmarks: Sequence[Benchmark]) -> None:
    for name in names:
        if not any(is_named(benchmark["name"], name) for benchmark in benchmarks):
            choices = [part for benchmark in benchmarks for part in (benchmark["name"], *benchmark["name"].split("."))]
            hint = "".join(f" Did you mean {nearest!r}?" for nearest in difflib.get_close_matches(name, choices, n=1))
            raise UsageError(f"{name!r} is no commit, pattern, benchmark or command of this project.{hint}")
