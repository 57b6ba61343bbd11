"""The rig's name and facts, as asv knows them."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asv import util
from asv.machine import Machine, MachineCollection

from rlxbench.core.errors import UsageError


def rig_name(given: str | None = None) -> str:
    """Return this rig's name: the given one, else the only one that asv knows here, else the host's."""
    name = given or Machine.get_unique_machine_name()
    if name != Path(name).name or name.startswith("."):
        raise UsageError(f"{name!r} cannot name a rig, as it becomes a folder's name. Use letters and dashes.")
    try:
        return given or MachineCollection.load(name)["machine"]
    except util.UserError:
        return name


def facts_of(name: str, stored_facts: Mapping[str, Any]) -> dict[str, Any]:
    """Return asv's facts about the rig.

    asv splits a series when any fact about a machine changes. So a rig keeps the facts that its stored
    results have, and a new one gets its name alone: the log records the rest.
    """
    return _registered_facts(name) or {**stored_facts, "machine": name}


def _registered_facts(name: str) -> dict[str, Any] | None:
    with contextlib.suppress(util.UserError):
        known = MachineCollection.load(name)
        if known["machine"] == name:
            return known
    return None


def register(name: str, stored_facts: Mapping[str, Any]) -> None:
    """Add the rig to asv's file of machines if it is new, so that `asv run` asks no questions."""
    if _registered_facts(name):
        return
    try:
        with contextlib.suppress(OSError):  # The home folder may be read-only.
            MachineCollection.save(name, facts_of(name, stored_facts))
    except util.UserError as error:
        raise UsageError(str(error)) from None
