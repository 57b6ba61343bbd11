"""How an explanation spends its budget, on a simulated rig."""

import contextlib

from support import cell

from rlxbench.core.cell import Outcome, Status
from rlxbench.core.explanation import Explanation
from rlxbench.core.op_profile import OpProfile
from rlxbench.measure.side import Pair, Side
from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.project.settings.profile import Profile
from rlxbench.workflows.explain import explainer


class SlowBench:
    """A pair takes 10 s to time, and 10 s to profile."""

    def __init__(self, base, head, profile, seconds, notify):
        self.seconds = seconds

    def __enter__(self):
        return self

    def __exit__(self, *error): ...

    def lanes(self, cell, most):
        return contextlib.nullcontext([0])

    def renew(self, cells, pairs_ahead): ...

    def seconds_left(self):
        return self.seconds

    def measure(self, cell, skipped):
        self.seconds -= 10
        outcome = Outcome(cell, Status.OK, figures={"p50": 1.0})
        return Pair(outcome, outcome, {"p50": int(cell.size) / 100})

    def profile(self, cell):
        self.seconds -= 10
        return [[OpProfile({})] * 6] * 2


def test_with_too_many_cells_some_are_profiled_and_the_slowest_go_first(monkeypatch):
    monkeypatch.setattr(explainer, "PairBench", SlowBench)
    side = Side("", None, None, {})
    known = [Explanation(cell=cell(size=str(size))) for size in range(20)]
    explained = explainer.Explainer(Profile(None, BUILT_IN), 70, 0.02, print).explain(side, side, known)
    assert [each.explanation.pairs for each in explained[:3]] == [1, 1, 1]
    assert all("no room" in each.explanation.reason for each in explained[3:])
    explained = explainer.Explainer(Profile(None, BUILT_IN), 30, 0.02, print).explain(side, side, known)
    assert [each.explanation.pairs for each in explained[:2]] == [0, 1]
