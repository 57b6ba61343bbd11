"""The slowdowns and failures that the team has accepted, and which changes in a history they cover."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

from rlxbench.analysis.acknowledged_file import (
    FILE_NAME,
    AcceptedEntry,
    append_entry,
    read_entries,
    read_entries_at,
    replace_reasons,
)
from rlxbench.analysis.compare.acceptance import REMEASURED_FACTOR, covers_missing_figure, largest_covered
from rlxbench.analysis.history.findings import Finding
from rlxbench.analysis.history.survey import Change
from rlxbench.core.errors import UsageError
from rlxbench.project.git.repository import Repository
from rlxbench.stats.change_points.change_point import ChangeKind
from rlxbench.store.history.timeline import Timeline


@dataclass(frozen=True)
class _PlacedEntry:
    """An entry, with the places of its commits on the timeline."""

    entry: AcceptedEntry
    since: int
    until: int

    def covers(self, change: Change, all_changes: Sequence[Change]) -> bool:
        """Return whether the change is of a series that the entry lists, in its range, and not much larger."""
        if not self._fits(change):
            return False
        # Other pull requests may have been merged since this one's BASE. Its own change is the last of them.
        later = (each for each in all_changes if each.key == change.key and each.until > change.until)
        return bool(self.entry.commit) or not any(self._fits(each) and each.change > 0 for each in later)

    def _fits(self, change: Change) -> bool:
        if max(self.since, change.since) >= min(self.until, change.until):
            return False
        if change.kind is ChangeKind.FAILURE:
            return covers_missing_figure(self.entry, change.series_id, change.rig)
        most = 1 + largest_covered(self.entry, change.series_id, change.rig)
        return 1 + change.change <= (most if self.entry.commit else REMEASURED_FACTOR * most)


class Acknowledgements:
    """The entries of a project's acknowledged.toml, placed on the timeline of one history."""

    def __init__(self, folder: Path, timeline: Timeline, repository: Repository) -> None:
        self.path = folder / FILE_NAME
        self.notes: list[str] = []  # one sentence per entry that accepts nothing
        self._timeline = timeline
        self._repository = repository
        self._entries: list[_PlacedEntry] = []
        for entry in read_entries(self.path):
            if entry.commit:
                self._place(entry)
            else:
                self._place_of_pull_request(entry)

    def reason_for(self, all_changes: Sequence[Change], change: Change) -> str | None:
        """Return the reason for which one of a history's changes was accepted, or None if it was not."""
        return next((placed.entry.reason for placed in self._entries if placed.covers(change, all_changes)), None)

    def add(self, finding: Finding, reason: str) -> None:
        """Write an entry that accepts every series of the finding."""
        sizes: dict[str, float] = {}
        for member in finding.members:
            key = member.change.key
            sizes[key] = max(member.change.change, sizes.get(key, 0.0))
        is_failure = finding.lead.kind is ChangeKind.FAILURE
        entry = AcceptedEntry(
            after=self._timeline.commits[finding.since],
            commit=self._timeline.commits[finding.until],
            reason=reason,
            date=date.today(),
            changes={} if is_failure else {key: round(float(sizes[key]), 3) for key in sorted(sizes)},
            failures=tuple(sorted(sizes)) if is_failure else (),
        )
        append_entry(self.path, entry)

    def replace_reason(self, finding: Finding, reason: str) -> None:
        """Give another reason to the entries that accept the finding."""
        changes = [member.change for member in finding.members]
        covering = [each.entry for each in self._entries if any(each.covers(change, changes) for change in changes)]
        replace_reasons(self.path, covering, reason)

    def _place(self, entry: AcceptedEntry) -> None:
        """Keep the entry with its range. If one of its commits is not in this history, write a note instead."""
        places = []
        for commit in filter(None, (entry.after, entry.commit)):
            place = self._find(commit)
            if place is None:
                self.notes.append(
                    f"In {FILE_NAME}, the entry for {entry.commit[:8]} accepts nothing, "
                    f"as {commit[:8]} is not in this history. After a rebase, run `rlxbench ack` again."
                )
                return
            places.append(place)
        until = places[-1]
        since = places[0] if entry.after else until - 1
        self._entries.append(_PlacedEntry(entry, since, until))

    def _place_of_pull_request(self, entry: AcceptedEntry) -> None:
        """Keep the entry with the range from its BASE to the commit that brought it, however it was merged."""
        newest = len(self._timeline.commits) - 1
        until = next((place for place, entries in self._versions_of_file if entry in entries), newest)
        since = self._find(entry.after)
        self._entries.append(_PlacedEntry(entry, until - 1 if since is None else since, until))

    @cached_property
    def _versions_of_file(self) -> list[tuple[int, list[AcceptedEntry]]]:
        """The place of each commit that changed the file, oldest first, with the entries that it then had."""
        path = self._repository.path_from_top(self.path)
        if path is None or not self._timeline.is_gits:
            return []
        listing = ("rev-list", "--first-parent", "--reverse", self._timeline.commits[-1], "--", f":(top,literal){path}")
        versions = []
        for commit in self._repository.ask(*listing).split():
            with contextlib.suppress(UsageError):
                versions.append((self._timeline.places[commit], read_entries_at(self._repository, commit, path)))
        return versions

    def _find(self, prefix: str) -> int | None:
        """Return the place on the timeline of the commit whose hash starts so."""
        for commit, place in self._timeline.places.items():
            if commit.startswith(prefix.lower()):
                return place
        return None
