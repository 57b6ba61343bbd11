"""One side of a trial: a cell that is loaded in a worker, and what can be asked of it there."""

import json
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cell, Precision
from rlxbench.core.op_profile import OpProfile
from rlxbench.core.pattern import Pattern
from rlxbench.core.policy import Policy
from rlxbench.core.series import COUNTED, OVERHEAD, Series
from rlxbench.measure.profiling.recording import read_recording
from rlxbench.measure.subjects.pattern.cases import Case, CaseCache
from rlxbench.measure.workers.process import WorkerProcess
from rlxbench.patterns.importing import source_folders, working_tree_folders

# The numbers of the programs in a worker, in the order in which they are loaded.
_CELL = 0
_BASELINE = 1


class LoadedCell:
    """A cell with its inputs and reference. Its methods raise `WrongOutput`, and whatever the worker raises."""

    reference: Precision | None = Precision.FLOAT64  # what `check` held the output against
    counted_flops: int | None = None  # by the framework
    base_key: Hashable = None  # the key of the code whose output this must also match

    def __init__(self, cell: Cell, catalog: Catalog, cache: CaseCache, scratch: Path) -> None:
        """Make the inputs and the reference, which needs no worker. `load` must come next."""
        self.cell = cell
        self.pattern = catalog.pattern_of(cell)
        self._source = catalog.sources.get(cell.pattern)
        self._cache = cache
        self._scratch = scratch
        self._cases = self._make_cases()
        self._error: float | None = None

    @property
    def case(self) -> Case:
        return self._cases[_CELL]

    @property
    def times_compiling(self) -> bool:
        """Whether the cell has a compile time. This is known after `inspect`."""
        return False

    def load(self, worker: WorkerProcess, code_key: Hashable) -> None:
        """Load the cell in the worker. `code_key` tells the code under test from any other, for caching references."""
        self.worker = worker
        self._code_key = code_key
        for case in self._cases:
            self._load(case, worker)
        if len(self._cases) > _BASELINE:  # Two sides never time it, and its first call was on other inputs.
            self.time_baseline_block(0)
        if self.pattern.steps:  # Its state moves on with every call, so it is checked first and then timed.
            self.check()

    def load_in(self, worker: WorkerProcess) -> float:
        """Load the cell in a worker that has no program, and return the seconds until its first call has ended."""
        return self._load(self.case, worker)

    def untimed_factor(self) -> float:
        """Return how many seconds pass for each second that is timed."""
        return 1.0

    def time_block(self, seconds: float, drop_first_under: float = 0) -> list[float]:
        """Call the cell for about that long, and return the seconds of each call."""
        return self._time(_CELL, seconds, drop_first_under)

    def time_baseline_block(self, seconds: float) -> list[float]:
        """Do the same for the lighter call that the overhead series is relative to."""
        return self._time(_BASELINE, seconds, drop_first_under=0)

    def time_on_device(self, calls: int, *, cold: bool = False) -> list[float] | None:
        """Return the seconds of that many calls on the device's own clock, or None if it has none.

        If `cold`, the L2 cache is flushed before each.
        """
        return self.worker.ask("optional", what="cold_device_times" if cold else "device_times", arguments=[calls])

    def time_first_call(self) -> float:
        """Load the cell afresh, and return the seconds until its first call has ended.

        The very first load would not do, as it also pays for what the framework sets up once.
        """
        self.worker.ask("unload")
        return self.load_in(self.worker)

    def count(self, wanted: Collection[Series]) -> dict[str, float]:
        """Return those counted series that the pattern has and the backend can tell, by series key."""
        keys = [series.key for series in COUNTED if series in wanted and series in self.pattern.series]
        counts = {key: self.worker.ask("optional", what=key) for key in keys}
        return {key: count for key, count in counts.items() if count is not None}

    def ops_digest(self) -> str | None:
        """Return the digest of the ops of one call, or None if the backend cannot tell them cheaply."""
        return self.worker.ask("ops_digest")

    def profile(self, seconds: float, *, with_ops: bool = True) -> OpProfile:
        """Profile calls for about that long. The worker is then unfit for timing, as profilers slow it for good."""
        path = self._scratch / "recording.json"
        folders = working_tree_folders(self._source) if self._source else source_folders()
        self.worker.is_profiled = True
        self.worker.ask(
            "profile", path=str(path), seconds=seconds, with_ops=with_ops, project_folders=list(map(str, folders))
        )
        return read_recording(json.loads(path.read_bytes()), np.load(f"{path}.npy"))

    def inspect(self, times: Sequence[float]) -> None:
        """Find out what can be told right after the timed calls, which took those seconds."""
        self.check()

    def check(self) -> float | None:
        """Check the last call's output against the reference, and return its error. The check is made only once."""
        if self._error is None:
            self._error = max(map(self._check_program, range(len(self._cases))))
        return self._error

    def _make_cases(self) -> list[Case]:
        patterns = [self.pattern]
        if OVERHEAD in self.pattern.series:
            patterns.append(replace(self.pattern, is_baseline=True))
        return [self._cache.case_for(pattern, Policy(self.cell.policy)) for pattern in patterns]

    def _check_program(self, program: int) -> float:
        case = self._cases[program]
        stem = str(self._scratch / "output")
        return case.check(self.worker.ask("outputs", stem=stem, program=program, slicing=case.slicing))

    def _time(self, program: int, seconds: float, drop_first_under: float) -> list[float]:
        times = self.worker.ask("sample", seconds=seconds, program=program, drop_first_under=drop_first_under)
        return [nanoseconds / 1e9 for nanoseconds in times]

    def _load(self, case: Case, worker: WorkerProcess) -> float:
        description = self._describe(case.pattern)
        return worker.ask(
            "load", cell=description, inputs=case.inputs, steps=case.pattern.steps, varied=case.varied_input
        )

    def _describe(self, pattern: Pattern) -> dict[str, Any]:
        """Return the cell as the entry point takes it."""
        return {
            "pattern": pattern.name,
            "version": pattern.version,
            "shape": pattern.shape,
            "variant": pattern.variant,
            "policy": self.cell.policy,
            "baseline": pattern.is_baseline,
            "source": str(self._source) if self._source else None,
        }
