"""The interfaces that a backend implements, and the exceptions by which it declines to measure.

A `Backend` opens a device and loads a `Workload` as a `Program`, whose `run` is the call that is timed. A framework
with arrays of its own subclasses `ArrayBackend`, which supplies the program. A runtime that plans a whole graph, as
the wgpu backend does, subclasses `Backend` and returns its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Protocol

import numpy as np

from rlxbench.backends.profiling import Recording, Tracer
from rlxbench.core.ops import Execution, Ops, Tensor
from rlxbench.core.ops_digest import digest_of_ops
from rlxbench.core.policy import Policy
from rlxbench.core.series import Series

Function = Callable[[dict[str, Tensor]], Any]
"""A workload's `forward`, bound to a backend's ops. It takes the input tensors by name."""
Code = Callable[..., Any]
"""A user's module or function."""
Caller = Callable[[Code, Mapping[str, Tensor]], Any]
"""Calls a user's code with the input tensors, by name or by position as its signature requires."""


class Refusal(Exception):
    """A reason not to measure a cell, as opposed to a bug.

    The harness may be a later version than the commit that raises this, so it cannot catch these classes by type.
    It reads the `refusal` attribute, whose values are part of the protocol in `_entry.py`.
    """

    refusal: str


class Absent(Refusal):
    """The framework is not installed, or is not built for this hardware."""

    refusal = "absent"


class Unusable(Refusal):
    """The framework is installed but the device does not work: it has no driver, no card or no free memory."""

    refusal = "unusable"


class Unsupported(Refusal):
    """The device works, but cannot do this cell as it is defined."""

    refusal = "unsupported"


class NotInCommit(Unsupported):
    """The commit lacks a module or a file of the project's that the pattern needs."""

    lacks_code = True


class OtherVersion(Refusal):
    """The commit has another version of the pattern, which stands for different work."""

    refusal = "version"


class NeedsFreshProcess(Refusal):
    """The framework fixed a setting for the life of this process, and this cell needs another."""

    refusal = "restart"


class PartialOps:
    """A base class for `Ops` that implement only some operations. A cell that needs a missing one is skipped."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)

        def missing(*arguments: Any, **options: Any) -> NoReturn:
            raise Unsupported(f"this backend has no {name} op")

        return missing


class Workload(Protocol):
    """The part of a `Pattern` that a backend needs. See that class for what each member means."""

    @property
    def forward(self) -> Callable[..., Any]: ...
    @property
    def execution(self) -> Execution: ...
    @property
    def reads_back(self) -> bool: ...
    @property
    def series(self) -> tuple[Series, ...]: ...


class Program(Protocol):
    """A workload that is ready to run, with its inputs on the device."""

    def run(self) -> None:
        """Make the timed call and wait for the device. Copy the result to the host only if the workload reads back."""

    def feed(self, inputs: Mapping[str, np.ndarray]) -> None:
        """Replace some inputs, or state, with arrays of the same shape."""

    def outputs(self) -> list[np.ndarray]:
        """Return the outputs of the last call."""

    def device_times(self, count: int) -> list[float] | None:
        """Make about `count` more calls and return each one's seconds on the device's clock, or None if it has none."""

    def launches(self) -> int | None:
        """Return the number of kernel launches per call, or None if the framework cannot tell."""

    def peak_memory(self) -> int | None:
        """Return the peak bytes on the device during a call, inputs included, or None if the framework cannot tell."""


class Backend(ABC):
    """A framework on one kind of hardware. A worker creates one, and loads many programs on it in turn."""

    def __init__(self, hardware: str, options: Mapping[str, Any]) -> None:
        self.hardware = hardware
        self.options = options

    @abstractmethod
    def start(self) -> None:
        """Open the device and prove that it works by a small computation, or raise `Absent` or `Unusable`.

        Call the framework directly, not through `Ops`. A broken op must show as a wrong cell, not as a missing device.
        """

    def describe(self) -> dict[str, str]:
        """Return those of `device`, `driver` and `threads` that the framework knows, for the log."""
        return {}

    def identify_card(self) -> dict[str, int] | None:
        """Return which card a `gpu` device uses, so that its sensors are read, or None if the framework cannot tell.

        The keys are the PCI `vendor_id` and `device_id`, and the card's `position` among those of its model.
        """
        return None

    @abstractmethod
    def load(self, workload: Workload, inputs: Mapping[str, np.ndarray], policy: Policy) -> Program:
        """Return the workload as a program with its inputs on the device, or raise `Unsupported`."""

    @abstractmethod
    def drain(self) -> None:
        """Return when the device has no work left."""

    @abstractmethod
    def release(self) -> None:
        """Free the memory and compiled code that were cached for the last program."""


class ArrayBackend(Backend):
    """A backend whose framework has arrays of its own, and runs or compiles a Python function on them."""

    @abstractmethod
    def ops(self, policy: Policy) -> Ops:
        """Configure the framework for the policy and return its ops, or raise `Unsupported`."""

    @abstractmethod
    def upload(self, array: np.ndarray, dtype: str) -> Tensor:
        """Return a copy of the array on the device, with elements of the named type."""

    @abstractmethod
    def download(self, tensor: Tensor) -> np.ndarray:
        """Return the tensor's values on the host."""

    def compile(self, workload: Workload, ops: Ops) -> Function:
        """Return the function to time. By default, it runs the workload eagerly.

        The inputs stay arguments of the function, because a compiler would fold constants away.
        """
        forward = workload.forward
        return lambda tensors: forward(ops, **tensors)

    def wait(self, result: Any) -> None:
        """Return when `result`, a tensor or a tuple of them, has been computed."""
        self.drain()

    def device_times(self, launch: Callable[[], Any], count: int) -> list[float] | None:
        """Return the seconds on the device's clock of about `count` calls of `launch`, or None if it has no clock."""
        return None

    def time_on_device(
        self, launch: Callable[[], Any], count: int, *, before: Callable[[], None] | None = None, cold: bool = False
    ) -> list[float] | None:
        """Do as `device_times`, with `before` run untimed ahead of each call, and if `cold`, the L2 cache flushed."""
        return None if before or cold else self.device_times(launch, count)

    def launches(self, function: Function, tensors: dict[str, Tensor]) -> int | None:
        """Return the number of kernel launches per call, or None if the framework cannot tell."""
        return None

    def working_memory(self, function: Function, tensors: dict[str, Tensor]) -> int | None:
        """Return the peak bytes that a call holds beyond its inputs, or None if the framework cannot tell."""
        return None

    def list_ops(self, function: Function, tensors: dict[str, Tensor]) -> list[str] | None:
        """Return a line for each op of a call, with its shapes and types, or None if that would take long."""
        return None

    def profile(self, tracer: Tracer, run: Callable[[], object]) -> Recording:
        """Call `tracer.make_calls(run)` under the framework's profiler, and return what that saw."""
        tracer.make_calls(run)
        return Recording()

    def seed(self) -> None:
        """Seed the framework, before a user's model is built."""

    def adopt(self, code: Code, policy: Policy) -> Code:
        """Return a user's code, moved to this device and converted to the policy, or raise `Unsupported`."""
        if policy is Policy.MIXED:
            raise Unsupported("only torch can put a model's own products into mixed precision")
        return code

    def in_float64(self, code: Code, inputs: Mapping[str, np.ndarray], call: Caller) -> tuple[Any, int | None]:
        """Run a user's code on float64 inputs. Return its result, and its FLOPs if the framework counts them."""
        tensors = {name: self.upload(array, array.dtype.name) for name, array in inputs.items()}
        return call(code, tensors), None

    def load(self, workload: Workload, inputs: Mapping[str, np.ndarray], policy: Policy) -> Program:
        return ArrayProgram(self, workload, inputs, policy)


class ArrayProgram:
    """The `Program` of an `ArrayBackend`. It keeps the input tensors and the last call's result."""

    def __init__(
        self, backend: ArrayBackend, workload: Workload, inputs: Mapping[str, np.ndarray], policy: Policy
    ) -> None:
        self._backend = backend
        self._policy = policy
        self._reads_back = workload.reads_back
        self._function = backend.compile(workload, backend.ops(policy))
        self._tensors: dict[str, Tensor] = {}
        self._result: Any = None
        self._on_host: list[np.ndarray] | None = None
        self.feed(inputs)

    def _launch(self) -> Any:
        """Start one call and return its result, without waiting for the device."""
        # Free the last output first, so that this call can reuse its memory.
        self._result = None
        self._on_host = None
        self._result = self._function(self._tensors)
        return self._result

    def run(self) -> None:
        self._backend.wait(self._launch())
        if self._reads_back:
            self._on_host = self.outputs()

    def feed(self, inputs: Mapping[str, np.ndarray]) -> None:
        for name, array in inputs.items():
            self._tensors[name] = self._backend.upload(array, storage_dtype(array, self._policy))
        self._backend.wait([self._tensors[name] for name in inputs])

    def outputs(self) -> list[np.ndarray]:
        return self._on_host or [self._backend.download(tensor) for tensor in as_sequence(self._result)]

    def device_times(self, count: int) -> list[float] | None:
        return self._backend.time_on_device(self._launch, count)

    def cold_device_times(self, count: int) -> list[float] | None:
        return self._backend.time_on_device(self._launch, count, cold=True)

    def launches(self) -> int | None:
        return self._backend.launches(self._function, self._tensors)

    def profile(self, tracer: Tracer) -> Recording:
        return self._backend.profile(tracer, self.run)

    def ops_digest(self) -> str | None:
        ops = self._backend.list_ops(self._function, self._tensors)
        return None if ops is None else digest_of_ops(ops)

    def peak_memory(self) -> int | None:
        working = self._backend.working_memory(self._function, self._tensors)
        return None if working is None else working + sum(tensor.nbytes for tensor in self._tensors.values())


def storage_dtype(array: np.ndarray, policy: Policy) -> str:
    """Return the element type that an input has on the device. Integers and complex numbers keep their own."""
    return policy.storage if array.dtype.kind == "f" else array.dtype.name


def as_sequence(result: Any) -> Sequence[Any]:
    """Return a function's result as a sequence of outputs, even if it is a single one."""
    return result if isinstance(result, tuple | list) else [result]


def check_probe(total: float) -> None:
    """Raise `Unusable` unless `total` is the sum of A · A for an 8 × 8 matrix of ones, which every `start` computes."""
    if total != 8**3:
        raise Unusable(f"the device computed {total} where {8**3} is right")
