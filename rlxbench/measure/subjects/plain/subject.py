"""A cell of a plain asv benchmark. asv_runner sets it up and times it, in a worker of ours."""

import contextlib
import io
import keyword
import statistics
import tokenize
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlxbench.core.cell import Cell, Outcome
from rlxbench.core.op_profile import OpProfile
from rlxbench.core.series import VALUE, Series
from rlxbench.measure.profiling.recording import profile_in
from rlxbench.measure.subjects.interpreter import Interpreter
from rlxbench.measure.subjects.listed import ListedSubject, measured
from rlxbench.measure.subjects.plain.side import PlainSide, Request
from rlxbench.measure.subjects.subject import LoadedSubject, Timings
from rlxbench.patterns.importing import source_folders
from rlxbench.store.asv_files.index import Benchmark

if TYPE_CHECKING:
    from rlxbench.measure.runner import Runner


@dataclass
class AsvRound:
    """What `asv run` asks of one round of a plain benchmark, and what it gets back besides the outcome."""

    attributes: Mapping[str, Any]  # that override the benchmark's own
    profile: Path | None = None  # where to write cProfile's data
    printed: list[str] = field(default_factory=list)  # by the benchmark's processes


class PlainSubject(ListedSubject):
    """Alone, it is run as asv runs it, with a fresh process for each round. In pairs, the times share a worker."""

    must_warm_up = False  # asv too counts the first calls of a slow benchmark.
    counts_stalls = True  # Each of asv's samples is a mean.
    is_isolated = True

    def __init__(self, cell: Cell, benchmark: Benchmark, interpreter: Interpreter, asv_round: AsvRound | None) -> None:
        super().__init__(cell, benchmark, interpreter)
        self.asv_round = asv_round
        asks_for_first_call = benchmark.get("warmup_time") == 0 and benchmark.get("repeat") == 1
        # Only asv_runner's timers have this attribute. Any other figure may depend on all that its process has done.
        self.takes_turns = "sample_time" in benchmark and not asks_for_first_call
        self.can_be_profiled = self.takes_turns and not cell.pattern.rpartition(".")[2].lower().startswith("timeraw")

    def likeness(self) -> Hashable:
        return self.benchmark["type"], len(self.benchmark["params"]), _without_names(self.benchmark["code"])

    def begin_start(self, runner: "Runner", workers: int) -> None:
        runner.state(PlainSide).begin(self._request(runner))

    def await_start(self, runner: "Runner") -> None:
        runner.state(PlainSide).await_begun()

    @contextlib.contextmanager
    def load(self, runner: "Runner", *, scrambled: bool) -> Iterator["LoadedPlain"]:
        loaded = LoadedPlain(self, runner, self._request(runner))
        try:
            loaded.begin_round()
            yield loaded
        except KeyboardInterrupt:
            runner.workers.end()  # Its teardown could take any time.
            raise
        finally:
            loaded.end_round()

    def _request(self, runner: "Runner") -> Request:
        return Request(
            self.cell,
            self.benchmark,
            self.interpreter,
            in_blocks=self.takes_turns and runner.is_paired,
            attributes=self.asv_round.attributes if self.asv_round and not runner.is_paired else {},
            printed=self.asv_round.printed if self.asv_round else [],
        )


class LoadedPlain(LoadedSubject):
    subject: PlainSubject

    def __init__(self, subject: PlainSubject, runner: "Runner", request: Request) -> None:
        self.subject = subject
        self._runner = runner
        self._side = runner.state(PlainSide)
        self._request = request
        self._is_set_up = False
        self._values: list[float] = []  # asv_runner's samples, or the figures that the benchmark returned
        self._number: int | None = None  # of calls in each sample, if it has samples

    def begin_round(self) -> None:
        """Set the benchmark up. If it is to take turns, it makes its first call too."""
        self.worker = self._side.worker_for(self._request)
        self.worker.ask("set_up")
        self._is_set_up = True
        if self._request.in_blocks:
            self._run("run_first")

    def end_round(self) -> None:
        try:
            if self._is_set_up and self.worker.alive:
                self.worker.ask("tear_down")
                if not self._request.in_blocks:
                    self.worker.ask("finish")
        finally:
            self._is_set_up = False
            self._side.release(self._request)

    def sample(self) -> Sequence[float]:
        asv_round = self.subject.asv_round
        is_one_round = asv_round is not None or self._runner.is_paired
        if not self._values:
            self._run("run_first")
        for _ in range(0 if is_one_round else int(self.subject.benchmark.get("rounds", 1)) - 1):
            self.end_round()
            # Like asv, later rounds keep the first one's number of calls per sample.
            self._request = self._request._replace(attributes={"number": self._number} if self._number else {})
            self.begin_round()
            self._run("run_first")
        if asv_round and asv_round.profile and not self._runner.is_paired:
            self.worker.ask("write_cprofile", path=str(asv_round.profile))
        return ()

    def time_block(self, seconds: float, drop_first_under: float = 0) -> list[float]:
        """asv_runner times one block, and gives only its median."""
        return [statistics.median(self._run("run"))]

    def profile(self, seconds: float, *, with_ops: bool = True) -> OpProfile:
        folders = [self._runner.workers.code, self.subject.interpreter.folder.parent, *source_folders()]
        return profile_in(self.worker, self._runner.scratch, seconds, folders, with_ops=with_ops)

    def outcome(self, timings: Timings, wanted: Collection[Series]) -> Outcome:
        values = timings.wall or self._values
        outcome = measured(self.subject.cell, statistics.median(values), self.subject.series_id().unit)
        if self._number is None:
            return outcome
        return replace(outcome, samples={VALUE.key: list(values)}, calls_per_sample=self._number)

    def _run(self, request: str) -> list[float]:
        values, self._number = self.worker.ask(request)
        self._values += values
        return values


def _without_names(code: str) -> tuple[str, ...]:
    tokens = tokenize.generate_tokens(io.StringIO(code).readline)
    try:
        kept = [token for token in tokens if token.type in (tokenize.NAME, tokenize.OP, tokenize.NUMBER)]
    except (SyntaxError, tokenize.TokenError):
        return (code,)
    return tuple(token.string for token in kept if token.type != tokenize.NAME or keyword.iskeyword(token.string))
