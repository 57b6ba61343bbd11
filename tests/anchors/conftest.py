import pytest
from sleeping import sleeping
from support import UsersProject


@pytest.fixture
def project(tmp_path):
    """A user's project with anchors on, and one commit whose calls take one unit of time."""
    project = UsersProject(tmp_path)
    project.profile(anchor=True)
    project.write("mypkg.py", sleeping(1))
    project.git("commit", "--all", "--amend", "--quiet", "--no-edit")
    project.first = project.git("rev-parse", "HEAD")
    return project
