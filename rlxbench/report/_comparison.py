"""A comparison for a terminal, for a pull request and as JSON."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from rlxbench.history._comparison import Comparison, Group, Judgement
from rlxbench.history._verdict import Verdict, relative
from rlxbench.report._markdown import escape, table
from rlxbench.report._numbers import figure, percent
from rlxbench.report._terminal import plain_table

MARKER = "<!-- rlxbench -->"
"""Ends a comment, so that a later run can find it."""

_MOST_BYTES = 60_000  # GitHub refuses a comment of over 65536 characters.
_UNFOLDED, _UNSURE_SHOWN, _MOST_NOTES, _LONGEST_TEXT = 15, 10, 20, 300
_CALLED = (Verdict.FAILED, Verdict.LOST, Verdict.WORSE, Verdict.BETTER)
_HEADLINES = {
    Verdict.FAILED: "Cells failed.",
    Verdict.LOST: "Cells were lost.",
    Verdict.WORSE: "Worse.",
    Verdict.BETTER: "Better.",
    Verdict.UNSURE: "No regression found, though some cells are unsure.",
    Verdict.SAME: "No change.",
}
_STYLES = {Verdict.BETTER: "bold green", **dict.fromkeys((Verdict.FAILED, Verdict.LOST, Verdict.WORSE), "bold red")}


def as_json(comparison: Comparison) -> dict[str, Any]:
    return {
        "base": comparison.base,
        "head": comparison.head,
        "cells": [_as_row(judgement) for judgement in comparison.judgements],
        "notes": list(comparison.notes),
    }


def show_comparison(console: Console, comparison: Comparison, *, everything: bool) -> None:
    groups = comparison.groups()
    unsure = [group for group in groups if group.lead.verdict is Verdict.UNSURE]
    shown = groups if everything else [g for g in groups if g.lead.verdict in _CALLED] + unsure[:_UNSURE_SHOWN]
    if shown:
        headings, rows = _rows(comparison, shown)
        styles = [_STYLES.get(group.lead.verdict, "") for group in shown]
        cells = [[Text(row[0], style), *map(Text, row[1:])] for row, style in zip(rows, styles, strict=True)]
        plain_table(console, headings, cells, right=("before", "after", "change", "pairs"))
    for note in comparison.notes:
        console.print(Text(note, "yellow"), soft_wrap=True)
    rest = "" if len(shown) == len(groups) else " --all lists every cell."
    verdict = Text(_headline(groups), "bold red" if comparison.fails else "bold")
    console.print(Text.assemble(verdict, f" {_summary(comparison, groups)}{rest}"), soft_wrap=True)


def as_comment(comparison: Comparison) -> str:
    """The verdict, the worst changes, and the rest folded and cut to fit."""
    groups = comparison.groups()
    headings, rows = _rows(comparison, groups)
    lines = table(headings, [[escape(_cut(text)) for text in row] for row in rows])
    count = min(sum(group.lead.verdict in _CALLED for group in groups), _UNFOLDED)
    blocks = [f"### rlxbench: {_headline(groups)}", escape(_summary(comparison, groups))]
    if count:
        blocks.append("\n".join(lines[: 2 + count]))
    blocks += [f"> {escape(_cut(note))}" for note in comparison.notes[:_MOST_NOTES]]
    if rest := lines[2 + count :]:
        room, kept = _MOST_BYTES - len("\n\n".join([*blocks, *lines[:2]]).encode()), []
        for line in rest:
            if (room := room - len(line.encode()) - 1) < 0:
                break
            kept.append(line)
        cut = [f"{len(rest) - len(kept)} more do not fit here. `--json` has them all."] * (len(kept) < len(rest))
        blocks += [f"<details><summary>{len(rest)} more</summary>", "\n".join(lines[:2] + kept), *cut, "</details>"]
    return "\n\n".join([*blocks, MARKER])


def joined_comments(reports: Mapping[str, str]) -> str:
    """Several rigs' comments as one, worst first, each cut to its share of the room."""
    heading = "### rlxbench: "
    order = [heading + words for words in _HEADLINES.values()]
    room, blocks = _MOST_BYTES // len(reports), []
    for rig, report in reports.items():
        text = report.strip().removesuffix(MARKER).strip()
        if not text.startswith(heading):
            text = f"{heading}The gate did not finish.\n\nThe log of its job on {escape(rig)} says why."
        if len(text.encode()) > room:
            text = text.partition("<details>")[0].encode()[: room - 100].decode(errors="ignore").rpartition("\n")[0]
            text += "\n\nThe rest does not fit here. The job's artifact has it."
        first = text.partition("\n")[0]
        blocks.append((order.index(first) if first in order else -1, text))
    return "\n\n".join([*(text for _, text in sorted(blocks)), MARKER])


def _headline(groups: Sequence[Group]) -> str:
    verdicts = {group.lead.verdict for group in groups}
    return next((words for verdict, words in _HEADLINES.items() if verdict in verdicts), "Nothing could be compared.")


def _summary(comparison: Comparison, groups: Sequence[Group]) -> str:
    counts: Counter[Verdict] = Counter()
    for group in groups:
        counts[group.lead.verdict] += group.cells
    listed = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
    rigs = ", ".join(dict.fromkeys(_cut(judgement.rig) for judgement in comparison.judgements))
    return f"From {comparison.base[:8]} to {comparison.head[:8]}" + (f", on {_cut(rigs)}: {listed}." if listed else ".")


def _rows(comparison: Comparison, groups: Sequence[Group]) -> tuple[list[str], list[list[str]]]:
    """Without the columns that would say nothing."""
    places = {(judgement.rig, judgement.asv_environment) for judgement in comparison.judgements}
    has_twins = len(places) > len({rig for rig, _ in places})
    rows = []
    for group in groups:
        lead, estimate = group.lead, group.lead.estimate
        rig = f"{lead.rig} {lead.asv_environment}" if has_twins else lead.rig
        rows.append(
            {
                "verdict": str(lead.verdict),
                "cell": f"{lead.line.subject} and {group.cells - 1} more" if group.cells > 1 else str(lead.line),
                "rig": rig if len(places) > 1 else "",
                "before": _figure(lead.base, lead.line.unit),
                "after": _figure(lead.head, lead.line.unit),
                "change": percent(relative(estimate.change)) if estimate else "",
                "95 % interval": " to ".join(map(percent, (estimate and estimate.interval) or ())),
                "pairs": str(lead.pairs or ""),
                "why": lead.reason or "",
            }
        )
    headings = [heading for heading in (rows[0] if rows else ()) if any(row[heading] for row in rows)]
    return headings, [[row[heading] for heading in headings] for row in rows]


def _as_row(judgement: Judgement) -> dict[str, Any]:
    return {
        "benchmark": judgement.line.benchmark,
        "params": judgement.line.params,
        "machine": judgement.rig,
        "verdict": judgement.verdict,
        "change": judgement.estimate and relative(judgement.estimate.change),
        "interval": judgement.estimate and judgement.estimate.interval,
        "base": judgement.base,
        "head": judgement.head,
        "unit": judgement.line.unit,
        "group": judgement.group,
        "reason": judgement.reason,
        "pairs": judgement.pairs,
    }


def _figure(value: float | None, unit: str) -> str:
    return "" if value is None else figure(value, unit, with_unit=True)


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
