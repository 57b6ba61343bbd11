"""The identity of a stored series, whether it is one of our cells or any other asv benchmark."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import AXES, Cell
from rlxbench.core.series import (
    AVERAGED,
    COMPILE_TIME,
    COUNTED,
    FEW_SAMPLES,
    KERNEL_COLD,
    MEAN,
    ON_DEVICE_CLOCK,
    PEAK_MEMORY,
    RELATIVE,
    THROUGHPUT,
    TIME,
    VALUE,
    NoiseClass,
    Series,
    unit_among,
)
from rlxbench.core.units import is_rate, is_time
from rlxbench.core.verdict import relative_change
from rlxbench.store.asv_files.names import RATIO_SUFFIX, REPORTED_NAME, main_benchmark_of, parse_name

# By the start of a plain asv benchmark's name.
_UNITS = {"time": "seconds", "timeraw": "seconds", "mem": "bytes", "peakmem": "bytes"}
# Plain asv benchmarks have names such as `track_mean_loss`, so these prefixes alone do not make a series ours.
_WITH_COMMON_PREFIXES = (MEAN, THROUGHPUT, COMPILE_TIME, RELATIVE)


@dataclass(frozen=True)
class SeriesId:
    """A benchmark at one value of each of its parameters."""

    benchmark: str
    stored: tuple[str, ...]  # the values as asv stores them, which is their `repr`
    names: tuple[str, ...]  # of the parameters
    unit: str

    @classmethod
    def of(cls, benchmark: str, stored: tuple[str, ...], about: Mapping[str, Any]) -> Self:
        """Return a series' identity. `about` is its entry in benchmarks.json, which may be empty or out of step."""
        names = about.get("param_names")
        unit = about.get("unit")
        if not isinstance(names, list) or len(set(map(str, names))) != len(stored) or len(names) != len(stored):
            names = [f"param{number + 1}" for number in range(len(stored))]
        if not isinstance(unit, str):
            series, _ = _split(benchmark, stored)
            prefix = benchmark.rpartition(".")[2].partition("_")[0]
            unit = series.unit if series else _UNITS.get(prefix, "")
            # This is how a command's rates are named.
            spelled = benchmark.rpartition(".")[2].removeprefix("track_").replace("_per_", "/")
            unit = unit or (spelled if is_rate(spelled) else "")
        return cls(benchmark, stored, tuple(map(str, names)), unit)

    @classmethod
    def of_cell(cls, catalog: Catalog, cell: Cell, series: Series) -> Self:
        """Return the identity under which the project stores that series of the cell."""
        suite = catalog.suites.get(cell.pattern, cell.pattern)
        unit = unit_among(catalog.patterns[cell.pattern].series, series)
        return cls(series.benchmark_name(suite, cell.pattern), cell.stored_params, AXES, unit)

    @cached_property
    def params(self) -> dict[str, str]:
        return {name: _unquoted(value) for name, value in zip(self.names, self.stored, strict=True)}

    @cached_property
    def series(self) -> Series | None:
        """Which of our series it is, going by its name."""
        return _split(self.benchmark, self.stored)[0]

    @cached_property
    def workload(self) -> str:
        """The benchmark's name without the series' prefix, and so the same for a time and its GFLOP/s."""
        return _split(self.benchmark, self.stored)[1]

    @cached_property
    def cell(self) -> Cell | None:
        """The cell of a pattern, or None for a benchmark that has one row of its own."""
        if self.series is None or self.names != AXES:
            return None
        return Cell.on_axes(self.workload.rpartition(".")[2], [*self.params.values()])

    @cached_property
    def measured_cell(self) -> Cell:
        """The cell by which the gate and the log know it, whatever its row is like."""
        return self.cell or Cell.of_benchmark(main_benchmark_of(self.benchmark), self.stored)

    @property
    def is_ratio_row(self) -> bool:
        """Whether it is the ratio of a benchmark that has one row of its own. Reports name that benchmark instead."""
        return self.benchmark.endswith(RATIO_SUFFIX)

    @property
    def is_reported(self) -> bool:
        """Whether a command has reported it, going by its one parameter, which is the program's name for it."""
        return self.names == (REPORTED_NAME,)

    @property
    def is_main_figure(self) -> bool:
        """Whether its cell's ratio to an anchor is of this series: a pattern's wall time, or an only figure."""
        return self.series is TIME if self.has_siblings else not self.is_ratio_row

    @property
    def has_siblings(self) -> bool:
        """Whether its cell may have further series, as a pattern's and a script's do. Any other has one figure."""
        return self.cell is not None or self.measured_cell.is_a_scripts

    @property
    def figure_key(self) -> str:
        """The key under which an outcome has its figure."""
        is_a_series = self.cell or (self.has_siblings and self.series is not TIME)
        return self.series.key if self.series and is_a_series else VALUE.key

    @property
    def noise_class(self) -> NoiseClass:
        if self.series in COUNTED or self.unit == PEAK_MEMORY.unit:
            return NoiseClass.COUNT
        # The clock of a software adapter is as noisy as the CPU that it runs on.
        if self.series in ON_DEVICE_CLOCK and not (self.cell and self.cell.device.endswith("-cpu")):
            return NoiseClass.COLD_DEVICE if self.series is KERNEL_COLD else NoiseClass.DEVICE
        if self.is_ratio_row or (self.series is RELATIVE and self.cell):
            return NoiseClass.RATIO
        if self.series in AVERAGED:
            return NoiseClass.AVERAGED
        return NoiseClass.FEW_SAMPLES if self.series in FEW_SAMPLES else NoiseClass.WALL

    @property
    def is_swayed_by_outliers(self) -> bool:
        """Whether a few slow calls can move a run's figure, as they cannot move a median."""
        return self.series in AVERAGED or self.series in FEW_SAMPLES

    @property
    def cell_key(self) -> tuple[str, tuple[str, ...]]:
        """A key that all the series of one measurement share."""
        return self.workload, self.stored

    @property
    def is_rate(self) -> bool:
        return is_rate(self.unit)

    @property
    def is_timed(self) -> bool:
        """Whether a figure of zero or less can only be a fault."""
        return self.is_rate or is_time(self.unit) or self.noise_class is NoiseClass.RATIO

    def costs(self, values: np.ndarray) -> np.ndarray:
        """Return the values on a scale where more is worse, and a difference is the logarithm of a ratio.

        A count may be zero or negative. Its changes are then relative to its usual size.
        """
        if len(values) and values.min() <= 0:
            sizes = np.abs(values)
            usual_size = np.median(sizes[sizes > 0]) if sizes.any() else 1
            costs = np.sign(values) * np.log1p(sizes / usual_size)
        else:
            costs = np.log(values)
        return -costs if self.is_rate else costs

    def change_in_cost(self, before: float, after: float) -> float:
        """Return the change between two figures alone, on the scale of `costs`."""
        return float(np.diff(self.costs(np.array([before, after])))[0])

    def with_change(self, figure: float, change: float) -> float:
        """Return what a figure becomes through a relative change in its cost."""
        return figure / (1 + change) if self.is_rate else figure * (1 + change)

    def relative_change(self, before: float | None, after: float | None, in_costs: float) -> float:
        """Return a change in the costs as a relative change. A fall to zero is one of 100 %, whatever its cost."""
        if before and before > 0 and after is not None and after <= 0 and not self.is_rate:
            return after / before - 1
        return relative_change(in_costs)

    @property
    def arguments(self) -> str:
        return f"({', '.join(self.params.values())})"

    def key_on(self, rig: str) -> str:
        """Return the name of the rig and the series, under which acknowledged.toml lists it."""
        return f"{rig}: {self.benchmark}{self.arguments}"

    @property
    def subject(self) -> str:
        """What was run, as reports name it."""
        if self.has_siblings:
            return str(self.measured_cell)
        return self.benchmark + self.arguments if self.stored else self.benchmark

    def __str__(self) -> str:
        if self.has_siblings and self.series and self.series is not TIME:
            return f"{self.subject}, {self.series.label}"
        return self.subject


def _split(benchmark: str, stored: tuple[str, ...]) -> tuple[Series | None, str]:
    if benchmark.endswith(RATIO_SUFFIX):
        return RELATIVE, _split(benchmark.removesuffix(RATIO_SUFFIX), stored)[1]
    name = parse_name(benchmark)
    if name is None or (name.series in _WITH_COMMON_PREFIXES and len(stored) != len(AXES)):
        return None, benchmark
    return name.series, f"{name.suite}.{name.pattern}"


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value
