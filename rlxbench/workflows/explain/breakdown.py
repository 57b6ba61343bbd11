"""Showing where cells' time goes, for `rlxbench run --explain` and `asv profile`."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from rlxbench.analysis.explain.breakdown import Breakdown, break_down
from rlxbench.core.cell import Outcome, Status
from rlxbench.core.files import WORKING_TREE
from rlxbench.measure.runner import NoFigures, Runner
from rlxbench.measure.subjects.registry import Subjects
from rlxbench.measure.workers.process import PROFILING_VARIABLES
from rlxbench.project.settings.profile import Profile
from rlxbench.project.settings.rigs import Rig


def profile_measured(
    rig: Rig,
    profile: Profile,
    outcomes: Iterable[Outcome],
    notify: Callable[[str], None],
    code: Path = WORKING_TREE,
    variables: Mapping[str, str] | None = None,
    subjects: Subjects | None = None,
) -> list[Breakdown]:
    """Profile each cell that got figures, in workers that have timed nothing and never will."""
    breakdowns = []
    with Runner(rig, profile.budget, catalog=profile.catalog, notify=notify, is_paired=True) as runner:
        runner.use(code, {**(variables or {}), **PROFILING_VARIABLES}, subjects=subjects)
        for outcome in outcomes:
            if outcome.status is Status.OK and runner.subjects.of(outcome.cell).can_be_profiled:
                try:
                    breakdowns.append(break_down(outcome, runner.profile(outcome.cell)))
                except NoFigures as no_figures:
                    breakdowns.append(Breakdown(outcome, notes=[f"It could not be profiled: {no_figures}."]))
    return breakdowns
