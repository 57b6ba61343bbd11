"""Choosing the skipped commit whose measurement narrows an open finding most."""

from collections.abc import Container, Sequence

from rlxbench.analysis.findings import Finding, FindingState
from rlxbench.analysis.review import review
from rlxbench.project.project import Project
from rlxbench.stats.change_point import ChangeKind


def next_to_narrow(project: Project, rig: str, skipped: Container[str]) -> tuple[str, Finding] | None:
    """Return the middle one of the skipped commits in the range of the rig's first open finding that has any."""
    reviewed = review(project.results, project.git, project.folder, rig, project.branch)
    commits = reviewed.survey.timeline.commits
    for finding in reviewed.findings:
        # A drift has no single cause, and so its range does not narrow.
        if finding.state is FindingState.OPEN and finding.lead.kind is not ChangeKind.DRIFT:
            inside = [commit for commit in commits[finding.since + 1 : finding.until] if commit in skipped]
            if inside:
                return inside[len(inside) // 2], finding
    return None


def skipped_between(history: Sequence[str], measured: Container[str]) -> set[str]:
    """Return the commits that have not been measured, and lie between two that have."""
    places = [place for place, commit in enumerate(history) if commit in measured]
    return {commit for commit in history[places[0] : places[-1]] if commit not in measured} if places else set()
