"""An explanation for a terminal, as Markdown and as JSON."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from rlxbench.analysis.compare.comparison import some_of
from rlxbench.core.cell import AXES, Cell
from rlxbench.core.explanation import Explanation, OpRow
from rlxbench.core.op_profile import Site
from rlxbench.report.checks import marked
from rlxbench.report.markdown import escape, table
from rlxbench.report.numbers import counted, describe_change, duration, shorten, significant
from rlxbench.report.terminal import plain_table
from rlxbench.report.work import describe_work
from rlxbench.store.series_id import SeriesId

# These were chosen by hand, to keep a report short. `--all` and `--json` have every row, whole.
MOST_ROWS = 10
TOP_ROWS = 5
"""How many rows are shown where an explanation only follows another report."""
LONGEST_NAME = 60  # characters
_LONGEST_DETAIL = 80  # on each line


def as_json(explanation: Explanation) -> dict[str, Any]:
    """Return one item of `cells` in `rlxbench explain --json`."""
    return {
        "pattern": explanation.cell.pattern,
        "params": _params(explanation.cell),
        "base": explanation.base,
        "head": explanation.head,
        "unexplained": explanation.unexplained,
        "pairs": explanation.pairs,
        "work_changed": explanation.work_changed,
        "checked": explanation.checked,
        "reason": explanation.reason,
        "notes": list(explanation.notes),
        "ops": [_json_row(row) for row in explanation.rows],
    }


def _params(cell: Cell) -> dict[str, str]:
    if cell.params is None:
        return {axis: getattr(cell, axis) for axis in AXES}
    return SeriesId.of(cell.pattern, cell.params, {}).params


def _json_row(row: OpRow) -> dict[str, Any]:
    base, head = row.times
    return {
        "name": row.name,
        "where": where(row.site),
        "base": base,
        "head": head,
        "base_calls": row.base.calls,
        "head_calls": row.head.calls,
        "change": row.change,
        "detail": row.detail or None,
        "code": row.site.code or None,
        "clock": "device" if row.is_on_device else "host",
        "base_host": row.base.host,
        "head_host": row.head.host,
        "base_device": row.base.device,
        "head_device": row.head.device,
    }


def where(site: Site) -> str:
    """Return the module and the source line, as far as they are known."""
    return " at ".join(filter(None, (site.module, site.source)))


def show_explanation(console: Console, explanation: Explanation, most: int | None) -> None:
    """Print the measured change, a table of up to `most` rows, and what the rows leave unexplained."""
    console.print(Text(_headline(explanation), "bold"), soft_wrap=True)
    shown = _rows_to_show(explanation.rows, most)
    if shown:
        headings, rows = _number_columns(shown)
        styled = [
            [Text(added, "red" if row.added > 0 else "green"), *map(Text, others), _description(row)]
            for row, (added, *others) in zip(shown, rows, strict=True)
        ]
        console.print()
        plain_table(console, [*headings, "op"], styled, right=headings)
    for sentence in _closing_sentences(explanation, len(shown)):
        console.print(sentence, soft_wrap=True)


def markdown_blocks(explanation: Explanation, most: int | None) -> Iterator[str]:
    """Yield the same as blocks of Markdown."""
    yield escape(shorten(_headline(explanation)))
    shown = _rows_to_show(explanation.rows, most)
    if shown:
        headings, rows = _number_columns(shown)
        texts = [
            [added, _name_and_change(row), where(row.site), *others, "; ".join(_details(row))]
            for row, (added, *others) in zip(shown, rows, strict=True)
        ]
        escaped = [[escape(shorten(text)) for text in row] for row in texts]
        yield "\n".join(table([headings[0], "op", "where", *headings[1:], "detail"], escaped))
    for sentence in _closing_sentences(explanation, len(shown)):
        yield escape(shorten(sentence))


def as_page_data(explanation: Explanation) -> dict[str, Any]:
    """Return the same as texts for the dashboard."""
    shown = _rows_to_show(explanation.rows, MOST_ROWS)
    headings, numbers = _number_columns(shown) if shown else ([], [])
    return {
        "headline": _headline(explanation),
        "headings": headings,
        "rows": [
            {"name": _name_and_change(row), "where": where(row.site), "details": _details(row), "numbers": texts}
            for row, texts in zip(shown, numbers, strict=True)
        ],
        "sentences": list(_closing_sentences(explanation, len(shown))),
    }


def describe_those_not_timed(explanations: Sequence[Explanation]) -> Iterator[str]:
    """Yield a sentence for each reason why cells have not even a wall time."""
    cells_by_reason = defaultdict(list)
    for explanation in explanations:
        if explanation.base is None:
            cells_by_reason[explanation.reason].append(str(explanation.cell))
    for reason, cells in cells_by_reason.items():
        yield f"There is no explanation of {some_of(cells)}: {reason}."


def describe_cause(explanation: Explanation) -> str | None:
    """Return a phrase for the op that added most time, or for why that is not known, or None if none did."""
    if explanation.reason:
        return f"not explained: {shorten(explanation.reason)}"
    if not explanation.rows or explanation.rows[0].added <= 0:
        return None
    row = explanation.rows[0]
    place = f" in {where(row.site)}" if where(row.site) else ""
    return f"{signed(row.added)} from {_name_and_change(row)}{place}"


def signed(seconds: float) -> str:
    return f"{'-' if seconds < 0 else '+'}{duration(abs(seconds))}"


def count_of_calls(calls: float) -> str:
    """Return calls per call of the cell, which are a fraction for an op that runs only now and then."""
    return f"{calls:.0f}" if calls == round(calls) else significant(calls, 2)


def _headline(explanation: Explanation) -> str:
    cell = marked(str(explanation.cell), checked=explanation.checked)
    if explanation.base is None or explanation.head is None:
        return f"{cell}:"
    base = explanation.base
    head = explanation.head
    # A digest sees no Python, and must not gainsay a row.
    has_only_speeds = all(row.change.is_of_speed for row in explanation.rows)
    work = describe_work(explanation.work_changed) if explanation.work_changed or has_only_speeds else ""
    change = f"{duration(base)} → {duration(head)}, {describe_change(head / base - 1)}"
    return f"{cell}: {change}, and {work}." if work else f"{cell}: {change}."


def _rows_to_show(rows: Sequence[OpRow], most: int | None) -> Sequence[OpRow]:
    """Return the rows that moved most, in their order. An op that is gone may be half of the story."""
    if most is None or len(rows) <= most:
        return rows
    largest = [rows[0], *sorted(rows[1:], key=lambda row: -abs(row.added))][:most]
    return [row for row in rows if row in largest]


def _number_columns(rows: Sequence[OpRow]) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the texts. A column that would be empty is left out."""
    texts = [_numbers(row) for row in rows]
    headings = [heading for heading in texts[0] if any(row[heading] for row in texts)]
    return headings, [[row[heading] for heading in headings] for row in texts]


def _numbers(row: OpRow) -> Mapping[str, str]:
    calls = list(dict.fromkeys(map(count_of_calls, (row.base.calls, row.head.calls))))
    return {
        "added": signed(row.added),
        "calls": "" if calls == ["0"] else " → ".join(calls),
        "host": _both_times(row.base.host, row.head.host),
        "device": _both_times(row.base.device, row.head.device),
    }


def _name_and_change(row: OpRow) -> str:
    return f"{shorten(row.name, LONGEST_NAME)} ({row.change})"


def _both_times(base: float, head: float) -> str:
    return " → ".join(duration(seconds) if seconds else "0" for seconds in (base, head)) if base or head else ""


def _details(row: OpRow) -> list[str]:
    """Return a few short lines: the row's code, how it changed, and whether it now waits."""
    old, arrow, new = row.detail.partition(" → ")
    change = [f"was {old}", f"now {new}"] if arrow and len(row.detail) > _LONGEST_DETAIL else [row.detail]
    lines = [row.site.code, *change, "it waits for the device" if row.has_new_wait else ""]
    return [shorten(line, _LONGEST_DETAIL) for line in lines if line]


def _description(row: OpRow) -> Text:
    place = f"\n{where(row.site)}" if where(row.site) else ""
    return Text.assemble((_name_and_change(row), "bold"), place, *((f"\n{line}", "dim") for line in _details(row)))


def _closing_sentences(explanation: Explanation, shown: int) -> Iterator[str]:
    rows = explanation.rows
    if explanation.reason:
        yield f"There is no explanation: {explanation.reason}."
    elif (unexplained := explanation.unexplained) is not None and not rows:
        yield f"No op changed by more than the noise, so the measured {signed(unexplained)} is unexplained."
    elif unexplained is not None:
        subject = "The rows" if shown == len(rows) else f"These and {counted(len(rows) - shown, 'smaller row')}"
        total = sum(row.added for row in rows)
        yield f"{subject} add up to {signed(total)}, which leaves {signed(unexplained)} of the change unexplained."
    if any(row.has_new_wait for row in rows):
        yield "After a wait, the device is idle until the host catches up. No row holds that time."
    yield from explanation.notes
