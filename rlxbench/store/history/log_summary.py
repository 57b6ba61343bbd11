"""What a history needs from one commit's log, in a form that is quick to load again.

Apart from its figures, a cell's record is nearly always the same as in the run before. It is therefore kept as bytes,
which a reader decodes only the first time that it meets them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rlxbench.core.anchor import ANCHOR_SERIES
from rlxbench.core.cell import Cause, Cell, Precision, Status
from rlxbench.core.measurement import Measurement
from rlxbench.core.output_change import AnchoredOutput
from rlxbench.core.secrets import without_secrets
from rlxbench.stats.ratios import RatioRun
from rlxbench.store.history.anchor_track import AnchorUse, anchor_costs
from rlxbench.store.history.rig_history import LoggedStatus
from rlxbench.store.log.anchors import AnchorKey, Anchors
from rlxbench.store.log.rule import counting_by_cell


class CellRecord(NamedTuple):
    """A measurement without its figures."""

    cell: Cell
    status: LoggedStatus
    pattern_version: int
    series_versions: Mapping[str, int]
    work: Mapping[str, Any]
    fingerprint: str | None
    figure_count: int
    is_disturbed: bool
    checked: bool
    reference: Precision | None
    anchor: AnchorUse | None  # None unless it has a ratio
    unit: str | None

    @property
    def is_tried(self) -> bool:
        """Whether it says anything of the commit."""
        return self.status.cause not in (Cause.UNFIT, Cause.REMOVED)

    @property
    def is_measured(self) -> bool:
        return self.is_tried and self.status.status is Status.OK


class ReplacedAttempt(NamedTuple):
    """A cell's last undisturbed measurement in an environment, where another measurement counts."""

    record: CellRecord
    figures: Mapping[str, float]  # of the series that have the same version as in the measurement that counts
    anchor_costs: Sequence[float]
    ratio_run: RatioRun | None


@dataclass(frozen=True)
class LogSummary:
    """One commit's log in one of asv's environments. The arrays have an item for each record."""

    records: Sequence[bytes]  # the `CellRecord` that counts for each cell, as JSON
    errors: np.ndarray  # NaN where the output was not checked
    anchor_costs: np.ndarray  # with a column for each of `ANCHOR_SERIES`
    ratio_runs: Mapping[Cell, RatioRun]  # Most runs have one pair, and are left out.
    replaced: Sequence[ReplacedAttempt]
    environments: Mapping[str, Mapping[str, str]]  # by fingerprint
    host: str | None  # the one that measured most of the cells, if a pool did


decode_record = msgspec.json.Decoder(CellRecord).decode


def summarize(log: Sequence[Measurement], anchors: Anchors) -> LogSummary:
    """Return the summary of the measurements of one commit and environment, which come oldest first."""
    attempts: dict[Cell, list[Measurement]] = defaultdict(list)
    environments: dict[str, Mapping[str, Any]] = {}
    for attempt in log:
        attempts[attempt.cell].append(attempt)
        if attempt.fingerprint:
            environments.setdefault(attempt.fingerprint, attempt.environment)
    counting = counting_by_cell(log)
    for cell, of_cell in attempts.items():
        if cell not in counting and of_cell[-1].status is Status.SKIPPED:
            counting[cell] = of_cell[-1]  # The commit's figures are of another version of the pattern.

    records = []
    costs = np.full((len(counting), len(ANCHOR_SERIES)), np.nan, np.float32)
    ratio_runs = {}
    replaced: list[ReplacedAttempt] = []
    for position, (cell, measurement) in enumerate(counting.items()):
        record, costs[position], ratio_run = _split(measurement, anchors)
        records.append(msgspec.json.encode(record))
        if ratio_run and ratio_run.has_more_than_its_figure:
            ratio_runs[cell] = ratio_run
        if record.is_measured and len(attempts[cell]) > 1:
            replaced += _replaced_attempts(measurement, attempts[cell], anchors)
    hosts = Counter(measurement.host for measurement in counting.values() if measurement.figures)
    return LogSummary(
        host=max(hosts, key=hosts.__getitem__, default=None),
        records=records,
        errors=np.array([measurement.error for measurement in counting.values()], float),
        anchor_costs=costs,
        ratio_runs=ratio_runs,
        replaced=replaced,
        environments={key: {name: str(value) for name, value in each.items()} for key, each in environments.items()},
    )


def _split(measurement: Measurement, anchors: Anchors) -> tuple[CellRecord, Sequence[float], RatioRun | None]:
    """Return a measurement's record, its anchor's own costs, and its pairs."""
    anchor = None
    costs = [np.nan] * len(ANCHOR_SERIES)
    ratio_run = None
    if measurement.anchor and measurement.has_ratio:
        of_cell = anchors[AnchorKey.of(measurement)]
        commit = measurement.anchor.commit
        ratio_run = of_cell.run_of(measurement)
        costs = anchor_costs(measurement, of_cell)
        anchor = AnchorUse(commit, of_cell.scale(commit).origin, measurement.anchor.edition, ratio_run.is_vague)
    reason = measurement.reason or measurement.disturbed
    reason = reason and without_secrets(reason)  # Release 0.2.0 stored secrets, which must not be published.
    packages = None if measurement.packages is None else tuple(measurement.packages.items())
    reading = measurement.anchor
    record = CellRecord(
        cell=measurement.cell,
        status=LoggedStatus(
            measurement.status,
            measurement.cause,
            reason,
            measurement.ops_digest,
            packages,
            measurement.check,
            measurement.unchecked,
            AnchoredOutput(reading.commit, reading.edition, reading.output) if reading and reading.output else None,
        ),
        pattern_version=measurement.pattern_version,
        series_versions=measurement.series_versions,
        work=measurement.work,
        fingerprint=measurement.fingerprint,
        figure_count=len(measurement.figures),
        is_disturbed=bool(measurement.disturbed),
        checked=measurement.checked,
        reference=measurement.reference,
        anchor=anchor,
        unit=measurement.unit,
    )
    return record, costs, ratio_run


def _replaced_attempts(
    counting: Measurement, attempts: Sequence[Measurement], anchors: Anchors
) -> Iterator[ReplacedAttempt]:
    """Yield the last undisturbed attempt from each environment, which tells an upgrade from a commit."""
    last_by_environment: dict[str | None, Measurement] = {}
    for attempt in attempts:
        if attempt.cause is Cause.REMOVED:
            last_by_environment.clear()
        elif attempt.status is Status.OK and not attempt.disturbed and _is_the_same_work(attempt, counting):
            last_by_environment[attempt.fingerprint] = attempt
    for fingerprint, attempt in last_by_environment.items():
        if fingerprint and attempt is not counting:
            figures = {
                key: float(figure)
                for key, figure in attempt.figures.items()
                if attempt.series_versions.get(key, 1) == counting.series_versions.get(key, 1)
            }
            record, costs, ratio_run = _split(attempt, anchors)
            yield ReplacedAttempt(record, figures, costs, ratio_run)


def _is_the_same_work(earlier: Measurement, later: Measurement) -> bool:
    """Release 0.1.0 did not log the work, so a record without one is taken to match."""
    return earlier.pattern_version == later.pattern_version and (not earlier.work or earlier.work == later.work)
