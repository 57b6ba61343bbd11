"""Timing a model's compile as a new user meets it: in a fresh process, with every compiler's cache empty."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rlxbench.core.cell import Cell
from rlxbench.measure.workers.group import Workers
from rlxbench.measure.workers.process import WorkerProcess

_CACHE_VARIABLES = (
    "CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "MIOPEN_CUSTOM_CACHE_DIR", "MLX_PTX_CACHE_DIR",
    "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR",
    "TMPDIR",  # for MLX's CPU kernels and Inductor's precompiled headers
)  # fmt: skip


@contextlib.contextmanager
def compiling_worker(cell: Cell, workers: Workers, scratch: Path) -> Iterator[WorkerProcess]:
    """Yield a further worker for the cell's device, whose compilers have cached nothing."""
    with (
        tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as empty,
        workers.for_compiling(cell.device, cell.policy, dict.fromkeys(_CACHE_VARIABLES, empty)) as worker,
    ):
        yield worker
