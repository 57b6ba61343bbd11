"""Whether a device starts with today's code, and in which environment."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Status
from rlxbench.core.files import WORKING_TREE
from rlxbench.core.measurement import COMMITS_OWN, Measurement
from rlxbench.measure.rig.lock import LockError
from rlxbench.measure.runner import Runner
from rlxbench.project.settings.profile import Profile
from rlxbench.project.settings.rigs import Rig


class DeviceKey(NamedTuple):
    """A device in one of asv's environments, whose variables may change how it starts."""

    device: str
    asv_environment: str

    @classmethod
    def of(cls, measurement: Measurement) -> "DeviceKey":
        return cls(measurement.device, measurement.asv_environment)


class DeviceState(NamedTuple):
    """What came of starting a device."""

    status: Status | None  # that all its cells would have, if it did not start
    environment: Mapping[str, Any]
    reason: str | None = None  # why it did not start

    @property
    def is_started(self) -> bool:
        return self.status is None and bool(self.environment)

    def environment_for(self, measurement: Measurement, catalog: Catalog) -> dict[str, Any]:
        """Return the environment that the measurement would have if it were made now."""
        environment = dict(self.environment)
        if catalog.pattern_of(measurement.cell).is_serial and "threads" in environment:
            environment["threads"] = measurement.environment.get("threads")
        own = {name: version for name, version in measurement.environment.items() if version == COMMITS_OWN}
        return environment | own


class DeviceStarter:
    """Starts each of this machine's devices at most once."""

    def __init__(self, rig: Rig, profile: Profile, named: Collection[str], notify: Callable[[str], None]) -> None:
        self._new_runner = lambda: Runner.for_profile(rig, profile, named=named, notify=notify)
        self._states: dict[DeviceKey, DeviceState] = {}

    def state(self, key: DeviceKey, variables: Mapping[str, str]) -> DeviceState:
        """Return the device's state. `variables` are those of asv's environment."""
        if key not in self._states:
            with self._new_runner() as runner:
                runner.use(WORKING_TREE, variables)
                try:
                    runner.probe(key.device)
                except LockError as error:
                    self._states[key] = DeviceState(None, {}, str(error))
                else:
                    self._states[key] = _state_in(runner, key.device)
        return self._states[key]


def _state_in(runner: Runner, device: str) -> DeviceState:
    if why := runner.why_ruled_out(device):
        status, reason, _ = why
        return DeviceState(status, {}, reason)
    return DeviceState(None, runner.environment(device))
