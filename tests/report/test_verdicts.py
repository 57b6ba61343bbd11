"""What each verdict does to a report. A new verdict fails here until every report has been told about it."""

import pytest

from rlxbench.analysis.compare.comparison import Comparison, Judgement
from rlxbench.asv.compare import ROW_KINDS
from rlxbench.core.cell import Cell
from rlxbench.core.series import TIME
from rlxbench.core.verdict import Estimate, Verdict
from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.report.comparison import headline, notable_groups
from rlxbench.store.series_id import SeriesId

# The outcome, the headline, and whether the cell gets a row without `--all`.
EFFECTS = {
    Verdict.FAILED: ("worse", "Cells failed.", True),
    Verdict.LOST: ("worse", "Cells were lost.", True),
    Verdict.WORSE: ("worse", "Worse.", True),
    Verdict.DIFFERENT: ("passed", "The output changed.", True),
    Verdict.BETTER: ("passed", "Better.", True),
    Verdict.UNSURE: ("inconclusive", "Inconclusive.", False),
    Verdict.NEW: ("passed", "No change.", False),
    Verdict.REMOVED: ("passed", "No change.", True),
    Verdict.INCOMPARABLE: ("incomplete", "Incomplete.", True),
    Verdict.SAME: ("passed", "No change.", False),
}


def judgement(size, verdict, estimate=None):
    cell = Cell(pattern="matmul", variant="default", size=size, policy="f32", device="numpy-cpu")
    return Judgement(SeriesId.of_cell(BUILT_IN, cell, TIME), "box", verdict, estimate=estimate)


@pytest.mark.parametrize("verdict", Verdict)
def test_one_cell_with_the_verdict_beside_an_unchanged_cell(verdict):
    unchanged = judgement("tiny", Verdict.SAME, Estimate(0, -0.01, 0.01, is_significant=False))
    comparison = Comparison("base", "head", [unchanged, judgement("small", verdict)])
    assert (comparison.conclusion, headline(comparison), bool(notable_groups(comparison))) == EFFECTS[verdict]


@pytest.mark.parametrize("verdict", Verdict)
def test_asvs_table_is_worse_exactly_when_the_comparison_fails(verdict):
    assert ROW_KINDS[verdict].is_worse == verdict.is_finding
