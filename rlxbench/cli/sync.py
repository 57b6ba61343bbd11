"""`rlxbench sync`."""

from typing import Annotated

import typer

from rlxbench.cli.common import notify, out
from rlxbench.project.project import this_project
from rlxbench.project.settings.machine import rig_name
from rlxbench.report.numbers import counted
from rlxbench.workflows.sync import BRANCH, Sync


def sync(
    remote: Annotated[str, typer.Option(metavar="NAME", help="A git remote, or its URL.")] = "origin",
    branch: Annotated[str, typer.Option(metavar="NAME", help="The branch that holds the results.")] = BRANCH,
    push: Annotated[bool, typer.Option(help="Send this clone's results, as well as taking the others'.")] = True,
) -> None:
    """Merge this clone's results with those that all rigs share on a git branch."""
    project = this_project()
    synced = Sync(project.users_git, project.results, remote, branch).run(rig_name(), push=push)
    for problem in synced.problems:
        notify(problem)
    out.print(f"Received {counted(synced.received, 'file')} and sent {synced.sent}.")
