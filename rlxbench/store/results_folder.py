"""Reading a whole results folder, of any asv project. Nothing in it is changed."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from rlxbench.core.errors import UsageError
from rlxbench.store.asv_files.index import INDEX_FILE, Index
from rlxbench.store.asv_files.json_files import Damaged
from rlxbench.store.asv_files.merge import with_current_names
from rlxbench.store.asv_files.result_file import ResultFile
from rlxbench.store.carry import Carry, Lineage, find_carries
from rlxbench.store.rig_folder import SHORT_HASH, CommitFiles, RigFolder

Choose = Callable[[Collection[str]], Collection[str]]
"""Given the short hashes of one rig's commits, returns those to read."""


class StoredCommit(NamedTuple):
    """The files that hold one commit's results on one rig. They are another commit's if those were carried over."""

    short_hash: str
    folder: RigFolder
    files: CommitFiles
    carry: Carry | None = None


class ResultsFolder:
    """Gives every reader the same results: the log's figures, under today's names, carried over rebases."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise UsageError(f"There is no results folder at {path}. Run `rlxbench track`, or give --results.")
        self.path = path
        self.problems: list[str] = []  # Each names a file that was passed over, in whole or in part.
        try:
            self.index = Index.read(path)
        except Damaged as damaged:
            self.problems.append(f"{path / INDEX_FILE} was passed over, so units are guessed from names: {damaged}")
            self.index = Index()

    def rig_folders(self) -> list[RigFolder]:
        """Return the folders that hold results or logs. asv allows them at any depth."""
        paths = {path.parent for pattern in ("*/**/*.json", "*/log") for path in self.path.glob(pattern)}
        visible = [
            path for path in paths if not any(part.startswith(".") for part in path.relative_to(self.path).parts)
        ]
        return [RigFolder(path) for path in sorted(visible)]

    def commits(self, folder: RigFolder, lineage: Lineage | None = None, choose: Choose = list) -> list[StoredCommit]:
        """Return the commits that one rig has results for."""
        inventory = folder.inventory()
        carries = find_carries(lineage, folder, inventory) if lineage else []
        commits = {short_hash: StoredCommit(short_hash, folder, files) for short_hash, files in inventory.items()}
        for carry in carries:
            target = carry.target.hash[:SHORT_HASH]
            commits[target] = StoredCommit(target, folder, inventory[carry.source.hash[:SHORT_HASH]], carry)
        return [commits[short_hash] for short_hash in choose(commits)]

    def read(self, commit: StoredCommit, report: Callable[[str], None]) -> Iterator[ResultFile]:
        """Yield a commit's results in each of asv's environments. `report` is told of each file that is passed over."""
        for stored in commit.folder.read(commit.files, self.index, report):
            file = with_current_names(stored, self.index)
            yield commit.carry.applied_to(file) if commit.carry else file

    def files(self, folder: RigFolder, lineage: Lineage | None = None, choose: Choose = list) -> Iterator[ResultFile]:
        """Yield one rig's results, a commit and environment at a time."""
        for commit in self.commits(folder, lineage, choose):
            yield from self.read(commit, self.problems.append)
