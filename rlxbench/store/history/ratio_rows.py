"""The ratios of plain asv benchmarks and commands to their anchors, as rows for a history to read.

Only the log holds them. They are no benchmarks of asv's, so the project's result files and index stay as it knows them.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from rlxbench.core.measurement import Measurement
from rlxbench.core.series import RELATIVE
from rlxbench.store.asv_files.names import RATIO_SUFFIX
from rlxbench.store.asv_files.result_file import Entry, Params, ResultFile, Row
from rlxbench.store.log.rule import counting_by_cell


def with_ratio_rows(file: ResultFile, log: Iterable[Measurement]) -> ResultFile:
    """Return the file with a row of ratios beside each such benchmark that still has the figures behind them."""
    ratios: dict[str, dict[Params, Entry]] = defaultdict(dict)
    entries_by_row: dict[str, dict[Params, Entry]] = {}
    for cell, measurement in counting_by_cell(log).items():
        row = file.rows.get(cell.pattern)
        if row and measurement.has_ratio and row.version == measurement.version:
            if cell.pattern not in entries_by_row:
                entries_by_row[cell.pattern] = row.entries()
            entry = entries_by_row[cell.pattern].get(cell.stored_params)
            if entry and entry.is_a_number:
                ratios[cell.pattern][cell.stored_params] = Entry(measurement.figures[RELATIVE.key])
    rows = {
        name + RATIO_SUFFIX: Row((), file.rows[name].version, ()).with_entries(entries)
        for name, entries in ratios.items()
    }
    return replace(file, rows={**file.rows, **rows})
