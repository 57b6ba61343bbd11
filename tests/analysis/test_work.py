"""A cell whose work changes while its name and version stay."""

import pytest
from support import USERS_MODEL


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("(16,)", "(512,)", "its shape changed, n 16 → 512"),
        ("(self.n, self.n)", "(30 * self.n, 30 * self.n)", "the shapes or types of its inputs changed"),
    ],
)
def test_the_history_splits_and_no_commit_is_blamed(users_project, old, new, reason):
    project = users_project
    project.write("mypkg.py", "def f(x):\n    return x @ x\n")
    before = [project.commit() for _ in range(2)]
    project.asv("run", f"{project.first}..HEAD")
    project.write("benchmarks/models.py", USERS_MODEL.replace(old, new))
    after = [project.commit() for _ in range(2)]
    project.asv("run", f"{before[-1]}..HEAD")

    assert f"starts again after {before[-1][:8]}, as {reason}." in project.rlxbench("regressions")
    report = project.json("compare", before[-1], after[0], status=1)
    assert {(row["verdict"], row["reason"]) for row in report["cells"]} == {("incomparable", reason)}
    assert report["outcome"] == "incomplete" and report["settle"][0].startswith("rlxbench gate ")
    assert "| x " in project.asv("compare", before[-1], after[0])
