"""The ceilings that a cell's rate is compared with."""

import pytest

from rlxbench.core.pattern import Draw
from rlxbench.measure import ceilings
from rlxbench.project.settings.profile import Budget
from rlxbench.project.settings.rigs import Rig


@pytest.mark.slow
@pytest.mark.parametrize("fast_layout", ["C_CONTIGUOUS", "F_CONTIGUOUS"])
def test_the_matmul_ceiling_is_that_of_the_faster_layout(fast_layout, monkeypatch, tmp_path):
    def figures_by_layout(runner, cell):
        outcome = runner.measure(cell)
        assert outcome.status == "ok", outcome.reason
        w = runner.subjects.catalog.pattern_of(cell).inputs(Draw("any"))["w"]
        return {"gflops": 40 if w.flags[fast_layout] else 1}

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(ceilings, "_undisturbed_figures", figures_by_layout)
    budget = Budget(when_unfit="ignore")  # Tests run side by side.
    (found,) = ceilings.ceilings(Rig("rig"), budget, {("numpy-cpu", "f32"): None}, print)
    assert found.value == 40
