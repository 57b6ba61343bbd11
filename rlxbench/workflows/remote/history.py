"""The part of a parcel that makes the host's folder a repository.

It is written from chosen commits, and is no copy of .git. So it has no stash, no hook, and no remote or other
setting that might hold a password.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rlxbench.project.git.checkout import submodule_commits
from rlxbench.project.git.repository import Repository
from rlxbench.project.git.snapshot import with_scratch_objects
from rlxbench.workflows.remote.messages import digest_of
from rlxbench.workflows.sync import BRANCH

_LFS_SETTINGS = '[filter "lfs"]\nprocess = git-lfs filter-process\nrequired = true\n'


@dataclass(frozen=True)
class History:
    """The commits of the repository, or of one of its submodules."""

    source: Repository
    git_folder: Path  # the place of the copy's .git, from the top of the parcel
    tips: Sequence[str]  # The first is HEAD.
    refs: Mapping[str, str]
    shallow: bytes  # git's list of the commits at which a shallow clone ends
    lfs_files: Mapping[Path, Path]  # by their places in the parcel

    @classmethod
    def of(cls, source: Repository, git_folder: Path, tips: Sequence[str], refs: Mapping[str, str]) -> Self:
        shallow = source.git_path("shallow").read_bytes() if source.is_shallow else b""
        lfs = source.lfs_folder
        stored = [path for path in (lfs / "objects").rglob("*") if path.is_file()]
        lfs_files = {git_folder / "lfs" / path.relative_to(lfs): path for path in stored}
        return cls(source, git_folder, list(dict.fromkeys([*tips, *refs.values()])), refs, shallow, lfs_files)

    @property
    def key(self) -> str:
        """What a host records the tips under. A clone that has been deepened has more commits behind the same tips."""
        return f"{self.git_folder} {digest_of(self.shallow)}"

    def write_git_folder(self, top: Path) -> None:
        """Write all of the copy's .git but its objects, below the top of a parcel."""
        folder = top / self.git_folder
        # git needs the folder `refs`, and a parcel has only files.
        texts = {"HEAD": f"{self.tips[0]}\n", "config": self._config(), "refs/.keep": ""}
        for name, text in (texts | {name: f"{tip}\n" for name, tip in self.refs.items()}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        if self.shallow:
            (folder / "shallow").write_bytes(self.shallow)
        # With HEAD's index, whatever is uncommitted here is uncommitted there too.
        indexing = self.source.using({"GIT_INDEX_FILE": str(folder / "index")}, {"core.sparseCheckout": "false"})
        indexing.run("read-tree", self.tips[0])

    @contextlib.contextmanager
    def packed(self, held: Sequence[str]) -> Iterator[dict[Path, Path]]:
        """Yield the files of git's objects, by their places in the parcel, for a host that has the tips `held`."""
        checked = self.source.ask("cat-file", "--batch-check=%(objectname)", stdin="\n".join(held).encode())
        known = [f"^{line}" for line in checked.splitlines() if line.isalnum()]  # Others end in "missing".
        revisions = "".join(f"{each}\n" for each in (*self.tips, *known)).encode()
        with with_scratch_objects(self.source) as git:
            packs = git.git_path("objects") / "pack"
            packs.mkdir()
            options = ("--quiet", "--revs", "--non-empty", "--delta-base-offset")
            git.run("pack-objects", *options, str(packs / "pack"), stdin=revisions)
            yield {self.git_folder / "objects/pack" / path.name: path for path in packs.iterdir()}

    def _config(self) -> str:
        config = f"[core]\nbare = {str(self.source.is_bare).lower()}\n"
        if (object_format := self.source.object_format) != "sha1":
            config += f"repositoryformatversion = 1\n[extensions]\nobjectformat = {object_format}\n"
        return config + (_LFS_SETTINGS if self.lfs_files else "")


def write_repository(
    source: Repository, top: Path, place: Path, commits: Sequence[str], *, with_branches: bool
) -> list[History]:
    """Write a repository at `place` below the top of a parcel, and return the histories that have its objects.

    It has HEAD, the tags and those commits, and every submodule that the source has stored.
    """
    kinds = ("refs/tags", "refs/heads", "refs/remotes/origin") if with_branches else ("refs/tags",)
    listing = os.fsdecode(source.run("for-each-ref", "--format=%(refname) %(objectname)", *kinds))
    refs = dict(line.split(" ") for line in listing.split("\n") if line)
    refs.pop(f"refs/remotes/origin/{BRANCH}", None)  # A host has no use for the other rigs' results.
    histories = [History.of(source, place / ".git", [source.resolve("HEAD"), *commits], refs)]

    # git keeps a submodule in `modules` even once it is moved or removed, and old commits may need it.
    common = source.common_folder
    stored = [head.parent for head in common.glob("modules/**/HEAD") if (head.parent / "objects").is_dir()]
    git_folders = {folder: place / ".git" / folder.relative_to(common) for folder in stored}
    for submodule in () if source.is_bare else _checked_out_submodules(source):
        dot_git = place / submodule.folder.relative_to(source.folder) / ".git"
        git_folder = git_folders.setdefault(submodule.common_folder, dot_git)
        if git_folder != dot_git:
            (top / dot_git).parent.mkdir(parents=True, exist_ok=True)
            (top / dot_git).write_text(f"gitdir: {os.path.relpath(git_folder, dot_git.parent)}\n")
    for folder, git_folder in git_folders.items():
        submodule = Repository(folder, {"GIT_DIR": ".", "GIT_WORK_TREE": "."})
        tips = [submodule.find("HEAD"), *submodule.ask("rev-list", "--no-walk", "--all", "--reflog").split()]
        if any(tips):
            histories.append(History.of(submodule, git_folder, list(filter(None, tips)), {}))

    for history in histories:
        history.write_git_folder(top)
    return histories


def _checked_out_submodules(repository: Repository) -> Iterator[Repository]:
    """Yield the submodules that are in the working tree, at any depth."""
    for path in submodule_commits(repository):
        if (repository.folder / path / ".git").exists():
            submodule = Repository(repository.folder / path)
            yield submodule
            yield from _checked_out_submodules(submodule)
