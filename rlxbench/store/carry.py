"""Carrying results over a rebase or an amend that left a commit's tree as it was."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from rlxbench.project.git.repository import Commit, Repository
from rlxbench.store.asv_files.result_file import ResultFile
from rlxbench.store.rig_folder import SHORT_HASH, CommitFiles, RigFolder


@dataclass(frozen=True)
class Lineage:
    """The commits that make up the history today. Results of any other commit may carry over to one of them."""

    repository: Repository
    commits: Sequence[str]

    @classmethod
    def of(cls, repository: Repository, tips: Iterable[str]) -> Self:
        """Return the first parents of those branches or commits. Names that git does not know are passed over."""
        found = filter(None, map(repository.find, tips))
        commits = [commit for tip in found for commit in reversed(repository.first_parents(tip))]
        return cls(repository, list(dict.fromkeys(commits)))


@dataclass(frozen=True)
class Carry:
    source: Commit
    target: Commit

    def applied_to(self, file: ResultFile) -> ResultFile:
        """Return one of the source's result files as the target's."""
        return replace(file, commit=self.target.hash, date=self.target.date, carried_from=self.source.hash)


def find_carries(lineage: Lineage, folder: RigFolder, inventory: Mapping[str, CommitFiles]) -> list[Carry]:
    """Pair commits of the lineage that have no results with commits outside it that have results and the same tree.

    Each source is used once. Otherwise one run would count as several, and a change would seem surer than it is.
    """
    short_hashes = {commit[:SHORT_HASH] for commit in lineage.commits}
    outside = {short: files for short, files in inventory.items() if short not in short_hashes}
    if not outside or short_hashes <= inventory.keys():
        return []
    sources = _by_tree(_describe_sources(lineage.repository, folder, outside))
    inside = _by_tree(lineage.repository.describe(lineage.commits)) if sources else {}
    carries = []
    for tree in sources.keys() & inside.keys():
        targets = [commit for commit in inside[tree] if commit.hash[:SHORT_HASH] not in inventory]
        if targets:
            logs = [folder.measurements(commit.hash) for commit in (*sources[tree], *inside[tree])]
            used = {measurement.carried_from for log in logs for measurement in log}
            unused = [source for source in sources[tree] if source.hash not in used]
            carries += _pair(lineage.repository, unused, targets)
    return carries


def _describe_sources(repository: Repository, folder: RigFolder, outside: Mapping[str, CommitFiles]) -> list[Commit]:
    """Ask git for each commit's tree, and ask the log where this clone lacks the commit."""
    commits = repository.describe([files.logged_commit or short for short, files in outside.items()])
    known = {commit.hash for commit in commits}
    for files in outside.values():
        if files.logged_commit and files.logged_commit not in known:
            for measurement in reversed(folder.measurements(files.logged_commit)):
                if measurement.tree:
                    commits.append(Commit(files.logged_commit, measurement.tree, measurement.commit_date or 0.0))
                    break
    return commits


def _by_tree(commits: Sequence[Commit]) -> dict[str, list[Commit]]:
    by_tree = defaultdict(list)
    for commit in commits:
        by_tree[commit.tree].append(commit)
    return by_tree


def _pair(repository: Repository, sources: list[Commit], targets: list[Commit]) -> list[Carry]:
    """Pair commits that all have one tree. Rebasing keeps the author date, so the nearest dates go first."""
    candidates = [Carry(source, target) for target in targets for source in sources]
    carries = []
    taken: set[Commit] = set()
    for carry in sorted(candidates, key=lambda carry: abs(carry.source.date - carry.target.date)):
        if not taken.isdisjoint((carry.source, carry.target)):
            continue
        # A descendant, such as a revert, has not been rebased away. It is only beyond the commit that is checked out.
        if not repository.is_ancestor(carry.target.hash, carry.source.hash):
            taken.update((carry.source, carry.target))
            carries.append(carry)
    return carries
