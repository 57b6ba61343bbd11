"""The cells of a rig as the pages list them, which treat a pattern's, a script's and a plain benchmark's alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rlxbench.core.cell import AXES, Cause, Cell, Status
from rlxbench.core.names import parts_of_call
from rlxbench.core.script import call_of
from rlxbench.core.series import ALL, TIME, VALUE
from rlxbench.report.site.tiles import SERIES_PER_TILE
from rlxbench.store.history.rig_history import RigHistory, State
from rlxbench.store.series_id import SeriesId


@dataclass
class PageCell:
    pattern: str
    axes: Mapping[str, str]
    ours: Cell | None
    rows: list[int] = field(default_factory=list)  # of its series in the history. Its wall time comes first.


def key_of(series_id: SeriesId) -> str:
    is_ours = series_id.cell or _is_a_further_row(series_id)
    return series_id.series.key if series_id.series and is_ours else VALUE.key


def _is_a_further_row(series_id: SeriesId) -> bool:
    return not (series_id.cell or series_id.is_main_figure)


def cells_of(history: RigHistory, pattern_order: Sequence[str]) -> list[PageCell]:
    """Return the rig's cells with each pattern's together. Those that only the log knows are among them."""
    cells: dict[Cell, PageCell] = {}

    def of_ours(cell: Cell) -> PageCell:
        return cells.setdefault(cell, PageCell(cell.pattern, {axis: getattr(cell, axis) for axis in AXES}, cell))

    uses = Counter(each.subject for each in history.series_ids if not each.cell and each.is_main_figure)
    # A benchmark's own row makes its cell, so it goes before those of its ratios and its device times.
    for row, series_id in sorted(enumerate(history.series_ids), key=lambda each: _is_a_further_row(each[1])):
        if _is_a_further_row(series_id):
            has_figures = series_id.is_ratio_row or State.MEASURED in history.states[row]
            if has_figures and series_id.measured_cell in cells:
                cells[series_id.measured_cell].rows.append(row)
        elif series_id.measured_cell.is_a_scripts:
            label, axes = parts_of_call(call_of(series_id.measured_cell))
            pattern = ": ".join(filter(None, [series_id.benchmark.rpartition(".")[0], label]))
            cells[series_id.measured_cell] = PageCell(pattern, axes, None, [row])
        elif not series_id.cell:
            # The values 1 and "1" look alike without their quotes.
            as_stored = dict(zip(series_id.names, series_id.stored, strict=True))
            axes = as_stored if uses[series_id.subject] > 1 else series_id.params
            cells[series_id.measured_cell] = PageCell(series_id.benchmark, axes, None, [row])
        # A failure is stored under every series that the pattern may have, even those that this device lacks.
        elif series_id.series is TIME or State.MEASURED in history.states[row]:
            of_ours(series_id.cell).rows.append(row)
    for cell, record in history.last_records.items():
        # A device that the rig has never had is left out.
        if record.status.status is Status.SKIPPED and record.status.cause not in (Cause.ABSENT, Cause.REMOVED):
            of_ours(cell)
    _drop_repeated_axes([page_cell for cell, page_cell in cells.items() if cell.is_a_scripts])
    series_ranks: dict[object, int] = {series: rank for rank, series in enumerate(ALL)}
    for page_cell in cells.values():
        page_cell.rows.sort(key=lambda row: series_ranks.get(history.series_ids[row].series, 0))
    ranks = {pattern: rank for rank, pattern in enumerate(pattern_order)}
    return sorted(cells.values(), key=lambda cell: (not cell.ours, ranks.get(cell.pattern, len(ranks)), cell.pattern))


def _drop_repeated_axes(calls: Sequence[PageCell]) -> None:
    """Drop each word that only repeats an earlier one, as `f=fused` repeats `provider=triton`. A menu would stick."""
    families = defaultdict(list)
    for call in calls:
        families[call.pattern, *call.axes].append(call)
    for (_, *names), family in families.items():
        columns = {name: [call.axes[name] for call in family] for name in names}
        kept: dict[object, str] = {}  # by how the axis divides the calls
        for name, values in columns.items():
            is_a_word = len(set(values)) > 1 and not values[0][:1].isdigit()
            kept.setdefault(tuple(map(values.index, values)) if is_a_word else name, name)
        for call in family:
            call.axes = {name: call.axes[name] for name in kept.values()}


def in_groups(cells: Sequence[PageCell]) -> Iterator[list[tuple[int, PageCell]]]:
    """Yield the cells with their numbers, in groups of whole patterns that share their tiles."""
    group: list[tuple[int, PageCell]] = []
    series_count = 0
    for at, cell in enumerate(cells):
        if series_count >= SERIES_PER_TILE and cell.pattern != cells[at - 1].pattern:
            yield group
            group = []
            series_count = 0
        group.append((at, cell))
        series_count += len(cell.rows)
    if group:
        yield group
