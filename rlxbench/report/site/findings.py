"""The pages' data on findings: a summary of each for the lists, and the details for its own page."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rlxbench.analysis.history.findings import Finding, FindingMember
from rlxbench.analysis.history.review import Review
from rlxbench.analysis.history.standings import Hit
from rlxbench.core.series import RELATIVE, RESTATED, TIME
from rlxbench.report import explanation
from rlxbench.report.checks import CHECK_PHRASES
from rlxbench.report.regressions import describe_cause_of, describe_where
from rlxbench.report.site.encoding import without_blanks
from rlxbench.report.site.files import SiteFiles
from rlxbench.report.site.graphs import mark_data
from rlxbench.report.site.rig import PagesByRig
from rlxbench.stats.change_points.change_point import ChangeKind

_FINDINGS_PER_FILE = 20  # Chosen by hand, so that a long history makes neither thousands of files nor a large one.


def write_findings(files: SiteFiles, review: Review, pages: PagesByRig, *, has_project: bool) -> str:
    """Write the findings' files, and return the path of the list."""
    summaries = []
    for start in range(0, len(review.findings), _FINDINGS_PER_FILE):
        findings = review.findings[start : start + _FINDINGS_PER_FILE]
        details = {finding.id: _details(finding, review, pages, has_project=has_project) for finding in findings}
        path = files.add_data("finding", details)
        summaries += [_summary(finding, review, pages) | {"details": path} for finding in findings]
    return files.add_data("findings", summaries)


def _summary(finding: Finding, review: Review, pages: PagesByRig) -> dict[str, Any]:
    return without_blanks(
        id=finding.id,
        since=finding.since,
        until=finding.until,
        lead=_member(finding, finding.members[0], pages),
        cells=finding.cells,
        rigs=finding.rigs,
        otherLeads=[_member(finding, member, pages) for member in _leads_by_rig(finding)[1:]] or None,
        cellsByRig=_cells_by_rig(finding, pages),
        where=describe_where(finding, review),
        cause=describe_cause_of(finding, review),
    )


def _leads_by_rig(finding: Finding) -> list[FindingMember]:
    leads: dict[tuple[str, str], FindingMember] = {}
    for member in finding.members:
        leads.setdefault((member.change.rig, member.change.asv_environment), member)
    return list(leads.values())


def _details(finding: Finding, review: Review, pages: PagesByRig, *, has_project: bool) -> dict[str, Any]:
    details: dict[str, Any] = {
        "members": [_member(finding, member, pages) for member in finding.members],
        "commands": list(_commands(finding, review, has_project=has_project)),
    }
    if finding.lead.check in CHECK_PHRASES:
        details["check"] = (
            f"The output of {finding.lead.series_id.subject} was checked {CHECK_PHRASES[finding.lead.check]}."
        )
    if stored := review.explanations.get(finding.id):
        details["explanation"] = explanation.as_page_data(stored.explanation)
    return details


def _member(finding: Finding, member: FindingMember, pages: PagesByRig) -> dict[str, Any]:
    change = member.change
    series = change.series_id.series if change.series_id.cell else None
    restated = {**RESTATED, RELATIVE: TIME}.get(series) if series else None
    return {
        **pages[change.rig, change.asv_environment].locate(change.series_id),
        **mark_data(Hit(finding, member)),
        **without_blanks(
            unit=change.series_id.unit,
            unchecked=change.series_id.has_siblings and not change.checked,
            restates=restated and restated.key,
        ),
    }


def _cells_by_rig(finding: Finding, pages: PagesByRig) -> list[tuple[str, list[int]]]:
    cells = defaultdict(set)
    for change in (member.change for member in finding.members):
        place = pages[change.rig, change.asv_environment].locate(change.series_id)
        cells[place["rig"]].add(place["cell"])
    return [(rig, sorted(numbers)) for rig, numbers in cells.items()]


def _commands(finding: Finding, review: Review, *, has_project: bool) -> Iterator[tuple[str, str]]:
    """Yield each command that can do something for the finding, after what it is for."""
    if not finding.state.needs_action:
        return
    commits = review.survey.timeline.commits
    span = f"{commits[finding.since][:8]}..{commits[finding.until][:8]}"
    lead = finding.lead
    is_a_range = finding.until - finding.since > 1 or not review.survey.timeline.is_gits
    if lead.kind is ChangeKind.FAILURE:
        if is_a_range:
            yield (
                f"To find the commit, on {lead.rig}",
                f"{'rlxbench track' if lead.series_id.cell or has_project else 'asv run'} {span}",
            )
    elif (slowed := finding.slowed_cells()) and (has_project or lead.series_id.cell):
        aim = "To find the commit and explain it" if is_a_range else "To confirm and explain it"
        yield f"{aim}, on {slowed[0][0].rig}", f"rlxbench bisect {finding.id}"
    elif is_a_range:
        yield f"To find the commit, on {lead.rig}", shlex.join(["asv", "find", span, lead.series_id.benchmark])
    results = "" if has_project else " --results DIR"
    yield "To accept it, with your reason", f'rlxbench ack {finding.id}{results} --reason "…"'
