"""The runner: it owns the workers, and turns a cell into an outcome."""

import contextlib
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from rlxbench._cell import Cause, Cell, Outcome, Status
from rlxbench._files import WORKING_TREE
from rlxbench._policy import Policy
from rlxbench.backends._devices import DEVICES
from rlxbench.measure import _sampling
from rlxbench.measure._cases import Case, Cases
from rlxbench.measure._figures import summarise
from rlxbench.measure._lock import LockError, machine_lock
from rlxbench.measure._process import Refused, WorkerError, WorkerProcess
from rlxbench.measure._reaper import Reaper
from rlxbench.profiles._flags import flag
from rlxbench.profiles._profile import Budget
from rlxbench.profiles._rigs import Rig


@dataclass(frozen=True)
class Unavailable:
    """Why a device did not start. With no cause, it broke."""

    reason: str
    cause: Cause | None


def _to_stderr(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Runner:
    """Measures the code in one folder at a time: the working tree, until `use` names another."""

    def __init__(
        self,
        rig: Rig,
        budget: Budget,
        *,
        required: Collection[str] = (),
        named: Collection[str] = (),
        notify: Callable[[str], None] = _to_stderr,
    ) -> None:
        """`required` devices must be there. `named` ones must if `RLX_REQUIRE_DEVICE` is set."""
        self._rig, self._budget, self._notify = rig, budget, notify
        self._required, self._named = required, named
        self._code = WORKING_TREE
        self._variables: Mapping[str, str] = {}
        self._exclusive = contextlib.ExitStack()
        self._workers: dict[str, WorkerProcess] = {}
        self._environments: dict[str, dict[str, str]] = {}
        self._unavailable: dict[str, Unavailable] = {}
        self._busy: set[str] = set()
        self._folder = Path(tempfile.mkdtemp(prefix="rlxbench-"))
        self._reaper = Reaper(folder=self._folder)
        self._cases = Cases(self._folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._end_workers()
        self._reaper.reap()

    def use(self, code: Path, variables: Mapping[str, str] | None = None) -> None:
        """Go on with fresh workers on the package in `code`, with these environment variables added."""
        self._end_workers()
        self._code, self._variables = code, variables or {}
        self._unavailable, self._environments = {}, {}

    def hold(self, device: str, purpose: str) -> AbstractContextManager[None]:
        """The lock of the device's kind. Raises `LockError`."""
        return machine_lock(DEVICES[device].lock).hold(
            purpose, wait=self._budget.lock_wait, notify=self._notify, drain=self._drain
        )

    def probe(self, device: str, policy: str = Policy.F32) -> Unavailable | None:
        """Start the device if need be, and say why not if that fails. Raises `LockError`."""
        if device not in self._unavailable and not self._is_up(device):
            with self.hold(device, f"starting {device}"):
                try:
                    self._start(device, policy)
                except Refused as refused:
                    self._workers[device].end()
                    self._unavailable[device] = Unavailable(str(refused), Cause(refused.refusal))
                except WorkerError as error:
                    self._unavailable[device] = Unavailable(f"{device} did not start: {error}", None)
        return self._unavailable.get(device)

    def environment(self, device: str) -> dict[str, str]:
        """Versions, device name, driver and threads, of a device that has started."""
        return self._environments.get(device, {})

    def ruled_out(self, cell: Cell) -> Outcome | None:
        """The cell's outcome, if its device is already known not to start."""
        why = self._unavailable.get(cell.device)
        if why is None:
            return None
        if why.cause is None:
            return Outcome(cell, Status.FAILED, why.reason)
        if why.cause.is_the_rigs:
            if cell.device in self._required:
                return Outcome(cell, Status.FAILED, f"the profile requires this device: {why.reason}", why.cause)
            if flag("RLX_REQUIRE_DEVICE") and (why.cause is Cause.UNUSABLE or cell.device in self._named):
                return Outcome(cell, Status.FAILED, f"RLX_REQUIRE_DEVICE is set: {why.reason}", why.cause)
        return Outcome(cell, Status.SKIPPED, why.reason, why.cause)

    def measure(self, cell: Cell) -> Outcome:
        """Whatever goes wrong costs this cell alone, and ends up in its outcome."""
        if known := self.ruled_out(cell):
            return known
        try:
            with self.hold(cell.device, str(cell)):
                outcome = self._attempt(cell)
        except Refused as refused:
            outcome = Outcome(cell, Status.SKIPPED, str(refused), Cause.UNSUPPORTED)
        except (WorkerError, LockError) as error:
            outcome = Outcome(cell, Status.FAILED, str(error))
        except (MemoryError, OSError, ValueError) as error:
            outcome = Outcome(cell, Status.FAILED, f"cannot make or read the cell's arrays: {error}")
        return replace(outcome, environment=self.environment(cell.device))

    def _attempt(self, cell: Cell) -> Outcome:
        self.probe(cell.device, cell.policy)
        if known := self.ruled_out(cell):
            return known
        case = self._cases.of(cell)
        self._busy.add(cell.device)
        try:
            self._load(cell, case)
            return self._time_and_check(cell, case, self._workers[cell.device])
        finally:
            if self._is_up(cell.device):
                self._workers[cell.device].ask("unload")

    def _load(self, cell: Cell, case: Case) -> None:
        about = {
            "pattern": cell.pattern,
            "version": case.pattern.version,
            "shape": case.pattern.shape,
            "variant": cell.variant,
            "policy": cell.policy,
        }
        try:
            self._workers[cell.device].ask("load", cell=about, inputs=case.inputs)
        except Refused as refused:
            if refused.refusal != "restart":
                raise
            self._workers[cell.device].end()
            self._start(cell.device, cell.policy)
            self._workers[cell.device].ask("load", cell=about, inputs=case.inputs)

    def _time_and_check(self, cell: Cell, case: Case, worker: WorkerProcess) -> Outcome:
        def block(seconds: float) -> list[float]:
            return [nanoseconds / 1e9 for nanoseconds in worker.ask("sample", seconds=seconds)]

        _sampling.warm_up(block, self._budget)
        times = _sampling.sample(block, self._budget)
        files = worker.ask("outputs", stem=str(self._folder / "output"))
        calls = int(self._budget.min_seconds / 2 / np.median(times))
        device_times = worker.ask("device_times", count=min(max(calls, _sampling.MIN_SAMPLES), 101) | 1)
        error, fault = case.check(files, Policy(cell.policy))
        if fault:
            return Outcome(cell, Status.WRONG, fault, error=error)
        figures, samples = summarise(case.pattern, times, device_times)
        return Outcome(cell, Status.OK, error=error, figures=figures, samples=samples)

    def _start(self, name: str, policy: str) -> None:
        device = DEVICES[name]
        lock = machine_lock(device.lock).fileno()
        worker = WorkerProcess(device, self._rig, self._variables, lock, self._budget.timeout)
        self._workers[name] = worker
        self._busy.add(name)
        options = {"policy": policy} | {key: getattr(self._rig, key) for key in ("threads", "gpu", "wgpu_adapter")}
        self._environments[name] = worker.ask(
            "open", root=str(self._code), device=name, options=options, packages=device.packages
        )
        worker.ask("settle")
        if device.is_exclusive:
            self._exclusive.enter_context(self.hold(name, f"a whole commit on {name}"))

    def _is_up(self, device: str) -> bool:
        return device in self._workers and self._workers[device].alive

    def _drain(self) -> None:
        """Leave every worker that has been used finished and still, or dead."""
        while self._busy:
            if self._is_up(device := self._busy.pop()):
                with contextlib.suppress(WorkerError):
                    self._workers[device].ask("drain")
                self._workers[device].suspend()

    def _end_workers(self) -> None:
        for worker in self._workers.values():
            worker.end()
        self._exclusive.close()
