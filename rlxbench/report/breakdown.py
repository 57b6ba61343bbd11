"""Where a cell's time goes, for a terminal, as Markdown and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from rlxbench.analysis.explain.breakdown import Breakdown, BreakdownRow
from rlxbench.analysis.explain.op_difference import LEAST_SHARE_OF_TIME
from rlxbench.report.checks import marked
from rlxbench.report.explanation import LONGEST_NAME, count_of_calls, where
from rlxbench.report.markdown import escape, table
from rlxbench.report.numbers import counted, duration, shorten
from rlxbench.report.terminal import plain_table

_MOST_ROWS = 15  # Chosen by hand, to fit a window. `--json` has every row.
_NUMBER_COLUMNS = ("share", "calls", "host", "device")


def json_rows(breakdown: Breakdown) -> list[dict[str, Any]]:
    """Return the `ops` of a row of `rlxbench run --explain --json`."""
    return [
        {
            "name": row.name,
            "where": where(row.site),
            "code": row.site.code or None,
            "calls": row.cost.calls,
            "host": row.cost.host,
            "device": row.cost.device,
        }
        for row in breakdown.rows
    ]


def show_breakdown(console: Console, breakdown: Breakdown) -> None:
    """Print the cell's time, its costliest ops, and the totals."""
    console.print(Text(_headline(breakdown), "bold"), soft_wrap=True)
    if breakdown.rows:
        headings, rows = _as_table(breakdown)
        styled = [[*map(Text, others), Text(code, "dim")] for *others, code in rows]
        plain_table(console, headings, styled, right=_NUMBER_COLUMNS)
    for sentence in _closing_sentences(breakdown):
        console.print(sentence, soft_wrap=True)


def as_markdown(breakdown: Breakdown) -> str:
    blocks = [f"### {escape(_headline(breakdown))}"]
    if breakdown.rows:
        headings, rows = _as_table(breakdown)
        blocks.append("\n".join(table(headings, [list(map(escape, row)) for row in rows], right=_NUMBER_COLUMNS)))
    return "\n\n".join([*blocks, *map(escape, _closing_sentences(breakdown))])


def _headline(breakdown: Breakdown) -> str:
    outcome = breakdown.outcome
    cell = marked(str(outcome.cell), checked=outcome.checked)
    return f"{cell}: where a call's {duration(outcome.main_figure)} go"


def _rows_to_show(breakdown: Breakdown) -> Sequence[BreakdownRow]:
    floor = LEAST_SHARE_OF_TIME * breakdown.outcome.main_figure
    worth_showing = sum(max(row.cost.host, row.cost.device) >= floor for row in breakdown.rows)
    return breakdown.rows[: min(max(worth_showing, 1), _MOST_ROWS)]


def _as_table(breakdown: Breakdown) -> tuple[list[str], list[list[str]]]:
    seconds = breakdown.outcome.main_figure
    texts = [
        {
            "share": f"{100 * max(row.cost.host, row.cost.device) / seconds:.0f} %",
            "op": shorten(row.name, LONGEST_NAME),
            "calls": count_of_calls(row.cost.calls) if row.cost.calls else "",
            "host": duration(row.cost.host) if row.cost.host else "",
            "device": duration(row.cost.device) if row.cost.device else "",
            "where": where(row.site),
            "code": shorten(row.site.code, LONGEST_NAME),
        }
        for row in _rows_to_show(breakdown)
    ]
    headings = [heading for heading in texts[0] if heading == "code" or any(row[heading] for row in texts)]
    return headings, [[row[heading] for heading in headings] for row in texts]


def _closing_sentences(breakdown: Breakdown) -> Iterator[str]:
    rest = breakdown.rows[len(_rows_to_show(breakdown)) :]
    if rest:
        yield f"That leaves {counted(len(rest), 'smaller row')}, with {_totals(rest)}."
    if breakdown.rows:
        yield f"All the rows have {_totals(breakdown.rows)}."
    yield from breakdown.notes


def _totals(rows: Sequence[BreakdownRow]) -> str:
    host = f"{duration(sum(row.cost.host for row in rows))} on the host"
    device = sum(row.cost.device for row in rows)
    return f"{host} and {duration(device)} on the device" if device else host
