"""Deciding which hosts are alike enough to be one rig. Any other would split its series, as an upgrade does."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cell, Status
from rlxbench.core.measurement import Measurement
from rlxbench.store.history.rig_history import differences
from rlxbench.workflows.track.device_states import DeviceKey, DeviceState

Survey = Mapping[DeviceKey, DeviceState]
"""How each of the profile's devices starts on a host."""

_UPGRADE = "If the whole pool has changed, run `rlxbench track --machine {rig}` on one of its hosts first"


class Admission:
    """A host must be like the rig's stored results, and like the hosts that were admitted before it."""

    def __init__(
        self, rig: str, catalog: Catalog, last_log: Iterable[Measurement], keys: Collection[DeviceKey]
    ) -> None:
        """`last_log` is that of the rig's last measured commit, and `keys` are the devices that will be used."""
        self.survey: Survey | None = None  # that all admitted hosts share
        self._rig = rig
        self._catalog = catalog
        self._first_host = ""
        self._stored: dict[DeviceKey, Measurement] = {}  # the latest of each device
        for measurement in last_log:
            key = DeviceKey.of(measurement)
            if key in keys and measurement.status is Status.OK and _still_exists(measurement.cell, catalog):
                is_from_same_run = key in self._stored and self._stored[key].run == measurement.run
                # A cell that uses one thread does not tell how many the host has.
                if not (is_from_same_run and catalog.pattern_of(measurement.cell).is_serial):
                    self._stored[key] = measurement

    def refusals(self, surveys: Mapping[str, Survey]) -> dict[str, str]:
        """Return why each refused host is refused. A new pool requires what most of its first hosts have."""
        refusals = {host: why for host, survey in surveys.items() if (why := self._why_unlike_stored(survey))}
        rest = {host: survey for host, survey in sorted(surveys.items()) if host not in refusals}

        def support(host: str) -> tuple[int, int]:
            alike = sum(not how_surveys_differ(rest[host], other) for other in rest.values())
            return alike, sum(state.is_started for state in rest[host].values())

        if rest and self.survey is None:
            self._first_host = max(rest, key=support)
            self.survey = rest[self._first_host]
        for host, survey in rest.items():
            if how := how_surveys_differ(self.survey or {}, survey):
                refusals[host] = f"it differs from {self._first_host}: {how}"
        return refusals

    def _why_unlike_stored(self, survey: Survey) -> str | None:
        for key, state in survey.items():
            # The device is required or broken, or another run kept its lock.
            if not state.is_started and state.status is not Status.SKIPPED:
                return f"{key.device} does not start: {state.reason}"
        for key, measurement in self._stored.items():
            state = survey[key]
            how = differences(measurement.environment, state.environment_for(measurement, self._catalog))
            if not state.is_started:
                return f"{key.device} has stored figures, and does not start: {state.reason}"
            if how:
                remedy = _UPGRADE.format(rig=self._rig)
                return f"it differs from the stored results: on {key.device}, {how}. {remedy}"
        return None


def _still_exists(cell: Cell, catalog: Catalog) -> bool:
    kind = catalog.patterns.get(cell.pattern)
    return kind is not None and cell.size in kind.sizes and cell.variant in kind.variants


def how_surveys_differ(usual: Survey, other: Survey) -> str | None:
    """Return the first way in which the other host differs, such as "on torch-cuda, torch 2.11 → 2.12"."""
    return next(_differences(usual, other), None)


def _differences(usual: Survey, other: Survey) -> Iterator[str]:
    for key, state in usual.items():
        if state.is_started and not other[key].is_started:
            yield f"{key.device} does not start: {other[key].reason}"
        elif other[key].is_started and not state.is_started:
            yield f"it has {key.device} too"
        elif how := differences(state.environment, other[key].environment):
            yield f"on {key.device}, {how}"
