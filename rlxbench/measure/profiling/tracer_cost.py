"""Estimating how long steps of Python would take if they were not traced.

Under a tracer, Python runs its own instructions many times more slowly, and compiled code no more slowly. The tracer
times two samples of Python both ways: a quick step of its own, and a call within a library.
"""

from typing import NamedTuple

import numpy as np

# These were chosen by hand, from the steps of traced loops on a virtual machine.
_QUICK_STEPS_PER_LINE = 2  # A line of instructions alone seldom takes longer than this many of the calibration's.
_TIGHT_LOOP_STEPS = 1000
_TIGHT_LOOP_QUICK_SHARE = 0.9
_LONGEST_INTERRUPT_NANOSECONDS = 100_000


class Calibration(NamedTuple):
    """The nanoseconds of the two samples."""

    traced_step: float
    plain_step: float
    traced_call: float
    plain_call: float


def untraced(
    nanoseconds: np.ndarray, sites: np.ndarray, library_calls: np.ndarray, calibration: Calibration
) -> np.ndarray:
    """Return each step's nanoseconds with no tracer, given its traced ones, its site and its calls of libraries.

    As much of a step as its instructions and its calls can account for shrinks as the samples did. The rest stays.
    """
    traced_step = max(calibration.traced_step, 1)  # A Mac's clock counts whole microseconds.
    quick_up_to = _QUICK_STEPS_PER_LINE * traced_step
    steps = np.bincount(sites)
    quick_steps = np.bincount(sites, nanoseconds <= quick_up_to)
    # A tight loop runs for so long under the tracer that it also meets many times as many interrupts.
    is_in_a_tight_loop = (steps >= _TIGHT_LOOP_STEPS) & (quick_steps >= _TIGHT_LOOP_QUICK_SHARE * steps)
    limits = np.where(is_in_a_tight_loop, _LONGEST_INTERRUPT_NANOSECONDS, quick_up_to)

    in_instructions = np.minimum(nanoseconds, limits[sites])
    in_libraries = np.minimum(nanoseconds - in_instructions, library_calls * calibration.traced_call)
    saved = in_instructions * (1 - min(calibration.plain_step / traced_step, 1))
    saved += in_libraries * (1 - min(calibration.plain_call / calibration.traced_call, 1))
    return nanoseconds - saved
