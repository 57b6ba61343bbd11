"""Sheets and notes as GitHub's Markdown."""

import re
from collections.abc import Collection, Iterable, Sequence

from rlxbench.core.secrets import without_secrets
from rlxbench.report.sheets import Note, Sheet, SheetEntry

# An underscore between two letters or digits is no markup, so snake_case needs no escape.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$!]|(?<![^\W_])_|_(?![^\W_])")
_ESCAPED_CHARACTER = re.compile(r"\\([\\`*\[\]<>|~&$!_])")
# GitHub makes links and images of these even after a backslash. An invisible character in the middle stops that.
_START_OF_LINK = re.compile(
    r"""
    @(?=\S)              # @name, and an email address
    | \#(?=\w)           # an issue, as #1
    | gh(?=-\d)          # an issue, as GH-1
    | :(?=//)            # a URL
    | www(?=\.)          # a URL with no scheme
    | :(?=[\w+-]+:)      # an emoji, as :name:
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Control characters, those that reorder the text around them, and lone surrogates, which UTF-8 cannot encode.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SHORTEST_FENCE = 3  # backticks, as CommonMark requires


def as_markdown(sheets: Iterable[Sheet], notes: Iterable[Note]) -> str:
    """Return each sheet under a heading, followed by a list of the notes."""
    blocks = []
    for sheet in sheets:
        rows = [
            [*map(escape, labels), *(_entry_text(row.get(column)) for column in sheet.columns)]
            for labels, row in sheet.rows.items()
        ]
        lines = table([*sheet.labels, *sheet.columns], rows, right=sheet.columns)
        blocks += [f"### {escape(sheet.title)}", "\n".join(lines)]
    blocks.append("\n".join(f"- **{note.status}** {escape(note.cells)}: {escape(note.reason)}" for note in notes))
    return "\n\n".join(filter(None, blocks))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()) -> list[str]:
    """Return the lines of a table. The headings are escaped here, and the rows must be Markdown already."""
    rule = ["--:" if heading in right else "---" for heading in headings]
    return [f"| {' | '.join(line)} |" for line in (list(map(escape, headings)), rule, *rows)]


def escape(text: str) -> str:
    """Return Markdown that shows the text as it is, on one line, with no secret, mention, link or control character."""
    one_line = _replace_control_characters(" ".join(without_secrets(text).split()))
    unlinked = _START_OF_LINK.sub("\\g<0>\N{WORD JOINER}", one_line)
    return _MARKUP.sub(r"\\\g<0>", unlinked)


def unescape(markdown: str) -> str:
    """Return the text from which `escape` made the Markdown."""
    return _ESCAPED_CHARACTER.sub(r"\1", markdown).replace("\N{WORD JOINER}", "")


def code_block(command: str) -> str:
    """Return a block of code that shows the command on one line, whatever backticks or control characters it holds."""
    one_line = _replace_control_characters(" ".join(without_secrets(command).splitlines()))
    # Bots find their comments by searching the source for an HTML comment, which a command must not imitate.
    one_line = one_line.replace("<!--", "<!\N{WORD JOINER}--")
    longest_run = max(map(len, re.findall("`+", one_line)), default=0)
    fence = "`" * max(_SHORTEST_FENCE, longest_run + 1)
    return f"{fence}sh\n{one_line}\n{fence}"


def _replace_control_characters(text: str) -> str:
    return _CONTROL_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", text)


def _entry_text(entry: SheetEntry | None) -> str:
    if entry is None:
        return "-"
    text = f"**{escape(entry.text)}**" if entry.is_best or entry.is_finding else escape(entry.text)
    return f"{text} ({escape(entry.detail)})" if entry.detail else text
