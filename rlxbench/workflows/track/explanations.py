"""Explaining the open findings of a rig that have no explanation yet, and storing what is found."""

from collections.abc import Callable, Collection, Iterator, Sequence

from rlxbench.analysis.findings import FindingState
from rlxbench.analysis.review import review
from rlxbench.core.cell import Cell
from rlxbench.core.errors import UsageError
from rlxbench.core.explanation import Explanation
from rlxbench.core.verdict import LEAST_CHANGE
from rlxbench.measure.pairs import Side
from rlxbench.project.builds import Builds
from rlxbench.project.profile import Profile
from rlxbench.project.project import Project
from rlxbench.project.rigs import Rig
from rlxbench.stats.change_point import ChangeKind
from rlxbench.store.explanations import StoredExplanation, store_explanation
from rlxbench.store.journal import timestamp
from rlxbench.workflows.explain.explainer import Explainer


def explain_findings(
    project: Project,
    rig: Rig,
    profile: Profile,
    cells: Collection[Cell],
    environments: Sequence[Builds],
    notify: Callable[[str], None],
) -> Iterator[Explanation]:
    """Explain the cell that slowed most in each such finding, and yield each explanation once it is stored."""
    reviewed = review(project.results, project.git, project.folder, rig.name, project.branch)
    timeline = reviewed.survey.timeline
    builds_by_name = {builds.asv_environment: builds for builds in environments}
    explainer = Explainer(profile, profile.budget.explain, LEAST_CHANGE, notify)
    for finding in reviewed.findings if timeline.is_gits else ():
        commits = (timeline.commits[finding.since], timeline.commits[finding.until])
        stored = reviewed.explanations.get(finding.id)
        is_explained = stored is not None and (stored.since, stored.until) == commits
        slowed = [
            (builds_by_name[change.asv_environment], cell)
            for change, cell in finding.slowed_cells()
            if cell in cells and change.asv_environment in builds_by_name
        ]
        is_a_slowdown = finding.state is FindingState.OPEN and finding.lead.kind is not ChangeKind.FAILURE
        if not is_a_slowdown or is_explained or not slowed:
            continue
        builds, cell = slowed[0]
        notify(f"Finding out why {cell} is slower at {finding.id} takes up to {explainer.seconds:g} s.")
        try:
            sides = [Side(commit, builds.code_of(commit, commit[:8]), rig, builds.variables) for commit in commits]
        except UsageError as error:
            notify(f"{finding.id} is not explained: {error}")
            continue
        (explained,) = explainer.explain(sides[0], sides[1], [Explanation(cell=cell)])
        if not explained.was_rig_unfit:  # The next run then tries again.
            store_explanation(
                project.results / rig.name, StoredExplanation(timestamp(), *commits, explained.explanation)
            )
        yield explained.explanation
