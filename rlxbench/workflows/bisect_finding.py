"""Bisecting a finding: choosing the series to measure, and measuring each commit that the search tries."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from rlxbench.analysis.blame import RIG_MOVED
from rlxbench.analysis.history.bisection import Bisection
from rlxbench.analysis.history.findings import Finding, finding_named
from rlxbench.analysis.history.survey import Change
from rlxbench.core.errors import UsageError
from rlxbench.core.explanation import Explanation
from rlxbench.core.series import TIMED
from rlxbench.core.verdict import LEAST_CHANGE, Estimate, relative_change
from rlxbench.measure.side import Side
from rlxbench.measure.subjects.discovery import Listings
from rlxbench.measure.subjects.registry import Subjects
from rlxbench.measure.workers.forking import PARENTS
from rlxbench.project.build.builds import Builds
from rlxbench.project.build.environment import BuildError
from rlxbench.project.project import settings_here, this_project
from rlxbench.project.settings.rigs import Rig
from rlxbench.report.numbers import describe_change
from rlxbench.stats.change_points.change_point import ChangeKind
from rlxbench.workflows.bisect import bisect
from rlxbench.workflows.explain.explainer import Explainer
from rlxbench.workflows.gate.editions import Edition, Editions
from rlxbench.workflows.gate.paired import Gate
from rlxbench.workflows.stored import review_history


@PARENTS.kept()
def bisect_finding(finding_id: str, machine: str | None, seconds: float, notify: Callable[[str], None]) -> Bisection:
    """Search the range of one of this project's findings for its cause, with `seconds` for each commit tried."""
    project = this_project()
    review = review_history()
    rig, profile = settings_here(project.catalog, machine)
    finding = finding_named(finding_id, review.findings)
    builds = Builds(project)
    subjects = Subjects.as_last_discovered(project, builds)
    change = _change_to_measure(finding, subjects, rig)
    timeline = review.survey.timeline
    if not timeline.is_gits:
        raise UsageError("This clone lacks the history of those commits. Run `git fetch --unshallow`.")
    commits = timeline.commits[finding.since : finding.until + 1]

    series_id = change.series_id
    least = min(LEAST_CHANGE, change.change / 2)  # A slowdown that is smaller than the default must count too.
    cell = series_id.measured_cell
    gate = Gate(
        profile,
        Editions.only(Edition(project.benchmarks, Listings(subjects))),
        [cell],
        seconds,
        least,
        notify,
        only=series_id.series,
        is_thorough=True,
    )
    meter = _ChangeMeter(change, commits[-1], gate, builds, rig)
    notify(f"Measuring {series_id} over {commits[0][:8]}..{commits[-1][:8]}")
    result = bisect(commits, meter.measure, least)
    if result.is_confirmed and subjects.of(cell).can_be_profiled and profile.budget.explain:
        before = commits[commits.index(result.suspects[0]) - 1]
        explainer = Explainer(profile, profile.budget.explain, least, notify)
        sides = (meter.build(before), meter.build(result.suspects[-1]))
        (explanation,) = explainer.explain_after_a_verdict(*sides, [Explanation(cell=cell)])
        result = replace(result, explanation=explanation)
    return replace(result, unit=series_id.unit, subjects=project.git.subject_lines(list(result.suspects)))


def _change_to_measure(finding: Finding, subjects: Subjects, rig: Rig) -> Change:
    """Return the finding's largest slowdown that the gate measures, on this rig if it has one.

    A median is preferred, as it takes the fewest pairs.
    """
    if finding.lead.environment == RIG_MOVED:
        raise UsageError(f"No commit caused {finding.id}. It came with {RIG_MOVED}. `rlxbench doctor` checks the rig.")
    if finding.lead.environment:
        raise UsageError(
            f"{finding.id} came with {finding.lead.environment}. `rlxbench gate --head-with` measures that."
        )
    if finding.lead.kind is ChangeKind.FAILURE:
        raise UsageError(f"{finding.id} is a failure, not a slowdown. `rlxbench track` on its range finds the commit.")
    changes = [change for change, cell in finding.slowed_cells() if subjects.knows(cell)]
    if not changes and finding.slowed_cells():
        raise UsageError(f"{finding.lead.series_id} is no longer one of the benchmarks, so it cannot be measured.")
    if not changes:
        raise UsageError(
            f"{finding.id} is in {finding.lead.series_id}, which is not a time that the gate measures. "
            f"Use `asv find` on {finding.lead.series_id.benchmark}."
        )
    return max(changes, key=lambda change: (change.rig == rig.name, change.series_id.series in TIMED, change.change))


@dataclass(frozen=True)
class _ChangeMeter:
    """Measures one series between any two commits of a range."""

    change: Change
    last_commit: str  # The search can step over any commit but this one.
    gate: Gate
    builds: Builds
    rig: Rig

    def measure(self, base: str, head: str) -> Estimate | None:
        """Return the series' change from one commit to the other, or None if it cannot be measured."""
        series_id = self.change.series_id
        try:
            base_side = self.build(base)
            head_side = self.build(head)
        except BuildError as unbuilt:
            if head == self.last_commit:
                raise
            self.gate.notify(f"Stepping over it: {unbuilt}")
            return None
        judgements = self.gate.compare(base_side, head_side).judgements
        if not judgements:
            raise UsageError(f"{series_id} is skipped here. Run this on {self.change.rig}.")
        # A cell that failed or was skipped has a single judgement, which need not be of this series.
        judgement = next((each for each in judgements if each.series_id.series is series_id.series), judgements[0])
        estimate = judgement.estimate
        if estimate is None and head == self.last_commit:
            raise UsageError(f"{series_id} cannot be measured here: {judgement.reason}. Run this on {self.change.rig}.")
        result = describe_change(relative_change(estimate.change), series_id.unit) if estimate else judgement.reason
        self.gate.notify(f"{base[:8]} to {head[:8]}: {result}")
        return estimate

    def build(self, commit: str) -> Side:
        subjects = self.gate.editions.todays.subjects
        return Side(commit, self.builds.code_of(commit, commit[:8]), self.rig, self.builds.variables, subjects)
