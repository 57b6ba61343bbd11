"""`rlxbench run`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

import typer

from rlxbench._cell import Cause, Cell, Outcome, Status
from rlxbench._errors import UsageError
from rlxbench._series import LAUNCHES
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
from rlxbench.patterns._base import Pattern
from rlxbench.patterns._registry import PATTERNS
from rlxbench.profiles._choice import ALL, PARSERS, Choice, parse_size_or_shape
from rlxbench.profiles._flags import flag
from rlxbench.profiles._profile import Profile
from rlxbench.profiles._rigs import settings_for
from rlxbench.report._markdown import as_markdown
from rlxbench.report._rows import as_csv, as_row
from rlxbench.report._sheets import launch_sheets, notes, sheets
from rlxbench.report._terminal import show

Names = list[str] | None


def run(
    patterns: Annotated[Names, typer.Argument(metavar="[PATTERN]...", help=", ".join(PATTERNS))] = None,
    device: Annotated[
        Names, typer.Option(metavar="NAME", help="A device (torch-cuda), backend (torch) or hardware (cuda).")
    ] = None,
    policy: Annotated[Names, typer.Option(metavar="NAME", help="f32, tf32, f16, bf16 or mixed.")] = None,
    size: Annotated[
        Names, typer.Option(metavar="NAME", help="A named size, all, or a shape such as 512x768x3072.")
    ] = None,
    variant: Annotated[Names, typer.Option(metavar="NAME", help="A variant of the pattern, or all.")] = None,
    profile: ProfileName = None,
    machine: Machine = None,
    long: Annotated[bool, typer.Option("--long", help="A row for each cell, with all of its figures.")] = False,
    json: Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the tables as Markdown.")] = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print a row for each cell, with the columns of --json.")] = False,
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
    if json + markdown + csv > 1:
        raise UsageError("Choose one of --json, --markdown and --csv.")
    counts_only = flag("FK_BENCH_OPS")
    if counts_only:
        asked = replace(asked, patterns=_counted(asked.patterns))
    rig, chosen = settings_for(rig_name(machine), project_folder(), profile, asked)
    cells = _cells(chosen, asked)
    budget = replace(chosen.budget, min_seconds=0, max_seconds=0) if counts_only else chosen.budget
    with Runner(rig, budget, required=chosen.required, named=chosen.choice.devices, notify=err.print) as runner:
        outcomes = [_excluded(chosen, cell) or runner.measure(cell) for cell in each_with_progress(cells)]
    if counts_only:
        outcomes = [replace(o, figures={k: v for k, v in o.figures.items() if k == LAUNCHES.key}) for o in outcomes]
    laid_out = launch_sheets(outcomes) if counts_only else sheets(outcomes, long=long)
    if json:
        print_json([as_row(outcome) for outcome in outcomes])
    elif csv:
        print(as_csv(outcomes), end="")
    elif markdown:
        print(as_markdown(laid_out, notes(outcomes)))
    else:
        show(out, laid_out, notes(outcomes))
    raise typer.Exit(int(any(outcome.status.is_finding for outcome in outcomes)))


def _counted(patterns: tuple[str, ...]) -> tuple[str, ...]:
    counted = tuple(name for name, kind in PATTERNS.items() if LAUNCHES in kind.series)
    if not set(patterns) <= set(counted):
        raise UsageError(f"FK_BENCH_OPS is set, and counts only {' and '.join(counted)}. Unset it to time the others.")
    return patterns or counted


def _parsed(names: Names, parse: Callable[[str], str]) -> tuple[str, ...]:
    return tuple(parse(name) for listed in names or () for name in listed.split(","))


def _cells(profile: Profile, asked: Choice) -> list[Cell]:
    """A name that was typed and chooses nothing is an error, where a profile's is passed over."""
    cells = list(profile.candidates())
    kinds = [PATTERNS[name] for name in profile.choice.patterns or PATTERNS]
    for kind in kinds if asked.patterns else ():
        if not any(cell.pattern == kind.name for cell in cells):
            _explain(kind, profile.choice)
    for axis in ("sizes", "variants", "policies"):
        for name in getattr(asked, axis):
            alone = Choice(profile.choice.patterns).overridden_by(Choice(**{axis: (name,)}))
            if not any(alone.cells()):
                _explain(kinds[0], alone)
    if not cells:
        raise UsageError(f"No cell fits these options with the {profile.name} profile.")
    return cells


def _explain(kind: type[Pattern], choice: Choice) -> None:
    """Raise an error that says why the pattern has none of the chosen cells."""
    for noun, names, own in (("policy", choice.policies, kind.policies), ("variant", choice.variants, kind.variants)):
        if names and not {ALL, *own}.intersection(names):
            raise UsageError(f"{kind.name} has no {noun} {' or '.join(names)}. The choices are: {', '.join(own)}.")
    for size in set(choice.sizes) - {ALL}:
        kind.at(size, next((variant for variant in choice.variants if variant in kind.variants), None))
    raise UsageError(f"No cell of {kind.name} fits these options.")


def _excluded(profile: Profile, cell: Cell) -> Outcome | None:
    reason = profile.why_excluded(cell)
    return None if reason is None else Outcome(cell, Status.SKIPPED, reason, Cause.EXCLUDED)
