"""The pages' data on the comparisons that were judged when they were published."""

from typing import Any

from rlxbench.analysis.compare.comparison import Comparison, Judgement
from rlxbench.report.commands import settling_commands
from rlxbench.report.comparison import headline, notes_on
from rlxbench.report.site.encoding import number, without_blanks
from rlxbench.report.site.rig import PagesByRig
from rlxbench.report.work import describe_work


def comparison_data(comparison: Comparison, pages: PagesByRig) -> dict[str, Any]:
    """Return a comparison with its rows in the order of a report, each cell's leading series first."""
    leads = [group.lead for group in comparison.groups]
    cell_ranks = {lead.group: rank for rank, lead in enumerate(leads)}
    is_lead = set(map(id, leads))
    judgements = sorted(comparison.judgements, key=lambda each: (cell_ranks[each.group], id(each) not in is_lead))
    shown = [each for each in judgements if pages[each.rig, each.asv_environment].has(each.series_id)]
    return {
        "headline": headline(comparison),
        "outcome": comparison.conclusion,
        "notes": notes_on(comparison),
        "commands": [[f"To settle it, on {rig}", command] for rig, command in settling_commands(comparison)],
        "rows": [_row(judgement, pages) for judgement in shown],
    }


def _row(judgement: Judgement, pages: PagesByRig) -> dict[str, Any]:
    estimate = judgement.estimate
    interval = estimate.interval if estimate else None
    return without_blanks(
        **pages[judgement.rig, judgement.asv_environment].locate(judgement.series_id),
        verdict=judgement.verdict,
        base=number(judgement.base),
        head=number(judgement.head),
        change=number(judgement.change),
        interval=interval and [number(end) for end in interval],
        anchored=judgement.anchored,
        reason=judgement.why or (judgement.verdict.is_finding and describe_work(judgement.work_changed)) or None,
    )
