"""One asv command's use of the runner: what it has been told, and keeping it alive."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Collection
from functools import cache
from pathlib import Path

from asv.util import UserError

import rlxbench
from rlxbench._cell import Cell, Outcome, Status
from rlxbench._files import WORKING_TREE
from rlxbench.history import _log
from rlxbench.measure._client import ADDRESS_VARIABLE, RunnerProcess
from rlxbench.patterns._registry import PATTERNS
from rlxbench.profiles._profile import Profile
from rlxbench.profiles._rigs import Rig


@cache
def _harness_version() -> str:
    """The release, and a digest of the code that times and checks, which changes between releases."""
    sources = sorted((WORKING_TREE / "rlxbench" / "measure").glob("*.py"))
    return f"{rlxbench.__version__}+{hashlib.sha256(b''.join(p.read_bytes() for p in sources)).hexdigest()[:8]}"


class Session:
    def __init__(self, rig: Rig, profile: Profile, named: Collection[str], rig_folder: Path | None) -> None:
        """With no `rig_folder`, nothing is logged."""
        self.outcomes: dict[Cell, Outcome] = {}
        self._profile = profile
        self._rig_folder = rig_folder
        self._run = uuid.uuid4().hex[:12]
        self._runner = RunnerProcess(rig, profile, named)
        self._code = WORKING_TREE
        self._told = False
        self._unavailable: dict[str, bool] = {}
        self._origin: _log.Origin | None = None
        os.environ[ADDRESS_VARIABLE] = self._runner.address

    def begin(self, commit: str | None, code: Path, asv_environment: str) -> None:
        """Turn to a commit, or to another round of it."""
        self.outcomes, self._unavailable = {}, {}
        self._code, self._told = code, False
        about = (self._profile.name, _harness_version(), asv_environment)
        self._origin = _log.Origin(self._run, commit, *about) if commit else None

    def recall(self, cell: Cell) -> Outcome | None:
        """The outcome, if it is known already. Either way the runner is then ready for a benchmark process."""
        try:
            known = self._recall(cell)
        except OSError:  # It has just died, between two cells, which costs neither.
            known = self._recall(cell)
        if known and cell not in self.outcomes:
            self.record(known)
        return self.outcomes.get(cell)

    def is_unavailable(self, cell: Cell) -> bool:
        """Whether the cell would be skipped for its device. Probes the device, and records nothing."""
        if cell.device not in self._unavailable:
            outcome = None
            with contextlib.suppress(OSError):
                outcome = self._recall(cell) or self._runner.ask("hold", cell)
            self._unavailable[cell.device] = outcome is not None and outcome.status is Status.SKIPPED
        return self._unavailable[cell.device]

    def collect(self, cell: Cell, output: str) -> Outcome:
        """The outcome, once the benchmark process that was to measure the cell has ended with `output`."""
        try:
            outcome = self._runner.ask("recall", cell)
            reason = f"the benchmark process ended early: {(output.strip().splitlines() or ['no output'])[-1]}"
        except OSError:
            outcome, reason = None, "the runner died or hung"
        return self.record(outcome or Outcome(cell, Status.FAILED, reason))

    def forget(self, cell: Cell) -> None:
        del self.outcomes[cell]
        with contextlib.suppress(OSError):
            self._runner.ask("forget", cell)

    def record(self, outcome: Outcome) -> Outcome:
        self.outcomes[outcome.cell] = outcome
        if self._rig_folder and self._origin:
            try:
                _log.append(self._rig_folder, self._origin, outcome, PATTERNS[outcome.cell.pattern].version)
            except OSError as error:
                raise UserError(f"Cannot write the log in {self._rig_folder}: {error.strerror}.") from error
        return outcome

    def close(self) -> None:
        self._runner.close()
        del os.environ[ADDRESS_VARIABLE]

    def _recall(self, cell: Cell) -> Outcome | None:
        if self._runner.start() or not self._told:
            so_far = [outcome.to_json() for outcome in self.outcomes.values()]
            self._runner.ask("use", code=str(self._code), outcomes=so_far)
            self._told = True
        return self._runner.ask("recall", cell)
