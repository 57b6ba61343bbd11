"""The ceilings that a cell's rate is compared with."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from rlxbench.core.pattern import Draw
from rlxbench.measure import ceilings
from rlxbench.patterns.matmul_by_columns import MatmulByColumns
from rlxbench.project.settings.profile import Budget
from rlxbench.project.settings.rigs import Rig
from rlxbench.store.log.ceilings import read_ceilings, store_ceilings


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
    assert ceilings.lacking({("numpy-cpu", "f32"): None}, read_ceilings(ceilings.cache_of(Rig("rig")))) == []


def test_a_ceiling_of_an_earlier_method_opens_and_is_to_be_measured_again(tmp_path):
    line = {"version": 1, "device": "torch-cpu", "what": "f16", "value": 2, "fingerprint": "a", "time": "2026"}
    (tmp_path / "ceilings.jsonl").write_text(json.dumps(line) + "\n")
    wanted = {("torch-cpu", "f16"): "a"}
    (old,) = read_ceilings(tmp_path)
    assert old.value == 2
    assert ceilings.lacking(wanted, [old]) == [("torch-cpu", "f16")]
    store_ceilings(tmp_path, [replace(old, value=40, time="2027", method=2)])
    assert ceilings.lacking(wanted, read_ceilings(tmp_path)) == []


@pytest.mark.slow
def test_torch_keeps_the_layout_of_the_second_matrix():
    pytest.importorskip("torch")
    from rlxbench.backends.torch import TorchBackend

    w = MatmulByColumns.at("tiny", "default").inputs(Draw("any"))["w"]
    uploaded = TorchBackend.upload(SimpleNamespace(device="cpu"), w, "float16")
    assert uploaded.stride() == (1, 64)
