"""Holding a commit's output against BASE's, and against its anchor's."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, paced

from rlxbench.core.cell import CheckKind
from rlxbench.core.output_change import AnchoredOutput, OutputChange, has_output_changed, sketch
from rlxbench.core.policy import Policy
from rlxbench.measure.subjects.pattern.answers import Answer, Checked, output_change
from rlxbench.measure.subjects.pattern.cases import CaseCache

X = np.random.default_rng(0).standard_normal(5000)
NOISE = np.random.default_rng(1).standard_normal(5000)


def run(output, anchors=X, anchor="a", edition="e", rounding=None):
    change = OutputChange(sketch=sketch([output]), limit=0.03)
    if output is not anchors:
        most = rounding and 1.5 * rounding
        change = replace(change, how="it differs", others=sketch([anchors]), rounding=rounding, most_rounding=most)
    return AnchoredOutput(anchor, edition, change)


def run_after_an_edit(output):
    """The anchor runs the edited benchmark too, and so gives the same output."""
    return run(output, anchors=output, edition="other")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (run(X), run(X), False),
        (run(X), run(2 * X), True),
        (run(2 * X), run(X), True),
        (run(2 * X), run(2 * X + 0.02 * NOISE), False),
        (run(2 * X), run(2 * X + 0.12 * NOISE), True),
        (run(np.append(X, -1e9)), run(np.append(2 * X, -1e9)), True),
        (run(2 * X), run(2 * X[1:]), True),
        (run(np.array(["a", "b"])), run(np.array(["b", "a"])), True),
        (run(2 * X), run(2 * NOISE, anchors=NOISE), None),  # The inputs have changed.
        (run(X), run_after_an_edit(X), False),
        (run(X), run_after_an_edit(2 * X), True),
        (run(2 * X), run_after_an_edit(2 * X), False),
        (AnchoredOutput("a", "e", OutputChange()), AnchoredOutput("a", "other", OutputChange()), None),
        (run(2 * X, rounding=0.01), run(2 * X, rounding=0.011), False),
        (run(2 * X, rounding=0.01), run(2 * X, rounding=0.02), True),
        (run(X), run(2 * X, anchor="b"), None),
        (None, run(2 * X), None),
    ],
)
def test_two_stored_runs_are_compared_through_their_anchor(before, after, expected):
    assert has_output_changed(before, after) is expected


def rows_of(report):
    return {row["benchmark"].rpartition(".")[2]: row for row in report["cells"]}


def test_a_commit_that_is_faster_as_it_computes_something_else_is_different(users_project):
    project = users_project
    project.write("mypkg.py", paced(0.01))
    project.commit()
    project.write("mypkg.py", paced(0.001))
    row = rows_of(project.json("gate", "HEAD", "--least=30"))["time_mine"]
    assert (row["verdict"], row["output_changed"], row["check"]) == ("better", False, "rounding")

    project.replace("mypkg.py", "x @ x", "x @ x.T")
    report = project.json("gate", "HEAD", "--least=30")
    row = rows_of(report)["time_mine"]
    assert (row["verdict"], row["output_changed"]) == ("different", True) and "BASE's output" in row["reason"]
    assert "better" not in {row["verdict"] for row in report["cells"]}
    strict = project.json("gate", "HEAD", "--least=30", "--same-output", status=1)
    assert rows_of(strict)["time_mine"]["verdict"] == "different" and "--gap=" in strict["accept"]


def test_a_history_reports_each_changed_output_once_at_its_commit(users_project):
    project = users_project
    project.profile(anchor=True)
    commits = []
    for number, (factor, seconds) in enumerate([(1, 0.01), (2, 0.001), (2, 0.001), (3, 0.001)]):
        project.write("mypkg.py", paced(seconds).replace("x @ x", f"{factor} * x @ x") + f"# {number}\n")
        commits.append(project.commit())
    said = project.rlxbench("track", f"{commits[0]}^..{commits[-1]}", "--no-publish")
    assert f"changed at {commits[1][:8]}" in said
    assert [each["commit"] for each in project.json("regressions")["changed_outputs"]] == [commits[1], commits[3]]
    row = rows_of(project.json("compare", *commits[:2]))["time_mine"]
    assert (row["verdict"], row["output_changed"], row["check"]) == ("different", True, "rounding")
    assert rows_of(project.json("compare", *commits[1:3]))["time_mine"]["output_changed"] is False


def test_the_gate_tells_a_rewrite_from_another_output_whichever_check_a_model_has(users_project):
    project = users_project
    project.write("benchmarks/models.py", (ROOT / "tests/models/rewritten.py").read_text())
    project.profile(patterns=None, policies=["f16", "int8", "native"])
    project.write("mypkg.py", "IS_HEAD = False")
    project.commit()
    project.write("mypkg.py", "IS_HEAD = True")
    rows = project.json("gate", "HEAD", "--least=1000", "--bench=models", status={0, 1})["cells"]
    changed = {row["params"]["variant"]: row["output_changed"] for row in rows if ".time_" in row["benchmark"]}
    assert changed == {
        "begins_to_work_in_place": False,
        "stops_writing": True,
        "exact_integers": True,
        "loses_its_tokens": True,
        "keeps_its_tokens": False,
        "only_integers": True,
        "loses_more": True,
        "loses_as_much": False,
        "splits_its_sums": False,
        "drops_a_term": True,
    }


def test_a_history_sees_a_change_in_the_benchmarks_and_one_since_a_run_that_kept_no_output(users_project):
    project = users_project
    project.profile(anchor=True)
    commits = [project.commit()]
    project.rlxbench("track", "HEAD", "--no-publish")
    for log in project.results.rglob("*.jsonl"):  # as a release before this one has written it
        log.write_text(re.sub(r'"output": ?\{[^}]*\}', '"output":null', log.read_text()))
    for file, old in [("mypkg.py", "x @ x"), ("benchmarks/models.py", "mypkg.f")]:
        project.replace(file, old, "x @ x.T" if old == "x @ x" else "lambda x: 2 * mypkg.f(x)")
        commits.append(project.commit())
        project.rlxbench("track", "HEAD", "--no-publish")
    assert [each["commit"] for each in project.json("regressions")["changed_outputs"]] == commits[1:]
    assert rows_of(project.json("compare", *commits[:2], status={0, 1}))["time_mine"]["output_changed"] is True


@pytest.mark.parametrize(
    ("rows", "errors", "is_changed"),
    [(64, (0.02, 0.025), False), (64, (0.02, 0.035), True), (1, (0.02, 0.035), False), (64, (0.002, 0.008), False)],
)
def test_a_commit_that_adds_as_much_error_as_rounding_does_has_changed_the_output(
    catalog, tmp_path, rows, errors, is_changed
):
    np.save(tmp_path / "reference.npy", X[:4096].reshape(rows, -1))
    case = CaseCache(tmp_path).case_for(catalog.patterns["deep"].at("small"), Policy.BF16)
    answers = (Answer(case, [str(tmp_path / "reference.npy")], is_exact=True, rounding=error) for error in errors)
    base, head = (Checked(CheckKind.ROUNDING, answer=answer) for answer in answers)
    assert bool(output_change(base, head, "BASE's output").how) is is_changed
