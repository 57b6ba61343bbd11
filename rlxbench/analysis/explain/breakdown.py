"""Where one cell's time goes, with nothing to compare it with."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from rlxbench.analysis.explain.op_difference import host_scale, site_of, typical_cost
from rlxbench.analysis.explain.op_matching import by_line
from rlxbench.core.cell import Outcome
from rlxbench.core.op_profile import Cost, Op, OpProfile, Site, Span


@dataclass(frozen=True)
class BreakdownRow:
    name: str
    site: Site
    cost: Cost


@dataclass(frozen=True)
class Breakdown:
    """The ops of a cell that has been measured."""

    outcome: Outcome  # from a process that was not profiled
    rows: Sequence[BreakdownRow] = ()  # the costliest first
    notes: Sequence[str] = ()
    trace: Sequence[Span] = ()


def break_down(outcome: Outcome, profiles: Sequence[OpProfile]) -> Breakdown:
    """Return a row for each op at each line, with the layers of a model summed."""
    groups: dict[Hashable, list[Op]] = defaultdict(list)
    for op in dict.fromkeys(op for profile in profiles for op in profile.costs):
        groups[by_line(op)].append(op)
    costs = [typical_cost(profiles, ops) for ops in groups.values()]
    scale = host_scale(outcome.main_figure, costs)
    rows = [
        BreakdownRow(ops[0].name, site_of(ops[0], ops), cost._replace(host=cost.host * scale))
        for ops, cost in zip(groups.values(), costs, strict=True)
    ]
    rows.sort(key=lambda row: -max(row.cost.host, row.cost.device))
    last = profiles[-1]
    return Breakdown(outcome, rows, [*map(str, dict.fromkeys(last.graph_breaks)), *last.problems], last.trace)
