"""The stored ratios of the commits around the one that is being measured."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rlxbench.core.cell import Cell
from rlxbench.core.measurement import Measurement
from rlxbench.project.git.repository import Repository
from rlxbench.stats.ratios import RatioRun
from rlxbench.store.log.anchors import AnchorKey, Anchors
from rlxbench.store.log.rule import attempts_by_cell, that_counts
from rlxbench.store.rig_folder import RigFolder

_MOST_COMMITS = 20  # on each side. Chosen by hand: enough to learn a cell's noise, and quick to read.


class Neighbour(NamedTuple):
    commit: str
    run: RatioRun


def logged_around(folder: RigFolder, repository: Repository, commit: str) -> tuple[list[str], list[str]]:
    """Return the earlier and the later commits whose logs count as the commit's neighbours, nearest first."""
    logged = {files.logged_commit for files in folder.inventory().values()}
    ancestors = repository.first_parents(commit)[-2::-1]
    branch = repository.first_parents("HEAD")
    descendants = branch[branch.index(commit) + 1 :] if commit in branch else []
    earlier = [each for each in ancestors if each in logged]
    later = [each for each in descendants if each in logged]
    return earlier[:_MOST_COMMITS], later[:_MOST_COMMITS]


class Neighbours:
    """Reads each log only when it is first needed."""

    def __init__(self, folder: RigFolder, anchors: Anchors, repository: Repository, commit: str) -> None:
        self._folder = folder
        self._anchors = anchors
        self._commit = commit
        self._earlier, self._later = logged_around(folder, repository, commit)
        self._attempts: dict[tuple[str, str], dict[Cell, list[Measurement]]] = {}  # by commit and asv's environment

    def comparable(
        self, key: AnchorKey, work: Mapping[str, str], anchor: str, *, with_own: bool = False
    ) -> list[Neighbour]:
        """Return the runs of that work whose anchors are on the same chain as this one, nearest first.

        They are those of earlier commits, or of later ones if there are none. The commit's own comes only `with_own`.
        """
        earlier = [self._commit, *self._earlier] if with_own else self._earlier
        return list(self._runs(earlier, key, work, anchor)) or list(self._runs(self._later, key, work, anchor))

    def _runs(
        self, commits: Sequence[str], key: AnchorKey, work: Mapping[str, str], anchor: str
    ) -> Iterator[Neighbour]:
        anchors = self._anchors[key]

        def is_comparable(attempt: Measurement) -> bool:
            if not (attempt.anchor and attempt.has_ratio and AnchorKey.of(attempt) == key and attempt.work == work):
                return False
            return anchors.scale(attempt.anchor.commit).origin == anchors.scale(anchor).origin

        for commit in commits:
            attempts = self._attempts_at(commit, key.asv_environment).get(key.cell)
            if attempts and that_counts(attempts).figures and (comparable := list(filter(is_comparable, attempts))):
                yield Neighbour(commit, anchors.run_of(comparable[-1]))

    def _attempts_at(self, commit: str, asv_environment: str) -> dict[Cell, list[Measurement]]:
        if (commit, asv_environment) not in self._attempts:
            log = [each for each in self._folder.measurements(commit) if each.asv_environment == asv_environment]
            self._attempts[commit, asv_environment] = attempts_by_cell(log)
        return self._attempts[commit, asv_environment]
