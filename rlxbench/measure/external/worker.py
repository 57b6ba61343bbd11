"""The worker that runs plain asv benchmarks, through asv_runner. It is run by path, with the commit's code on its path.

It imports nothing that is large, since a `peakmem_` benchmark counts the whole process.
"""

import contextlib
import faulthandler
import importlib
import io
import itertools
import json
import math
import os
import pickle
import re
import socket
import statistics
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_CACHE_FILE = "cache.pickle"  # asv's name for it
_BLOCK_SECONDS = 0.001  # as for our own cells: a shared CPU changes speed within milliseconds.
# With these attributes, one run of a `time_` benchmark is one short block of calls. asv_runner still does the timing.
_ONE_BLOCK = {
    "repeat": (1, 10_000, _BLOCK_SECONDS),
    "sample_time": _BLOCK_SECONDS,
    "warmup_time": 0,
    "min_run_count": 1,
}


class _Skipped(Exception):
    pass


class _Worker:
    """Each public method is a request."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._benchmark: Any = None

    def discover(self) -> Any:
        """Return each benchmark as benchmarks.json has it."""
        listing = io.StringIO()
        _asv_runner("discovery").list_benchmarks(self._folder, listing)
        return json.loads(listing.getvalue())

    def find(self, benchmark: str, params: list[tuple[str, int]], in_blocks: bool, cwd: str) -> None:
        """Import the benchmark, and choose each parameter by its stored form and its usual position."""
        os.chdir(cwd)
        discovery = _asv_runner("discovery")
        try:
            self._benchmark = discovery.get_benchmark_from_name(
                self._folder, benchmark, _ONE_BLOCK if in_blocks else None
            )
        except ValueError:
            if any(each.name == benchmark for each in discovery.disc_benchmarks(self._folder)):
                raise
            raise _Skipped("the benchmark does not exist with this commit") from None
        chosen = [_position_of(*wanted, axis) for wanted, axis in zip(params, self._benchmark.params, strict=False)]
        if len(params) != len(self._benchmark.params) or None in chosen:
            raise _Skipped("the benchmark lacks these parameters with this commit")
        all_positions: Iterable[tuple[int | None, ...]] = itertools.product(
            *(range(len(axis)) for axis in self._benchmark.params)
        )
        self._benchmark.set_param_idx(list(all_positions).index(tuple(chosen)))

    def write_cache(self) -> None:
        Path(_CACHE_FILE).write_bytes(pickle.dumps(self._benchmark.do_setup_cache()))

    def set_up(self) -> None:
        if self._benchmark.setup_cache_key is not None:
            self._benchmark.set_cache(pickle.loads(Path(_CACHE_FILE).read_bytes()))
        if self._benchmark.do_setup():
            self.tear_down()
            raise _Skipped("the benchmark skips itself")

    def run(self) -> float:
        """Run the benchmark once, and return its figure."""
        try:
            result = self._benchmark.do_run()
        except _asv_runner("benchmarks.mark").SkipNotImplemented as skip:
            self.tear_down()
            raise _Skipped(f"the benchmark skips itself: {skip}") from None
        if isinstance(result, dict) and "samples" in result:
            result = statistics.median(result["samples"])
        if not isinstance(result, int | float):
            raise TypeError(f"the benchmark returned {result!r}, which is no number")
        if not math.isfinite(result):
            self.tear_down()
            raise _Skipped(f"the benchmark returned {result}")
        return float(result)

    def tear_down(self) -> None:
        self._benchmark.do_teardown()
        self._benchmark = None


def lasting_form(value: str) -> str:
    """Return a parameter's stored form without what differs between processes: addresses, and the order of a set."""
    value = re.sub(r" at 0x[0-9a-fA-F]+", "", value)
    return "".join(sorted(value)) if "{" in value else value


def _position_of(value: str, usual_position: int, axis: list[str]) -> int | None:
    """Return where the value is on the axis. A commit may have changed the order."""
    if value in axis:
        return axis.index(value)
    alike = [position for position, other in enumerate(axis) if lasting_form(other) == lasting_form(value)]
    return usual_position if usual_position in alike else next(iter(alike), None)


def _asv_runner(module: str) -> Any:
    """Import a module of asv_runner, which is on the path only once `_main` has begun."""
    return importlib.import_module(f"asv_runner.{module}")


def _answer(worker: _Worker, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"value": getattr(worker, request.pop("do"))(**request)}
    except _Skipped as skipped:
        return {"refusal": "unsupported", "reason": str(skipped)}
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return {"error": f"{type(error).__name__}: {error}", "at": f"{Path(place.filename).name}:{place.lineno}"}


def _main(folder: str, harness: str, channel: str, *locks: str) -> None:
    faulthandler.enable()
    sys.path.append(harness)  # Another interpreter than ours need not have asv_runner or rlxbench.
    for descriptor in (channel, *locks):
        os.set_inheritable(int(descriptor), False)
    worker = _Worker(folder)
    with contextlib.suppress(ConnectionError), socket.socket(fileno=int(channel)) as runner:
        for line in runner.makefile("rb"):
            runner.sendall(json.dumps(_answer(worker, json.loads(line))).encode() + b"\n")


if __name__ == "__main__":
    _main(*sys.argv[1:])
