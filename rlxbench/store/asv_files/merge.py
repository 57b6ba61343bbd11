"""Merging the rows of asv's result files cell by cell, so that no figure is lost."""

import json
from collections.abc import Mapping
from dataclasses import replace

from rlxbench.store.asv_files.index import Index
from rlxbench.store.asv_files.names import name_if_ours
from rlxbench.store.asv_files.result_file import ResultFile, Row
from rlxbench.store.log.rule import that_counts


def merge_files(one: ResultFile, other: ResultFile) -> ResultFile:
    """Return two copies of a commit's results as one. The facts about the machine are those of `other`."""
    rows = dict(one.rows)
    for name, row in other.rows.items():
        _add(rows, name, row)
    unreadable = {**one.unreadable, **other.unreadable}
    return replace(other, rows=rows, unreadable=unreadable, other_keys={**one.other_keys, **other.other_keys})


def with_current_names(file: ResultFile, index: Index) -> ResultFile:
    """Return the file with each of our rows under the name that its series has today."""
    rows: dict[str, Row] = {}
    for name, row in file.rows.items():
        ours = name_if_ours(name, row)
        _add(rows, index.current_name(ours) if ours else name, row)
    return replace(file, rows=rows)


def compacted(file: ResultFile) -> ResultFile:
    """Return the file with only the axis values that our rows use, and without those of our rows that are empty."""
    rows = {}
    for name, row in file.rows.items():
        if not name_if_ours(name, row):
            rows[name] = row
        elif entries := row.entries():
            rows[name] = row.with_entries(entries)
    return replace(file, rows=rows)


def hold_the_same(one: ResultFile, other: ResultFile) -> bool:
    """Return whether two files have the same cells, however they lay them out."""
    return _contents(compacted(one).rows) == _contents(compacted(other).rows)


def _add(rows: dict[str, Row], name: str, row: Row) -> None:
    rows[name] = _merge_rows(name, rows[name], row) if name in rows else row


def _merge_rows(name: str, one: Row, other: Row) -> Row:
    # The last key only makes every rig decide a tie in the same way.
    older, newer = sorted((one, other), key=lambda row: (row.started, _contents({name: row})))
    if older.version != newer.version or len(older.axes) != len(newer.axes):
        return _row_of_version_that_counts(name, older, newer)
    entries = older.entries()
    for params, entry in newer.entries().items():
        entries[params] = that_counts([entries[params], entry]) if params in entries else entry
    axes = [dict.fromkeys(new + old) for new, old in zip(newer.axes, older.axes, strict=True)]
    return newer.with_entries(entries, axes)


def _row_of_version_that_counts(name: str, older: Row, newer: Row) -> Row:
    """Choose between the rows of two versions of a benchmark, since a row holds only one."""
    in_order = [older, newer]
    if not name_if_ours(name, newer):
        # The log may lack a plain benchmark's older figures, so not one of them gives way to a failure.
        figures = {params for params, entry in older.entries().items() if entry.is_a_number}
        if any(params in figures for params, entry in newer.entries().items() if not entry.is_a_number):
            return older
    elif all(str(row.version).isdecimal() for row in in_order):
        # A rig with an older checkout must not hide a pattern's later version.
        in_order.sort(key=lambda row: int(str(row.version)))
    return that_counts(in_order)


def _contents(rows: Mapping[str, Row]) -> str:
    """Return the rows' versions and entries as text, which can be compared even where a statistic is NaN."""
    contents = {}
    for name, row in rows.items():
        entries = {str(params): [entry.value, entry.columns] for params, entry in row.entries().items()}
        contents[name] = [row.version, entries]
    return json.dumps(contents, sort_keys=True)
