"""Telling a change in the code from an upgrade of a package that the benchmark imports."""

from collections.abc import Sequence
from dataclasses import replace

from rlxbench.analysis.survey import Change, Survey
from rlxbench.stats.change_points.change_point import ChangeKind


def judged_by_upgrades(survey: Survey, changes: Sequence[Change]) -> list[Change]:
    """Return the changes, with each step that came with an upgrade as a change of environment.

    A step in the ratio to an anchor, which had the upgrade too, is only left unconfirmed.
    """
    places = survey.timeline.places
    indices = {
        (history.rig, history.asv_environment): (
            history,
            {series_id: row for row, series_id in enumerate(history.series_ids)},
            {places[run.commit]: number for number, run in enumerate(history.runs)},
        )
        for history in survey.histories
    }

    def revised(change: Change) -> Change:
        history, rows, runs = indices[change.rig, change.asv_environment]
        if change.kind is not ChangeKind.STEP or change.since not in runs:
            return change
        upgrades = history.upgrades_between(rows[change.series_id], runs[change.since], runs[change.until])
        if not upgrades:
            return change
        if change.anchored:
            return replace(change, is_confirmed=False)
        return replace(change, kind=ChangeKind.ENVIRONMENT, environment=upgrades)

    return list(map(revised, changes))
