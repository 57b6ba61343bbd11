"""Removing figures on purpose, which `asv rm` does. The log must say so, or it would bring them back."""

from collections.abc import Collection
from dataclasses import replace

from rlxbench.core.cell import Cause, Status
from rlxbench.core.measurement import Measurement
from rlxbench.store.asv_format import ResultFile
from rlxbench.store.journal import timestamp
from rlxbench.store.names import name_if_ours
from rlxbench.store.rig_folder import RigFolder
from rlxbench.store.rule import counting_by_cell


def log_removal(folder: RigFolder, file: ResultFile, kept: Collection[str]) -> None:
    """Record that the file is about to lose all its rows but those named in `kept`."""
    ours = {benchmark: name for benchmark, row in file.rows.items() if (name := name_if_ours(benchmark, row))}
    removed = {(name.pattern, name.series.key) for benchmark, name in ours.items() if benchmark not in kept}
    kept_patterns = {name.pattern for benchmark, name in ours.items() if benchmark in kept}
    log = [record for record in folder.measurements(file.commit) if record.asv_environment == file.asv_environment]
    records = []
    for measurement in counting_by_cell(log).values():
        is_affected = not kept or any(pattern == measurement.pattern for pattern, _ in removed)
        if not is_affected or measurement.cause is Cause.REMOVED:
            continue
        figures = {
            key: value for key, value in measurement.figures.items() if (measurement.pattern, key) not in removed
        }
        if measurement.pattern not in kept_patterns:
            records.append(_tombstone(measurement))
        elif figures != measurement.figures:
            records.append(replace(measurement, time=timestamp(), figures=figures))
    if records:
        folder.append(file.commit, *records)
        folder.mark_as_written(file.commit)


def _tombstone(measurement: Measurement) -> Measurement:
    return replace(
        measurement,
        time=timestamp(),
        status=Status.SKIPPED,
        cause=Cause.REMOVED,
        reason="removed with `asv rm`",
        error=None,
        figures={},
        statistics={},
        anchor=None,
        unanchored=None,
        disturbed=None,
    )
