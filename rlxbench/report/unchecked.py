"""The words with which every report marks a figure whose output nothing checked."""

from collections.abc import Iterable

from rlxbench.analysis.compare.comparison import some_of
from rlxbench.store.series_id import SeriesId

UNCHECKED = "unchecked"
PLAIN_ARE_UNCHECKED = f"Plain asv benchmarks and commands are {UNCHECKED}, as rlxbench does not see their outputs."


def marked(name: str, *, checked: bool) -> str:
    """Return the name of a cell or a finding, with a mark if it is unchecked."""
    return name if checked else f"{name} [{UNCHECKED}]"


def describe_unchecked(series_ids: Iterable[SeriesId]) -> list[str]:
    """Return a sentence that names the cells of those unchecked series, or none if all are plain benchmarks."""
    cells = [series_id.subject for series_id in series_ids if series_id.cell]
    if not cells:
        return []
    return [f"These are {UNCHECKED}, as their model has switched the check off: {some_of(cells)}."]
