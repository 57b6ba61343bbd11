"""Judging one run against the history before it. Values are logarithms of a cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlxbench.history._levels import find_levels, median
from rlxbench.history._noise import SHORT, Past, Tail, cautious, learn_tails, scatter, spread_of, student
from rlxbench.history._verdict import COVERAGE, Estimate

_OUTSIDE = (1 - COVERAGE) / 2
_ROUGH_NOISE = 0.2
_CAUTION = 2.0  # A dip that was taken for a level would make the return from it a regression.


@dataclass(frozen=True)
class Question:
    history: np.ndarray  # BASE is the last
    widths: np.ndarray
    breaks: Sequence[int]  # where the environment changed
    head: float
    head_width: float
    workload: str | None  # unless the series is a rough one

    @property
    def usual_noise(self) -> float:
        """Of series of its kind, if that is more than most have."""
        return 0 if self.workload else _ROUGH_NOISE


def estimate_changes(questions: Sequence[Question], chance: float) -> list[Estimate]:
    """For the series of one rig. `chance` is that of a false alarm, for each series and each direction."""
    found = find_levels([q.history for q in questions], [q.breaks for q in questions], _CAUTION)
    pasts = [Past(levels, question.widths) for levels, question in zip(found, questions, strict=True)]
    tails = learn_tails(pasts)
    spread = spread_of(
        [question.head - question.history[-1] for question in questions], [q.workload for q in questions]
    )
    return [
        _learnt(question, past, tails, chance) if len(question.history) >= SHORT else _guessed(question, spread, chance)
        for question, past in zip(questions, pasts, strict=True)
    ]


def _guessed(question: Question, spread: float, chance: float) -> Estimate:
    history, change = question.history, question.head - question.history[-1]
    wobble = median(np.abs(np.diff(history))) if len(history) > 3 else 0.0
    noise = max(spread, wobble, question.usual_noise, float(scatter(np.fmax(question.head_width, question.widths[-1]))))
    half = 0 if np.all(history == question.head) else cautious(_OUTSIDE, noise)
    return Estimate(change, change - half, change + half, abs(change) > cautious(chance, noise))


def _learnt(question: Question, past: Past, tails: dict[int, Tail], chance: float) -> Estimate:
    def limit(distance: float, width: float) -> float:
        side = 1 if distance > 0 else -1
        # A few runs can agree by luck, so the cautious threshold fades, and does not just end.
        floor = cautious(chance, question.usual_noise) * (SHORT / len(question.history)) ** 2
        return max(past.reach(tails[side], chance, width), past.strays(side, chance), floor)

    base, head, level = question.history[-1], question.head, past.level
    change, base_width = head - base, question.widths[-1]
    needed = limit(change, question.head_width)
    # One run is a poor baseline, so the level stands in for BASE, unless BASE has clearly left it.
    if abs(base - level) > limit(base - level, base_width):
        needed *= math.sqrt(2)
        if abs(head - level) < limit(head - level, question.head_width):
            # A change was undone, or else BASE merely strayed. Only the size tells them apart.
            needed = max(needed, cautious(chance) + student(30, chance) * float(scatter(base_width)))
        level = base
    moved = head - level
    low, high = (moved - side * past.reach(tails[side].at_face, _OUTSIDE, question.head_width) for side in (1, -1))
    return Estimate(change, min(low, change), max(high, change), moved * change > 0 and abs(moved) > needed)
