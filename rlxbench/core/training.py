"""The base class for a pattern that times a training step, and the check of such a step."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rlxbench.core.model import Model, names_taken_by
from rlxbench.core.pattern import Mismatch, Terms, relative_error
from rlxbench.core.policy import Policy

# A tensor's error is relative to its own size plus this share of the size of all tensors together. Chosen by hand:
# some gradients are zero but for rounding, such as that of the bias of attention's keys.
_SHARE_OF_THE_WHOLE = 0.05
# Rounding moves some activations across a kink, such as ReLU's. The gradient's error therefore grows with the square
# root of the forward pass's. The factor is a margin, chosen by hand.
_GRADIENT_MARGIN = 3
NUDGE_MARGIN = 3
"""An output may differ from the reference by this many times what nudging the reference does. Chosen by hand."""
_UNIT_ROUNDOFF = {"float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}


class StepSummary(NamedTuple):
    """What one training step did, in a form that is small however large the model is.

    All but `loss` have one entry per trainable parameter.
    """

    loss: np.ndarray
    names: np.ndarray
    gradients: np.ndarray  # each folded to one length by adding, which keeps its norm and that of its error
    # The dot product of the gradient and the update. The update alone cannot be compared, because Adam's first step
    # is the gradient's sign, which rounding flips wherever the gradient is near zero.
    descents: np.ndarray
    sensitivities: np.ndarray  # Σ |gradient · weight|, which bounds what rounding the weights does to the descent


@dataclass(frozen=True)
class Training(Model):
    """A model whose timed call is one training step: forward, backward and the optimizer's update."""

    # The names of parameters that a step need not reach, such as those of a head that the loss ignores.
    unused: ClassVar[tuple[str, ...]] = ()  # `*` is a wildcard
    # Whether the gradient differs from the loss's slope on purpose, as with a straight-through estimator.
    stops_gradients: ClassVar[bool] = False
    # optimizer(model) returns the framework's optimizer for the model. Without it, the optimizer is plain SGD.
    optimizer: ClassVar[Callable[..., Any] | None] = None

    @abstractmethod
    def loss(self, *arguments: Any, **inputs: Any) -> Any:
        """Return the loss, as a scalar. It is given the model, and the inputs that its parameters name."""

    def varied_input(self, names: Collection[str]) -> str | None:
        return super().varied_input(names_taken_by(self.loss, names))

    def check(self, outputs: Sequence[np.ndarray], references: Sequence[np.ndarray], terms: Terms) -> float:
        """Check the loss, the gradients and the update. Return the larger of the loss's and the gradients' errors."""
        step = StepSummary(*outputs)
        reference = StepSummary(*references)
        if differing := sorted(set(step.names).symmetric_difference(reference.names)):
            raise Mismatch(f"it trains other parameters than in {terms.against}, such as {differing[0]}")
        if not all(np.isfinite(part).all() for part in (step.loss, step.gradients, step.descents)):
            raise Mismatch("the loss, a gradient or an updated weight holds NaN or infinity")

        errors = _errors(step, reference, terms.policy)
        limits = _limits(reference, terms)
        replace(terms, limit=limits.loss).require(errors.loss, "the loss's error")
        for part, part_errors, part_limits in (
            ("gradient", errors.gradients, limits.gradients),
            ("update", errors.updates, limits.updates),
        ):
            worst = (part_errors / part_limits).argmax()
            what = f"for {step.names[worst]}, the {part}'s error"
            replace(terms, limit=part_limits[worst]).require(float(part_errors[worst]), what)
        return max(errors.loss, relative_error(step.gradients, reference.gradients))


class _StepErrors(NamedTuple):
    """Relative errors, or the limits for them. The arrays have one entry per parameter."""

    loss: float
    gradients: np.ndarray
    updates: np.ndarray


def _errors(step: StepSummary, reference: StepSummary, policy: Policy) -> _StepErrors:
    loss_error = relative_error(step.loss, reference.loss)
    return _StepErrors(loss_error, _gradient_errors(step, reference), _update_errors(step, reference, policy))


def _limits(reference: StepSummary, terms: Terms) -> _StepErrors:
    """Return the policy's limits, each raised to cover how far the nudged references have moved."""
    loss = terms.limit
    gradients = np.full(len(reference.names), _GRADIENT_MARGIN * math.sqrt(terms.limit))
    updates = gradients
    for nudged in terms.nudged:
        moved = _errors(StepSummary(*nudged), reference, terms.policy)
        loss = max(loss, NUDGE_MARGIN * moved.loss)
        gradients = np.maximum(gradients, NUDGE_MARGIN * moved.gradients)
        # A descent is one number, and among many of them some would stay put by chance. They therefore share a limit.
        updates = np.maximum(updates, NUDGE_MARGIN * moved.updates.max())
    return _StepErrors(loss, gradients, updates)


def _gradient_errors(step: StepSummary, reference: StepSummary) -> np.ndarray:
    differences = np.linalg.norm(step.gradients - reference.gradients, axis=1)
    return _relative(differences, np.linalg.norm(reference.gradients, axis=1))


def _update_errors(step: StepSummary, reference: StepSummary, policy: Policy) -> np.ndarray:
    """Return the error of each parameter's descent, less what storing the weights in the policy's type explains."""
    rounding = _UNIT_ROUNDOFF[policy.storage] * reference.sensitivities
    differences = np.maximum(np.abs(step.descents - reference.descents) - rounding, 0)
    return _relative(differences, np.abs(reference.descents))


def _relative(differences: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    whole = max(math.hypot(*sizes), float(np.finfo(np.float32).tiny))
    return differences / (sizes + _SHARE_OF_THE_WHOLE * whole)
