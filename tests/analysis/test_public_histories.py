"""Reading other projects' real asv results, which `.ci/histories` gathers. They are not in the repository."""

import os
from pathlib import Path

import pytest
from histories import NoRepository
from support import require

from rlxbench.analysis.history.review import review

FOLDER = os.environ.get("RLXBENCH_TEST_HISTORIES")
NAMES = sorted(path.parent.name for path in Path(FOLDER).glob("*/results")) if FOLDER else []


# With no names pytest would skip the test, even in CI.
@pytest.mark.parametrize("name", NAMES or [None])
def test_other_projects_histories_are_read_whole(name, tmp_path):
    require(FOLDER, "RLXBENCH_TEST_HISTORIES, a folder that `.ci/histories FOLDER` has filled")
    assert name, f"RLXBENCH_TEST_HISTORIES is {FOLDER}, which holds no NAME/results."
    survey = review(Path(FOLDER, name, "results").resolve(), NoRepository(tmp_path), tmp_path).survey
    assert not survey.problems
    assert len(survey.fitted_series) > 1
    assert len(survey.timeline.commits) > 1
