"""The base of the asv classes in `benchmarks/`. Workers import it with a user's file, so it must not import asv."""

import sys
from collections.abc import Callable
from typing import Any, ClassVar

from rlxbench.asv.requests import Client, Request
from rlxbench.core.catalog import Suite
from rlxbench.core.cell import AXES, Cell, Outcome, Status
from rlxbench.core.errors import UsageError, choose
from rlxbench.core.pattern import Pattern
from rlxbench.core.series import Series, stored_series
from rlxbench.patterns.built_in import PATTERNS
from rlxbench.patterns.preparing import patterns_defined_in, prepare
from rlxbench.project.suites import MARK, attributes_of, axes_of


class PatternSuite(Suite):
    """Gives a subclass one benchmark for each series of a pattern, all fed by one measurement.

        class Matmul(PatternSuite, pattern="matmul"): ...
        class MlpSuite(PatternSuite, pattern=Mlp): ...

    A benchmark process never touches a device. It asks asv's own process, where the plugin owns the workers.
    """

    param_names: ClassVar[list[str]] = list(AXES)
    params: ClassVar[list[list[str]]]
    version: ClassVar[str]
    rounds = 1
    _client: Client | None = None

    def __init_subclass__(cls, *, pattern: str | type[Pattern]) -> None:
        kind = _pattern_class(pattern, _package_of(cls))
        if _package_of(kind) not in ("rlxbench", _package_of(cls)):
            raise UsageError(f"Define {kind.__name__} beside {cls.__name__}, as each commit brings its own package.")
        cls.tracked_pattern = kind
        cls.version = str(kind.version)
        cls.params = axes_of(kind)
        for series in stored_series(kind.series):
            method = _benchmark_method(kind.name, series)
            setattr(cls, method.__name__, method)

    def setup(self, *params: str) -> None:
        """Take the device's lock, or skip if the device is not there."""
        self._client = Client()
        if outcome := self._ask(Request.HOLD, params):
            _require_ok(outcome)

    def teardown(self, *params: str) -> None:
        """Release the lock, once the device has drained."""
        if self._client:
            self._ask(Request.RELEASE, params)
            self._client.close()
            self._client = None

    def _value(self, series: Series, params: tuple[str, ...]) -> Any:
        """Return a series of the cell in the form that asv takes from a benchmark: its samples, or else its figure."""
        outcome = self._ask(Request.MEASURE, params)
        assert outcome
        _require_ok(outcome)
        if series.key not in outcome.figures:
            raise _skip(f"{outcome.cell.device} has no {series.label}")
        if series.key in outcome.samples:
            return {"samples": outcome.samples[series.key], "number": 1}
        return outcome.figures[series.key]

    def _ask(self, request: Request, params: tuple[str, ...]) -> Outcome | None:
        assert self._client
        return self._client.ask(request, Cell.on_axes(self.tracked_pattern.name, params))


def _package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _pattern_class(pattern: str | type[Pattern], package: str) -> type[Pattern]:
    """Return the class that a suite's `pattern` stands for. A name may be that of a pattern in the suite's package."""
    if not isinstance(pattern, str):
        return pattern if pattern in PATTERNS.values() else prepare(pattern)
    kinds = dict(PATTERNS)
    if pattern not in kinds:
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == package:
                kinds |= {kind.name: kind for kind in patterns_defined_in(module)}
    return kinds[choose("pattern", pattern, kinds)]


def _benchmark_method(pattern: str, series: Series) -> Callable[..., Any]:
    def method(self: PatternSuite, *params: str) -> Any:
        return self._value(series, params)

    method.__name__ = f"{series.prefix}_{pattern}"
    vars(method).update(attributes_of(pattern, series))
    return method


def _require_ok(outcome: Outcome) -> None:
    if outcome.status is Status.SKIPPED:
        raise _skip(outcome.reason)
    if outcome.status is not Status.OK:
        raise RuntimeError(f"{outcome.status}: {outcome.reason}")


def _skip(reason: str | None) -> Exception:
    from asv_runner.benchmarks.mark import SkipNotImplemented

    return SkipNotImplemented(reason)


def _take_over_timing() -> None:
    from asv_runner.benchmarks import benchmark_types
    from asv_runner.benchmarks.time import TimeBenchmark

    class TimedByWorker(TimeBenchmark):
        """asv would time the request itself, and drop the lock between calls. Other benchmarks are left alone."""

        def run(self, *params: str) -> Any:
            return self.func(*params) if hasattr(self.func, MARK) else super().run(*params)

    benchmark_types.insert(0, TimedByWorker)


if "asv_runner.benchmarks" in sys.modules:  # Only a process that runs benchmarks has it, and it is slow to import.
    _take_over_timing()
