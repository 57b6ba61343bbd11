"""Reviewing a history: its findings, and what is missing from it, for a report to show."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from rlxbench.analysis.compare.definitions import Fate, benchmark_files
from rlxbench.analysis.history import absences
from rlxbench.analysis.history.acknowledgements import Acknowledgements
from rlxbench.analysis.history.blamed_changes import blamed_changes
from rlxbench.analysis.history.changed_outputs import ChangedOutput, find_changed_outputs
from rlxbench.analysis.history.findings import Finding, FindingState, find_findings
from rlxbench.analysis.history.settled import Settlements
from rlxbench.analysis.history.survey import Survey, survey
from rlxbench.core.measurement import NOT_REPORTED
from rlxbench.project.git.repository import Repository
from rlxbench.store.history.timeline import Timeline
from rlxbench.store.log.explanations import StoredExplanation, read_explanations


@dataclass(frozen=True)
class Review:
    """The findings of a history, and what is absent from it."""

    survey: Survey
    findings: Sequence[Finding]
    acknowledgements: Acknowledgements
    settlements: Settlements
    vanished: Sequence[absences.VanishedSeries]
    quiet: Sequence[absences.QuietRig]
    hidden: Sequence[absences.HiddenRuns]
    subjects: Mapping[str, str]  # of the commits at which findings and series end
    explanations: Mapping[str, StoredExplanation]  # by a finding's id
    changed_outputs: Sequence[ChangedOutput]

    @property
    def notes(self) -> list[str]:
        return [*self.survey.notes, *absences.describe_never_measured(self.survey), *self.acknowledgements.notes]

    @property
    def fails(self) -> bool:
        """Whether `regressions` exits with status 1."""
        return any(finding.state is FindingState.OPEN for finding in self.findings)


def review(
    results: Path, repository: Repository, project: Path, rig: str | None = None, branch: str = "HEAD"
) -> Review:
    """Review the branch's results, on one rig or on all, with the acknowledgements in the `project` folder."""
    found = survey(results, repository, rig, branch)
    acknowledgements = Acknowledgements(project, found.timeline, repository)
    settlements = Settlements(results, (history.rig for history in found.histories))
    vanished = list(_vanished_series(found, repository, project))
    failures = [each.failure for each in vanished if each.failure]
    changes = [*blamed_changes(found, settlements), *failures]
    quiet = list(absences.find_quiet_rigs(found, time.time()))
    reason_for = partial(acknowledgements.reason_for, changes)
    findings = find_findings(changes, found.timeline, reason_for, absences.find_last_places(found, quiet))
    ends = {found.timeline.commits[finding.until] for finding in findings}
    ends.update(each.ended_by for each in vanished if each.ended_by)
    return Review(
        found,
        findings,
        acknowledgements,
        settlements,
        vanished,
        quiet,
        list(absences.find_hidden_runs(found)),
        repository.subject_lines(sorted(ends)) if found.timeline.is_gits else {},
        _explanations_of(findings, results, found.timeline),
        list(find_changed_outputs(found)),
    )


def _vanished_series(found: Survey, repository: Repository, project: Path) -> Iterator[absences.VanishedSeries]:
    """Yield the series that no longer have figures.

    A command does not say why it has stopped reporting a benchmark, so the files tell whether that was deleted.
    """
    files_since = cache(lambda commit: benchmark_files(repository, commit, found.timeline.commits[-1], project))
    for vanished in absences.find_vanished_series(found):
        files = files_since(vanished.commit) if vanished.reason == NOT_REPORTED and found.timeline.is_gits else None
        is_deleted = files and files.fate_of(vanished.series_id) is not Fate.KEPT
        yield replace(vanished, failure=None, reason="it was deleted from the benchmarks") if is_deleted else vanished


def _explanations_of(findings: Sequence[Finding], results: Path, timeline: Timeline) -> dict[str, StoredExplanation]:
    """Return the last stored explanation of one of each finding's cells, across commits that enclose the finding.

    Other rigs' runs may have narrowed a finding since its own rig explained it.
    """
    by_rig = {rig: list(read_explanations(results / rig)) for rig in {rig for each in findings for rig in each.rigs}}
    places = timeline.places
    explanations = {}
    for finding in (finding for finding in findings if finding.lead.change > 0 and not finding.lead.environment):
        fitting = [
            stored
            for change, cell in finding.slowed_cells()
            for stored in by_rig[change.rig]
            if stored.explanation.cell == cell and stored.since in places and stored.until in places
            if places[stored.since] <= finding.since and finding.until <= places[stored.until]
        ]
        if fitting:
            explanations[finding.id] = max(fitting, key=lambda each: (not each.explanation.reason, each.time))
    return explanations
