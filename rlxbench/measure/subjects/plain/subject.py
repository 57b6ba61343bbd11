"""One side of a pair of plain asv benchmarks: its worker, and what its `setup_cache` methods have made."""

import contextlib
import importlib.util
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rlxbench.core.cell import Cell, Outcome, Status
from rlxbench.measure.rig.lock import LOCKS, descriptors_of
from rlxbench.measure.runner import NoFigures
from rlxbench.measure.side import Side
from rlxbench.measure.subjects.suite import ExternalSuite, without_figure
from rlxbench.measure.workers.pace import Pace
from rlxbench.measure.workers.process import Refused, WorkerError, WorkerProcess, brief
from rlxbench.project.build.environment import WITH_OWN_PEAK_MEMORY
from rlxbench.store.index import Benchmark, is_ours

_SCRIPT = Path(__file__).with_name("worker.py")


class Listing(NamedTuple):
    """What a folder of benchmarks holds, when it is imported with one commit."""

    benchmarks: Sequence[Benchmark]
    errors: Mapping[str, str]  # by the module that cannot be imported, whose name is empty for the folder's own


def is_timed_in_blocks(benchmark: Benchmark) -> bool:
    """Return whether the benchmark is a time, and not one that asks for only its first call to be timed."""
    is_first_call = benchmark.get("warmup_time") == 0 and benchmark.get("repeat") == 1
    return "sample_time" in benchmark and not is_first_call  # Only asv_runner's timers have that attribute.


class PlainSide:
    """Its methods raise `NoFigures` and `OutOfTime`. The caller holds the locks."""

    def __init__(
        self,
        suite: ExternalSuite,
        side: Side,
        scratch: Path,
        timeout: float,
        seconds_left: Callable[[], float],
        pace: Pace,
    ) -> None:
        self._suite = suite
        self._side = side
        self._scratch = scratch
        self._timeout = timeout
        self._seconds_left = seconds_left
        self._pace = pace
        self._worker: WorkerProcess | None = None
        self._caches: dict[str, Path | Outcome] = {}  # by asv's key: the folder, or how making it failed

    @property
    def pids(self) -> list[int]:
        return [self._worker.pid] if self._worker and self._worker.alive else []

    def end(self) -> None:
        """End the worker, so that the next benchmark gets a fresh one."""
        if self._worker:
            self._worker.end()
        self._worker = None

    def begin_discovery(self) -> None:
        self._start({}).request("discover")

    def discovered(self) -> Listing:
        """Return the plain benchmarks that there are with this side's code."""
        assert self._worker
        try:
            benchmarks, errors = self._worker.await_answer()
        except WorkerError as error:
            return Listing([], {"": str(error)})
        finally:
            self.end()
        plain = [benchmark for benchmark in benchmarks if not is_ours(benchmark)]
        return Listing(plain, {module: brief(reason) for module, reason in errors.items()})

    def make_cache(self, cell: Cell) -> None:
        """Run the benchmark's `setup_cache` in a worker of its own, unless this side has done so before."""
        key = self._suite.benchmarks[cell.pattern].get("setup_cache_key")
        if key is None:
            return
        if key not in self._caches:
            self._caches[key] = self._new_folder()
            self.end()
            try:
                self.begin_import(cell, with_params=False)  # The cache serves the cells that this commit does have.
                self._answer().ask("write_cache")
            except (Refused, WorkerError) as error:
                self._caches[key] = without_figure(cell, Status.FAILED, f"setup_cache failed: {error}", error.lacking)
            finally:
                self.end()
        if isinstance(failure := self._caches[key], Outcome):
            raise NoFigures(replace(failure, cell=cell))

    def begin_import(self, cell: Cell, *, with_params: bool = True) -> None:
        """Have the worker import the benchmark, without waiting for it. `set_up` must come next."""
        benchmark = self._suite.benchmarks[cell.pattern]
        cwd = self._caches.get(benchmark.get("setup_cache_key", "")) or self._new_folder()
        with _errors_as_outcome(cell):
            worker = self._worker if self._worker and self._worker.alive else self._start(benchmark)
        timeouts = (benchmark.get("timeout"), benchmark.get("setup_cache_timeout"))
        worker.timeout = max(self._timeout, self._suite.project.conf.default_benchmark_timeout, *filter(None, timeouts))
        params = [
            (value, axis.index(value) if value in axis else 0)
            for value, axis in zip(cell.stored_params, benchmark["params"], strict=False)
        ]
        in_blocks = is_timed_in_blocks(benchmark)
        name = benchmark.get("name_in_file", cell.pattern)  # The gate may know a benchmark by its new name.
        worker.request(
            "find", benchmark=name, params=params if with_params else None, in_blocks=in_blocks, cwd=str(cwd)
        )

    def end_import(self, cell: Cell) -> None:
        with _errors_as_outcome(cell):
            self._answer().suspend()

    def ask(self, cell: Cell, request: str) -> float:
        """Have the worker take one step, such as `run`, and then keep its threads out of the other side's way."""
        assert self._worker
        try:
            with _errors_as_outcome(cell):
                return self._worker.ask(request)
        finally:
            self._worker.suspend()

    def _answer(self) -> WorkerProcess:
        assert self._worker
        self._worker.await_answer()
        return self._worker

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _start(self, benchmark: Benchmark) -> WorkerProcess:
        harness = self._new_folder()
        for package in ("asv_runner", "rlxbench"):
            spec = importlib.util.find_spec(package)
            assert spec and spec.origin
            (harness / package).symlink_to(Path(spec.origin).parent)
        folder = self._suite.folder
        command = [self._suite.python(self._side), "-P", str(_SCRIPT), str(folder), str(harness)]
        if benchmark.get("type") == "peakmemory":
            command = [*WITH_OWN_PEAK_MEMORY, *command]
        variables = self._suite.variables(self._side)
        self._worker = WorkerProcess(
            command, variables, descriptors_of(LOCKS), self._timeout, self._seconds_left, self._pace
        )
        return self._worker


@contextlib.contextmanager
def _errors_as_outcome(cell: Cell) -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        raise NoFigures(without_figure(cell, Status.SKIPPED, str(refused), refused.lacking)) from None
    except WorkerError as error:
        raise NoFigures(without_figure(cell, Status.FAILED, str(error), error.lacking)) from None
