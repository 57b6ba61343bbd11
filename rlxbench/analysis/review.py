"""All that is known of a history, for a report to show."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlxbench.analysis import absences
from rlxbench.analysis.acknowledgements import Acknowledgements
from rlxbench.analysis.anchored_changes import judged_by_anchors
from rlxbench.analysis.findings import Finding, FindingState, find_findings
from rlxbench.analysis.host_changes import judged_by_hosts
from rlxbench.analysis.survey import Survey, survey
from rlxbench.project.git import Repository
from rlxbench.store.explanations import StoredExplanation, read_explanations
from rlxbench.store.timeline import Timeline


@dataclass(frozen=True)
class Review:
    """The findings of a history, and what is absent from it."""

    survey: Survey
    findings: Sequence[Finding]
    acknowledgements: Acknowledgements
    vanished: Sequence[absences.VanishedSeries]
    quiet: Sequence[absences.QuietRig]
    hidden: Sequence[absences.HiddenRuns]
    subjects: Mapping[str, str]  # of the commits that findings end at
    explanations: Mapping[str, StoredExplanation]  # by a finding's id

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
    acknowledgements = Acknowledgements(project, found.timeline)
    vanished = list(absences.find_vanished_series(found))
    failures = [each.failure for each in vanished if each.failure]
    changes = judged_by_hosts(found, judged_by_anchors(found))
    findings = find_findings([*changes, *failures], found.timeline, acknowledgements.reason_for)
    ends = {found.timeline.commits[finding.until] for finding in findings}
    return Review(
        found,
        findings,
        acknowledgements,
        vanished,
        list(absences.find_quiet_rigs(found, time.time())),
        list(absences.find_hidden_runs(found)),
        repository.subjects(sorted(ends)) if found.timeline.is_gits else {},
        _explanations_of(findings, results, found.timeline),
    )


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
