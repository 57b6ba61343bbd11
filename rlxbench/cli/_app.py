"""The command's entry point. Exit status: 0 fine, 1 a finding, 2 bad usage or input."""

import sys
from typing import Annotated

import typer

import rlxbench
from rlxbench._errors import NATIVE_WINDOWS, UsageError


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rlxbench {rlxbench.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Track the speed of ML workloads across git commits, devices and precision policies."""


def main() -> None:
    try:
        if sys.platform == "win32":
            raise UsageError(NATIVE_WINDOWS)
        from rlxbench.cli import _compare, _devices, _gate, _run, _track

        app = typer.Typer(
            callback=_options,
            no_args_is_help=True,
            add_completion=False,
            pretty_exceptions_enable=False,
            context_settings={"help_option_names": ["-h", "--help"]},
        )
        for command in (_devices.devices, _run.run, _track.track, _compare.compare, _gate.gate):
            app.command()(command)
        app(prog_name="rlxbench")
    except UsageError as error:
        print(f"rlxbench: {error}", file=sys.stderr)
        sys.exit(2)
