import math
from dataclasses import replace

import pytest
from support import PACE, Project

from rlxbench.core.verdict import Estimate
from rlxbench.report.bisection import conclusion
from rlxbench.workflows.bisect import bisect


def search(times):
    def measure(base, head):
        change = times[int(head)] and math.log(times[int(head)] / times[int(base)])
        return None if change is None else Estimate(change, change - 0.01, change + 0.01, abs(change) > 0.01)

    return bisect([str(index) for index in range(len(times))], measure, 0.02)


def test_a_change_that_does_not_reproduce_blames_nobody():
    assert search([1] * 8).suspects == []


def test_commits_that_do_not_build_beside_the_cause_stay_suspects():
    assert search([1, 1, None, None, 2, 2]).suspects == ["2", "3", "4"]


def test_a_drift_has_no_one_cause():
    assert not search([1.005**step for step in range(30)]).is_confirmed


def test_memory_that_grew_is_not_said_to_be_slower():
    result = search([1, 1, 3, 3])
    assert "3.0× slower" in conclusion(result)
    assert "slower" not in conclusion(replace(result, unit="bytes"))


@pytest.mark.slow
def test_it_names_the_planted_commit_among_sixteen(tmp_path):
    project = Project(tmp_path, builds_wheels=True)
    project.plant(PACE.format(0.001))
    commits = []
    for number in range(16):
        if number == 7:
            project.break_build()
        if number == 8:
            project.mend_build()
        if number == 9:
            # A busy machine can double one run, and five runs confirm only a step that is far larger than that.
            project.plant(PACE.format(0.009))
        commits.append(project.commit())
    (project.path / "ends").write_text("\n".join([*commits[:2], *commits[-3:]]))
    project.asv("run", "HASHFILE:ends")
    (finding,) = {
        row["group"] for row in project.json("regressions", status=1)["regressions"] if "time_" in row["benchmark"]
    }
    found = project.json("bisect", finding)
    assert (found["commit"], found["skipped"]) == (commits[9], [commits[7]])
    assert found["change"] > 5  # The planted change is 9, from 1 ms to 10 ms.
