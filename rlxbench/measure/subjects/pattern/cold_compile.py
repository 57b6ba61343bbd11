"""Timing a model's compile as a new user meets it: in a fresh process, with every compiler's cache empty."""

import tempfile
from pathlib import Path

from rlxbench.measure.subjects.pattern.loaded import LoadedCell
from rlxbench.measure.workers.group import Workers

_CACHE_VARIABLES = (
    "CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "MIOPEN_CUSTOM_CACHE_DIR", "MLX_PTX_CACHE_DIR",
    "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR",
    "TMPDIR",  # for MLX's CPU kernels and Inductor's precompiled headers
)  # fmt: skip
_LEAST_SECONDS = 1e-6  # If nothing compiles, noise could make the difference negative.


def time_cold_compile(loaded: LoadedCell, workers: Workers, scratch: Path, usual_seconds: float) -> float:
    """Return how much longer than a usual call it takes from a built model to the end of its first call."""
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as empty:
        variables = dict.fromkeys(_CACHE_VARIABLES, empty)
        with workers.for_compiling(loaded.cell.device, loaded.cell.policy, variables) as worker:
            return max(loaded.load_in(worker) - usual_seconds, _LEAST_SECONDS)
