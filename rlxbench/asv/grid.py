"""Translating between asv's selection of benchmarks and our cells."""

from ast import literal_eval
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any

from rlxbench.core.cell import Cell
from rlxbench.core.series import VALUE
from rlxbench.measure.subjects import listed
from rlxbench.project.suites import MARK
from rlxbench.store.asv_files.index import Benchmark, command_of, is_ours


def series_key(benchmark: Benchmark) -> str:
    return benchmark[MARK]["series"] if is_ours(benchmark) else VALUE.key


def cells_of(benchmark: Benchmark) -> list[Cell]:
    """Return the cell to run for each of asv's indices into a benchmark. That of a command is the whole program."""
    if is_ours(benchmark):
        return _cells(benchmark[MARK]["pattern"], tuple(map(tuple, benchmark["params"])))
    command = command_of(benchmark)
    return [Cell.of_benchmark(command, ()) if command else cell for cell in listed.cells_of(benchmark)]


@cache
def _cells(pattern: str, axes: tuple[tuple[str, ...], ...]) -> list[Cell]:
    values = [[literal_eval(value) for value in axis] for axis in axes]
    return [Cell.on_axes(pattern, params) for params in product(*values)]


def selected_cells(benchmarks: Any) -> list[Cell]:
    """Return the cells that asv's `Benchmarks` selects in any series."""
    return list({cell: None for name in benchmarks for cell in _selected(benchmarks, name).values()})


def narrowed(benchmarks: Any, keep: Callable[[Cell], bool]) -> Any:
    """Return asv's `Benchmarks` with only the cells to keep."""
    kept = {name: [index for index, cell in _selected(benchmarks, name).items() if keep(cell)] for name in benchmarks}
    remaining = benchmarks.filter_out({name for name, indices in kept.items() if not indices})
    remaining.benchmark_selection.update({name: kept[name] for name in remaining if remaining[name]["params"]})
    return remaining


def _selected(benchmarks: Any, name: str) -> dict[int, Cell]:
    cells = cells_of(benchmarks[name])
    indices = benchmarks.benchmark_selection.get(name)
    return {index: cells[index] for index in (range(len(cells)) if indices is None else indices)}
