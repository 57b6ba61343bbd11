"""What the anchors say in a comparison of two commits' stored results."""

from collections.abc import Mapping

from rlxbench.analysis.rig_shift import is_on_host_clock, rigs_part_in, shift_in_wall_time
from rlxbench.core.series import TIME
from rlxbench.core.verdict import Estimate
from rlxbench.stats.points import Points
from rlxbench.stats.ratios import estimate_step, pair_noises
from rlxbench.store.anchor_track import AnchorTimes
from rlxbench.store.history import RigHistory


class AnchorEvidence:
    """The ratios of one rig's cells, and their anchors' own times."""

    def __init__(self, history: RigHistory, ratios: Mapping[int, Points]) -> None:
        """`ratios` holds, by row, the points of each ratio that can be compared. The last two are BASE and HEAD."""
        self._history = history
        self._ratio_rows = {history.series_ids[row].cell: row for row in ratios}
        runs = {}
        for row, points in ratios.items():
            runs[row] = history.anchor_tracks[row].ratio_runs(
                points.where(points.environments == points.environments[-1])
            )
        noises = pair_noises([of_cell[:-1] for of_cell in runs.values()])
        self.estimates: dict[int, Estimate] = {
            row: estimate_step(of_cell[-2::-1], of_cell[-1:], noise, len(runs))
            for (row, of_cell), noise in zip(runs.items(), noises, strict=True)
        }

    def estimate_for(self, row: int) -> Estimate | None:
        """Return the change in the ratio if that row is of a wall time which has one."""
        series_id = self._history.series_ids[row]
        ratio_row = self._ratio_rows.get(series_id.cell)
        return self.estimates[ratio_row] if ratio_row is not None and series_id.series is TIME else None

    def rigs_part(self, row: int, points: Points, change: float) -> float | None:
        """Return the anchor's own move from BASE to HEAD, if it explains that change in the row's points."""
        series_id = self._history.series_ids[row]
        if series_id.cell not in self._ratio_rows or not is_on_host_clock(series_id):
            return None
        return rigs_part_in(change, series_id, self._times(row, points), _base_and_head(points))

    def shift(self, row: int, points: Points) -> float:
        """Return how far the anchor's wall time moved from BASE to HEAD, beside the points of the cell's own."""
        return shift_in_wall_time(*map(self._times(row, points).where, _base_and_head(points))) or 0.0

    def _times(self, row: int, points: Points) -> AnchorTimes:
        track = self._history.anchor_tracks[self._ratio_rows[self._history.series_ids[row].cell]]
        return track.times_at(points.runs, points.environments)


def _base_and_head(points: Points) -> tuple[slice, slice]:
    head = len(points.runs) - 1
    return slice(head - 1, head), slice(head, head + 1)
