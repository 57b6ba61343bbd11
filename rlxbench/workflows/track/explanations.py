"""Explaining the open findings of a rig that have no explanation yet, and storing what is found."""

from collections.abc import Callable, Collection, Iterator, Sequence

from rlxbench.analysis.findings import FindingState
from rlxbench.analysis.review import review
from rlxbench.core.cell import Cell
from rlxbench.core.errors import UsageError
from rlxbench.core.explanation import Explanation
from rlxbench.core.verdict import LEAST_CHANGE
from rlxbench.measure.side import Side
from rlxbench.project.builds import Builds
from rlxbench.project.profile import Profile
from rlxbench.project.project import Project
from rlxbench.project.rigs import Rig
from rlxbench.stats.change_point import ChangeKind
from rlxbench.store.explanations import StoredExplanation, read_explanations, store_explanation
from rlxbench.store.journal import timestamp
from rlxbench.workflows.explain.explainer import Explainer

_MOST_TRIES = 3  # Chosen by hand: a busy rig or a held lock passes, and a model that is too slow to load does not.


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
    folder = project.results / rig.name
    stored = list(read_explanations(folder))
    for finding in reviewed.findings if timeline.is_gits else ():
        commits = (timeline.commits[finding.since], timeline.commits[finding.until])
        slowed = [
            (builds_by_name[change.asv_environment], cell)
            for change, cell in finding.slowed_cells()
            if cell in cells and change.asv_environment in builds_by_name
        ]
        is_a_slowdown = finding.state is FindingState.OPEN and finding.lead.kind is not ChangeKind.FAILURE
        if not is_a_slowdown or not slowed:
            continue
        builds, cell = slowed[0]
        cells_of_finding = [cell for _, cell in slowed]
        tries = [
            each for each in stored if (each.since, each.until) == commits and each.explanation.cell in cells_of_finding
        ]
        if not _is_worth_another_try(tries, explainer.seconds):
            continue
        notify(f"Finding out why {cell} is slower at {finding.id} takes up to {explainer.seconds:g} s.")
        try:
            sides = [Side(commit, builds.code_of(commit, commit[:8]), rig, builds.variables) for commit in commits]
        except UsageError as error:
            notify(f"{finding.id} is not explained: {error}")
            continue
        (explained,) = explainer.explain(sides[0], sides[1], [Explanation(cell=cell)])
        store_explanation(folder, StoredExplanation(timestamp(), *commits, explained.explanation, explainer.seconds))
        yield explained.explanation


def _is_worth_another_try(tries: Sequence[StoredExplanation], seconds: float) -> bool:
    """Return whether every try has failed, and too few of them had this much time."""
    return (
        all(each.explanation.reason for each in tries) and sum(each.budget >= seconds for each in tries) < _MOST_TRIES
    )
