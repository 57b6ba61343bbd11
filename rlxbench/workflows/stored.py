"""Judging stored results: comparing two commits, and reviewing a whole history.

`results` is the folder that `--results` names, or None for this project's own.
"""

from dataclasses import replace
from pathlib import Path

from rlxbench.analysis.compare.comparison import Comparison
from rlxbench.analysis.compare.stored_comparison import compare_stored
from rlxbench.analysis.history.review import Review, review
from rlxbench.project.git.repository import Repository
from rlxbench.project.project import project_folder, this_project
from rlxbench.report.commands import as_options, least_option


def compare_commits(base: str, head: str, *, results: Path | None, rig: str | None, least: float) -> Comparison:
    """Return the verdicts on two commits' stored results, with the command that gives them again."""
    folder, repository, _ = _locate(results)
    comparison = compare_stored(folder, repository, [base, head], rig, least, project_folder())
    command = ["rlxbench", "compare", comparison.base[:8], comparison.head[:8]]
    return replace(
        comparison,
        command=[*command, *as_options(results=results, machine=rig), *least_option(least)],
        gate_command=[*comparison.gate_command, *least_option(least)],
    )


def review_history(results: Path | None = None, rig: str | None = None) -> Review:
    """Return the findings in the stored history of one rig, or of all."""
    folder, repository, branch = _locate(results)
    return review(folder, repository, project_folder(), rig, branch)


def _locate(results: Path | None) -> tuple[Path, Repository, str]:
    """Return the results folder, the repository that may know its commits, and the branch that orders them."""
    if results:
        return results, Repository(Path.cwd()), "HEAD"
    project = this_project()
    return project.results, project.git, project.branch
