"""Dividing a cell's ratios into the periods within which they can be compared.

A plain time has a break wherever the environment changes. A ratio runs on across an upgrade, as both of its sides were
upgraded. It has a break only where the hardware changes, where its anchor is on another chain, or where one commit was
measured in both environments. In that last case a break costs nothing, and keeps that commit from being blamed if the
upgrade did change the ratio.

A period takes the place of the environment in the ratio's row, so that the analysis treats both kinds of break alike.
"""

from collections.abc import Sequence

import numpy as np

from rlxbench.store.history.rig_history import Environment, RigHistory, State

_HARDWARE_KEYS = ("device", "cpu", "threads")


def divide_into_periods(history: RigHistory, row: int) -> None:
    """Replace the environments of a ratio's row, in place."""
    track = history.anchor_tracks[row]
    replaced = history.replaced.get(row, [])
    counting = np.flatnonzero(history.states[row] == State.MEASURED).tolist()
    keys = [(figure.run, figure.environment) for figure in replaced]
    keys += [(run, int(history.environment_ids[row, run])) for run in counting]
    if not keys:
        return
    keys.sort(key=lambda key: key[0])
    overlaps = {frozenset((figure.environment, int(history.environment_ids[row, figure.run]))) for figure in replaced}
    groups = _group_environments([environment for _, environment in keys], overlaps, history.environments)
    chains = track.times_at(*np.array(keys).T).chains.tolist()

    numbers: dict[tuple[int, int], int] = {}  # by group and chain
    for group, chain in dict.fromkeys(
        (groups[environment], chain) for (_, environment), chain in zip(keys, chains, strict=True)
    ):
        numbers[group, chain] = group
        if len(set(chains)) > 1 and chain >= 0:
            numbers[group, chain] = _number_of(
                {**history.environments[group], "anchor": track.commits[chain][:8]}, history
            )
    periods = {key: numbers[groups[key[1]], chain] for key, chain in zip(keys, chains, strict=True)}

    if replaced:
        history.replaced[row] = [
            figure._replace(environment=periods[figure.run, figure.environment]) for figure in replaced
        ]
    history.environment_ids[row, counting] = [periods[run, int(history.environment_ids[row, run])] for run in counting]
    track.renumber_ratios(periods)


def scale_of(period: Environment) -> list[str | None]:
    """Return what two periods must share for their ratios to be on one scale: the hardware and the chain."""
    return [period.get(key) for key in (*_HARDWARE_KEYS, "anchor")]


def _group_environments(
    in_order: Sequence[int], overlaps: set[frozenset[int]], environments: Sequence[Environment]
) -> dict[int, int]:
    """Map each environment to the first of the group that it continues."""

    def can_join(one: int, other: int) -> bool:
        has_same_hardware = all(environments[one].get(key) == environments[other].get(key) for key in _HARDWARE_KEYS)
        return has_same_hardware and frozenset((one, other)) not in overlaps

    groups: dict[int, int] = {}
    current: list[int] = []
    for environment in dict.fromkeys(in_order):
        if not all(can_join(environment, member) for member in current):
            current = []
        current.append(environment)
        groups[environment] = current[0]
    return groups


def _number_of(environment: Environment, history: RigHistory) -> int:
    if environment not in history.environments:
        history.environments.append(environment)
    return history.environments.index(environment)
