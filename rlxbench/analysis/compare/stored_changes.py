"""Estimating the change in each series that has a stored figure at both BASE and HEAD, and finding its cause.

The best evidence gives the estimate: a settlement, or else the ratios to the anchor, or else the series' own figures.
The change is then significant only if `blame.py` blames the commit. BASE and HEAD are a history's last two runs.

Earlier runs help with the verdict, but the size that reports show is of those two runs alone. A reader can then check
it against the figures, and the dashboard can give it for any two commits by dividing. See `site/static/change.js`.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from rlxbench.analysis.blame import SLOWER_ALONE, WITH_UPGRADE, Blame, Culprit, Evidence, blame
from rlxbench.analysis.evidence import RigEvidence, comparable_costs
from rlxbench.analysis.history.settled import Settlements, estimate_in
from rlxbench.core.verdict import Estimate, Verdict, with_mutual_support
from rlxbench.stats.points import Points
from rlxbench.stats.ratios import estimate_step, pair_noises
from rlxbench.stats.unpaired import StoredSeries, UnpairedTest
from rlxbench.store.history.rig_history import RigHistory

MAX_EARLIER_RUNS = 60
"""How many runs, up to BASE, the noise is learnt from. Chosen by hand, to keep a comparison quick in a long history."""

BASE = -2
HEAD = -1


@dataclass(frozen=True)
class StoredChange:
    """The change in one series from BASE to HEAD, with its cause."""

    measured: Estimate
    blame: Blame
    evidence: Evidence
    size: float  # between the two runs alone
    rig_floor: float = 0  # The rise that it needs because many of the rig's series have spiked, if it has no pairs

    @property
    def estimate(self) -> Estimate:
        """What the measured change says of the commit."""
        if self.blame.culprit is Culprit.COMMIT:
            return self.measured
        if self.blame.culprit is not Culprit.RIG or self.blame.size is None:
            return replace(self.measured, is_significant=False)
        # What the anchor's move leaves is no evidence either way, as the anchor's figures are as noisy as the cell's.
        rest = self.measured.change - min(self.blame.size, self.measured.change, key=abs)
        half_width = max((self.measured.high - self.measured.low) / 2, abs(rest))
        return Estimate(rest, rest - half_width, rest + half_width, is_significant=False)

    @property
    def doubt(self) -> str | None:
        """Why the commit is not blamed, unless noise is reason enough."""
        if self.blame.culprit is Culprit.UPGRADE:
            return WITH_UPGRADE.format(self.blame.reason)
        return self.blame.reason if self.measured.is_significant or not self.estimate.holds(self.size) else None


def points_to_compare(history: RigHistory, row: int, version: str | None) -> Points:
    """Return the series' earlier figures of that version, then BASE's, and then HEAD's."""
    points = history.points(row, version)
    base, head = runs = range(len(history.runs))[BASE:]
    # A commit may have been measured in several environments. One that measured both sides is preferred.
    # The points leave out a disturbed figure, but BASE and HEAD are compared even so.
    last = zip(*points.where(points.runs >= base), strict=True)
    figures = {(run, environment): (value, width) for run, value, width, environment in last}
    old, new = history.environment_ids[row, BASE:].tolist()
    for run, environment in zip(runs, (old, new), strict=True):
        figures[run, environment] = (history.values[row, run], history.widths[row, run])
    if (base, new) in figures:
        old = new
    elif (head, old) in figures:
        new = old
    past = points.where(points.runs < base).with_point(base, *figures[base, old], old)
    return past.where(slice(-MAX_EARLIER_RUNS, None)).by_environment().with_point(head, *figures[head, new], new)


def stored_changes(
    history: RigHistory, points: Mapping[int, Points], least: float, settlements: Settlements | None
) -> dict[int, StoredChange]:
    """Return the changes of the series whose `points_to_compare` are given. Both mappings are by row.

    A ratio has the same change as its wall time, and is left out if that was judged without it.
    """
    unpaired = _unpaired_series(history, points)
    estimates = _estimates(history, points, unpaired)
    gathered = RigEvidence(history)
    commits = [run.commit for run in history.runs[BASE:]]
    changes = {}
    commits_rows = defaultdict(list)  # By cell: the series in which the commit would be blamed for a change
    for row in sorted(points.keys() - history.anchor_tracks.keys()):
        series_id = history.series_ids[row]
        ratio_row = gathered.ratio_row(row)
        in_ratio = None if ratio_row is None else estimates.get(ratio_row)
        settled = settlements.find(history.rig, history.asv_environment, series_id, *commits) if settlements else None
        sides = (points[row].where(slice(HEAD)), points[row].where(slice(HEAD, None)))
        evidence = gathered.around(row, estimates[row].change, *sides)
        ratio = _move_of_ratio(history, ratio_row, points[ratio_row]) if in_ratio and ratio_row is not None else None
        evidence = replace(evidence, ratio=ratio, paired=estimate_in(settled))
        changes[row] = _best_change(estimates[row], in_ratio, evidence, least)
        if changes[row].measured is estimates[row] and points[row].values.min() <= 0:
            # The costs of such a series depend on its other runs.
            changes[row] = replace(changes[row], size=series_id.change_in_cost(*points[row].values[BASE:]))
        if row in unpaired and changes[row].measured is estimates[row]:
            changes[row] = replace(changes[row], rig_floor=unpaired[row].rise_floor)
        if changes[row].blame.culprit is Culprit.COMMIT:
            commits_rows[series_id.cell_key].append(row)
    for rows in commits_rows.values():
        supported = with_mutual_support([changes[row].measured for row in rows], least)
        changes |= {row: replace(changes[row], measured=each) for row, each in zip(rows, supported, strict=True)}
    by_ratio = ((gathered.ratio_row(row), change) for row, change in changes.items() if change.evidence.is_in_ratio)
    return changes | {row: change for row, change in by_ratio if row is not None}


def _unpaired_series(history: RigHistory, points: Mapping[int, Points]) -> dict[int, StoredSeries]:
    """Return the series for the unpaired test, by row. Those are all but the ratios and the restated rates."""
    stored = {}
    for row in points.keys() - history.anchor_tracks.keys() - history.time_rows_of_rates(points).keys():
        own = points[row]
        costs = comparable_costs(history, row, own)
        environment_start = max(own.where(slice(HEAD)).breaks, default=0)
        noise_class = history.series_ids[row].noise_class
        stored[row] = StoredSeries(costs, own.runs, noise_class, own.widths[HEAD], environment_start)
    return dict(zip(stored, UnpairedTest().backtested(list(stored.values())), strict=True))


def _estimates(
    history: RigHistory, points: Mapping[int, Points], unpaired: Mapping[int, StoredSeries]
) -> dict[int, Estimate]:
    """Return the change in each series' own figures, by row. A rate has that of the time which it restates."""
    ratios = {
        row: history.anchor_tracks[row].ratio_runs(own.where(own.environments == own.environments[HEAD]))
        for row, own in points.items()
        if row in history.anchor_tracks
    }
    estimates = {row: UnpairedTest().estimate(series) for row, series in unpaired.items()}
    for (row, runs), noise in zip(ratios.items(), pair_noises([runs[:HEAD] for runs in ratios.values()]), strict=True):
        estimates[row] = estimate_step(runs[BASE::-1], runs[HEAD:], noise, len(ratios))
    time_rows = history.time_rows_of_rates(points)
    return estimates | {row: estimates[time_row] for row, time_row in time_rows.items()}


def _move_of_ratio(history: RigHistory, row: int, points: Points) -> float:
    base, head = history.anchor_tracks[row].ratio_runs(points.where(slice(BASE, None)))
    return head.level - base.level


def settles(evidence: Evidence, least: float) -> bool:
    """Return whether the two commits were measured in turn, and clearly enough to stand for the stored runs."""
    return evidence.paired is not None and (evidence.is_refuted or evidence.paired.verdict(least) is not Verdict.UNSURE)


def _best_change(own: Estimate, in_ratio: Estimate | None, evidence: Evidence, least: float) -> StoredChange:
    """Return the change as the best evidence shows it."""
    if evidence.paired and settles(evidence, least):  # Pairs measure the commit's part alone.
        return StoredChange(evidence.paired, Blame(Culprit.COMMIT), evidence, evidence.paired.change)
    blamed = blame(evidence)
    of_ratio = replace(evidence, is_in_ratio=True)
    if in_ratio is None or (on_ratio := blame(of_ratio)).culprit is Culprit.EDIT:
        return StoredChange(own, blamed, evidence, own.change)
    is_worse_alone = own.verdict(least) is Verdict.WORSE and in_ratio.verdict(least) is not Verdict.WORSE
    if is_worse_alone and blamed.reason == SLOWER_ALONE:  # Either may be right, so the interval holds both.
        return StoredChange(replace(own, change=in_ratio.change, low=in_ratio.low), blamed, of_ratio, of_ratio.judged)
    return StoredChange(in_ratio, on_ratio, of_ratio, of_ratio.judged)
