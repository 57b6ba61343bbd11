"""From one measurement to every series of a cell."""

from collections.abc import Sequence

import numpy as np

from rlxbench._series import GBPS, GFLOPS, KERNEL_TIME, P95, TIME
from rlxbench.measure._sampling import thin
from rlxbench.patterns._base import Pattern


def summarise(
    pattern: Pattern, times: np.ndarray, device_times: Sequence[float] | None
) -> tuple[dict[str, float], dict[str, list[float]]]:
    """The figures, and the samples of those that are a median."""
    samples = {TIME.key: thin(times)}
    for series, work in ((GFLOPS, pattern.flops), (GBPS, pattern.bytes_moved)):
        if work is not None:
            samples[series.key] = [work / 1e9 / seconds for seconds in samples[TIME.key]]
    if device_times:
        samples[KERNEL_TIME.key] = thin(device_times)
    figures = {key: float(np.median(values)) for key, values in samples.items()}
    return figures | {P95.key: float(np.quantile(times, 0.95))}, samples
