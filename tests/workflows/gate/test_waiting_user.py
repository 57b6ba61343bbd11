"""What a user sees while the gate measures, and what it does only once."""

import io
import json

import pytest
from support import USERS_MODEL, cell, paced, press_ctrl_c

from rlxbench.analysis.compare.comparison import Judgement
from rlxbench.cli.gate_progress import showing_verdicts
from rlxbench.core.series import TIME
from rlxbench.core.verdict import Estimate, Verdict
from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.report.terminal import TextConsole
from rlxbench.stats.paired import PairedTest
from rlxbench.store.series_id import SeriesId

# The second size is never decided: its second pair waits for ever.
STUCK = """
import os, pathlib
usual = f
def f(x):
    mark = pathlib.Path(os.environ["HOME"], "first worker")
    if len(x) == 8 and mark.exists() and mark.read_text() != str(os.getpid()):
        time.sleep(600)
    if len(x) == 8:
        mark.write_text(str(os.getpid()))
    return usual(x)
"""
COUNTING = """
import os, pathlib
def f(x):
    if x.dtype == "float64":
        with open(pathlib.Path(os.environ["HOME"], "references"), "a") as file:
            file.write("x")
    return float(pathlib.Path(__file__).with_name("scale.txt").read_text()) * x @ x
"""


@pytest.fixture
def project(users_project):
    return users_project


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "outcome"), [(0.02, "worse"), (0.00001, "incomplete")])
def test_a_verdict_shows_at_once_and_ctrl_c_prints_the_report_so_far(project, seconds, outcome):
    project.write("benchmarks/models.py", USERS_MODEL.replace("(16,)}", '(16,), "tiny": (8,)}'))
    project.profile(sizes=["small", "tiny"])
    project.commit()
    project.write("mypkg.py", paced(seconds) + STUCK)
    process = project.start("rlxbench", "gate", "--json")
    awaited = "worse: mine small f32 on numpy-cpu, " if outcome == "worse" else "Round 1"
    assert any(line.startswith(awaited) for line in process.stdout)
    output = press_ctrl_c(process)
    report, _ = json.JSONDecoder().raw_decode(output[output.index("{") :])
    assert (process.returncode, report["outcome"]) == (130, outcome)
    assert any("interrupted" in note for note in report["notes"])
    assert len({row["params"]["size"] for row in report["cells"]}) == 2
    assert not project.processes()


@pytest.mark.slow
def test_commits_with_the_same_sources_share_a_reference_which_can_only_pass_an_output(project):
    def references_for(file, text):
        project.commit()
        project.write(file, text)
        (project.home / "references").write_text("")
        report = project.json("gate", "--least=1000")
        assert report["outcome"] == "passed"
        assert all(row["checked"] and row["pairs"] > 1 for row in report["cells"] if ".time_" in row["benchmark"])
        return len((project.home / "references").read_text())

    project.write("mypkg.py", COUNTING)
    project.write("scale.txt", "1")
    once = references_for("README", "words")
    assert once > 0
    assert references_for("scale.txt", "2") == 2 * once
    assert references_for("mypkg.py", COUNTING + "# A comment") == 2 * once


def test_a_terminal_gets_a_table_with_the_worst_first_which_then_makes_way():
    screen = io.StringIO()
    console = TextConsole(file=screen, force_terminal=True, force_interactive=True, height=8, _environ={})
    with showing_verdicts(console) as printer:
        for size, change in (("tiny", 0), ("small", 0.01), ("medium", 0.5)):
            estimate = Estimate(change, change - 0.02, change + 0.02, is_significant=change > 0.1)
            series_id = SeriesId.of_cell(BUILT_IN, cell(size=size), TIME)
            printer.decided([Judgement(series_id, "rig", estimate.verdict(0.02), 1, 1, estimate=estimate, pairs=3)])
        screen.truncate(0)
        printer.end_round(2, 1, 4)
        rows = [line for line in screen.getvalue().splitlines() if "matmul" in line]
        assert [(Verdict.WORSE in row, "medium" in row) for row in rows] == [(True, True), (False, False)]
        assert "Round 2: 1 of 4" in screen.getvalue()
    assert screen.getvalue().endswith("\x1b[2K")  # It erases its lines.


def test_a_steady_series_of_the_same_ops_needs_three_pairs():
    test = PairedTest(10, 0.02)
    steady = [0.002, -0.003, 0.004]
    assert test.is_decided(steady, is_alike=True)
    assert not test.is_decided(steady[:2], is_alike=True)
    assert not test.is_decided(steady)
    assert not test.is_decided(steady, is_alike=True, is_disturbed=True)
    assert not test.is_decided([0.02, -0.02, 0.01], is_alike=True)
    assert not test.is_decided([0.02, 0.025, 0.018], is_alike=True)


TRAINING = """
import rlxbench

class Mine(rlxbench.Training):
    backend, sizes = "torch", {"small": (16,)}
    n: int

    def inputs(self, draw):
        return {"x": draw.activation(self.n, self.n)}

    def build(self):
        import torch
        return torch.nn.Linear(self.n, self.n)

    def loss(self, model, x):
        import mypkg
        return mypkg.loss(model, x)

class MineSuite(rlxbench.PatternSuite, pattern=Mine): ...
"""
LOSS = """
import pathlib
scale, share = map(float, pathlib.Path(__file__).with_name("config.txt").read_text().split())
def loss(model, x):
    return scale * (x @ model.weight).square().mean() + share * model.bias.sum()
"""


@pytest.mark.slow
@pytest.mark.parametrize("config", ["2 0", "1 0"])
def test_a_shared_reference_does_not_hide_a_gradient_that_a_file_of_data_has_dropped(project, config):
    pytest.importorskip("torch")
    project.profile(devices="torch-cpu")
    project.write("benchmarks/models.py", TRAINING)
    project.write("mypkg.py", LOSS)
    project.write("config.txt", "1 1e-9")
    project.commit()
    project.write("config.txt", config)
    assert "no gradient reaches bias" in project.rlxbench("gate", "--least=1000", status=1)
