"""Copying as much of a repository as another machine needs to check its commits out."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlxbench.project.git.checkout import set_tags_and_head, submodule_commits
from rlxbench.project.git.repository import Repository

_LFS_FILTER = {"process": "git-lfs filter-process", "required": "true"}


def copy_repository(source: Repository, commits: Sequence[str], target: Path) -> bool:
    """Copy a repository without its working files, and return whether it needs Git LFS. Raises `GitError`.

    The copy has HEAD, the tags and those commits with their histories. It also has the submodules and the files of
    Git LFS that the source has stored. It has no remote.
    """
    head = source.resolve("HEAD")
    tagged = source.ask("rev-parse", "--tags").split()
    uses_lfs = _copy_objects(source, [head, *tagged, *commits], target / ".git")
    set_tags_and_head(Repository(target), source, head)
    for stored, place in _submodules(source):
        submodule = Repository(stored, {"GIT_DIR": ".", "GIT_WORK_TREE": "."})
        everything = submodule.ask("rev-list", "--all", "--reflog").split()
        uses_lfs |= _copy_objects(submodule, everything, target / place)
    return uses_lfs


def _copy_objects(source: Repository, tips: Sequence[str], folder: Path) -> bool:
    """Copy the history of the tips into a new git folder, and return whether that has files of Git LFS."""
    folder.mkdir(parents=True, exist_ok=True)
    copy = Repository(folder, {"GIT_DIR": "."})
    copy.run("init", "--quiet", "--bare", "--template=", f"--object-format={source.object_format}")
    listed = "".join(f"{tip}\n" for tip in tips).encode()
    pack = source.run("pack-objects", "--quiet", "--revs", "--delta-base-offset", "--stdout", stdin=listed)
    copy.run("index-pack", "--stdin", stdin=pack)
    if source.is_shallow:
        shutil.copyfile(source.git_path("shallow"), folder / "shallow")
    lfs = source.lfs_folder / "objects"
    uses_lfs = any(path.is_file() for path in lfs.rglob("*"))
    if uses_lfs:
        shutil.copytree(lfs, folder / "lfs" / "objects")
        for key, value in _LFS_FILTER.items():
            copy.run("config", f"filter.lfs.{key}", value)
    copy.run("config", "core.bare", "false")
    return uses_lfs


def _submodules(source: Repository) -> Iterator[tuple[Path, Path]]:
    """Yield the git folder of each submodule at any depth, and its place in a copy, where `check_out` looks for it."""
    common = source.common_folder
    for head in common.glob("modules/**/HEAD"):
        if (head.parent / "objects").is_dir():
            yield head.parent, ".git" / head.parent.relative_to(common)
    # A repository that was in the working tree before it became a submodule keeps its own git folder.
    for path in () if source.is_bare else submodule_commits(source):
        place = Path(path, ".git")
        if (source.folder / place).is_dir():
            yield source.folder / place, place
