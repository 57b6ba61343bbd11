"""The working tree as a commit, which is kept outside the user's repository."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rlxbench.project.git.repository import IDENTITY, SUBMODULE_MODE, Repository

SNAPSHOT_SUBJECT = "The working tree"


@contextlib.contextmanager
def with_scratch_objects(repository: Repository) -> Iterator[Repository]:
    """Yield a view of the repository that reads all of its objects, and writes new ones to a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="rlxbench-") as scratch:
        objects = Path(scratch, "objects")
        own_objects = repository.git_path("objects")
        (objects / "info").mkdir(parents=True)
        (objects / "info" / "alternates").write_bytes(os.fsencode(own_objects) + b"\n")
        variables = {
            "GIT_OBJECT_DIRECTORY": str(objects),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(_alternate_for_lfs(repository, Path(scratch, "borrowed"))),
        }
        yield repository.using(variables, {"lfs.storage": str(Path(scratch, "lfs")), "core.looseCompression": "0"})


def _alternate_for_lfs(repository: Repository, folder: Path) -> Path:
    """Return an empty alternate, which lets Git LFS read the repository's stored files without writing there.

    LFS keeps files apart from git's objects. It reads those in a folder `lfs` beside any alternate, and writes none.
    """
    (folder / "objects").mkdir(parents=True)
    (folder / "lfs").symlink_to(repository.lfs_folder)
    return folder / "objects"


def snapshot(repository: Repository) -> str:
    """Return a commit of the working tree and its untracked files, on no branch, or HEAD if nothing differs.

    `repository` comes from `with_scratch_objects`. The user's index is not touched, and edits made while the commit
    is measured do not reach it.
    """
    head = repository.resolve("HEAD")
    if repository.is_bare:
        return head
    tree = _write_working_tree(repository)
    if tree == repository.ask("rev-parse", "HEAD^{tree}"):
        return head
    # With HEAD's date and a fixed identity, the same files give the same hash each time.
    date = repository.ask("log", "-1", "--format=%cI", head)
    dated = repository.using(IDENTITY | {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date})
    return dated.ask("commit-tree", "-p", head, "-m", SNAPSHOT_SUBJECT, tree)


def _write_working_tree(repository: Repository) -> str:
    """Store the working tree as a git tree, by way of a copy of the index, and return its hash."""
    with tempfile.TemporaryDirectory(prefix="rlxbench-") as folder:
        users_index = repository.git_path("index")
        index = Path(folder, "index")
        if users_index.exists():
            shutil.copy2(users_index, index)
        top = repository.at_top()
        staging = top.using({"GIT_INDEX_FILE": str(index)})
        # Loading the project's patterns has just written bytecode, which a project need not ignore.
        staging.run("add", "--all", "--", ".", ":(exclude,glob)**/*.pyc")
        for entry in staging.run("ls-files", "--stage", "-z").split(b"\0"):
            path = entry.partition(b"\t")[2]
            if entry.startswith(SUBMODULE_MODE) and _submodule_has_changed(top, os.fsdecode(path)):
                # A link to a submodule holds no edits, so the submodule's files take its place.
                staging.run("update-index", "--force-remove", "-z", "--stdin", stdin=path)
                inside = working_files(Repository(top.folder / os.fsdecode(path)))
                files = b"\0".join(os.fsencode(file.relative_to(top.folder)) for file in inside)
                staging.run("update-index", "--add", "-z", "--stdin", stdin=files)
        return staging.ask("write-tree")


def _submodule_has_changed(top: Repository, submodule: str) -> bool:
    """Return whether the submodule is checked out, and differs from what HEAD records."""
    options = ("--porcelain", "--ignore-submodules=none", "--untracked-files=normal")
    status = top.run("status", *options, "--", f":(literal){submodule}")
    return bool(status) and (top.folder / submodule / ".git").exists()


def working_files(repository: Repository) -> Iterator[Path]:
    """Yield the files in the repository's folder that it and its submodules do not ignore."""
    listing = repository.run("ls-files", "--cached", "--others", "--exclude-standard", "-z")
    for name in filter(None, listing.split(b"\0")):
        path = repository.folder / os.fsdecode(name)
        if path.is_symlink() or (path.is_file() and path.suffix != ".pyc"):
            yield path
        elif (path / ".git").exists():
            yield from working_files(Repository(path))
