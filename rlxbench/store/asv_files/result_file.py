"""asv's result files, of any project. No other module knows how they are laid out.

Formats 1 and 2 are read, and format 2 is written.
A file has a row for each benchmark. The row holds one value for each combination of the benchmark's parameter values.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

from asv.results import get_filename
from asv.util import truncate_float_list
from asv_runner.statistics import compute_stats

from rlxbench.core.cell import Status
from rlxbench.store.asv_files.json_files import Damaged, load_object

Params = tuple[str, ...]
"""One value of each of a benchmark's parameters, as asv stores it."""

_FORMAT = 2
_STATISTIC = "stats_"  # the start of a column's name
_COLUMNS = (
    "result", "params", "version", "started_at", "duration", "stats_ci_99_a", "stats_ci_99_b", "stats_q_25",
    "stats_q_75", "stats_number", "stats_repeat", "samples", "profile",
)  # fmt: skip
# These limits only keep a damaged file from exhausting memory or overflowing a date.
_MOST_CELLS = 1_000_000  # of one benchmark
_LATEST_DATE = 1e13  # in milliseconds: the year 2286


class CellSeries(NamedTuple):
    """One series of one of our cells, whatever its suite is called."""

    pattern: str
    series_key: str
    params: Params


@dataclass(frozen=True)
class Entry:
    """What a row holds for a cell that was not skipped."""

    value: Any  # None if the cell failed
    columns: Mapping[str, Any] = field(default_factory=dict)  # its statistics and samples, by the column's name
    cause = None

    @classmethod
    def with_statistics(cls, value: float, statistics: Mapping[str, Any]) -> Self:
        return cls(value, {_STATISTIC + name: number for name, number in statistics.items()})

    @property
    def status(self) -> Status:
        return Status.FAILED if self.value is None else Status.OK

    @property
    def is_a_number(self) -> bool:
        return isinstance(self.value, int | float) and not is_skip(self.value)

    @property
    def statistics(self) -> dict[str, Any]:
        """By asv's name for each, such as "q_25"."""
        return {name.removeprefix(_STATISTIC): item for name, item in self.columns.items() if name != "samples"}

    @property
    def samples(self) -> list[float] | None:
        return self.columns.get("samples")


@dataclass(frozen=True)
class Row:
    """A benchmark's cells, in the order of the product of its axes. A value is None for a failure, NaN for a skip."""

    axes: tuple[tuple[str, ...], ...]
    version: str | None
    values: Sequence[Any]
    columns: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # those with an item for each cell
    facts: Mapping[str, Any] = field(default_factory=dict)  # the other columns, such as `duration`
    cause = None

    @property
    def started(self) -> float:
        """When the benchmark last started, in seconds, or 0 if that was not stored."""
        return _seconds(self.facts.get("started_at"))

    @property
    def status(self) -> Status:
        """The best status of any of its cells."""
        statuses = {entry.status for entry in self.entries().values()}
        return next((status for status in (Status.OK, Status.FAILED) if status in statuses), Status.SKIPPED)

    def values_by_params(self) -> dict[Params, Any]:
        return dict(zip(product(*self.axes), self.values, strict=False))

    def entries(self) -> dict[Params, Entry]:
        """Return the cells that were not skipped."""
        entries = {}
        for index, (params, value) in enumerate(zip(product(*self.axes), self.values, strict=False)):
            if not is_skip(value):
                items = {name: column[index] for name, column in self.columns.items() if index < len(column)}
                entries[params] = Entry(value, {name: item for name, item in items.items() if item is not None})
        return entries

    def axis_values_with_figures(self) -> set[tuple[int, str]]:
        """Return the number of an axis and a value on it, wherever some cell has a figure."""
        cells = zip(product(*self.axes), self.values, strict=False)
        measured = [params for params, value in cells if value is not None and not is_skip(value)]
        return {(number, value) for number, values in enumerate(zip(*measured, strict=True)) for value in set(values)}

    def interval_ends(self) -> tuple[Sequence[Any], Sequence[Any]]:
        """Return the low and the high end of each cell's 99 % interval. An end that was not stored is None."""
        lows = self.columns.get("stats_ci_99_a", ())
        highs = self.columns.get("stats_ci_99_b", ())
        if len(lows) == len(highs) == len(self.values):
            return lows, highs
        unknown = [None] * len(self.values)
        return unknown, unknown

    def with_entries(self, entries: Mapping[Params, Entry], axes: Iterable[Iterable[str]] | None = None) -> Self:
        """Return the row with those entries alone. Without `axes`, it keeps only the parameter values that they use."""
        if axes is None:
            axes = [sorted(set(values)) for values in zip(*entries, strict=True)]
        kept_axes = tuple(tuple(axis) for axis in axes)
        skipped = Entry(math.nan)
        cells = [entries.get(params, skipped) for params in product(*kept_axes)]
        names = sorted({name for entry in entries.values() for name in entry.columns})
        columns = {name: [cell.columns.get(name) for cell in cells] for name in names}
        return replace(self, axes=kept_axes, values=[cell.value for cell in cells], columns=columns)

    def started_at(self, seconds: float) -> Self:
        return replace(self, facts={**self.facts, "started_at": round(1000 * seconds)})


@dataclass(frozen=True)
class Run:
    """One commit, as one rig measured it."""

    commit: str
    date: float  # the commit's, in seconds
    measured: float  # when its last benchmark started; 0 if that was not stored
    facts: Mapping[str, str]  # what asv was told of the machine and the packages
    carried_from: str | None = None  # the commit with the same tree whose results and log stand for this one's

    @property
    def logged_commit(self) -> str:
        """The commit whose log describes this run."""
        return self.carried_from or self.commit


@dataclass(frozen=True)
class ResultFile:
    """The results of one commit, on one rig, in one of asv's environments."""

    rig: str
    asv_environment: str
    commit: str
    date: float  # the commit's, in seconds
    facts: Mapping[str, Any]  # of the machine and the packages
    rows: Mapping[str, Row] = field(default_factory=dict)  # by benchmark
    unreadable: Mapping[str, Any] = field(default_factory=dict)  # rows that make no sense, kept as they were
    other_keys: Mapping[str, Any] = field(default_factory=dict)
    is_writable: bool = True  # Writing a file of format 1 again would lose some of what it holds.
    carried_from: str | None = None  # It is not written to the file.
    # Nor are these, which come from the log. A row has one version, while its cells may be from several releases.
    series_versions: Mapping[CellSeries, int] = field(default_factory=dict)  # those above 1

    @classmethod
    def empty(
        cls, machine: Mapping[str, Any], asv_environment: str, commit: str, date: float, variables: Mapping[str, str]
    ) -> Self:
        """Return a file without rows. `machine` has asv's facts about the rig, with its name."""
        found = re.search(r"-py(\d+\.\d+)", asv_environment)
        python = found[1] if found else ""
        facts = {**machine, "python": python}
        return cls(machine["machine"], asv_environment, commit, date, facts, other_keys={"env_vars": dict(variables)})

    @property
    def name(self) -> str:
        """The name that asv gives the file."""
        return Path(get_filename(self.rig, self.commit, self.asv_environment)).name

    @property
    def variables(self) -> Mapping[str, Any]:
        """The environment variables that asv's matrix set for the run."""
        return _mapping(self.other_keys, "env_vars")

    @property
    def run(self) -> Run:
        # The memory that a machine reports differs from one boot to the next.
        facts = {key: str(value) for key, value in self.facts.items() if key not in ("machine", "ram")}
        measured = max((row.started for row in self.rows.values()), default=0.0)
        return Run(self.commit, self.date, measured, facts, self.carried_from)


def is_skip(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def sample_statistics(samples: Sequence[float], calls_per_sample: int = 1) -> dict[str, Any]:
    """Return the median's interval, the quartiles and the count, as asv would compute and round them."""
    _, statistics = compute_stats(samples, calls_per_sample)
    return {name: truncate_float_list(value) for name, value in statistics.items() if math.isfinite(value)}


def read_result_file(path: Path) -> ResultFile:
    """Raises `Damaged`."""
    return decode(load_object(path), path)


def decode(data: Mapping[str, Any], path: Path) -> ResultFile:
    """Decode the JSON of a result file. Its path names the rig and environment if it does not. Raises `Damaged`."""
    if data.get("version") not in (1, 2):
        raise Damaged("it is in neither format 1 nor format 2 of asv's results")
    commit = data.get("commit_hash")
    if not isinstance(commit, str) or not re.fullmatch(r"[0-9a-fA-F]{4,64}", commit):
        raise Damaged("it names no commit")
    if not isinstance(data.get("results"), dict):
        raise Damaged("it holds no results")
    rows = {}
    unreadable = {}
    for name, columns in _columns_of_format_1(data) if data["version"] == 1 else _columns_of_format_2(data):
        try:
            rows[name] = _decode_row(columns)
        except (TypeError, ValueError, AttributeError):
            unreadable[name] = data["results"][name]
    facts = _mapping(data, "params")
    return ResultFile(
        rig=str(facts.get("machine", path.parent.name)),
        asv_environment=str(data.get("env_name") or path.stem.partition("-")[2]),
        commit=commit.lower(),
        date=_seconds(data.get("date")),
        facts=facts,
        rows=rows,
        unreadable=unreadable,
        other_keys={key: value for key, value in data.items() if key != "results"},
        is_writable=data["version"] == _FORMAT,
    )


def encode(file: ResultFile) -> bytes:
    """Return the file in format 2, with the bare NaN that asv writes."""
    rows = {name: _encode_row(row) for name, row in file.rows.items()}
    # The columns keep their places, because unreadable rows are written as they were.
    names = [*file.other_keys.get("result_columns", ()), *_COLUMNS, *(name for row in rows.values() for name in row)]
    columns = list(dict.fromkeys(names))
    results = {name: _without_trailing_nulls([row.get(column) for column in columns]) for name, row in rows.items()}
    data = {
        "python": file.facts.get("python", ""),
        "requirements": {},
        "env_vars": {},
        "durations": {},
        **file.other_keys,
        "version": _FORMAT,
        "commit_hash": file.commit,
        "env_name": file.asv_environment,
        "date": round(1000 * file.date),
        "params": file.facts,
        "result_columns": columns,
        "results": {**file.unreadable, **results},
    }
    return json.dumps(data).encode()


def for_drawing(file: ResultFile) -> ResultFile:
    """Return the file with only what `asv publish` can draw. A list or an object where it expects none crashes it."""
    rows = {name: row for name, row in file.rows.items() if _has_only_numbers(row)}
    variables = _flattened(file.variables)
    return replace(file, facts=_flattened(file.facts), rows=rows, unreadable={}, other_keys={"env_vars": variables})


def _has_only_numbers(row: Row) -> bool:
    columns = [row.values, *(column for name, column in row.columns.items() if name != "samples")]
    return all(set(map(type, column)) <= {int, float, bool, type(None)} for column in columns)


def _flattened(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {key: json.dumps(value) if isinstance(value, list | dict) else value for key, value in facts.items()}


def _columns_of_format_2(data: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    names = data.get("result_columns")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise Damaged("it does not name its columns")
    for benchmark, row in data["results"].items():
        # asv trims a row's trailing nulls.
        yield benchmark, dict(zip(names, row, strict=False)) if isinstance(row, list) else None


def _columns_of_format_1(data: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    versions = _mapping(data, "benchmark_version")
    starts = _mapping(data, "started_at")
    for benchmark, row in data["results"].items():
        stored = row if isinstance(row, dict) else {"result": row}
        intervals = [_interval_of_format_1(statistics) for statistics in _as_list(stored.get("stats"))]
        columns = {
            "result": None if stored.get("result") is None else _as_list(stored["result"]),
            "params": stored.get("params"),
            "version": versions.get(benchmark),
            "started_at": starts.get(benchmark),
            "stats_ci_99_a": [low for low, _ in intervals],
            "stats_ci_99_b": [high for _, high in intervals],
        }
        yield benchmark, columns


def _interval_of_format_1(statistics: Any) -> Sequence[Any]:
    interval = statistics.get("ci_99") if isinstance(statistics, dict) else None
    return interval if isinstance(interval, list) and len(interval) == 2 else (None, None)


def _decode_row(stored: dict[str, Any]) -> Row:
    axes = tuple([tuple(map(str, axis)) for axis in stored.pop("params", None) or ()])
    count = math.prod(map(len, axes))
    if count > _MOST_CELLS:
        raise ValueError("too many cells")
    values = stored.pop("result", None)
    if values is None:  # This is how asv stores a benchmark whose cells all failed.
        values = [None] * count
    if not isinstance(values, list) or len(values) > count:
        raise ValueError("the values do not fit the axes")
    version = stored.pop("version", None)
    columns = {}
    facts = {}
    for name, value in stored.items():
        if (name == "samples" or name.startswith(_STATISTIC)) and isinstance(value, list):
            columns[name] = value
        elif value is not None:
            facts[name] = value
    return Row(axes, None if version is None else str(version), values, columns, facts)


def _encode_row(row: Row) -> dict[str, Any]:
    return {**row.facts, **row.columns, "result": row.values, "params": row.axes, "version": row.version}


def _without_trailing_nulls(items: list[Any]) -> list[Any]:
    while items and items[-1] is None:
        items.pop()
    return items


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _mapping(data: Mapping[str, Any], key: str) -> dict[str, Any]:
    return data[key] if isinstance(data.get(key), dict) else {}


def _seconds(milliseconds: Any) -> float:
    return milliseconds / 1000 if isinstance(milliseconds, int | float) and 0 < milliseconds < _LATEST_DATE else 0.0
