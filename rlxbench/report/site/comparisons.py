"""The pages' data on the comparisons that were judged when they were published."""

from typing import Any

from rlxbench.analysis.compare.comparison import Comparison, Judgement
from rlxbench.report.commands import settling_commands
from rlxbench.report.comparison import headline, notes_on, summary
from rlxbench.report.site.encoding import number, without_blanks
from rlxbench.report.site.rig import PagesByRig
from rlxbench.report.work import describe_work


def comparison_data(comparison: Comparison, pages: PagesByRig) -> dict[str, Any]:
    shown = [each for each in comparison.judgements if pages[each.rig, each.asv_environment].has(each.series_id)]
    return {
        "headline": headline(comparison),
        "summary": summary(comparison),
        "outcome": comparison.conclusion,
        "notes": notes_on(comparison),
        "commands": [[f"To settle it, on {rig}", command] for rig, command in settling_commands(comparison)],
        "rows": [_row(judgement, pages) for judgement in shown],
    }


def _row(judgement: Judgement, pages: PagesByRig) -> dict[str, Any]:
    interval = judgement.interval
    return without_blanks(
        **pages[judgement.rig, judgement.asv_environment].locate(judgement.series_id),
        verdict=judgement.verdict,
        change=number(judgement.change),
        interval=interval and [number(end) for end in interval],
        reason=judgement.reason or (judgement.verdict.is_finding and describe_work(judgement.work_changed)) or None,
    )
