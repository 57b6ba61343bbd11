"""Reading figures from lines of text, by a command's regular expressions."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

from rlxbench.core.command import method_for
from rlxbench.core.terminal import printable
from rlxbench.measure.subjects.command.reports import Metric, Report, Unreadable
from rlxbench.project.text import read_lines_in_batches

_SEPARATORS = ", '_"  # between the thousands of a number
_WITH_THOUSANDS = re.compile(rf"[+-]?[1-9]\d{{0,2}}([{_SEPARATORS}]\d{{3}})+(\.\d*)?")
_THOUSANDS_BEFORE = re.compile(rf"(?<![\w.])[1-9]\d{{0,2}}[{_SEPARATORS}]$")
_THREE_DIGITS = re.compile(r"\d{3}(?!\d)")


def read_lines(expressions: Mapping[str, str], heading: str, path: Path) -> Iterator[Report]:
    """Yield a report for each line that fits a unit's expression. Raises `Unreadable`."""
    compiled: dict[str | None, re.Pattern[str]] = {None: re.compile(_standard(heading))} if heading else {}
    compiled |= {unit: re.compile(_standard(expression)) for unit, expression in expressions.items()}
    prefix = ""
    for batch in read_lines_in_batches(path):
        lines = printable(_standard("\n".join(batch))).split("\n")
        matches = [
            (number, unit, match)
            for unit, expression in compiled.items()
            for number, match in enumerate(map(expression.search, lines))
            if match
        ]
        for _, unit, match in sorted(matches, key=lambda found: found[0]):
            name = (match["name"] or "").strip()
            if unit is None:
                prefix = f"{name}: "
            else:
                yield Report(Metric(method_for(unit), unit), prefix + name, _number_in(match))


def _standard(text: str) -> str:
    """Return the text with one form of each character. The micro sign and the Greek mu look the same."""
    return unicodedata.normalize("NFKC", text)


def _number_in(match: re.Match[str]) -> float:
    text = (match["value"] or "").strip()
    if _lacks_its_thousands(match):
        raise Unreadable(
            f"{text!r} may be only the end of a number, in the line {match.string!r}. "
            "Have the regular expression take the whole number, or match the column before it"
        )
    try:
        return float(re.sub(f"[{_SEPARATORS}]", "", text) if _WITH_THOUSANDS.fullmatch(text) else text)
    except ValueError:
        raise Unreadable(f"{text!r} is no number, in the line {match.string!r}") from None


def _lacks_its_thousands(match: re.Match[str]) -> bool:
    """Return whether the value follows digits that may belong to it, and that the expression passes over."""
    line = match.string
    start = match.start("value")
    before = _THOUSANDS_BEFORE.search(line[:start]) if start > 0 and _THREE_DIGITS.match(line, start) else None
    without = match.re.search(f"{line[: before.start()]}x {line[start:]}") if before else None
    return without is not None and without.groups() == match.groups()
