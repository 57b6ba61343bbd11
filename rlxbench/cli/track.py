"""`rlxbench track`."""

import time
from collections.abc import Collection, Iterable, Sequence
from typing import Annotated

import typer
from rich.text import Text

from rlxbench.cli.common import Machine, ProfileName, each_with_progress, notify, out
from rlxbench.cli.publish import announce
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cell
from rlxbench.core.explanation import Explanation
from rlxbench.core.measurement import Measurement
from rlxbench.project.project import settings_here, this_project
from rlxbench.report.explanation import TOP_ROWS, show_explanation
from rlxbench.report.numbers import counted
from rlxbench.report.sheets import notes, sheets, tally
from rlxbench.report.terminal import show
from rlxbench.workflows import publish as publishing
from rlxbench.workflows.track.hosts import Stop
from rlxbench.workflows.track.shown import worth_showing
from rlxbench.workflows.track.this_machine import ThisMachine
from rlxbench.workflows.track.tracker import RECENT_COMMITS, Tracked, Tracker

_STOPS = {
    Stop.BUDGET: "The budget is spent. The same command goes on from here.",
    Stop.UNFIT: "Stopping, as the rig is unfit. `rlxbench doctor` says more.",
}


def track(
    commits: Annotated[
        str | None,
        typer.Argument(
            metavar="[RANGE]",
            help=f"A commit, a range such as v1.0..main, or ALL. By default, the last {RECENT_COMMITS}.",
        ),
    ] = None,
    profile: ProfileName = None,
    machine: Machine = None,
    budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0, help="Begin no further commit or explanation after this long."),
    ] = None,
    publish: Annotated[bool, typer.Option(help="Write the dashboard afterwards.")] = True,
) -> None:
    """Measure what is missing from the history, coarse to fine, then publish the dashboard."""
    deadline = None if budget is None else time.monotonic() + budget
    project = this_project()
    project.require_joined()
    rig, chosen = settings_here(project.catalog, machine, profile)
    printer = _Printer(project.catalog, chosen.choice.devices)
    hosts = ThisMachine(project, rig, chosen, printer)
    tracked = Tracker(project, rig, chosen, hosts, printer).track(commits, deadline)
    out.print(_summary(tracked, rig.name, chosen.name), soft_wrap=True)
    if publish and not publishing.is_published(project):
        publishing.publish(project)
        announce(project)
    raise typer.Exit(int(tracked.has_findings or not tracked.has_figures))


def _summary(tracked: Tracked, rig: str, profile: str) -> str:
    where = f"on {rig}, with the {profile} profile"
    if not tracked.has_figures and not tracked.stop:
        commits = counted(len(tracked.measured) or tracked.asked, "commit")
        return f"There is no figure for {commits} {where}. Everything failed or was skipped."
    if not tracked.measured:
        return f"Nothing is missing from {counted(tracked.asked, 'commit')} {where}."
    measured = f"Measured {counted(len(tracked.measured), 'commit')} {where}."
    return f"{measured} {_STOPS[tracked.stop]}" if tracked.stop else measured


class _Printer:
    """Shows each commit's figures as soon as they are stored."""

    def __init__(self, catalog: Catalog, named_devices: Collection[str]) -> None:
        self._catalog = catalog
        self._named_devices = named_devices

    def notify(self, message: str) -> None:
        notify(message)

    def begin_commit(self, commit: str, subject: str, asv_environment: str | None) -> None:
        title = f"{commit[:8]} {subject}"
        out.print(Text(f"{title} ({asv_environment})" if asv_environment else title, "bold"), soft_wrap=True)

    def each_cell(self, cells: Sequence[Cell]) -> Iterable[Cell]:
        return each_with_progress(cells)

    def end_commit(self, measurements: Sequence[Measurement]) -> None:
        outcomes = worth_showing([measurement.outcome for measurement in measurements], self._named_devices)
        show(out, sheets(self._catalog, outcomes), notes(outcomes))
        out.print(f"Cells: {tally(outcomes)}\n")

    def explained(self, explanation: Explanation) -> None:
        show_explanation(out, explanation, TOP_ROWS)
        out.print()
