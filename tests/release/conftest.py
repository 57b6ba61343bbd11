"""A user's repository and results as a release left them. scripts/release_fixture.py made the files."""

import sys
import tarfile

import pytest
from support import ROOT, Workspace

DATA = ROOT / "tests" / "data" / "release"
# asv names an environment after its Python, and the files were made with 3.11.
STORED_ENVIRONMENT = "rlxbench-py3.11"
ENVIRONMENT = "rlxbench-py{}.{}".format(*sys.version_info)


class ReleasedProject(Workspace):
    """A clone of the user's repository, whose origin has the results branch."""

    def __init__(self, parent, version):
        super().__init__(parent)
        self.data = DATA / version
        del self.env["RLXBENCH_PROFILE"]  # The project's rigs.toml chooses the profile.
        self.origin = parent / "origin.git"
        self.git("clone", "--quiet", "--bare", self.data / "project.bundle", self.origin)
        self.git("clone", "--quiet", "--branch=main", self.origin, ".")
        self.commits = self.git("rev-list", "--reverse", "main").split()

    def unpack_results(self):
        with tarfile.open(self.data / "results.tar.gz") as archive:
            archive.extractall(self.path, filter="data")

    def skip_following_up(self):
        """Keep `track` from settling and explaining the stored findings, which would take most of a test's time."""
        self.replace("profiles/nightly.toml", "[budget]", "[budget]\nexplain = 0\nsettle = 0")

    def adopt_results(self):
        """Make the results this Python's own, so that measuring adds to them and starts no second environment."""
        self.skip_following_up()
        for path in list(self.results.rglob("*.json*")):
            text = path.read_text().replace(STORED_ENVIRONMENT, ENVIRONMENT)
            path.unlink()
            path.with_name(path.name.replace(STORED_ENVIRONMENT, ENVIRONMENT)).write_text(text)


@pytest.fixture
def version():
    """The release that made the files. A test or a module may choose another."""
    return "0.1.0"


@pytest.fixture
def clone(tmp_path, version):
    """The repository with no results folder."""
    return ReleasedProject(tmp_path, version)


@pytest.fixture
def released(clone):
    """The repository with its results folder."""
    clone.unpack_results()
    return clone
