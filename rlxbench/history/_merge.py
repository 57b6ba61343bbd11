"""Merging a run into a stored asv result file (format 2), cell by cell, so that no value is lost."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

from rlxbench._cell import Status

Params = tuple[str, ...]
Row = dict[str, Any]


def merge_results(
    stored: Mapping[str, Any] | None,
    new: Mapping[str, Any],
    ran: Mapping[str, Mapping[Params, Status] | None],
) -> dict[str, Any]:
    """`stored`, updated with the benchmarks of `new` that `ran`.

    `ran` gives the status of each cell that was tried, or None for a benchmark that is not one of
    ours, whose new row simply wins.
    """
    rows = _rows(stored) if stored else {}
    for name, row in _rows(new).items():
        if name in ran:
            statuses = ran[name]
            rows[name] = row if statuses is None else _merge_row(rows.get(name), row, statuses)
    columns = new["result_columns"]
    return {**new, "results": {name: _trimmed([row.get(c) for c in columns]) for name, row in rows.items()}}


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not math.isnan(value)


def _merge_row(stored: Row | None, new: Row, statuses: Mapping[Params, Status]) -> Row:
    if stored and (stored.get("version") != new.get("version") or len(stored["params"]) != len(new["params"])):
        # A row holds one version. Skipping every cell of an old commit must not wipe its old figures.
        if Status.OK not in statuses.values():
            return stored
        stored = None
    old_cells, new_cells = _cells(stored) if stored else {}, _cells(new)
    old_axes = stored["params"] if stored else new["params"]
    axes = [list(dict.fromkeys(a + b)) for a, b in zip(new["params"], old_axes, strict=True)]

    def merged(params: Params) -> Row:
        old, status = old_cells.get(params, {"result": math.nan}), statuses.get(params)
        # A skip or a failure says nothing against an earlier figure. A wrong result withdraws it.
        silent = status in (Status.SKIPPED, Status.FAILED) and is_number(old.get("result"))
        return old if status is None or silent else new_cells[params]

    cells = [merged(params) for params in product(*axes)]
    row = {key: value for key, value in new.items() if not _is_per_cell(key)} | {"params": axes}
    for key in {key for cell in cells for key, value in cell.items() if value is not None}:
        row[key] = [cell.get(key) for cell in cells]
    return row


def _rows(data: Mapping[str, Any]) -> dict[str, Row]:
    """asv trims a row's trailing nulls."""
    return {name: dict(zip(data["result_columns"], row, strict=False)) for name, row in data["results"].items()}


def _cells(row: Row) -> dict[Params, Row]:
    columns = {key: values for key, values in row.items() if _is_per_cell(key) and values is not None}
    return {
        params: {key: values[index] for key, values in columns.items() if index < len(values)}
        for index, params in enumerate(product(*row["params"]))
    }


def _is_per_cell(column: str) -> bool:
    return column in ("result", "samples") or column.startswith("stats_")


def _trimmed(row: list[Any]) -> list[Any]:
    while row and row[-1] is None:
        row.pop()
    return row
