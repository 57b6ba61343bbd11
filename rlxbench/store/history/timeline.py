"""The order of the commits: git's first parents where git knows them, and otherwise the stored dates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from rlxbench.project.git.repository import Repository
from rlxbench.store.asv_files.result_file import Run


@dataclass(frozen=True)
class Timeline:
    """The commits of a branch. A commit's *place* is its index among them."""

    dates: Mapping[str, float]  # by commit, oldest first; from git, measured or not
    is_gits: bool  # whether the order comes from git

    @classmethod
    def of(cls, repository: Repository, branch: str, measured: Mapping[str, float]) -> Self:
        """Return git's order if it has any of the measured commits, and otherwise that of their dates."""
        head = None if repository.is_shallow else repository.find(branch)
        dates = repository.dated_first_parents(head) if head else {}
        if dates.keys().isdisjoint(measured):
            return cls(dict(sorted(measured.items(), key=lambda item: item[1])), is_gits=False)
        return cls(dates, is_gits=True)

    @cached_property
    def commits(self) -> list[str]:
        return list(self.dates)

    @cached_property
    def places(self) -> dict[str, int]:
        return {commit: place for place, commit in enumerate(self.dates)}

    def arrange(self, runs: Sequence[Run]) -> list[Run]:
        """Return the runs of this branch's commits, in order."""
        return sorted((run for run in runs if run.commit in self.places), key=lambda run: self.places[run.commit])
