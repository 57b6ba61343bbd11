"""`rlxbench comment`."""

from pathlib import Path
from typing import Annotated

import typer

from rlxbench.cli.common import out
from rlxbench.workflows.github.comment import post_reports, post_reports_of_run


def comment(
    folder: Annotated[Path, typer.Argument(help="Holds a .md file from `gate --markdown` for each rig.")],
    pull_request: Annotated[
        int | None,
        typer.Option(metavar="NUMBER", min=1, help="By default, the one whose gate started this `workflow_run` job."),
    ] = None,
) -> None:
    """In GitHub Actions: join the rigs' reports into one comment, which replaces the last."""
    if pull_request is None:
        out.print(post_reports_of_run(folder), soft_wrap=True)
    else:
        out.print(post_reports(folder, pull_request), soft_wrap=True)
