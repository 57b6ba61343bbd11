"""What every backend provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from rlxbench._ops import Ops, Tensor
from rlxbench._policy import Policy


class Refusal(Exception):
    """A reason not to measure. A harness tells the kinds apart by `refusal`, as it cannot import these."""

    refusal: str


class Absent(Refusal):
    """The framework is not installed in a build for this hardware."""

    refusal = "absent"


class Unusable(Refusal):
    """The framework is there but the device does not work: no driver, no card, no free memory."""

    refusal = "unusable"


class Unsupported(Refusal):
    """The device works, but cannot do this cell as it is defined."""

    refusal = "unsupported"


class NeedsFreshProcess(Refusal):
    """The framework fixed a setting for the life of this process, and this cell needs another."""

    refusal = "restart"


class Workload(Protocol):
    """What a backend needs of a pattern."""

    @property
    def forward(self) -> Callable[..., Any]: ...


class Program(Protocol):
    """A workload with its inputs on the device."""

    def run(self) -> None:
        """One call. Returns when the device has finished, and reads nothing back."""

    def feed(self, inputs: Mapping[str, np.ndarray]) -> None:
        """Replace some inputs, or state, with arrays of the same shape."""

    def outputs(self) -> list[np.ndarray]:
        """What the last call produced."""

    def device_times(self, count: int) -> list[float] | None:
        """Seconds on the device's clock for about `count` more calls, or None if it has no clock."""


class Backend(ABC):
    """A framework on one kind of hardware."""

    def __init__(self, hardware: str, options: Mapping[str, Any]) -> None:
        self.hardware = hardware
        self.options = options

    @abstractmethod
    def start(self) -> None:
        """Open the device and compute something small there.

        This calls the framework directly. A broken op must end as a wrong cell, not as a missing device.
        """

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """`device`, `driver` and `threads`, where the framework knows them."""

    @abstractmethod
    def load(self, workload: Workload, inputs: Mapping[str, np.ndarray], policy: Policy) -> Program:
        """Put the inputs on the device, or raise `Unsupported`."""

    @abstractmethod
    def drain(self) -> None:
        """Return when the device has no work left."""

    @abstractmethod
    def release(self) -> None:
        """Give back what was cached for the last program."""


class ArrayBackend(Backend):
    """A backend whose framework has arrays of its own, and runs or compiles a Python function on them."""

    @abstractmethod
    def ops(self, policy: Policy) -> Ops:
        """Put the policy in force, or raise `Unsupported`."""

    @abstractmethod
    def upload(self, array: np.ndarray, dtype: str) -> Tensor: ...

    @abstractmethod
    def download(self, tensor: Tensor) -> np.ndarray: ...

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def wait(self, result: Any) -> None:
        """Return when `result`, a tensor or a tuple of them, has been computed."""
        self.drain()

    def device_times(self, launch: Callable[[], Any], count: int) -> list[float] | None:
        return None

    def load(self, workload: Workload, inputs: Mapping[str, np.ndarray], policy: Policy) -> Program:
        return _ArrayProgram(self, workload, inputs, policy)


class _ArrayProgram:
    def __init__(
        self, backend: ArrayBackend, workload: Workload, inputs: Mapping[str, np.ndarray], policy: Policy
    ) -> None:
        ops, forward = backend.ops(policy), workload.forward
        self._backend = backend
        self._policy = policy
        # Inputs are arguments: a compiler would fold them away if they were constants.
        self._function = backend.compile(lambda tensors: forward(ops, **tensors))
        self._tensors: dict[str, Tensor] = {}
        self._result: Any = None
        self.feed(inputs)

    def _launch(self) -> Any:
        self._result = None  # Free the last output first, so that its memory can be used again.
        self._result = self._function(self._tensors)
        return self._result

    def run(self) -> None:
        self._backend.wait(self._launch())

    def feed(self, inputs: Mapping[str, np.ndarray]) -> None:
        for name, array in inputs.items():
            self._tensors[name] = self._backend.upload(array, self._policy.storage)
        self._backend.wait(tuple(self._tensors.values()))

    def outputs(self) -> list[np.ndarray]:
        results = self._result if isinstance(self._result, tuple | list) else [self._result]
        return [self._backend.download(tensor) for tensor in results]

    def device_times(self, count: int) -> list[float] | None:
        return self._backend.device_times(self._launch, count)


def expect_probe(total: float) -> None:
    """Check the sum of the square of an 8 × 8 matrix of ones, which every `start` computes."""
    if total != 8**3:
        raise Unusable(f"the device computed {total} where {8**3} is right")
