import pytest
from support import UsersProject


@pytest.fixture
def project(tmp_path):
    """A user's project with anchors on. Its calls wait for the clock, so a busy machine hardly moves a ratio."""
    project = UsersProject(tmp_path)
    project.profile(anchor=True)
    return project
