"""What an entry of acknowledged.toml covers, and applying a pull request's own entries to its comparison."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from rlxbench.analysis.acknowledged_file import FILE_NAME, AcceptedEntry, read_entries, read_entries_at
from rlxbench.analysis.compare.comparison import Comparison, Judgement
from rlxbench.core.errors import UsageError
from rlxbench.core.series import ALL, COUNTED, Series
from rlxbench.core.verdict import Verdict, relative_change
from rlxbench.project.git.repository import Repository
from rlxbench.store.series_id import SeriesId

# A change is never measured twice alike, so an entry covers a little more. These were chosen by hand.
_RELATIVE_SLACK = 0.1  # of the accepted change,
_ABSOLUTE_SLACK = 0.02  # plus 2 percentage points
_NOISY_SERIES_FACTOR = 1.5  # A p95 or a mean may be this many times what was accepted for its cell.
REMEASURED_FACTOR = 1.1
"""A pull request's figure may be this many times what was accepted, as other runs measure it again."""
_MOST_FACTOR = 1.25  # It may be this many times if its interval still allows the accepted change.


def largest_covered(entry: AcceptedEntry, series_id: SeriesId, rig: str) -> float:
    """Return the largest relative change in the series that the entry covers. It is negative if there is none."""
    own = [entry.changes[key] for key in _keys_for(entry.changes, rig, series_id, [series_id.series])]
    of_times = []
    if series_id.cell and series_id.series not in COUNTED:  # A cell's times move together.
        times = [series for series in ALL if series not in COUNTED]
        of_times = [entry.changes[key] for key in _keys_for(entry.changes, rig, series_id, times)]
    if not (own or of_times):
        return -math.inf
    if series_id.is_swayed_by_outliers:
        return _NOISY_SERIES_FACTOR * (1 + max([*own, *of_times])) - 1
    return max(own or of_times) * (1 + _RELATIVE_SLACK) + _ABSOLUTE_SLACK


def covers_missing_figure(entry: AcceptedEntry, series_id: SeriesId, rig: str) -> bool:
    return bool(_keys_for([*entry.failures, *entry.gaps], rig, series_id, ALL))


def _keys_for(keys: Iterable[str], rig: str, series_id: SeriesId, series: Iterable[Series | None]) -> list[str]:
    """Return the keys that name those series of the cell: its own rig's if there are any, or else those of others.

    Other rigs count so that a rig which measures those commits later is covered too.
    """
    if cell := series_id.cell:
        # The method's name holds the series and the pattern. The suite's module and class may have been renamed.
        endings = tuple(f".{each.prefix}_{cell.pattern}{series_id.arguments}" for each in series if each)
    else:
        endings = (series_id.key_on(""),)
    on_any_rig = [key for key in keys if key.endswith(endings)]
    return [key for key in on_any_rig if key.startswith(f"{rig}: ")] or on_any_rig


def entries_of_change(repository: Repository, project: Path, base: str, head: str) -> list[AcceptedEntry]:
    """Return the entries by which HEAD accepts its own changes. Once BASE has an entry too, it accepts no more."""
    path = repository.path_from_top(project / FILE_NAME)
    if path is None:  # The benchmarks have a repository of their own, so only its BASE ties an entry to a change.
        entries = read_entries(project / FILE_NAME)
        return [entry for entry in entries if not entry.commit and base.startswith(entry.after.lower())]
    if repository.file_at(base, path) == repository.file_at(head, path):
        return []
    at_head = read_entries_at(repository, head, path)
    try:
        at_base = read_entries_at(repository, base, path)
    except UsageError:  # HEAD mends the file, and nothing tells which of its entries are new.
        return []
    return [entry for entry in at_head if not entry.commit and entry not in at_base]


def with_acceptances(comparison: Comparison, entries: Sequence[AcceptedEntry]) -> Comparison:
    """Return the comparison with the reason beside each finding and gap that one of the entries covers."""

    def reason_for(judgement: Judgement) -> str | None:
        return next((entry.reason for entry in entries if _covers(entry, judgement)), None)

    reasons = {key: entry.reason for entry in entries for key in entry.gaps}
    return replace(
        comparison,
        judgements=[replace(each, accepted=reason_for(each)) for each in comparison.judgements],
        gaps=[replace(gap, accepted=reasons.get(gap.key)) for gap in comparison.gaps],
    )


def _covers(entry: AcceptedEntry, judgement: Judgement) -> bool:
    if judgement.verdict in (Verdict.FAILED, Verdict.LOST, Verdict.INCOMPARABLE) or judgement.is_refused:
        return covers_missing_figure(entry, judgement.series_id, judgement.rig)
    estimate = judgement.estimate
    if judgement.verdict is not Verdict.WORSE or estimate is None:
        return False
    most = 1 + largest_covered(entry, judgement.series_id, judgement.rig)
    return 1 + relative_change(estimate.low) <= most and 1 + relative_change(estimate.change) <= _MOST_FACTOR * most
