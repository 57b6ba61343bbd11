"""Records of the log and rows of asv's files, made by hand."""

import itertools
import math

from rlxbench.core.cell import Status
from rlxbench.core.measurement import Measurement
from rlxbench.store.asv_files.result_file import ResultFile, Row

COMMIT = "abcd" * 10
BENCHMARK = "models.Matmul.time_matmul"
_clock = itertools.count(1)


def record(result, size="a", **fields):
    """Return a measurement that is later than any before it. `result` is its time, or a status."""
    is_a_status = isinstance(result, Status)
    defaults = {
        "time": f"2026-01-01T00:00:00.{next(_clock):06}+00:00",
        "harness": "0.1.0",
        "asv_environment": "env",
        "commit": COMMIT,
        "commit_date": 1e9,
        "suite": "models.Matmul",
        "pattern": "matmul",
        "pattern_version": 1,
        "variant": "default",
        "size": size,
        "policy": "f32",
        "device": "numpy-cpu",
        "status": result if is_a_status else Status.OK,
        "cause": None,
        "reason": None,
        "figures": {} if is_a_status else {"p50": result},
        "fingerprint": None,
        "environment": {},
    }
    return Measurement(**defaults | fields)


def result_file(values=None, version="1", started=1, name=BENCHMARK, **columns):
    """Return a file with one of our rows, which has those values by size. Without any, it has no rows."""
    rows = {}
    if values:
        axes = (("'numpy-cpu'",), ("'f32'",), tuple(map(repr, values)), ("'default'",))
        rows[name] = Row(axes, version, list(values.values()), columns).started_at(started)
    return ResultFile("rig", "env", COMMIT, 1e9, {"machine": "rig"}, rows)


def by_size(file, name=BENCHMARK):
    """Return the values of a row by size, without its skips."""
    values = file.rows[name].values_by_params() if name in file.rows else {}
    return {params[2].strip("'"): value for params, value in values.items() if value is None or not math.isnan(value)}
