"""A project that had benchmarks of its own before rlxbench."""

import pytest
from support import Workspace, stored_cells

CONF = """\
{
    "version": 1,
    "project": "mypkg",
    "repo": ".",
    "branches": ["main"],
    "build_command": [],
    "plugins": [".rlxbench.asv.plugin"],
    "environment_type": "rlxbench"
}
"""


class ExistingProject(Workspace):
    """It has no pattern, and nothing is committed yet. Its benchmarks are those that a test writes."""

    pattern = None

    def __init__(self, parent):
        super().__init__(parent)
        self.git("init", "--quiet", "--initial-branch=main")
        self.write("asv.conf.json", CONF)
        self.write(".gitignore", "env\nresults\nhtml\n__pycache__\n")
        self.write("benchmarks/__init__.py", "")

    def values(self, commit):
        return stored_cells(self.result_file(commit))

    def verdicts(self, *arguments, **options):
        """Return the rows of a comparison, by the last part of each benchmark's name and by its parameters."""
        rows = self.json(*arguments, **options)["cells"]
        return {(row["benchmark"].rpartition(".")[2], *row["params"].values()): row for row in rows}


@pytest.fixture
def project(tmp_path):
    return ExistingProject(tmp_path)
