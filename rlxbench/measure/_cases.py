"""Each cell's inputs and float64 reference, made once a run, and the check against them."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from rlxbench._cell import Cell
from rlxbench._policy import Policy
from rlxbench.patterns._base import Draw, Pattern
from rlxbench.patterns._registry import PATTERNS

_FLOPS_WORTH_THREADS = 5e9


class Case:
    """A pattern at one shape. Its arrays live in files, which workers read and the page cache may drop."""

    def __init__(self, pattern: Pattern, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.pattern = pattern
        inputs = pattern.inputs(Draw(f"{pattern.name} {list(pattern.shape.values())}"))
        self.inputs = {name: _save(folder / f"input-{name}.npy", array) for name, array in inputs.items()}
        exact = _reference(pattern, inputs)
        self._references = [_save(folder / f"reference-{i}.npy", array) for i, array in enumerate(exact)]

    def check(self, output_files: Sequence[str], policy: Policy) -> tuple[float | None, str | None]:
        """The error, if there is a finite one, and what is wrong, if anything is."""
        outputs = [np.load(path, mmap_mode="r") for path in output_files]
        references = [np.load(path, mmap_mode="r") for path in self._references]
        shapes, expected = ([array.shape for array in arrays] for arrays in (outputs, references))
        if shapes != expected:
            return None, f"the output has shape {_listed(shapes)}, not {_listed(expected)}"
        error = self.pattern.error([np.asarray(a) for a in outputs], [np.asarray(a) for a in references])
        if not np.isfinite(error):
            return None, "the output holds NaN or infinity"
        if error > policy.error_limit:
            return (
                error,
                f"the error against float64 is {error:.2g}, and {policy} allows {policy.error_limit:g}",
            )
        return error, None


class Cases:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._made: dict[Pattern, Case] = {}

    def of(self, cell: Cell) -> Case:
        pattern = PATTERNS[cell.pattern].at(cell.size, cell.variant)
        if pattern not in self._made:
            self._made[pattern] = Case(pattern, self._folder / f"case-{len(self._made)}")
        return self._made[pattern]


def _reference(pattern: Pattern, inputs: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
    exact = {name: array.astype(np.result_type(array, np.float64)) for name, array in inputs.items()}
    threaded = (pattern.flops or 0) > _FLOPS_WORTH_THREADS
    with threadpool_limits(None if threaded else 1):
        result = pattern.reference(**exact)
    if threaded:
        _wait_until_still()
    return result if isinstance(result, tuple) else [result]


def _wait_until_still() -> None:
    """BLAS threads spin for a while after a call, and would take cores from the worker."""
    for _ in range(50):
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.002:
            return


def _save(path: Path, array: np.ndarray) -> str:
    np.save(path, array)
    return str(path)


def _listed(shapes: Sequence[tuple[int, ...]]) -> str:
    return " and ".join(str(list(shape)) for shape in shapes) or "none"
