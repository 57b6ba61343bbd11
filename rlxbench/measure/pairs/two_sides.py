"""Loading one cell in the workers of two runners, for a trial in which they take turns."""

import contextlib
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from rlxbench.core.cell import Cell
from rlxbench.measure.runner import NoFigures, Runner
from rlxbench.measure.side import BASE, HEAD
from rlxbench.measure.trial import Trial
from rlxbench.measure.turns import change_without_stalls
from rlxbench.project.settings.profile import Budget


def order_of_sides(*, base_first: bool = False) -> list[int]:
    """Return the two sides, in a random order unless BASE must go first."""
    return [BASE, HEAD] if base_first else random.sample((BASE, HEAD), 2)


@contextlib.contextmanager
def trial_of_both(
    runners: Sequence[Runner],
    cell: Cell,
    budget: Budget,
    blaming: Callable[[int], AbstractContextManager[object]],
    *,
    base_first: bool = False,
) -> Iterator[Trial]:
    """Load the cell on each side, within `blaming` for that side, and yield their trial. Raises `NoFigures`."""
    order = order_of_sides(base_first=base_first)
    loaded = {}
    with contextlib.ExitStack() as stack:
        for side in order:
            with blaming(side):
                loaded[side] = stack.enter_context(runners[side].loaded(cell, scrambled=True))
            loaded[side].worker.suspend()
        yield Trial([loaded[BASE], loaded[HEAD]], budget, order, on_side=blaming)


def measure_ratio(runners: Sequence[Runner], cell: Cell, budget: Budget, seconds: float) -> float | None:
    """Return the logarithm of HEAD's wall time over BASE's, or None if the two cannot take turns for those seconds."""
    with (
        contextlib.suppress(NoFigures),
        trial_of_both(runners, cell, budget, lambda side: runners[side].errors_as_outcome(cell)) as trial,
    ):
        turns = trial.turns_for_a_ratio(seconds / trial.untimed_factor(), warm=True)
        trial.check_outputs([BASE, HEAD])
        return change_without_stalls(turns) if turns else None
    return None
