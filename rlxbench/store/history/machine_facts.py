"""Treating a fact about a machine that was not recorded as unknown, and not as changed.

`rlxbench track` tells asv only the rig's name, and `asv machine` may add the rest later.
"""

from collections.abc import Mapping, Sequence
from typing import Any

_MACHINE_FACTS = ("arch", "cpu", "num_cpu", "os", "ram")


def with_unknown_facts_filled(runs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Given the facts of a rig's runs in order, fill each gap with the last value before it, or else the first."""
    filled = [dict(facts) for facts in runs]
    for key in _MACHINE_FACTS:
        known = next((facts[key] for facts in runs if key in facts), None)
        if known is not None:
            for facts in filled:
                known = facts.setdefault(key, known)
    return filled
