"""From what a user asks of `rlxbench gate` to a comparison, with an explanation of its worst cells."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rlxbench.analysis.comparison import Comparison, some_of
from rlxbench.core.explanation import Explanation
from rlxbench.core.series import COUNTED, TIME
from rlxbench.core.verdict import Verdict
from rlxbench.report.commands import as_options, least_option
from rlxbench.workflows.explain.explainer import Explainer
from rlxbench.workflows.gate.external import choose_external
from rlxbench.workflows.gate.paired import Gate
from rlxbench.workflows.gate.setup import DEFAULT_BUDGET, WORKING_TREE_NAME, GateRequest, GateSetup, set_up_gate

_MOST_EXPLAINED = 3  # cells. Chosen by hand: slow cells mostly share a cause, and a comment must stay short.


def run_gate(request: GateRequest, notify: Callable[[str], None]) -> Comparison:
    """Measure the two sides in this project, and return the verdicts together with all that was left out."""
    with set_up_gate(request, notify) as setup:
        base = setup.base
        head = setup.head
        comparison = _measure(setup, request, notify)
        comparison = replace(
            comparison,
            left_out=[*comparison.left_out, *setup.describe_left_out()],
            subjects=setup.git.subjects([base.commit, head.commit]),
        )
        checked_out = setup.git.resolve("HEAD")
    side_names = [side.name_in_commands(checked_out) for side in (base, head)]
    return _with_commands(comparison, request, side_names, setup.names)


def _measure(setup: GateSetup, request: GateRequest, notify: Callable[[str], None]) -> Comparison:
    sides = setup.build_sides()
    external = choose_external(setup, sides, notify)
    cells = [*setup.cells, *external.cells]
    gate = Gate(
        setup.profile,
        cells,
        request.budget,
        request.least,
        notify,
        same_output=request.same_output,
        suite=external.suite,
    )
    comparison = gate.compare(*sides)
    comparison = replace(
        comparison,
        notes=[*comparison.notes, *setup.notes, *external.notes],
        left_out=[*comparison.left_out, *external.left_out],
    )
    seconds = setup.profile.budget.explain if request.explain_budget is None else request.explain_budget
    worst = _slower_cells(comparison)[:_MOST_EXPLAINED]
    if not (worst and seconds):
        return comparison
    notify(f"Worse: {some_of(str(each.cell) for each in worst)}.")
    explainer = Explainer(setup.profile, seconds, request.least, notify)
    return replace(comparison, explanations=explainer.explain_after_a_verdict(*sides, worst))


def _slower_cells(comparison: Comparison) -> list[Explanation]:
    """Return what the gate knows of each of our cells that is worse in a time, in the order of its report."""
    slower = {
        judgement.cell
        for judgement in comparison.judgements
        if judgement.verdict is Verdict.WORSE and judgement.series_id.cell and judgement.series_id.series not in COUNTED
    }
    wall_times = {each.cell: each for each in comparison.judgements if each.series_id.series is TIME}
    in_order = [wall_times[group.lead.cell] for group in comparison.groups if group.lead.cell in slower]
    return [
        Explanation(cell=each.series_id.cell, base=each.base, head=each.head, work_changed=each.work_changed)
        for each in in_order
        if each.series_id.cell
    ]


def _with_commands(
    comparison: Comparison, request: GateRequest, side_names: Sequence[str], names: Sequence[str]
) -> Comparison:
    """Return the comparison with the commands that repeat it and settle it, and a note on a snapshot's hash."""
    notes = list(comparison.notes)
    if WORKING_TREE_NAME in side_names:
        commit = comparison.base if side_names[0] == WORKING_TREE_NAME else comparison.head
        notes.append(f"{commit[:8]} is a snapshot of the working tree.")
    settings = as_options(
        profile=request.profile,
        machine=request.machine,
        base_python=request.base_python,
        head_python=request.head_python,
    )
    command = ["rlxbench", "gate", *side_names, *settings, *least_option(request.least)]
    if request.same_output:
        command.append("--same-output")
    choice = as_options(device=request.devices, policy=request.policies, size=request.sizes, variant=request.variants)
    bench = [f"--bench={expression}" for expression in request.bench]
    return replace(
        comparison,
        notes=notes,
        command=[*command, *names, *choice, *bench, *as_options(budget=request.budget)],
        gate_command=[*command, *as_options(budget=max(2 * request.budget, DEFAULT_BUDGET))],
    )
