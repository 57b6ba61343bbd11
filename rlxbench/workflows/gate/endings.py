"""The verdict on a cell for which no arrangement gave a figure on both sides.

This module says what each side has. The table in `analysis/compare/verdicts.py` gives the verdict.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rlxbench.analysis.compare.verdicts import Has, verdict_of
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
    # What BASE's file did with HEAD's code tells whether a deleted benchmark's code was deleted too.
    with_bases_file = next((a.pair.head for a in attempts if editions.is_own(BASE, a.arrangement.head, cell)), None)

    base_has = _classify_base(base, was_there=was_there)
    head_has = _classify_head(head, lacks_framework=lacks_framework)
    is_deleted = was_there and not is_there and not (_lacks_device(base) or _lacks_device(head))
    if is_deleted and with_bases_file and with_bases_file.lacking is not Lacking.BENCHMARK:
        head = with_bases_file
        head_has = Has.REMOVAL if head.lacking is Lacking.CODE else Has.DELETION
    elif not (was_there or is_there) and head.lacking and base.status is not Status.OK:
        head_has = Has.NO_BENCHMARK  # Only the working tree has it, and both commits are older than its code.
    return Ending(verdict_of(base_has, head_has), _reason(base_has, head_has, base, head))


def _classify_base(base: Outcome, *, was_there: bool) -> Has:
    if base.status is Status.OK:
        return Has.FIGURE
    if base.cause is Cause.VERSION:
        return Has.OTHER_VERSION
    if _lacks_device(base):
        return Has.NO_DEVICE
    if not was_there:
        return Has.NO_BENCHMARK
    return Has.SKIP if base.cause is Cause.UNSUPPORTED and base.lacking is not Lacking.CODE else Has.FAILURE


def _classify_head(head: Outcome, *, lacks_framework: bool) -> Has:
    if head.status is Status.OK:
        return Has.FIGURE
    if head.status.is_finding:
        return Has.FAILURE
    if head.cause is Cause.VERSION:
        return Has.OTHER_VERSION
    if _lacks_device(head):
        return Has.NO_REQUIREMENT if lacks_framework else Has.NO_DEVICE
    return Has.NO_REQUIREMENT if head.lacking is Lacking.CODE else Has.SKIP


def _lacks_device(outcome: Outcome) -> bool:
    return outcome.cause is not None and outcome.cause.is_the_rigs


def _reason(base_has: Has, head_has: Has, base: Outcome, head: Outcome) -> str | None:
    """Return the reason of the side that accounts for the verdict, or those of both."""
    if head_has is Has.DELETION:
        if base_has is Has.FIGURE:
            return f"it was deleted, but not its code, with which BASE's file has no figure: {head.reason}"
        return base.reason if base_has is Has.SKIP else f"it was deleted, and at BASE, {base.reason}"
    if head_has is Has.FIGURE:
        return f"at BASE, {base.reason}"
    if verdict_of(base_has, head_has) is not Verdict.INCOMPARABLE:
        return head.reason
    if base_has is Has.NO_DEVICE and head_has is Has.NO_REQUIREMENT and _lacks_device(head):
        return f"{head.reason}, though this rig has the hardware. Install it, or leave the device out of the profile"
    if base_has is Has.FIGURE:
        return f"at HEAD, {head.reason}"
    return head.reason if base.reason == head.reason else f"at BASE, {base.reason}; at HEAD, {head.reason}"
