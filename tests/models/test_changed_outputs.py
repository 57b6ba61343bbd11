"""Holding a commit's output against BASE's, and against its anchor's."""

import numpy as np
import pytest
from support import paced

from rlxbench.core.cell import CheckKind
from rlxbench.core.output_change import AnchoredOutput, OutputChange, has_output_changed, sketch
from rlxbench.core.policy import Policy
from rlxbench.measure.subjects.pattern.answers import Answer, Checked, output_change
from rlxbench.measure.subjects.pattern.cases import CaseCache

X = np.random.default_rng(0).standard_normal(5000)
NOISE = np.random.default_rng(1).standard_normal(5000)


def run(output, anchors=X, anchor="a", edition="e"):
    change = (
        OutputChange() if output is anchors else OutputChange("it differs", (sketch([anchors]), sketch([output])), 0.03)
    )
    return AnchoredOutput(anchor, edition, change)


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
        (run(2 * X), run(X, edition="other"), None),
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


@pytest.mark.parametrize(
    ("rows", "errors", "is_changed"),
    [(64, (0.02, 0.025), False), (64, (0.02, 0.035), True), (1, (0.02, 0.035), False), (64, (0.002, 0.008), False)],
)
def test_a_commit_that_adds_as_much_error_as_rounding_does_has_changed_the_output(
    catalog, tmp_path, rows, errors, is_changed
):
    np.save(tmp_path / "reference.npy", X[:4096].reshape(rows, -1))
    case = CaseCache(tmp_path).case_for(catalog.patterns["deep"].at("small"), Policy.BF16)
    answer = Answer(case, [str(tmp_path / "reference.npy")], is_exact=True)
    base, head = (Checked(CheckKind.ROUNDING, error, answer=answer) for error in errors)
    assert bool(output_change(base, head, "BASE's output").how) is is_changed
