"""One function on one point's inputs."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rlxbench.backends.arrays.base import ARRAYS, DeviceClock
from rlxbench.backends.functions.inputs import SharedInputs
from rlxbench.backends.functions.outputs import Outputs, outputs_in
from rlxbench.backends.functions.snapshots import arrays_in
from rlxbench.backends.scripts.awaited import Awaited
from rlxbench.backends.scripts.call import Call
from rlxbench.core.errors import UsageError

_MOST_COMPILES = 10_000  # of one function. At its own limit of 8, torch would go on without compiling.
_DECOYS = 2  # for each output. Chosen by hand.


class Candidate(Awaited):
    def __init__(self, function: Callable[..., Any], inputs: SharedInputs, *, backward: bool) -> None:
        self._inputs = inputs
        self._forward = function
        self._with_gradients = inputs.with_gradients() if backward else {}
        super().__init__(_with_backward(function, inputs, self._with_gradients) if backward else function)
        self._call = Call(self)
        self._clock: DeviceClock | None = None
        self._written: list[str] = []  # the names of arguments
        self.clock_owner: str | None = None  # the framework whose clock can time it
        self.frameworks: set[str] = set()  # of its inputs and outputs
        self.accelerators: set[str] = set()  # that hold its outputs

    def make_first_calls(self) -> None:
        """Let it compile, and learn what it writes to, what it leaves unfinished and where it computes."""

        def call() -> None:
            self._call.result = None
            self._call.first()

        self._written = self._inputs.watch(call)
        result, self._call.result = self._call.result, None
        outputs = [result, [self._inputs.arguments[name] for name in self._written]]
        arrays = [each for each in ARRAYS.held_by(outputs) if ARRAYS.is_usable(each)]
        owners = [ARRAYS.of(array) for array in arrays]
        self.frameworks = {each.name for each in [*owners, *map(ARRAYS.of, self._inputs.arrays)]}
        self.writes_to_arguments = bool(self._written)
        self.wait_only_for(owners)
        places = [owner.accelerator_of(array) for owner, array in zip(owners, arrays, strict=True)]
        self.accelerators = set(filter(None, places))
        if arrays and all(places):  # A device's clock would miss the work that makes an output on the host.
            self._call.is_on_gpu = True
            self._clock = owners[0].clock_of(arrays[0])
            self.clock_owner = owners[0].name

    def sample(self, seconds: float, drop_first_under: float = 0) -> list[float]:
        """Call it for about that long, and return the seconds per call of each sample."""
        self.most_in_a_row = 1 if self._inputs.are_written else math.inf
        return self._call.sample(seconds, drop_first_under)

    def device_times(self, count: int) -> list[float] | None:
        """Return the seconds of that many calls on the device's clock, or None if that cannot time them."""
        self.before(1)
        before = (lambda: self.before(1)) if self._inputs.are_written else None
        times = self._clock(self.once, count, before) if self._clock else None
        self._clock = self._clock if times else None
        return times

    def outputs(self) -> Outputs:
        """Make a call, and return a copy of what it has produced.

        Memory that a kernel leaves unwritten may still hold another call's right answer. So the blocks that the
        allocator will hand out next are filled with NaN, while an earlier call's outputs keep their own.
        """
        self.before(1)
        earlier = [each for each in arrays_in(self.once()) if ARRAYS.of(each).is_real(each)]
        decoys = [ARRAYS.of(each).filled_with_nan(each) for each in earlier * _DECOYS if not ARRAYS.of(each).is_lazy]
        del decoys
        self._inputs.restore()
        return self._outputs()

    def nudged_outputs(self, seed: int, least_limit: float) -> Outputs:
        self._inputs.restore()
        with self._inputs.nudged(seed, least_limit):
            return self._outputs()

    def before(self, count: int) -> None:
        self._inputs.restore()
        self.args = tuple(self._inputs.arguments.values())

    def _outputs(self) -> Outputs:
        arguments = self._inputs.arguments
        result = self.call(*arguments.values())
        gradients = {}
        if self._with_gradients:
            gradients = dict(zip(_names_of(self._with_gradients), result[1], strict=False))
            # JAX and MLX give only the real outputs beside the gradients.
            result = self._forward(*arguments.values()) if self.lazy else result[0]
        return outputs_in(result, gradients, {name: arguments[name] for name in self._written})


def _names_of(arrays: Mapping[str, Sequence[Any]]) -> list[str]:
    return [f"{name}, part {at}," if own[1:] else name for name, own in arrays.items() for at in range(1, len(own) + 1)]


def _with_backward(
    function: Callable[..., Any], inputs: SharedInputs, chosen: Mapping[str, Sequence[Any]]
) -> Callable[..., Any]:
    """Return a function that gives the result, and the gradients of the chosen arguments."""
    if not chosen:
        raise UsageError("`backward` needs `inputs` to return an array of real numbers, of torch, JAX or MLX.")
    names = list(inputs.arguments)
    owners = (ARRAYS.of(array) for own in chosen.values() for array in own)

    def call(_: None, given: Any) -> Any:
        return function(*(given.get(name, inputs.arguments[name]) for name in names))

    both = next(each for each in owners if each.has_gradients).with_gradients(call)

    def forward_and_backward(*arguments: Any) -> Any:
        return both(None, {name: value for name, value in zip(names, arguments, strict=True) if name in chosen})

    return forward_and_backward


@contextlib.contextmanager
def compiling_for_each_shape() -> Iterator[None]:
    """Have `torch.compile` treat each shape as it does its first, so that no point depends on those before it."""
    dynamo = sys.modules.get("torch._dynamo")
    limits = dict.fromkeys(("recompile_limit", "accumulated_recompile_limit"), _MOST_COMPILES)
    with dynamo.config.patch(automatic_dynamic_shapes=False, **limits) if dynamo else contextlib.nullcontext():
        yield
