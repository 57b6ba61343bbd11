"""Having asv run one cell of a plain benchmark, and stepping in where its own way of doing so cannot succeed."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from asv import runner, util

from rlxbench.asv.patch import Stock
from rlxbench.core.cell import Cell, Status
from rlxbench.measure.runner import NoFigures
from rlxbench.measure.side import Side
from rlxbench.measure.subjects.plain.subject import PlainSide, is_timed_in_blocks
from rlxbench.measure.subjects.plain.worker import NEVER_AWAITED, NOT_RUN
from rlxbench.measure.subjects.suite import ExternalSuite, cells_of
from rlxbench.measure.system import scratch_folder
from rlxbench.measure.workers.pace import UNHURRIED
from rlxbench.measure.workers.process import unlimited
from rlxbench.project.own_code import Usage
from rlxbench.store.index import Benchmark

# Once one of these has computed, a fork of its process may hang, or be refused the GPU.
_UNSAFE_TO_FORK = frozenset(("torch", "jax", "tensorflow", "mlx", "cupy", "wgpu", "onnxruntime", "numba"))
# These are what asv_runner prints about a NumPy scalar, and about a `setup` that it runs `number` times per sample.
_CANNOT_STORE = "is not JSON serializable"
_REPEATS_SETUP = "setup hooks re-run"
_GENERATOR_FLAGS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_SAMPLES = 10  # as many as asv takes by default


class PlainRun:
    """The plain benchmarks of one commit. The caller holds the locks."""

    def __init__(self, suite: ExternalSuite, side: Side, timeout: float, usage: Callable[[], Usage | None]) -> None:
        """`usage` returns what the benchmarks' files have imported."""
        self._suite = suite
        self._side = side
        self._timeout = timeout
        self._usage = usage
        self._has_a_fork_failed = False

    def safe_spawner(self, spawner: Any) -> Any:
        """Return the spawner, unless it would fork a process that may have used a framework at import."""
        if not isinstance(spawner, runner.ForkServer):
            return spawner
        usage = self._usage()
        if usage and _UNSAFE_TO_FORK.isdisjoint(usage.modules) and not self._has_a_fork_failed:
            return spawner
        return runner.Spawner(spawner.env, spawner.benchmark_dir)

    def run(self, stock: Stock, benchmark: Benchmark, spawner: Any, index: int, **kwargs: Any) -> Any:
        """Return asv's `BenchmarkResult` for the cell."""
        if _is_a_generator(benchmark):
            return _failure(NOT_RUN)
        spawner = self.safe_spawner(spawner)
        result = stock(benchmark, spawner, index, **kwargs)
        has_timed_out = result.errcode == util.TIMEOUT_RETCODE
        if result.errcode and (_CANNOT_STORE in result.stderr or (has_timed_out and _REPEATS_SETUP in result.stderr)):
            return self._run_in_our_worker(cells_of(benchmark)[index])
        if has_timed_out and isinstance(spawner, runner.ForkServer):  # Any other library may have begun threads.
            result = stock(benchmark, runner.Spawner(spawner.env, spawner.benchmark_dir), index, **kwargs)
            self._has_a_fork_failed = not result.errcode
        return _failure(NOT_RUN) if NEVER_AWAITED in result.stderr else result

    def _run_in_our_worker(self, cell: Cell) -> Any:
        is_a_time = is_timed_in_blocks(self._suite.benchmarks[cell.pattern])
        with scratch_folder() as scratch:
            side = PlainSide(self._suite, self._side, scratch, self._timeout, unlimited, UNHURRIED)
            try:
                for step in (side.make_cache, side.begin_import, side.end_import):
                    step(cell)
                side.ask(cell, "set_up")
                first = side.ask(cell, "run_first")
                samples = [side.ask(cell, "run") for _ in range(_SAMPLES if is_a_time else 0)]
                side.ask(cell, "tear_down")
            except NoFigures as no_figures:
                if no_figures.outcome.status is Status.SKIPPED:
                    return runner.BenchmarkResult([math.nan], [None], [None], 0, "", None)
                return _failure(str(no_figures.outcome.reason))
            finally:
                side.end()
        if is_a_time:
            return runner.BenchmarkResult([True], [samples], [1], 0, "", None)
        return runner.BenchmarkResult([first], [None], [None], 0, "", None)


def _is_a_generator(benchmark: Benchmark) -> bool:
    """asv's own process has only the benchmark's source."""
    name = benchmark["name"].rpartition(".")[2]
    try:
        codes = [compile(benchmark["code"], name, "exec")]
    except SyntaxError:
        return False
    for code in codes:
        codes += [constant for constant in code.co_consts if inspect.iscode(constant)]
    return any(code.co_name == name and code.co_flags & _GENERATOR_FLAGS for code in codes)


def _failure(reason: str) -> Any:
    return runner.BenchmarkResult([None], [None], [None], 1, reason, None)
