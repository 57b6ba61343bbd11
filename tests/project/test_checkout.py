"""A commit or a snapshot is checked out with the files that the user sees, and their repository is left as it was."""

import os
import shutil
import subprocess

import pytest
from support import files_in, require

from rlxbench.core.errors import UsageError
from rlxbench.project.git.checkout import check_out
from rlxbench.project.git.repository import Repository
from rlxbench.project.git.snapshot import snapshot, with_scratch_objects

pytestmark = pytest.mark.slow


def git(folder, *arguments):
    command = ["git", "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, **files):
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message=A change")
    return git(folder, "rev-parse", "HEAD")


def new_repository(folder, *options, **files):
    folder.mkdir()
    git(folder, "init", *options)
    commit(folder, **files)
    return folder


@pytest.fixture
def mine(tmp_path):
    return new_repository(tmp_path / "mine", model="one")


@pytest.fixture
def checked_out(tmp_path):
    """Gives a function that checks out a commit or else the working tree, and proves that .git did not change."""

    def checked_out(folder, commit=None):
        target = tmp_path / "checkout"
        shutil.rmtree(target, ignore_errors=True)
        before = files_in(folder / ".git")
        if commit:
            check_out(Repository(folder), commit, target)
        else:
            with with_scratch_objects(Repository(folder)) as repository:
                check_out(repository, snapshot(repository), target)
        assert files_in(folder / ".git") == before
        return target

    return checked_out


def test_untracked_and_edited_files_go_along_and_leave_nothing_in_git(mine, checked_out):
    git(mine, "config", "core.splitIndex", "true")
    weights = os.urandom(100_000)
    (mine / "weights").write_bytes(weights)
    (mine / "model").write_text("two")
    target = checked_out(mine)
    assert (target / "weights").read_bytes() == weights
    assert (target / "model").read_text() == "two"


def test_a_filter_in_the_repositorys_own_config_is_applied(mine, checked_out):
    for direction in ("clean", "smudge"):
        git(mine, "config", f"filter.rot13.{direction}", "tr a-z n-za-m")
    (mine / ".gitattributes").write_text("weights filter=rot13\n")
    head = commit(mine, weights="plain")
    assert git(mine, "show", "HEAD:weights") == "cynva"
    assert (checked_out(mine, head) / "weights").read_text() == "plain"


def test_git_lfs_gives_its_files_whether_or_not_they_are_committed(mine, checked_out):
    require(shutil.which("git-lfs"), "Git LFS")
    git(mine, "lfs", "install", "--local")
    git(mine, "lfs", "track", "*weights")
    (mine / "weights").write_text("committed")
    os.utime(mine / "weights", (1e9, 1e9))  # git would put a newer file through the filter again, to be sure of it.
    commit(mine)
    assert git(mine, "show", "HEAD:weights").startswith("version ")
    (mine / "new_weights").write_text("untracked")
    target = checked_out(mine)
    assert [(target / name).read_text() for name in ("weights", "new_weights")] == ["committed", "untracked"]


@pytest.fixture
def with_submodule(mine, tmp_path):
    """Has the submodule `lib` at a relative URL, which has a submodule of its own."""
    new_repository(tmp_path / "inner", kernel="inner")
    library = new_repository(tmp_path / "library", op="pushed")
    git(library, "submodule", "add", "../inner", "inner")
    commit(library)
    git(mine, "submodule", "add", "../library", "lib")
    git(mine, "submodule", "update", "--init", "--recursive")
    commit(mine)
    return mine


def test_a_submodule_comes_from_the_local_copy_even_after_it_is_removed(with_submodule, checked_out, tmp_path):
    commit(with_submodule / "lib", op="never pushed")
    head = commit(with_submodule)
    for origin in ("library", "inner"):
        shutil.rmtree(tmp_path / origin)
    for is_removed in (False, True):
        if is_removed:
            git(with_submodule, "rm", "lib")
        target = checked_out(with_submodule, head)
        assert [(target / path).read_text() for path in ("lib/op", "lib/inner/kernel")] == ["never pushed", "inner"]


def test_a_submodule_with_no_local_copy_comes_from_its_url(with_submodule, checked_out, tmp_path):
    clone = tmp_path / "elsewhere" / "clone"
    git(tmp_path, "clone", with_submodule, clone)
    assert (checked_out(clone) / "lib/inner/kernel").read_text() == "inner"
    shutil.rmtree(tmp_path / "library")
    with pytest.raises(UsageError, match="The submodule lib is neither in this clone nor at its URL"):
        checked_out(clone)


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_a_build_can_ask_git_for_its_version_in_a_shallow_sparse_clone(tmp_path, checked_out, object_format):
    origin = new_repository(tmp_path / "origin", f"--object-format={object_format}")
    (origin / "deep").mkdir()
    commit(origin, **{"deep/file": "there"})
    git(origin, "tag", "--annotate", "--message=One", "v1.0")
    head = commit(origin)
    git(tmp_path, "clone", "--depth=2", "--sparse", origin.as_uri(), "clone")
    target = checked_out(tmp_path / "clone", head)
    assert git(target, "describe", "--dirty") == f"v1.0-1-g{head[:7]}"
    assert git(target, "rev-list", "--count", "HEAD") == "2"
    assert (target / "deep/file").read_text() == "there"
