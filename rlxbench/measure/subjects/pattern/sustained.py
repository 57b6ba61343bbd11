"""A cell's time and energy under continuous load, at which a card lowers its clocks to keep within its power limit."""

import statistics
import time

from rlxbench.core.series import ENERGY, SUSTAINED
from rlxbench.measure.rig.gpu import Gpu
from rlxbench.measure.workers.process import WorkerProcess

_BLOCK_SECONDS = 1.0  # It keeps each request far within the worker's timeout, with a gap of a millisecond between two.
# NVML's counter moves every 100 ms. The energy is taken between two of its moves, which are placed to within this time.
_POLL_SECONDS = 0.01


def under_load(worker: WorkerProcess, gpu: Gpu | None, seconds: float) -> dict[str, float]:
    """Call the loaded cell for that long, and return the figures of the second half, when the clocks have settled."""
    _load(worker, None, seconds / 2)
    times, moves = _load(worker, gpu, seconds / 2)
    figures = {SUSTAINED.key: statistics.fmean(times)}
    if len(moves) > 1:
        (began_at, before), (ended_at, after) = moves[0], moves[-1]
        figures[ENERGY.key] = (after - before) / (ended_at - began_at) * figures[SUSTAINED.key]
    return figures


def _load(worker: WorkerProcess, gpu: Gpu | None, seconds: float) -> tuple[list[float], list[tuple[float, float]]]:
    """Return the seconds of each call, and the time and the joules at each move of the card's counter."""
    times: list[float] = []
    moves: list[tuple[float, float]] = []
    joules = gpu.joules() if gpu else None
    end = time.monotonic() + seconds
    while not times or time.monotonic() < end:
        began_at = time.monotonic()
        worker.request("sample", seconds=min(end - began_at, _BLOCK_SECONDS), program=0, drop_first_under=0)
        while gpu and joules is not None and not worker.has_answered(_POLL_SECONDS):
            if time.monotonic() > began_at + worker.timeout:
                break
            if (now := gpu.joules()) is not None and now > joules:
                moves.append((time.monotonic(), joules := now))
        times += [nanoseconds / 1e9 for nanoseconds in worker.await_answer()]
    return times, moves
