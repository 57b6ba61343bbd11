"""`rlxbench track`."""

import shlex
from typing import Annotated

import typer

from rlxbench.asv._command import Project
from rlxbench.asv._machine import register, rig_name
from rlxbench.cli._common import Machine, ProfileName, out, project_folder
from rlxbench.profiles._rigs import settings_for

_RECENT = 3


def track(
    commits: Annotated[
        str | None,
        typer.Argument(
            metavar="[RANGE]",
            help=f"A commit, or a range such as v1.0..main. By default, the last {_RECENT}.",
        ),
    ] = None,
    profile: ProfileName = None,
    machine: Machine = None,
) -> None:
    """Measure what is missing from the history, then publish the dashboard."""
    project = Project(project_folder())
    name = rig_name(machine)
    _, chosen = settings_for(name, project.folder, profile)
    hashes = project.git.range(commits) if commits else project.git.recent(_RECENT)
    register(name, project.results)
    status = project.run_missing(hashes, name, chosen.path)
    # asv exits with 2 when a cell failed, and with 1 when it could not run at all.
    if status not in (0, 2) or project.publish():
        raise typer.Exit(2)
    serve = f"python3 -m http.server --bind 127.0.0.1 --directory {shlex.quote(str(project.site))} 8080"
    out.print(
        f"\nThe dashboard is ready. To open it, run this and visit http://127.0.0.1:8080\n  {serve}",
        soft_wrap=True,
    )
    raise typer.Exit(1 if status else 0)
