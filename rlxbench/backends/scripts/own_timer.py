"""`rlxbench.time`, the timer for a script that has no other."""

import statistics
from collections.abc import Callable
from typing import Any

from rlxbench.backends.scripts.call import Call
from rlxbench.backends.scripts.terms import Timed
from rlxbench.core.errors import UsageError

_SECONDS_ALONE = 0.1  # Chosen by hand, as for `do_bench`.

in_a_worker: Callable[[Timed, str | None, dict[str, Any]], list[float] | None] | None = None
"""Times a function for the runner, if the script runs in a worker."""


def time(function: Callable[[], Any], /, name: str | None = None, **params: Any) -> float:
    """Time a function that takes no arguments, and return the median seconds of a call.

    Under `rlxbench gate`, `run` or `track`, the call is a cell, which is named by `name` and `params`.
    """
    if not callable(function):
        raise UsageError(f"rlxbench.time needs a function, such as `lambda: f(x)`, and not {type(function).__name__}.")
    from rlxbench.backends.scripts.awaited import Awaited  # It imports NumPy, which a script must get to set up first.

    timed = Awaited(function)
    seconds = in_a_worker(timed, name, params) if in_a_worker else None
    if seconds is None:
        call = Call(timed)
        call.first()
        seconds = call.sample(_SECONDS_ALONE, drop_first_under=0)
    return statistics.median(seconds)
