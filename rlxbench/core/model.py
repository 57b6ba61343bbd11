"""The base class for a pattern that times a user's own framework code."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rlxbench.core.model_check import check_outputs
from rlxbench.core.pattern import Pattern, Terms
from rlxbench.core.policy import FLOAT_POLICIES, Policy
from rlxbench.core.series import (
    COMPILE_TIME,
    GFLOPS,
    KERNEL_COLD,
    KERNEL_TIME,
    MEAN,
    OF_ITEMS,
    P95,
    PEAK_MEMORY,
    TIME,
    Series,
)

Hook = Callable[..., Any]
"""An optional method of a model. It is given the inputs that its parameters name.

If its first parameter is not the name of an input, that one is given the model.
"""


@dataclass(frozen=True)
class Model(Pattern):
    """A pattern that wraps a `torch.nn.Module`, or a function of one framework's arrays.

    Unless the subclass has a `reference`, the output is checked against the same code in a higher precision.
    """

    backend: ClassVar[str]  # "torch", "jax", "mlx", "cupy" or "numpy"
    # `native` often repeats `f32`, so with these policies it is measured only when it is asked for by name.
    policies: ClassVar[tuple[Policy, ...]] = (*FLOAT_POLICIES, Policy.NATIVE)
    series: ClassVar[tuple[Series, ...]] = (
        TIME, GFLOPS, P95, KERNEL_TIME, PEAK_MEMORY, MEAN, KERNEL_COLD, COMPILE_TIME, *OF_ITEMS,
    )  # fmt: skip
    # In version 1, peak memory left out the weights, and FLOPs were counted on a first call.
    series_versions: ClassVar[Mapping[str, int]] = {PEAK_MEMORY.key: 2, GFLOPS.key: 2}
    throughput_unit: ClassVar[str | None] = None  # such as "tokens/s". `items_per_call` must then be given too.
    mixed_dtype: ClassVar[str] = "float16"  # or "bfloat16": the type of the products under `mixed`
    # Whether to time a cold compile. None does so if the framework tells that the model compiles.
    times_compiling: ClassVar[bool | None] = None
    backward: ClassVar[bool] = False  # whether the timed call includes the gradients of the real inputs

    # Runs once, untimed, when the model is on the device under its policy. It may return further inputs, by name.
    on_device: ClassVar[Hook | None] = None
    # Runs before every call, untimed. It may return further inputs for that call, by name.
    before_call: ClassVar[Hook | None] = None
    # The call to time, in place of calling what `build` returned with all the inputs. It may yield its items, or hand
    # them to a parameter called `streamer`.
    timed_call: ClassVar[Hook | None] = None
    # quantize(model, policy) returns the model converted to an 8-bit policy.
    quantize: ClassVar[Callable[..., Any] | None] = None

    @abstractmethod
    def build(self) -> Any:
        """Return a new copy of the module or function to time.

        This runs in a worker, after the random generators of Python, NumPy and the framework have been seeded.
        """

    def policy_of_products(self, policy: Policy) -> Policy:
        """Return the policy whose operands and error limit the model has under this one."""
        return Policy.BF16 if policy is Policy.MIXED and self.mixed_dtype == "bfloat16" else policy

    def error_limit(self, policy: Policy) -> float:
        return self.policy_of_products(policy).error_limit

    def varied_input(self, names: Collection[str]) -> str | None:
        """Return the first input that each call reads, and that is no part of the state which `on_device` sets up."""
        in_state = names_taken_by(self.on_device, names) if self.on_device else []
        in_call = names_taken_by(self.timed_call, names) if self.timed_call else names
        return next((name for name in names if name in in_call and name not in in_state), None)

    def check(self, outputs: Sequence[np.ndarray], references: Sequence[np.ndarray], terms: Terms) -> float:
        return check_outputs(outputs, references, terms)


def names_taken_by(hook: Hook, offered: Collection[str]) -> list[str]:
    """Return the offered names that the hook has a parameter for. If it takes `**inputs`, that is all of them."""
    parameters = inspect.signature(hook).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return [name for name in offered if takes_all or name in parameters]
