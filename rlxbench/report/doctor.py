"""What `rlxbench doctor` found, for a terminal and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rich.console import Console
from rich.text import Text

from rlxbench.measure.rig.check import Check, Fitness
from rlxbench.report.numbers import significant
from rlxbench.report.terminal import plain_table
from rlxbench.store.log.ceilings import COPY, Ceiling

_STYLES = {Fitness.OK: "green", Fitness.UNKNOWN: "dim", Fitness.WARNING: "yellow", Fitness.UNFIT: "bold red"}


@dataclass(frozen=True)
class Diagnosis:
    """Whether a rig is fit to measure, the checks behind that, and its ceilings."""

    rig: str
    is_fit: bool
    checks: Sequence[Check]
    ceilings: Sequence[Ceiling]


def as_json(diagnosis: Diagnosis) -> dict[str, Any]:
    """Return the object that `rlxbench doctor --json` prints."""
    return {
        "machine": diagnosis.rig,
        "fit": diagnosis.is_fit,
        "checks": [asdict(check) for check in diagnosis.checks],
        "ceilings": [asdict(ceiling) for ceiling in diagnosis.ceilings],
    }


def show_diagnosis(console: Console, diagnosis: Diagnosis) -> None:
    """Print a line for each check, a table of the ceilings, and the conclusion."""
    for check in diagnosis.checks:
        state = Text(f"{check.state:8}", _STYLES[check.state])
        remedy = f". {check.remedy}" if check.remedy else ""
        console.print(Text.assemble(state, f"{check.name:16}{check.detail}{remedy}"), soft_wrap=True)
    if diagnosis.ceilings:
        console.print()
        plain_table(console, ["device", "ceiling", "rate"], map(_ceiling_row, diagnosis.ceilings), right=["rate"])
    if diagnosis.is_fit:
        console.print(Text(f"{diagnosis.rig} is fit to measure.", "bold"))
    else:
        console.print(Text(f"{diagnosis.rig} is not fit to measure.", "bold red"))


def _ceiling_row(ceiling: Ceiling) -> list[Text]:
    unit = "GB/s" if ceiling.what == COPY else "GFLOP/s"
    return [Text(ceiling.device), Text(ceiling.what), Text(f"{significant(ceiling.value)} {unit}")]
