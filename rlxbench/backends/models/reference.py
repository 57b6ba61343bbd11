"""Running fresh copies of a model, to check the one that was timed."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from rlxbench.backends.base import Refusal
from rlxbench.backends.models import step_check
from rlxbench.backends.models.framework import FLOAT32, FLOAT64, Draws, Framework, Setting
from rlxbench.backends.models.instance import Instance, build
from rlxbench.backends.models.results import map_nested, real_types_in
from rlxbench.core.nudge import Nudge
from rlxbench.core.policy import OTHER_SHARE_IN_HALF, Policy

# Beyond either of these, float64 on the host takes over a second or so. Both were chosen by hand.
_MANY_FLOPS = 1e11
_MANY_ELEMENTS = 2.5e8
_MEMORY_MARGIN = 1.5  # over the weights and the inputs, for the activations. Chosen by hand.
_USES_HOST_MEMORY = ("cpu", "mps", "metal")
_SHOWN_CHARACTERS = 120  # of an error that a reference has raised
_NO_REAL_NUMBERS = "it has no real numbers that could be given a higher precision"

T = TypeVar("T")


class _NoReference(Exception):
    """The model gives no reference in a setting. The message says why, and a report shows it."""


class References:
    """Builds the copies of one model: its reference, nudged references, and a twin of the timed one."""

    def __init__(self, framework: Framework, timed: Setting) -> None:
        self.notes: dict[str, Any] = {}  # on the last reference
        self._framework = framework
        self._timed = timed
        self._settings = framework.reference_settings()

    def plan(self, elements: int, flops: int | None, free_host_bytes: int) -> None:
        """Choose the settings that are quick enough and that fit, given the size of the weights and the inputs."""
        hardware = self._framework.backend.hardware
        settings = self._settings
        # The check of a step's gradient needs float64.
        if not self._framework.trains and (elements > _MANY_ELEMENTS or (flops or 0) > _MANY_FLOPS):
            if self._timed.policy is not Policy.F32:
                settings = [FLOAT32, *(each for each in settings if each == FLOAT64)]
            elif FLOAT64 in settings:
                settings = [each for each in settings if not each.on_host]

        def fits(setting: Setting) -> bool:
            needed = _MEMORY_MARGIN * elements * np.dtype(setting.dtype).itemsize
            return needed < free_host_bytes or not (setting.on_host or hardware in _USES_HOST_MEMORY)

        self._settings = list(filter(fits, settings))

    def compute(self, inputs: Mapping[str, Any]) -> tuple[list[np.ndarray], int | None]:
        """Return the first outputs in the best setting, and the FLOPs if that counts them. There may be no outputs."""
        self.notes = {}
        try:
            return self._in_best_setting(lambda setting: self._reference_in(setting, inputs))
        except _NoReference as no_reference:
            self.notes |= {"doubt": str(no_reference), "rounds": str(no_reference) != _NO_REAL_NUMBERS}
            return [], None

    def first_outputs(self, inputs: Mapping[str, Any]) -> list[np.ndarray]:
        """Return the outputs of a twin's first call, or the summary of its first training step."""
        with self._fresh(inputs, self._timed) as (instance, _):
            return list(step_check.first_step(instance).summary) if instance.trainer else instance.seeded_outputs()

    def nudged_step(self, inputs: Mapping[str, Any], share: float, seed: int) -> list[np.ndarray]:
        """Return the summary of the reference's first step, after each weight has moved by that share of itself."""

        def step_in(setting: Setting) -> list[np.ndarray]:
            with self._fresh(inputs, setting) as (instance, _):
                self._framework.vet_reference(instance)
                step_check.nudge(instance, share, seed)
                return list(step_check.first_step(instance).summary)

        return self._in_best_setting(step_in)

    def nudged_outputs(self, inputs: Mapping[str, Any], share: float, seed: int) -> list[np.ndarray]:
        """Return the outputs of two calls of the reference, or failing that of a twin, after a nudge."""
        has_reference = bool(self._settings)
        nudge = Nudge(share, seed, keeps_types=not has_reference)

        def outputs_in(setting: Setting) -> list[np.ndarray]:
            with self._fresh(map_nested(nudge.applied_to, dict(inputs)), setting, nudge) as (instance, _):
                return [array for _ in range(2) for array in instance.seeded_outputs(is_reference=has_reference)]

        if has_reference:
            return self._in_best_setting(outputs_in)
        with contextlib.suppress(Exception):  # The figure must not be lost for this.
            return outputs_in(self._timed)
        return []

    def _in_best_setting(self, compute: Callable[[Setting], T]) -> T:
        """Return what the first setting that works gives, and keep to that one. Raises `_NoReference`."""
        reason = "a copy of it in a higher precision does not fit in memory"
        while self._settings:
            try:
                return compute(self._settings[0])
            except Refusal:
                raise
            except _NoReference as no_reference:
                reason = str(no_reference)
            except Exception as error:
                first_line = str(error).partition("\n")[0][:_SHOWN_CHARACTERS]
                cause = f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
                reason = f"it does not run in a higher precision ({cause})"
            finally:
                gc.collect()
                self._framework.free_cache()  # The other side's reference may need the memory next.
            del self._settings[0]
        raise _NoReference(reason)

    def _reference_in(self, setting: Setting, inputs: Mapping[str, Any]) -> tuple[list[np.ndarray], int | None]:
        precision = setting.dtype
        with self._fresh(inputs, setting) as (instance, draws):
            if instance.trainer:
                step = step_check.first_step(instance)
                arrays = list(step.summary)
                # A fault that float64 shows stands, even if float64 then cannot serve as the reference.
                self.notes["fault"] = self.notes.get("fault") or step_check.fault_of(instance, step)
                self._framework.vet_reference(instance)
            else:
                self._framework.vet_reference(instance)
                with self._framework.counting_products(instance) as flops_by_type:
                    arrays = instance.seeded_outputs(is_reference=True)
                precision = _precision_of(instance, flops_by_type)
        self.notes |= {"precision": precision, "is_random": draws.were_made}
        return arrays, instance.reference_flops

    @contextlib.contextmanager
    def _fresh(
        self, inputs: Mapping[str, Any], setting: Setting, nudge: Nudge | None = None
    ) -> Iterator[tuple[Instance, Draws]]:
        # The model is built as the timed one was, so that it has the same weights.
        code = build(self._framework)
        if nudge:
            code = self._framework.nudged(code, nudge)
        with self._framework.computing(setting), self._framework.portable_draws() as draws:
            yield Instance(self._framework, code, inputs, setting), draws


def _precision_of(instance: Instance, flops_by_type: Mapping[str, int]) -> str:
    """Return the precision in which the reference has really computed. Raises `_NoReference` if that is a low one.

    Its products tell. Where none can be seen, its outputs do, and failing those its weights and its inputs.
    """
    real = {name: flops for name, flops in flops_by_type.items() if "float" in name}
    types = {name for name, flops in real.items() if flops > OTHER_SHARE_IN_HALF * sum(real.values())}
    types = types or real_types_in((instance.result, instance.written))
    types = types or real_types_in((instance.weights, instance.arguments))
    if not types:
        raise _NoReference(_NO_REAL_NUMBERS)
    if not (wide := types & {"float32", "float64"}):
        raise _NoReference(f"it casts itself to {min(types)}, and so cannot run in a higher precision")
    return min(wide)
