"""Removing the noise that a rig's series share, such as that of a run on a cooler day.

This is principal component analysis of the series' residuals. A component is taken for shared noise if it is stronger
than independent noise could make it. For an n × p matrix of independent standard normal values, the largest singular
value is close to √n + √p, the upper edge of the Marchenko–Pastur distribution.

The residuals are what is left after each series' own levels, so a shift that lasts is never removed.
"""

import math
from collections.abc import Sequence

import numpy as np

from rlxbench.stats.change_points.segmentation import Segmentation
from rlxbench.stats.robust import median

# These were tuned on changes planted in Django's and OpenBLAS's histories: see `regressions` in docs/figures.md.
_MIN_SERIES = 30  # With fewer, a component would hold much of each series' own noise.
_MIN_VARIANCE_RATIO = 1.3  # A component's variance, over the most that independent noise would give it
_MAX_NOISE_LEFT = 0.7  # A series is corrected only if that leaves less than this share of its noise.


def without_shared_noise(segmentations: Sequence[Segmentation]) -> dict[int, np.ndarray]:
    """Return, by index, the corrected costs of the series that are clearly steadier without the shared noise.

    All the series must have been measured in the same runs.
    """
    count = len(segmentations)
    runs = len(segmentations[0].costs)
    if count < _MIN_SERIES:
        return {}
    residuals = np.array([segmentation.residuals for segmentation in segmentations])
    residuals -= residuals.mean(axis=1, keepdims=True)
    standardised = residuals / np.maximum(residuals.std(axis=1, keepdims=True), 1e-9)
    _, singular_values, components = np.linalg.svd(standardised, full_matrices=False)
    largest_by_chance = math.sqrt(count) + math.sqrt(runs)
    components = components[singular_values**2 > _MIN_VARIANCE_RATIO * largest_by_chance**2]
    shared_noise = residuals @ components.T @ components

    corrected = {}
    for index, segmentation in enumerate(segmentations):
        costs = segmentation.costs - shared_noise[index]
        if _median_difference(costs) < _MAX_NOISE_LEFT * _median_difference(segmentation.costs):
            corrected[index] = costs
    return corrected


def _median_difference(costs: np.ndarray) -> float:
    """Return the typical difference between neighbouring runs, a measure of noise that steps hardly move."""
    return median(np.abs(np.diff(costs)))
