"""The time and the energy of a call under continuous load."""

from types import SimpleNamespace

import pytest
from support import cell

from rlxbench.measure.runner import Runner
from rlxbench.measure.subjects.pattern import sustained
from rlxbench.project.settings.profile import Budget
from rlxbench.project.settings.rigs import Rig


class Card:
    """A worker on a card that slows after a second, draws 500 W, and moves its counter every 100 ms."""

    timeout = 100
    now = ends_at = call = 0

    def request(self, name, seconds, **arguments):
        self.call = 1e-3 if self.now < 1 else 2e-3
        self.calls = max(round(seconds / self.call), 1)
        self.ends_at = self.now + self.calls * self.call

    def has_answered(self, within):
        self.now = min(self.now + within, self.ends_at)
        return self.now == self.ends_at

    def await_answer(self):
        self.now = self.ends_at
        return [self.call * 1e9] * self.calls

    def joules(self):
        return 50 * ((self.now + 0.037) // 0.1)


def test_the_figures_are_of_the_settled_half_and_of_whole_moves_of_the_counter(monkeypatch):
    card = Card()
    monkeypatch.setattr(sustained, "time", SimpleNamespace(monotonic=lambda: card.now))
    assert sustained.under_load(card, card, 2.1) == pytest.approx({"sustained": 2e-3, "energy": 1}, rel=0.012)


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "keys"), [(0, set()), (0.05, {"sustained"})])
def test_only_a_budget_gives_a_sustained_time_and_a_cpu_has_no_energy(seconds, keys):
    with Runner(Rig("test"), Budget(0, 0, when_unfit="ignore", sustained=seconds)) as runner:
        assert runner.measure(cell()).figures.keys() & {"sustained", "energy"} == keys
