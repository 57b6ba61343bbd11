"""The rig's name and facts, as asv knows them."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asv import util
from asv.machine import Machine, MachineCollection

from rlxbench.core import pool_variables
from rlxbench.core.errors import UsageError


def use_pools_machine_file() -> None:
    """On a host of a pool, keep asv away from the user's own file of machines."""
    if path := os.environ.get(pool_variables.MACHINE_FILE):
        MachineCollection.get_machine_file_path = staticmethod(lambda: path)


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


def register(name: str, stored_facts: Mapping[str, Any]) -> dict[str, Any]:
    """Add the rig to asv's file of machines if it is new, so that asv asks no questions. Return its facts."""
    facts = facts_of(name, stored_facts)
    if _registered_facts(name):
        return facts
    try:
        with contextlib.suppress(OSError):  # The home folder may be read-only. Only plain benchmarks need this file.
            MachineCollection.save(name, facts)
    except util.UserError as error:
        raise UsageError(str(error)) from None
    return facts
