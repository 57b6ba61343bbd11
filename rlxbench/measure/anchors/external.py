"""The first look of external benchmarks at their anchors. It follows their own figures, which asv has measured."""

import contextlib
import math
from dataclasses import replace

from rlxbench.core.anchor import AnchorReading
from rlxbench.core.cell import Outcome, Status
from rlxbench.core.series import RELATIVE, TIME, VALUE
from rlxbench.measure.anchors.choice import AnchorChoice, Candidate
from rlxbench.measure.anchors.setting import AnchorSetting, Missing
from rlxbench.measure.pairs.bench import PairBench
from rlxbench.measure.rig.lock import LockError
from rlxbench.measure.side import Pair
from rlxbench.measure.subjects.suite import ExternalSuite
from rlxbench.project.build.builds import Build

_NOT_POSITIVE = "a figure of zero or less has no ratio"


class ExternalAnchoring:
    """Adds ratios to the outcomes of one built commit."""

    def __init__(self, setting: AnchorSetting, build: Build, choice: AnchorChoice, suite: ExternalSuite) -> None:
        self._setting = setting
        self._build = build
        self._choice = choice
        self._suite = suite
        self._benches: dict[Candidate, PairBench] = {}
        self._to_close = contextlib.ExitStack()

    def close(self) -> None:
        self._to_close.close()

    def with_ratio(self, outcome: Outcome) -> Outcome:
        """Return the outcome with a ratio to its anchor, or else the reason why it has none."""
        cell = outcome.cell
        command = self._suite.command_of(cell)
        if outcome.status is not Status.OK or (command and not self._suite.commands[command].anchor):
            return outcome
        if outcome.figures[VALUE.key] <= 0:
            return replace(outcome, unanchored=_NOT_POSITIVE)
        unusable: dict[str, str] = {}  # why each anchor cannot run
        for candidate in self._choice.candidates(cell):
            try:
                pair = self._bench_of(candidate).measure_external(cell)
            except LockError as error:
                return replace(outcome, unanchored=str(error))
            except Missing as missing:
                if reason := self._choice.why_kept(candidate):
                    return replace(outcome, unanchored=reason)
                unusable[candidate.commit] = str(missing)
                continue
            if pair.head.status is not Status.OK:
                return replace(outcome, unanchored=f"it had no figure beside its anchor: {pair.head.reason}")
            if pair.base.status is Status.OK and min(pair.base.figures[VALUE.key], pair.head.figures[VALUE.key]) > 0:
                self._choice.record(cell, candidate, unusable)
                return self._with_reading(outcome, candidate, pair)
            unusable[candidate.commit] = pair.base.reason or _NOT_POSITIVE
        return replace(outcome, unanchored=unusable[self._choice.itself.commit])

    def _with_reading(self, outcome: Outcome, anchor: Candidate, pair: Pair) -> Outcome:
        """Like a time, the ratio and the anchor's own figure are worse when higher, so those of a rate are inverted."""
        ratio = math.exp(pair.changes[VALUE.key])
        own = pair.base.figures[VALUE.key]
        cost = 1 / own if self._suite.series_id(outcome.cell).is_rate else own
        reading = AnchorReading(anchor.commit, {TIME.key: cost}, [ratio], self._setting.edition)
        return replace(outcome, figures={**outcome.figures, RELATIVE.key: ratio}, anchor=reading)

    def _bench_of(self, anchor: Candidate) -> PairBench:
        """Raises `Missing`."""
        if anchor not in self._benches:
            sides = [self._setting.side_of(*each, beside=self._build) for each in (anchor, self._choice.itself)]
            self._benches[anchor] = self._to_close.enter_context(self._setting.bench_of(sides, self._suite))
        return self._benches[anchor]
