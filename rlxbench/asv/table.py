"""Printing a comparison in the form of asv's own table, which users and their scripts know."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from asv.console import log
from asv.util import human_value
from asv_runner.console import color_print
from asv_runner.statistics import get_err
from tabulate import tabulate

from rlxbench.core.series import RELATIVE
from rlxbench.core.terminal import printable
from rlxbench.core.units import is_rate
from rlxbench.report.numbers import significant
from rlxbench.store.asv_files.result_file import Entry


class RowKind(Enum):
    """How a row of asv's table differs between the two commits, which decides its mark and its section."""

    BETTER = auto()
    FIXED = auto()
    SAME = auto()
    UNSURE = auto()
    WORSE = auto()
    LOST = auto()  # It had a figure and is now skipped.
    FAILED = auto()
    INCOMPARABLE = auto()

    @property
    def is_better(self) -> bool:
        return self in (RowKind.BETTER, RowKind.FIXED)

    @property
    def is_worse(self) -> bool:
        return self in (RowKind.WORSE, RowKind.LOST, RowKind.FAILED)


_MARKS = {
    RowKind.BETTER: "-",
    RowKind.FIXED: "*",
    RowKind.WORSE: "+",
    RowKind.LOST: "+",
    RowKind.FAILED: "!",
    RowKind.INCOMPARABLE: "x",
}
_SPLIT = {
    "Benchmarks that have improved:": (RowKind.BETTER, RowKind.FIXED),
    "Benchmarks that have stayed the same:": (RowKind.SAME, RowKind.UNSURE),
    "Benchmarks that have got worse:": (RowKind.WORSE, RowKind.LOST, RowKind.FAILED),
    "Benchmarks that are not comparable:": (RowKind.INCOMPARABLE,),
}
_UNSPLIT = {"All benchmarks:": tuple(RowKind)}
_KEPT_BY_ONLY_CHANGED = (RowKind.BETTER, RowKind.WORSE, RowKind.LOST, RowKind.FAILED)


@dataclass(frozen=True)
class TableRow:
    name: str
    unit: str | None
    before: Entry
    after: Entry
    kind: RowKind
    change: float | None  # as our reports give it, which an anchor ratio or a settlement may have measured

    @property
    def ratio(self) -> float | None:
        if self.change is not None and self.change > -1:
            return 1 / (1 + self.change) if is_rate(self.unit) else 1 + self.change
        if self.before.is_a_number and self.after.is_a_number and self.before.value:
            return self.after.value / self.before.value
        return None


def print_tables(rows: Sequence[TableRow], commits: Sequence[str], options: Mapping[str, Any]) -> None:
    """Print the rows, honouring asv's options `split`, `only_changed`, `sort` and `commit_names`."""
    if options.get("only_changed"):
        rows = [row for row in rows if row.kind in _KEPT_BY_ONLY_CHANGED]
    if options.get("sort") == "ratio":
        rows = sorted(rows, key=lambda row: math.inf if row.ratio is None else row.ratio, reverse=True)
    names = options.get("commit_names") or {}
    before, after = (
        f"[{commit[:8]}] <{names[commit]}>" if names.get(commit) else f"[{commit[:8]}] " for commit in commits
    )
    headings = ["Change", f"Before {before}", f"After {after}", "Ratio", "Benchmark (Parameter)"]
    log.flush()
    for title, kinds in (_SPLIT if options["split"] else _UNSPLIT).items():
        lines = [_columns(row) for row in rows if row.kind in kinds]
        if lines:
            if not options.get("only_changed"):
                color_print(f"\n{title}\n")
            print(printable(tabulate(lines, headers=headings, tablefmt="github")))


def _columns(row: TableRow) -> list[str]:
    ratio = "n/a" if row.ratio is None else f"{row.ratio:.2f}"
    if row.kind is RowKind.UNSURE:
        ratio = f"~{ratio}"
    after = "skipped" if row.kind is RowKind.LOST else _figure(row.after, row.unit)
    return [_MARKS.get(row.kind, " "), _figure(row.before, row.unit), after, ratio, row.name]


def _figure(entry: Entry, unit: str | None) -> str:
    has_quartiles = {"q_25", "q_75"} <= entry.statistics.keys()
    spread = get_err(entry.value, entry.statistics) if has_quartiles else None
    if unit and is_rate(unit) and entry.is_a_number and math.isfinite(entry.value):  # asv would leave the unit out.
        plus_minus = "" if spread is None else f"±{significant(spread, 2)}"
        return significant(entry.value) + plus_minus + "".join(unit.split())
    if unit == RELATIVE.unit and entry.is_a_number and math.isfinite(entry.value):  # asv would print every digit.
        return significant(entry.value)
    return human_value(entry.value, unit, err=spread).strip()
