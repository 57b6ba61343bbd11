"""A comparison as a pull request's comment, and several rigs' comments joined into one."""

import itertools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from rlxbench.analysis.compare.comparison import Comparison
from rlxbench.report.commands import settling_commands
from rlxbench.report.comparison import (
    HEADLINES,
    as_table,
    check_notes,
    headline,
    how_to_accept,
    notable_groups,
    notes_on,
    summary,
)
from rlxbench.report.explanation import TOP_ROWS, markdown_blocks
from rlxbench.report.markdown import code_block, escape, table, unescape
from rlxbench.report.numbers import shorten

MARKER = "<!-- rlxbench -->"
"""Ends a comment, so that a later run can find it."""

_RUN_STAMP = re.compile(rf"<!-- rlxbench run (\d+) -->\s*{MARKER}\s*\Z")
_HEADING = "### rlxbench: "
_MAX_BYTES = 60_000  # GitHub refuses a comment of over 65536 characters. The rest is a margin for the closing lines.
_TOO_LONG = "\n\nThe rest does not fit here. The job's artifact has it."
# These three were chosen by hand, to keep what is not folded away short enough to read.
_MAX_UNFOLDED_ROWS = 15
_MAX_NOTES = 20
_LONGEST_NOTE = 600  # characters

# The kinds of line that `as_comment` writes. `_rebuild` turns any other line into plain text.
_FOLD_START = re.compile(r"<details><summary>\d{1,9} more</summary>")
_FOLD_END = "</details>"
_FENCE = re.compile(r"(`{3,})sh")
_TABLE_ROW = re.compile(r"\| (.*) \|")
_LINE_PREFIXES = ("> ", "- ")


def as_comment(comparison: Comparison) -> str:
    """Return the verdict, the worst changes with their causes, and the other rows, folded and cut to fit."""
    notable = notable_groups(comparison)[:_MAX_UNFOLDED_ROWS]
    others = [group for group in comparison.groups if group not in notable]
    headings, rows = as_table(comparison, [*notable, *others])
    heading_line, rule, *row_lines = table(headings, [[escape(shorten(text)) for text in row] for row in rows])
    table_head = [heading_line, rule]

    blocks = [_HEADING + headline(comparison), escape(summary(comparison))]
    if notable:
        blocks.append("\n".join([*table_head, *row_lines[: len(notable)]]))
    for explanation in comparison.explanations:
        blocks += markdown_blocks(explanation, TOP_ROWS)
    # The last note counts the cells by their check, and is kept however many come before it.
    for note in dict.fromkeys([*notes_on(comparison)[:_MAX_NOTES], *check_notes(comparison)[-1:]]):
        blocks.append(f"> {escape(shorten(note, _LONGEST_NOTE))}")
    for rig, command in settling_commands(comparison)[:_MAX_NOTES]:
        blocks.append(f"To settle it, on {escape(shorten(rig))}:\n{code_block(command)}")
    if how := how_to_accept(comparison):
        blocks.append(f"{escape(how[0])}\n{code_block(how[1])}")
    blocks.append("\n".join(f"- {escape(shorten(fact))}" for fact in _facts(comparison)))
    if comparison.command:
        blocks.append(f"To reproduce it:\n{code_block(shlex.join(comparison.command))}")
    if others and (notable or comparison.suspects):
        room = _MAX_BYTES - len("\n\n".join([*blocks, *table_head]).encode())
        blocks += _folded_table(table_head, row_lines[len(notable) :], room)
    return "\n\n".join([*blocks, MARKER])


def _facts(comparison: Comparison) -> Iterator[str]:
    """Yield a line for each commit and for each rig's hardware."""
    for side, commit in (("Base", comparison.base), ("Head", comparison.head)):
        yield f"{side}: {commit[:8]} {comparison.subjects.get(commit, '')}"
    for rig, names in list(comparison.hardware.items())[:_MAX_NOTES]:
        if names:
            yield f"Hardware of {rig}: {'; '.join(names)}"


def _folded_table(table_head: Sequence[str], rows: Sequence[str], room: int) -> Iterator[str]:
    """Yield the blocks of a folded table, with as many rows as fit in `room` bytes."""
    kept = _first_that_fit(rows, room)
    yield f"<details><summary>{len(rows)} more</summary>"
    yield "\n".join([*table_head, *kept])
    if len(kept) < len(rows):
        yield f"{len(rows) - len(kept)} more do not fit here. The option --json lists them all."
    yield _FOLD_END


def joined_comments(reports: Mapping[str, str], run_id: int | None = None) -> str:
    """Return the rigs' comments as one, with the worst first, and each cut to its share of the room.

    The reports and the rigs' names may come from a fork's code, so none of their markup is passed on as it is.
    `run_id` is that of the workflow run that made the reports. The comment records it, unseen, for `run_id_in`.
    """
    room = _MAX_BYTES // len(reports)
    texts = [_fit(_rebuild(rig, report), room) for rig, report in reports.items()]
    blocks = sorted(texts, key=lambda text: (_rank(text), text))
    if run_id is not None:
        blocks.append(f"<!-- rlxbench run {run_id} -->")
    return "\n\n".join([*blocks, MARKER])


def run_id_in(comment: str) -> int | None:
    """Return the id of the workflow run that a joined comment reports on, or None if it records none."""
    stamp = _RUN_STAMP.search(comment)
    return int(stamp[1]) if stamp else None


def _rebuild(rig: str, report: str) -> list[str]:
    """Return a report in pieces that are written anew, so that its only markup is the kind that `as_comment` writes.

    A piece is a line, a whole code block or the whole folded part. The report can therefore be cut after any piece.
    """
    first_line, *other_lines = report.strip().removesuffix(MARKER).strip().splitlines() or [""]
    if not first_line.startswith(_HEADING):
        advice = f"There is no report from {escape(shorten(rig))}. Its job is still waiting, or its log says why."
        return [f"{_HEADING}The gate did not finish.", "", advice]

    pieces = [_HEADING + _escape_again(first_line.removeprefix(_HEADING))]
    lines = iter(other_lines)
    for line in lines:
        if _FOLD_START.fullmatch(line):
            folded = [_rebuild_line(inner) for inner in _lines_before(_FOLD_END, lines)]
            # Up to the next empty line, Markdown takes what follows a tag for HTML, in which nothing is escaped.
            pieces.append("\n\n".join([line, "\n".join(folded).strip(), _FOLD_END]) + "\n")
        elif fence := _FENCE.fullmatch(line):
            pieces.append(code_block("\n".join(_lines_before(fence[1], lines))))
        else:
            pieces.append(_rebuild_line(line))
    return pieces


def _lines_before(closing_line: str, lines: Iterator[str]) -> list[str]:
    """Consume the lines up to and including the closing one, and return those before it."""
    return list(itertools.takewhile(lambda line: line != closing_line, lines))


def _rebuild_line(line: str) -> str:
    """Return a row of a table, a note, an item of a list or a line of text, with all of its text escaped."""
    if row := _TABLE_ROW.fullmatch(line):
        return f"| {' | '.join(map(_escape_again, row[1].split(' | ')))} |"
    for prefix in _LINE_PREFIXES:
        if line.startswith(prefix):
            return prefix + _escape_again(line.removeprefix(prefix))
    return _escape_again(line)


def _escape_again(markdown: str) -> str:
    """Return escaped text unchanged, and any other Markdown escaped."""
    return escape(unescape(markdown))


def _fit(pieces: Sequence[str], room: int) -> str:
    """Return as many of a report's first pieces as fit in `room` bytes, with a notice if any are left out."""
    whole = "\n".join(pieces).strip()
    if len(whole.encode()) <= room:
        return whole
    return "\n".join(_first_that_fit(pieces, room - len(_TOO_LONG.encode()))).strip() + _TOO_LONG


def _first_that_fit(lines: Sequence[str], room: int) -> Sequence[str]:
    """Return as many of the first lines as fit in `room` bytes."""
    ends = itertools.accumulate(len(f"{line}\n".encode()) for line in lines)
    return lines[: sum(end <= room for end in ends)]


def _rank(text: str) -> int:
    """Return the place of a comment's headline, from worst to best. A gate that did not finish comes first."""
    words = text.partition("\n")[0].removeprefix(_HEADING)
    return HEADLINES.index(words) if words in HEADLINES else -1
