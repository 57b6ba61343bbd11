"""One side of a trial whose cell is a user's model, which takes more to check than a pattern does."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from rlxbench.core.cell import SWITCHED_OFF, CheckKind
from rlxbench.core.model import Model
from rlxbench.core.policy import OTHER_SHARE_IN_8_BITS, OTHER_SHARE_IN_HALF, Policy
from rlxbench.core.series import OF_ITEMS, Series
from rlxbench.core.training import Training
from rlxbench.measure.subjects.pattern.answers import Checked
from rlxbench.measure.subjects.pattern.cases import WrongOutput
from rlxbench.measure.subjects.pattern.loaded import LoadedPattern
from rlxbench.measure.subjects.pattern.own_reference import OwnCheck
from rlxbench.measure.subjects.subject import Timings
from rlxbench.project.own_code import source_digest

# A model remembers its answer if every call on a new input takes this many times as long as the others, and these
# seconds more. Chosen by hand, to be far beyond what a cold cache or a shortcut for some data could explain.
_REMEMBERING_FACTOR = 3
_REMEMBERING_SECONDS = 5e-5
_NEW_INPUTS = 7
_RISES_OF_GROWING_STATE = 2  # One rise may be work that a model does only now and then.
# Under `native`, a model is judged as under the first of these policies whose type it uses.
_POLICIES_BY_TYPE = {"float8": Policy.FP8, "int8": Policy.INT8, "bfloat16": Policy.BF16, "float16": Policy.F16}
_NARROW_FLOATS = ("float16", "bfloat16", "float8")


@dataclass(frozen=True)
class _Observation:
    """What the worker saw a steady call do. A commit or a framework need not tell."""

    has_compiled: bool = False
    flops: int | None = None
    flops_by_type: Mapping[str, int] = field(default_factory=dict)
    uses_other_streams: bool = False
    was_called: bool = False  # whether the FLOPs are those of a real call, and not of a trace
    types: Sequence[str] = ()  # of the real numbers among its weights, its inputs and its outputs


class LoadedModel(LoadedPattern):
    """A model's cell, which is usually its own reference."""

    pattern: Model
    _observation = _Observation()
    _item_times: Sequence[Sequence[float]] | None = None  # for each of `OF_ITEMS`

    @property
    def times_compiling(self) -> bool:
        stated = self.pattern.times_compiling
        return self._observation.has_compiled if stated is None else stated

    def untimed_factor(self) -> float:
        if not (self.pattern.before_call or self.worker.ask("optional", what="needs_preparing")):
            return 1.0
        start = time.perf_counter()
        timed = sum(self.time_block(0.01))
        return (time.perf_counter() - start) / timed

    def sample(self) -> Sequence[float]:
        times = super().sample()
        self._note_item_times(len(times))  # An anchor may take turns with it next.
        return times

    def inspect(self, times: Sequence[float]) -> None:
        self._note_item_times(len(times))
        self._observation = self._cache.once(self._key("observation"), lambda: self._observe(times))
        self.counted_flops = self._observation.flops

    def time_on_device(self, calls: int, *, cold: bool = False) -> list[float] | None:
        # The clock's events are on the current stream alone.
        return None if self._observation.uses_other_streams else super().time_on_device(calls, cold=cold)

    def _note_item_times(self, calls: int) -> None:
        """Keep the times of the items of the last calls, which are those that were timed."""
        if self._item_times is None:
            self._item_times = [each[-calls:] for each in self.worker.ask("optional", what="item_times") or ()]

    def _clocks(self, timings: Timings) -> dict[Series, Sequence[float]]:
        return super()._clocks(timings) | dict(zip(OF_ITEMS, self._item_times or (), strict=False))

    def _check(self) -> Checked:
        """Check the model, unless it has switched that off. It can then be called no more."""
        if not self.pattern.checked:
            return Checked(CheckKind.NONE, unchecked=SWITCHED_OFF)
        seen = self._cache.known(self._key("observation")) or self._observe_call()  # An anchor is not inspected.
        if self.case.policy is Policy.NATIVE:
            self._cases = [replace(self.case, policy=self._policy_of_own_types(seen))]
        if hasattr(self.pattern, "reference"):
            return super()._check()
        folder, *setting = self._code_key
        sources = self._cache.once(("sources", folder), lambda: source_digest(folder))
        check = OwnCheck(self.worker, self.case, self._cache, self._scratch)
        return check.run(self._code_key, (sources, self._source, *setting), seen.flops)

    def _policy_of_own_types(self, seen: _Observation) -> Policy:
        """Return the policy whose limit suits a `native` model. On a GPU, it may have switched TF32 on by itself."""
        used = (*seen.types, *seen.flops_by_type)
        in_use = (policy for name, policy in _POLICIES_BY_TYPE.items() if any(each.startswith(name) for each in used))
        return next(in_use, Policy.TF32 if self.subject.is_on_gpu else Policy.F32)

    def _observe(self, times: Sequence[float]) -> _Observation:
        # A training step changes its weights, so it has no answer to remember.
        repeats_itself = self.pattern.checked and not isinstance(self.pattern, Training)
        if repeats_itself:
            self._require_work_on_every_call(statistics.median(times))
        observation = self._observe_call()
        if repeats_itself and observation.was_called and observation.flops_by_type:
            self._require_steady_work(observation)
        policy = self.pattern.policy_of_products(self.case.policy)
        require_policys_products(observation.flops_by_type, policy, self.pattern.flops)
        return observation

    def _observe_call(self) -> _Observation:
        return _Observation(**self.worker.ask("optional", what="observe") or {})

    def _require_steady_work(self, first: _Observation) -> None:
        """Raise `WrongOutput` if the FLOPs keep rising, which an output of a few tokens need not show."""
        last = first.flops or 0
        for _ in range(_RISES_OF_GROWING_STATE):
            flops = self._observe_call().flops or 0
            if flops <= last:
                return
            last = flops
        raise WrongOutput("each call does more work than the last, as when a KV cache grows. Reset it in `before_call`")

    def _require_work_on_every_call(self, usual: float) -> None:
        """Raise `WrongOutput` if the model is only fast on an input that it has seen before.

        Uploading an input also cools the caches. So each call on a new input is held against one after an upload that
        is thrown away.
        """
        name = self.case.varied_input
        if name is None:
            return

        def time_call(roll: int, *, feeds: bool) -> float | None:
            return self.worker.ask("time_after_upload", inputs={name: self.case.inputs[name]}, roll=roll, feeds=feeds)

        on_new: list[float] = []
        on_old: list[float] = []
        remembers = True
        while remembers and len(on_new) < _NEW_INPUTS:
            roll = 2 + len(on_new)  # The first call had a roll of 1, and the timed calls none.
            seconds = time_call(roll, feeds=True)
            if seconds is None:
                return
            on_new.append(seconds)
            remembers = _is_far_slower(seconds, usual)
            if remembers:
                on_old.append(time_call(roll, feeds=False) or seconds)
                remembers = _is_far_slower(min(on_new), min(on_old))
        # On a busy rig, nearly every call may stall, and one on an old input escape by luck.
        if remembers and _is_far_slower(min(on_new), statistics.median(on_old)):
            raise WrongOutput(
                f"it remembers its answer: a call takes {min(on_new) / usual:.0f} times as long when `{name}` is new"
            )
        self.worker.ask("feed", inputs={name: self.case.inputs[name]})


def require_policys_products(flops_by_type: Mapping[str, int], policy: Policy, stated_flops: int | None) -> None:
    """Raise `WrongOutput` if too much of the work is in another type than the policy's.

    `stated_flops` is the model's own count, which covers kernels that torch cannot see into.
    """
    if policy is Policy.NATIVE:
        return
    total = max(sum(flops_by_type.values()), stated_flops or 0)
    others = {name: flops for name, flops in flops_by_type.items() if name != policy.operand}
    if policy.operand == "float32":  # It may hold weights in 8 bits, or multiply integers.
        others = {name: flops for name, flops in others.items() if name in _NARROW_FLOATS}
    if sum(others.values()) > total * (OTHER_SHARE_IN_8_BITS if policy.is_quantized else OTHER_SHARE_IN_HALF):
        percent = round(100 * sum(others.values()) / total)
        raise WrongOutput(
            f"{percent} % of its FLOPs are in {' and '.join(sorted(others))}, so this is not {policy}. "
            "The policy `native` measures a model in its own types"
        )


def _is_far_slower(seconds: float, than: float) -> bool:
    return seconds > _REMEMBERING_FACTOR * than + _REMEMBERING_SECONDS
