"""`rlxbench track`."""

import shlex
import subprocess
from pathlib import Path
from typing import Annotated

import typer

from rlxbench._errors import UsageError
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
    hashes = _commits(project.repository, commits)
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


def _commits(repository: Path, spec: str | None) -> list[str]:
    """In first-parent order, newest first. Unlike asv, this takes a lone name to mean that commit alone."""
    count = [] if spec and ".." in spec else [f"--max-count={1 if spec else _RECENT}"]
    command = ["git", "rev-list", "--first-parent", *count, "--end-of-options", spec or "HEAD", "--"]
    try:
        done = subprocess.run(command, cwd=repository, capture_output=True, text=True, check=False)
    except OSError as error:
        raise UsageError(f"Cannot run git in {repository}: {error.strerror}.") from None
    if done.returncode:
        cause = done.stderr.strip().splitlines()[0].removeprefix("fatal: ")
        raise UsageError(f"git: {cause}. Name a commit, or a range such as HEAD~5..HEAD, that this clone has.")
    if not done.stdout:
        raise UsageError(f"The range {spec} holds no commits. The older end goes first.")
    return done.stdout.split()
