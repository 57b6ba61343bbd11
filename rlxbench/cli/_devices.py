"""`rlxbench devices`."""

from typing import Any

import typer
from rich.table import Table
from rich.text import Text

from rlxbench.asv._machine import rig_name
from rlxbench.backends._devices import DEVICES
from rlxbench.cli._common import Json, Machine, each_with_progress, err, out, print_json, project_folder
from rlxbench.measure._lock import LockError
from rlxbench.measure._runner import Runner
from rlxbench.profiles._rigs import settings_for


def devices(machine: Machine = None, json: Json = False) -> None:
    """Show the devices that this rig has, and why it lacks the rest."""
    rig, profile = settings_for(rig_name(machine), project_folder())
    try:
        with Runner(rig, profile.budget, notify=err.print) as runner:
            rows = [_probe(runner, name) for name in each_with_progress(list(DEVICES))]
    except LockError as error:
        err.print(f"rlxbench: {error}")
        raise typer.Exit(1) from None
    if json:
        print_json(rows)
        return
    table = Table("device", "state", "details", box=None, pad_edge=False)
    for row in sorted(rows, key=lambda row: not row["available"]):
        style = {"ready": "green", "absent": "dim"}.get(row["state"], "red")
        table.add_row(row["name"], Text(row["state"], style), Text(row["reason"] or _details(row)))
    out.print(table)


def _probe(runner: Runner, name: str) -> dict[str, Any]:
    why = runner.probe(name)
    return {
        "name": name,
        "available": why is None,
        "state": "ready" if why is None else why.cause or "broken",
        "reason": why and why.reason,
        "environment": runner.environment(name),
    }


def _details(row: dict[str, Any]) -> str:
    facts = {key: value for key, value in row["environment"].items() if key not in ("python", "os", "cpu")}
    name = facts.pop("device", row["environment"]["cpu"])
    return ", ".join([name, *(f"{key} {value}" for key, value in facts.items() if not key.startswith("nvidia"))])
