"""What holds for every entry of the table from two sides to a verdict."""

import pytest

from rlxbench.analysis.compare.verdicts import Has, verdict_of
from rlxbench.core.verdict import Verdict

AT_BASE = [each for each in Has if each not in (Has.NO_REQUIREMENT, Has.DELETION, Has.REMOVAL)]
AT_HEAD = [each for each in Has if each is not Has.FAILURE_IF_DEFINED]


@pytest.mark.parametrize("base", AT_BASE)
def test_a_failure_at_head_is_a_finding_whatever_base_has(base):
    assert verdict_of(base, Has.FAILURE) is Verdict.FAILED


@pytest.mark.parametrize("base", [Has.FIGURE, Has.FAILURE])
def test_a_benchmark_of_bases_passes_without_two_figures_only_if_it_was_removed_or_not_tried(base):
    failing = (Verdict.FAILED, Verdict.LOST, Verdict.INCOMPARABLE)
    passing = {head for head in AT_HEAD if verdict_of(base, head) not in failing and not base is head is Has.FIGURE}
    assert passing == {Has.REMOVAL, Has.NO_ATTEMPT}


def test_only_a_figure_at_base_can_be_lost_and_only_one_at_head_can_be_new():
    table = {(base, head): verdict_of(base, head) for base in AT_BASE for head in AT_HEAD}
    assert {base for (base, _), verdict in table.items() if verdict is Verdict.LOST} == {Has.FIGURE}
    assert {head for (_, head), verdict in table.items() if verdict is Verdict.NEW} == {Has.FIGURE}
