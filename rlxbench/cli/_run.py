"""`rlxbench run`."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

import typer

from rlxbench._cell import Cause, Cell, Outcome, Status
from rlxbench._errors import UsageError
from rlxbench._series import GBPS, GFLOPS, KERNEL_TIME, P95, TIME
from rlxbench.asv._machine import rig_name
from rlxbench.cli._common import (
    Json,
    Machine,
    ProfileName,
    each_with_progress,
    err,
    out,
    print_json,
    project_folder,
)
from rlxbench.measure._runner import Runner
from rlxbench.patterns._registry import PATTERNS
from rlxbench.profiles._choice import PARSERS, Choice, parse_size_or_shape
from rlxbench.profiles._profile import Profile
from rlxbench.profiles._rigs import settings_for
from rlxbench.report._terminal import notes, tables

Names = list[str] | None


def run(
    patterns: Annotated[Names, typer.Argument(metavar="[PATTERN]...", help=", ".join(PATTERNS))] = None,
    device: Annotated[
        Names, typer.Option(metavar="NAME", help="A device (torch-cuda), backend (torch) or hardware (cuda).")
    ] = None,
    policy: Annotated[Names, typer.Option(metavar="NAME", help="f32, tf32, f16, bf16 or mixed.")] = None,
    size: Annotated[Names, typer.Option(metavar="NAME", help="A named size, or a shape: 512x768x3072.")] = None,
    variant: Annotated[Names, typer.Option(metavar="NAME", help="A variant of the pattern.")] = None,
    profile: ProfileName = None,
    machine: Machine = None,
    long: Annotated[bool, typer.Option("--long", help="A row for each cell, with all of its figures.")] = False,
    json: Json = False,
) -> None:
    """Measure the working tree now, and store nothing.

    With no arguments, sweep the profile. Options repeat, and override the profile's choice.
    """
    asked = Choice(
        patterns=_parsed(patterns, PARSERS["patterns"]),
        devices=_parsed(device, PARSERS["devices"]),
        policies=_parsed(policy, PARSERS["policies"]),
        sizes=_parsed(size, parse_size_or_shape),
        variants=_parsed(variant, PARSERS["variants"]),
    )
    rig, chosen = settings_for(rig_name(machine), project_folder(), profile)
    chosen = chosen.overridden_by(asked)
    cells = _cells(chosen, asked)
    with Runner(rig, chosen.budget, required=chosen.required, named=chosen.choice.devices, notify=err.print) as runner:
        outcomes = [_excluded(chosen, cell) or runner.measure(cell) for cell in each_with_progress(cells)]
    if json:
        print_json([_row(outcome) for outcome in outcomes])
    else:
        for table in tables(outcomes, long=long):
            out.print(table)
        for note in notes(outcomes):
            out.print(note, soft_wrap=True)
    raise typer.Exit(int(any(outcome.status.is_finding for outcome in outcomes)))


def _parsed(names: Names, parse: Callable[[str], str]) -> tuple[str, ...]:
    return tuple(parse(name) for listed in names or () for name in listed.split(","))


def _cells(profile: Profile, asked: Choice) -> list[Cell]:
    """A name that was typed and chooses nothing is an error, where a profile's is passed over."""
    cells = list(profile.choice.cells())
    patterns = [PATTERNS[name] for name in profile.choice.patterns or PATTERNS]
    for size in asked.sizes:
        if not any(cell.size == size for cell in cells):
            patterns[0].at(size)  # raises, with the shape that the pattern takes
    if not cells:
        raise UsageError(f"No cell fits these options with the {profile.name} profile.")
    return cells


def _excluded(profile: Profile, cell: Cell) -> Outcome | None:
    if reason := profile.why_excluded(cell):
        return Outcome(cell, Status.SKIPPED, f"left out by the {profile.name} profile: {reason}", Cause.EXCLUDED)
    return None


def _row(outcome: Outcome) -> dict[str, Any]:
    figures = dict.fromkeys(series.key for series in (TIME, P95, KERNEL_TIME, GFLOPS, GBPS))
    about = {"status": outcome.status, "reason": outcome.reason}
    return {**asdict(outcome.cell), **about, **figures, **outcome.figures, "error": outcome.error}
