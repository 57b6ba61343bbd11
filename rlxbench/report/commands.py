"""The commands that a report suggests: to make a comparison again, or to settle the cells that it left open."""

import shlex
from collections import defaultdict
from collections.abc import Sequence

from rlxbench.analysis.comparison import Comparison, Judgement
from rlxbench.core.cell import AXES, Cell
from rlxbench.core.verdict import LEAST_CHANGE, Verdict
from rlxbench.store.series_id import SeriesId

# In characters, chosen by hand. More is too long to paste, and is left out so that the gate measures everything.
_LONGEST_NAMES = 1000


def as_options(**values: object) -> list[str]:
    """Return the values that are not None as command-line options, such as `--head-python=PATH`."""
    return [f"--{name.replace('_', '-')}={_as_typed(value)}" for name, value in values.items() if value is not None]


def least_option(least: float) -> list[str]:
    """Return the `--least` option for a relative change, or no option if it is the default."""
    return [] if least == LEAST_CHANGE else as_options(least=100 * least)


def _as_typed(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, list | tuple):
        return ",".join(value)
    return str(value)


def settling_commands(comparison: Comparison) -> list[tuple[str, str]]:
    """Return the commands that would settle the open cells, each after the name of the rig to run it on."""
    series_ids_by_rig: dict[str, list[SeriesId]] = defaultdict(list)
    for judgement in _worth_settling(comparison):
        series_ids_by_rig[judgement.rig].append(judgement.series_id)
    commands = []
    for rig, series_ids in series_ids_by_rig.items():
        cells = [series_id.cell for series_id in series_ids if series_id.cell]
        if cells:
            commands.append((rig, shlex.join([*comparison.gate_command, *_arguments_choosing(cells)])))
        external = list(dict.fromkeys(series_id.benchmark for series_id in series_ids if not series_id.cell))
        if external:
            names = external if len(" ".join(external)) <= _LONGEST_NAMES else []
            commands.append((rig, shlex.join([*comparison.gate_command, *names])))
    return commands


def _worth_settling(comparison: Comparison) -> list[Judgement]:
    if comparison.fails:  # It fails whatever the rest show, so only suspects that did measure worse are worth the time.
        return [suspect for suspect in comparison.suspects if suspect.looks_worse]
    # The gate gives both sides the same work, so it can settle stored runs that differ in theirs.
    return [*comparison.suspects, *(group.lead for group in comparison.groups if _ran_other_work(group.lead))]


def _ran_other_work(judgement: Judgement) -> bool:
    """Return whether both commits have a stored figure, but for different work."""
    return judgement.verdict is Verdict.INCOMPARABLE and judgement.pairs is None and judgement.head is not None


def _arguments_choosing(cells: Sequence[Cell]) -> list[str]:
    """Return arguments of the gate that choose at least these cells."""
    arguments = list(dict.fromkeys(cell.pattern for cell in cells))
    for axis in AXES:
        values = list(dict.fromkeys(getattr(cell, axis) for cell in cells))
        if values != ["default"]:
            arguments.append(f"--{axis}={','.join(values)}")
    return arguments
