"""What the anchors say in a comparison of two commits' stored results."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rlxbench.analysis.rig_shift import (
    RIG_MOVED,
    Sides,
    is_on_host_clock,
    met_stalls,
    rigs_part_in,
    shift_in_wall_time,
    shows_the_same,
)
from rlxbench.core.series import NoiseClass
from rlxbench.core.verdict import Estimate, Verdict, relative_change
from rlxbench.stats.points import Points
from rlxbench.stats.ratios import estimate_step, pair_noises
from rlxbench.store.anchor_track import AnchorTimes
from rlxbench.store.history import RigHistory


class AnchorEvidence:
    """The ratios of one rig's cells, and their anchors' own times. A series is identified by its row."""

    def __init__(self, history: RigHistory, points: Mapping[int, Points]) -> None:
        """`points` holds those of each series that can be compared. The last two are BASE and HEAD."""
        self._history = history
        self._points = points
        self._time_rows = {
            history.series_ids[row].measured_cell: row for row in points if history.series_ids[row].is_main_figure
        }
        ratio_rows = [row for row in points if row in history.anchor_tracks]
        self.set_aside = set(filter(self._is_spoilt_by_an_edit, ratio_rows))  # the ratios that say nothing
        self._ratio_rows = {
            history.series_ids[row].measured_cell: row for row in ratio_rows if row not in self.set_aside
        }
        runs = {}
        for row in self._ratio_rows.values():
            in_last_period = points[row].where(points[row].environments == points[row].environments[-1])
            runs[row] = history.anchor_tracks[row].ratio_runs(in_last_period)
        noises = pair_noises([of_cell[:-1] for of_cell in runs.values()])
        self.estimates: dict[int, Estimate] = {  # of the other ratios
            row: estimate_step(of_cell[-2::-1], of_cell[-1:], noise, len(runs))
            for (row, of_cell), noise in zip(runs.items(), noises, strict=True)
        }
        self.wall_times = {row for cell, row in self._time_rows.items() if cell in self._ratio_rows}  # of their cells
        self.doubts: dict[int, str] = {}  # why `revised` has left a series unsure

    def revised(self, row: int, plain: Estimate, least: float, *, is_confounded: bool) -> Estimate:
        """Return a series' estimate, once its cell's ratio and its anchor's own figures have had their say."""
        series_id = self._history.series_ids[row]
        if series_id.measured_cell not in self._ratio_rows or not is_on_host_clock(series_id):
            return plain
        times, sides = self._anchors_times(row)
        rigs_part = rigs_part_in(plain.change, series_id, times, sides)
        if row in self.wall_times:
            by_ratio = self.estimates[self._ratio_rows[series_id.measured_cell]]
            is_unexplained = plain.verdict(least) is Verdict.WORSE and rigs_part is None and not is_confounded
            if is_unexplained and series_id.noise_class is NoiseClass.COUNT:
                return plain  # A count is steadier than a ratio's test supposes.
            if is_unexplained and by_ratio.high < plain.low and by_ratio.verdict(least) is not Verdict.WORSE:
                self.doubts[row] = "it is slower alone, but not in turn with its anchor"
                return Estimate(by_ratio.change, by_ratio.low, plain.high, is_significant=False)
            return by_ratio
        if met_stalls(plain.change, series_id, times, sides):
            self.doubts[row] = "its anchor met stalls too"
            return replace(plain, is_significant=False)
        if rigs_part is None:
            return plain
        if plain.is_significant:
            self.doubts[row] = RIG_MOVED
        # The rest is no evidence either way, as the anchor's figures are as noisy as the cell's.
        rest = plain.change - rigs_part
        half_width = max((plain.high - plain.low) / 2, abs(rest))
        return Estimate(rest, rest - half_width, rest + half_width, is_significant=False)

    def median_shift(self) -> float:
        """Return the relative change in the anchor's own wall time from BASE to HEAD, at the median cell.

        That time rests on few calls, so it counts only as far as the cell's own time and ratio bear it out.
        """
        shifts = []
        for row in self.wall_times:
            measured = shift_in_wall_time(*self._anchors_times(row)) or 0.0
            ratio_row = self._ratio_rows[self._history.series_ids[row].measured_cell]
            implied = self._last_change(row) - self._last_change(ratio_row)
            shifts.append(np.median([0.0, measured, implied]))
        return relative_change(float(np.median(shifts))) if shifts else 0.0

    def _is_spoilt_by_an_edit(self, ratio_row: int) -> bool:
        """Return whether the benchmarks were edited between the two runs, and the plain time tells another story."""
        time_row = self._time_rows.get(self._history.series_ids[ratio_row].measured_cell)
        ratios = self._points[ratio_row]
        if time_row is None or not self._history.anchor_tracks[ratio_row].is_edited_between(*ratios.runs[-2:]):
            return False
        return not shows_the_same(self._last_change(ratio_row), self._last_change(time_row))

    def _anchors_times(self, row: int) -> tuple[AnchorTimes, Sides]:
        """Return the anchor's figures beside a series' points, and the positions of BASE and HEAD."""
        points = self._points[row]
        track = self._history.anchor_tracks[self._ratio_rows[self._history.series_ids[row].measured_cell]]
        head = len(points.runs) - 1
        return track.times_at(points.runs, points.environments), (slice(head - 1, head), slice(head, head + 1))

    def _last_change(self, row: int) -> float:
        before, after = self._history.series_ids[row].costs(self._points[row].values[-2:])
        return float(after - before)
