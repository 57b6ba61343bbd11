"""The verdict on a cell for which no arrangement gave a figure on both sides.

A cell of BASE's is `incomparable`, which makes the outcome incomplete, unless it is shown to be something else.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rlxbench.core.cell import Cause, Cell, Lacking, Outcome, Status
from rlxbench.core.verdict import Verdict
from rlxbench.measure.side import BASE
from rlxbench.workflows.gate.attempts import Attempt
from rlxbench.workflows.gate.editions import Editions


class Ending(NamedTuple):
    verdict: Verdict | None  # None if both sides skip the cell, and nothing is lost by that
    reason: str | None


def ending_of(cell: Cell, attempts: Sequence[Attempt], editions: Editions, *, lacks_framework: bool) -> Ending:
    """Return the verdict, given all that was tried. With `lacks_framework`, the rig should have run the cell."""
    base = attempts[-1].pair.base
    head = attempts[-1].pair.head
    was_there = editions.base_has(cell) and base.lacking is not Lacking.BENCHMARK
    is_there = editions.head_has(cell) and head.lacking is not Lacking.BENCHMARK
    with_bases_file = [each.pair.head for each in attempts if editions.is_own(BASE, each.arrangement.head, cell)]
    at_base = f"at BASE, {base.reason}"
    at_head = f"at HEAD, {head.reason}"

    if _is_the_rigs(base) or _is_the_rigs(head):
        if _is_the_rigs(base) and _is_the_rigs(head) and not head.status.is_finding:
            advice = "though this rig has the hardware. Install it, or leave the device out of the profile"
            return (
                Ending(Verdict.INCOMPARABLE, f"{head.reason}, {advice}")
                if lacks_framework
                else Ending(None, head.reason)
            )
    elif was_there and not is_there and with_bases_file and with_bases_file[0].lacking is not Lacking.BENCHMARK:
        return _of_deleted(base, with_bases_file[0])

    # Only the working tree has such a benchmark, and the commits are older than its code.
    is_too_new = not (was_there or is_there) and head.lacking is not None and base.status is not Status.OK
    if is_too_new:
        return Ending(None, head.reason)
    if head.status.is_finding:
        return Ending(Verdict.FAILED, head.reason)
    if Cause.VERSION in (base.cause, head.cause):
        return Ending(Verdict.INCOMPARABLE, at_base if base.cause else at_head)
    if base.status is Status.OK:
        return Ending(Verdict.LOST, head.reason)
    if head.status is Status.OK:
        is_a_gap = _is_the_rigs(base) or (was_there and not _skips_itself(base))
        return Ending(Verdict.INCOMPARABLE if is_a_gap else Verdict.NEW, at_base)
    if (was_there and not _skips_itself(base)) or head.lacking is Lacking.CODE:
        return Ending(Verdict.INCOMPARABLE, head.reason if base.reason == head.reason else f"{at_base}; {at_head}")
    return Ending(None, head.reason)


def _of_deleted(base: Outcome, head: Outcome) -> Ending:
    """Return the verdict on a benchmark that HEAD has deleted, given what came of BASE's file on each side."""
    if head.lacking is Lacking.CODE:
        return Ending(Verdict.REMOVED, head.reason)
    if _skips_itself(base):
        return Ending(None, base.reason)
    if base.status is not Status.OK:
        return Ending(Verdict.INCOMPARABLE, f"it was deleted, and at BASE, {base.reason}")
    return Ending(
        Verdict.INCOMPARABLE, f"it was deleted, but not its code, with which BASE's file has no figure: {head.reason}"
    )


def _is_the_rigs(outcome: Outcome) -> bool:
    return outcome.cause is not None and outcome.cause.is_the_rigs


def _skips_itself(outcome: Outcome) -> bool:
    """Return whether the benchmark, the device or the policy has ruled the cell out."""
    return outcome.cause is Cause.UNSUPPORTED and outcome.lacking is not Lacking.CODE
