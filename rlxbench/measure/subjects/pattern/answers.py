"""What a check has shown of one side's output, and holding that against the other side's."""

import filecmp
from collections.abc import Sequence
from dataclasses import dataclass

from rlxbench.core.cell import CheckKind, Precision
from rlxbench.core.output_change import OutputChange, sketch
from rlxbench.core.training import Training
from rlxbench.measure.subjects.pattern.cases import Case, WrongOutput, load_arrays

# Two outputs whose rounding errors are independent and of one size lie √2 of that apart. This leaves a margin.
_ROUNDING_MARGIN = 2
# An error grows by √2 if a commit adds as much again as all other rounding does.
_GROWTH_MARGIN = 1.5
_USUAL_SHARE_OF_LIMIT = 1 / 3  # Right code that is not deep stays below this, whether or not its ops are fused.
_ENOUGH_ELEMENTS = 1000  # Both were chosen by hand.
_ENOUGH_ROWS = 16
_STEADY_PARTS_OF_A_STEP = 3  # The loss, the names and the gradients. An update may be the mere sign of a gradient.


@dataclass(frozen=True)
class Answer:
    """The best account of what a side computes: its reference's outputs, or else those that were timed."""

    case: Case
    files: Sequence[str]
    is_exact: bool  # whether it is so much more precise than the policy that its own rounding plays no part


@dataclass(frozen=True)
class Checked:
    """What came of a check that the output did not fail."""

    kind: CheckKind
    error: float | None = None
    reference: Precision | None = None
    unchecked: str | None = None  # why nothing could judge it
    answer: Answer | None = None  # None if it has no repeatable one
    flops: int | None = None  # that the reference has counted


def output_change(base: Checked, head: Checked, against: str) -> OutputChange | None:
    """Return how HEAD's output differs from that of BASE, which is called `against`, or None if that cannot be told."""
    old, new = base.answer, head.answer
    if not (old and new):
        return None
    if CheckKind.INDEPENDENT in (base.kind, head.kind):  # Both have passed it, if it is one and the same.
        return OutputChange() if old.files == new.files else None
    inputs = zip(old.case.inputs.values(), new.case.inputs.values(), strict=False)
    if not all(one == other or filecmp.cmp(one, other, shallow=False) for one, other in inputs):
        return None
    is_a_step = isinstance(new.case.pattern, Training)
    rounding_at_base, rounding = (0 if is_a_step else side.error or 0 for side in (base, head))
    limit = new.case.limit
    if not (old.is_exact and new.is_exact):
        limit = max(limit, _ROUNDING_MARGIN * max(rounding_at_base, rounding))
    try:
        if old.files != new.files:
            new.case.check_against(new.files, old.files, against, limit=limit)
        if rounding_at_base and rounding > _most_rounding(rounding_at_base, new):
            raise WrongOutput(f"its rounding error has grown from {rounding_at_base:.2g} to {rounding:.2g}")
    except WrongOutput as wrong:
        before, after = (
            load_arrays(each.files[: _STEADY_PARTS_OF_A_STEP if is_a_step else None]) for each in (old, new)
        )
        return OutputChange(str(wrong), (sketch(before), sketch(after)), limit)
    return OutputChange()


def is_large(files: Sequence[str]) -> bool:
    """Return whether each output is so large that its error is nearly the same however it is rounded.

    The elements of one row, such as one token's logits, share their errors. These vary by half between two kernels.
    """
    return all(
        array.size >= _ENOUGH_ELEMENTS and (array.ndim == 1 or array.size >= _ENOUGH_ROWS * array.shape[-1])
        for array in load_arrays(files)
    )


def _most_rounding(at_base: float, answer: Answer) -> float:
    """Return the largest error that is still BASE's rounding. A kernel that accumulates in half precision adds more."""
    if is_large(answer.files):
        return max(_GROWTH_MARGIN * at_base, _USUAL_SHARE_OF_LIMIT * answer.case.limit)
    return max(_ROUNDING_MARGIN * at_base, answer.case.limit)
