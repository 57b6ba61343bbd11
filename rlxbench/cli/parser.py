"""The list of commands, as Typer parses them and shows them in `--help`."""

from collections.abc import Callable
from typing import Annotated

import typer

import rlxbench
from rlxbench.cli import (
    ack,
    bisect,
    comment,
    compare,
    conform,
    devices,
    doctor,
    explain,
    gate,
    init,
    install,
    publish,
    regressions,
    remote,
    run,
    sync,
    track,
)

_COMMANDS_BY_HEADING: dict[str, list[Callable[..., None]]] = {
    "Measure": [init.init, run.run, track.track],
    "Review a change": [compare.compare, gate.gate, explain.explain, comment.comment],
    "History": [regressions.regressions, bisect.bisect, ack.ack, publish.publish, publish.serve],
    "Rigs": [devices.devices, doctor.doctor, install.install, sync.sync, remote.remote, conform.conform],
}


def build_parser() -> typer.Typer:
    """Return the application that parses the arguments and calls a command's function."""
    parser = typer.Typer(
        callback=_top_level_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for heading, commands in _COMMANDS_BY_HEADING.items():
        for command in commands:
            parser.command(rich_help_panel=heading)(command)
    return parser


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rlxbench {rlxbench.__version__}")
        raise typer.Exit


def _top_level_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Track the speed of ML workloads across git commits, devices and precision policies."""
