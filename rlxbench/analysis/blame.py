"""Deciding what caused a change: the commit, the rig, an upgrade or a host.

`compare` and `regressions` both gather an `Evidence` for each change, with `evidence.py`, and pass it to `blame`.
Every size here is a log ratio of costs, so it is positive if it is for the worse.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

from rlxbench.core.verdict import SHARE_THAT_EXPLAINS, Estimate

# Reports quote these reasons. A finding "came with" one of the first three, and a cell is unsure for any of them.
RIG_MOVED = "a change in the rig, which moved the anchor too"
OTHER_HOSTS = "other hosts of the pool, which differ by about as much"
NOT_THE_COMMIT = "a change outside the commits, which measure the same in turn"
SLOWER_ALONE = "it is slower alone, but not in turn with its anchor"
WITH_UPGRADE = "the environment changed too: {}"

_MOST_BEYOND_ANCHOR = math.log(2)  # A slow rig must not hide a commit that doubles the time as well.
_MOST_BEYOND_STALL = math.log(10)  # A busy core stalls one process for 5 ms and the next for 30 ms.
_MOST_BETWEEN_HOSTS = math.log(1.5)  # A pool admits only hosts with the same hardware and software.


@dataclass(frozen=True)
class Evidence:
    """What is known about one change in one series. A size is None where it was not measured on both sides."""

    size: float  # The change in the series' own figures
    ratio: float | None = None  # The change in its ratio to the anchor. Only a wall time has a ratio.
    is_in_ratio: bool = False  # Whether the change to be judged is that of the ratio, and not that of the figures
    anchor: float | None = None  # The change in the anchor's own figures, whose code never changes
    stall: float | None = None  # The anchor's worst stall, if it stalled in the slower runs and the series feels stalls
    is_edited: bool = False  # Whether the benchmarks were edited, which changes the anchor's work too
    upgrade: str | None = None  # How the environment or the imported packages differ, such as "torch 2.11 → 2.12"
    is_disturbed: bool = False  # Whether the rig was busy or throttled on either side
    on_same_hosts: float | None = None  # If the host changed: the change on those hosts that measured both sides
    has_few_hosts: bool = False  # Whether no host measured both sides, and one side's level rests on few hosts
    paired: Estimate | None = None  # What `track` found when it measured the two commits in turn

    @property
    def judged(self) -> float:
        """The size of the change to be judged."""
        return self.ratio if self.is_in_ratio and self.ratio is not None else self.size

    @property
    def is_refuted(self) -> bool:
        """Whether it is a slowdown of which the two commits, measured in turn, surely show less than half."""
        return self.paired is not None and self.judged > 0 and _contradicts(self.paired.high, self.judged)


class Culprit(Enum):
    COMMIT = auto()
    RIG = auto()
    UPGRADE = auto()
    HOST = auto()
    EDIT = auto()  # An edit to the benchmarks has spoilt the ratio, so only the series' own figures can be judged.
    UNKNOWN = auto()  # It may be the commit or not. Measuring the two commits in turn would tell.


@dataclass(frozen=True)
class Blame:
    culprit: Culprit
    reason: str | None = None
    size: float | None = None  # The culprit's own part of the change, if that was measured separately


def blame(evidence: Evidence) -> Blame:
    """Return what caused the change. The first rule that applies decides."""
    size = evidence.judged

    # 1. The two commits show it when they are measured in turn, with nothing else different.
    if evidence.paired and evidence.paired.is_significant and evidence.paired.change * size > 0:
        return Blame(Culprit.COMMIT, size=evidence.paired.change)

    # A ratio cancels the rig and the host, so rules 3 to 5 are only for a change in the series' own figures.
    if evidence.is_in_ratio:
        # 2. The benchmarks were edited, and the ratio disagrees with the figures. Work that is added to a benchmark
        # leaves the ratio as it was, and work that moves from a benchmark into the package changes only the ratio.
        if evidence.is_edited and not (_explains(size, evidence.size) and _explains(evidence.size, size)):
            return Blame(Culprit.EDIT)
    else:
        # 3. An upgrade came with it. If a ratio holds the commit's part, the anchor shows the upgrade's.
        if evidence.upgrade is not None:
            return Blame(Culprit.UPGRADE, evidence.upgrade, None if evidence.ratio is None else evidence.anchor)

        # 4. The anchor moved with it, or stalled, and what is left is not a large change by itself.
        if _explains(evidence.anchor, size) and abs(size) - abs(evidence.anchor or 0) < _MOST_BEYOND_ANCHOR:
            return Blame(Culprit.RIG, RIG_MOVED, evidence.anchor)
        if evidence.stall and abs(size) - evidence.stall < _MOST_BEYOND_STALL:
            return Blame(Culprit.RIG, RIG_MOVED)

        # 5. The host changed, and the hosts that measured both sides do not show it.
        if _contradicts(evidence.on_same_hosts, size) and abs(size) < _MOST_BETWEEN_HOSTS:
            return Blame(Culprit.HOST, OTHER_HOSTS)

    # 6. The two commits do not show it when they are measured in turn.
    if evidence.is_refuted:
        return Blame(Culprit.RIG, NOT_THE_COMMIT)

    # 7. No other cause was shown, so the commit is blamed unless there is a reason for doubt.
    doubt = _doubt_in(evidence)
    return Blame(Culprit.UNKNOWN, doubt) if doubt else Blame(Culprit.COMMIT)


def _doubt_in(evidence: Evidence) -> str | None:
    """Return why something other than the commit may have caused the change, though it was not shown to."""
    if evidence.is_in_ratio:  # An upgrade may slow new code and not the anchor's.
        return evidence.upgrade and WITH_UPGRADE.format(evidence.upgrade)
    if evidence.is_disturbed:
        return "the rig was busy or throttled during one of the two runs"
    if evidence.anchor is not None and _contradicts(evidence.ratio, evidence.size):
        return SLOWER_ALONE
    if evidence.has_few_hosts and abs(evidence.size) < _MOST_BETWEEN_HOSTS:
        return "the two ran on different hosts of the pool"
    return None


def _explains(part: float | None, change: float) -> bool:
    """Return whether `part` was measured, goes the same way as the change, and is large enough to account for it."""
    return part is not None and part * change > 0 and abs(part) >= SHARE_THAT_EXPLAINS * abs(change)


def _contradicts(part: float | None, change: float) -> bool:
    """Return whether `part` was measured, and does not account for the change."""
    return part is not None and not _explains(part, change)
