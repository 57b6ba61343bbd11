"""The pages' data for one rig: its cells with their latest figures, and the files that hold their histories."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from rlxbench.analysis.evidence import RigEvidence
from rlxbench.analysis.history.findings import FindingState
from rlxbench.analysis.history.review import Review
from rlxbench.analysis.history.standings import hits_by_series, standings_of
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cell, Precision
from rlxbench.core.errors import UsageError
from rlxbench.core.series import GBPS, GFLOPS, RELATIVE, THROUGHPUT, TIME
from rlxbench.report.checks import describe_checks
from rlxbench.report.site.any_pair import AnyPair
from rlxbench.report.site.cells import PageCell, cells_of, in_groups, key_of
from rlxbench.report.site.encoding import number, sparkline, without_blanks
from rlxbench.report.site.files import SiteFiles
from rlxbench.report.site.graphs import fit_data, mark_data, standing_data
from rlxbench.report.site.states import checksum, figure_without_series, latest_figure
from rlxbench.report.site.tiles import tiles_of
from rlxbench.report.site.trend import trends_of
from rlxbench.store.history.rig_history import RigHistory, State
from rlxbench.store.log.ceilings import read_ceilings, share_of_roofline
from rlxbench.store.series_id import SeriesId

_RATES = (THROUGHPUT, GFLOPS, GBPS)  # The first of these that a cell has is shown beside its time.


class RigPages:
    """One rig in one of asv's environments."""

    def __init__(self, name: str, history: RigHistory, review: Review, catalog: Catalog, results: Path) -> None:
        self._name = name
        self._history = history
        self._review = review
        self._catalog = catalog
        self._ceilings = read_ceilings(results / history.rig)
        places = review.survey.timeline.places
        self._places = [places[run.commit] for run in history.runs]
        self._fits = {each.row: each for each in review.survey.fitted_series if each.history is history}
        self._hits = hits_by_series(review, history)
        self._standings = standings_of(review, history, self._hits)
        self._any_pair = AnyPair(history, review)
        self._evidence = RigEvidence(history)
        # Findings name a plain benchmark and not its ratio, whose graph must show them all the same.
        self._hits_of_ratio = {
            self._evidence.ratio_row(row): [hit for hit in self._hits[series_id] if hit.member.change.anchored]
            for row, series_id in enumerate(history.series_ids)
            if series_id in self._hits and not series_id.cell and series_id.is_main_figure
        }
        self._changed_outputs = defaultdict(list)  # by series: the places of the two runs around each change
        for each in review.changed_outputs:
            if each.rig == history.rig:
                self._changed_outputs[each.series_id].append([places[each.since], places[each.commit]])
        self._cells = cells_of(history, list(catalog.patterns))
        self._cell_numbers = {history.series_ids[row]: at for at, cell in enumerate(self._cells) for row in cell.rows}

    def has(self, series_id: SeriesId) -> bool:
        return series_id in self._cell_numbers

    def locate(self, series_id: SeriesId) -> dict[str, Any]:
        """Return the fields by which other data names one of the rig's series."""
        return {"rig": self._name, "cell": self._cell_numbers[series_id], "series": key_of(series_id)}

    def write(self, files: SiteFiles) -> str:
        """Write the rig's files, and return the path of the one that names the others."""
        history = self._history
        cells = []
        groups: list[str] = []
        for group in in_groups(self._cells):
            rows = [row for _, cell in group for row in cell.rows]
            latest = {row: self._latest(row) for row in rows}
            cells += [self._cell_data(cell, latest) | {"group": len(groups)} for _, cell in group]
            series = [self._series_data(row, latest[row]) | {"cell": at} for at, cell in group for row in cell.rows]
            tiles = [files.add_data("tile", tile) for tile in tiles_of(history, rows)]
            groups.append(files.add_data("series", {"series": series, "tiles": tiles}))
        data = {
            "name": self._name,
            "machine": history.rig,
            "isQuiet": any(quiet.rig == history.rig for quiet in self._review.quiet),
            "places": self._places,
            "measured": [round(run.measured) for run in history.runs],
            "cells": cells,
            "groups": groups,
            "trends": list(trends_of(history, self._fits)),
            "checks": describe_checks(
                (each.series_id, *each.check) for each in self._fits.values() if each.series_id.is_main_figure
            ),
            "hosts": [checksum(history.hosts.get(run)) for run in range(len(history.runs))] if history.hosts else None,
            "environments": self._last_environments(),
            "ceilings": [asdict(ceiling) for ceiling in self._ceilings],
        }
        return files.add_data("rig", data)

    def _latest(self, row: int) -> dict[str, Any]:
        series_id = self._history.series_ids[row]
        standing = self._standings.get(row)
        about = without_blanks(series=key_of(series_id), unit=series_id.unit, mark=standing and standing_data(standing))
        return about | latest_figure(self._history, row)

    def _series_data(self, row: int, latest: Mapping[str, Any]) -> dict[str, Any]:
        series_id = self._history.series_ids[row]
        return {
            "benchmark": series_id.benchmark,
            "firstRun": int(np.argmax(self._history.states[row] != State.UNTRIED)),
            "latest": latest,
            "marks": [mark_data(hit) for hit in self._hits_of_ratio.get(row, self._hits.get(series_id, []))],
            **self._any_pair.data(row),
            **(fit_data(self._fits[row]) if row in self._fits else {}),
        }

    def _cell_data(self, cell: PageCell, latest: Mapping[int, dict[str, Any]]) -> dict[str, Any]:
        """Return what the overview shows of a cell. The figures of its other series are loaded only when needed."""
        history = self._history
        about: dict[str, Any] = {"pattern": cell.pattern, "axes": list(cell.axes.values())}
        if not cell.rows:
            assert cell.ours
            return about | {
                "figure": {"series": TIME.key, "unit": TIME.unit}
                | figure_without_series(history.last_records[cell.ours])
            }
        lead, *others = (latest[row] for row in cell.rows)
        marked = [
            each for each in (lead, *others) if {"mark", "value"} <= each.keys() and each["series"] != RELATIVE.key
        ]
        worst = min(marked, key=lambda figure: list(FindingState).index(figure["mark"]["state"]), default=lead)
        series_id = history.series_ids[cell.rows[0]]
        about |= without_blanks(
            figure=lead,
            marked=None if worst is lead else worst,
            sparkline=self._sparkline(cell.rows[0], by_ratio=lead.get("mark", {}).get("anchored", False)),
            changedOutputs=self._changed_outputs.get(series_id),
        )
        if cell.ours is None:
            call = {"call": series_id.subject} if series_id.has_siblings else {}
            return about | call | {"names": list(cell.axes), "stored": series_id.stored}
        current = {each["series"]: each for each in (lead, *others) if "value" in each and each["run"] == lead["run"]}
        return about | self._facts_of_measurement(cell.ours, cell.rows[0], current)

    def _sparkline(self, row: int, *, by_ratio: bool) -> str | None:
        """A change that was found in the anchor ratio need not show in the noisier times."""
        ratio_row = self._evidence.ratio_row(row) if by_ratio else None
        fitted = self._fits.get(row if ratio_row is None else ratio_row)
        values = self._history.points(fitted.row, fitted.version).values if fitted else ()
        return sparkline(np.array(values)) if len(values) > 1 else None

    def _facts_of_measurement(self, cell: Cell, row: int, figures: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Return a cell's shape, and what goes with its latest figures: a rate, the roofline, and the check."""
        shape = None
        with contextlib.suppress(KeyError, UsageError):  # The project may no longer have that pattern or size.
            shape = self._catalog.patterns[cell.pattern].at(cell.size).dimension_values()
        rate = next((figures[series.key] for series in _RATES if series.key in figures), None)
        values = {key: figure["value"] for key, figure in figures.items()}
        check = self._history.checks.get(row) if figures else None
        last_run = np.flatnonzero(self._history.states[row] == State.MEASURED)[-1:]
        kind, doubt = self._history.check_of(row, last_run) if figures else (None, None)
        return without_blanks(
            shape=shape,
            rate=rate and [rate["value"], rate["unit"]],
            hasOwnRate=THROUGHPUT.key in figures,
            share=number(share_of_roofline(cell, values, self._ceilings)),
            error=check and number(check.error),
            reference=check and check.reference is Precision.FLOAT32 and check.reference,
            check=kind,
            doubt=doubt,
        )

    def _last_environments(self) -> dict[str, Mapping[str, str]]:
        """Return each device's environment when it last gave a figure, which may be before a commit that failed."""
        history = self._history
        last: dict[str, tuple[int, int]] = {}  # the run and the row
        for cell in self._cells:
            for row in cell.rows[:1]:
                for run in np.flatnonzero(history.states[row] == State.MEASURED)[-1:].tolist():
                    device = cell.ours.device if cell.ours else ""
                    last[device] = max(last.get(device, (run, row)), (run, row))
        return {device: history.environments[history.environment_ids[row, run]] for device, (run, row) in last.items()}


PagesByRig = Mapping[tuple[str, str | None], RigPages]
"""The key is the rig's name and asv's environment."""
