"""Outcomes as tables and notes for a terminal. Everything goes in as `Text`, so nothing is read as markup."""

import io
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from rlxbench._cell import Cause, Outcome, Status
from rlxbench._series import TIME, is_rate
from rlxbench.patterns._registry import PATTERNS
from rlxbench.report._numbers import duration, figure, significant

K = TypeVar("K", bound=Hashable)


def tables(outcomes: Iterable[Outcome], *, long: bool = False) -> Iterator[Table]:
    """One a pattern: its devices side by side, or with `long` or a single device, a row a cell."""
    tried = [outcome for outcome in outcomes if outcome.status is not Status.SKIPPED]
    for pattern, group in _grouped(tried, lambda outcome: outcome.cell.pattern).items():
        devices = list(dict.fromkeys(outcome.cell.device for outcome in group))
        sizes = list(dict.fromkeys([*PATTERNS[pattern].sizes, *(outcome.cell.size for outcome in group)]))
        group.sort(key=lambda outcome: sizes.index(outcome.cell.size))
        yield _by_cell(pattern, group) if long or len(devices) == 1 else _by_device(pattern, group, devices)


def notes(outcomes: Iterable[Outcome]) -> Iterator[Text]:
    """Why each cell without a figure has none: skips first, each reason once."""
    unmeasured = [outcome for outcome in outcomes if outcome.status is not Status.OK]
    groups = _grouped(unmeasured, lambda outcome: (outcome.status, outcome.reason))
    for (status, reason), group in sorted(groups.items(), key=lambda item: item[0][0].is_finding):
        style = "bold red" if status.is_finding else "dim"
        yield Text.assemble(
            (f"{status} ", style), f"{_cells(group)}: ", (reason or "", "" if status.is_finding else "dim")
        )


def as_text(parts: Iterable[RenderableType]) -> str:
    console = Console(file=io.StringIO(), width=160, color_system=None)
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    return "\n".join(line.rstrip() for line in captured.get().splitlines()).strip("\n")


def _by_device(pattern: str, outcomes: Sequence[Outcome], devices: Sequence[str]) -> Table:
    rate = next((series for series in PATTERNS[pattern].series if is_rate(series.unit)), None)
    title = f"{pattern}: median time" + (f", then {rate.unit}" if rate else ",") + " and time over the fastest"
    table = _table(title, _labels(outcomes[0]), devices)
    for labels, row in _grouped(outcomes, lambda outcome: tuple(_labels(outcome).values())).items():
        best = min((o.figures[TIME.key] for o in row if o.status is Status.OK), default=0)
        texts = {}
        for outcome in row:
            if outcome.status is Status.OK:
                time = outcome.figures[TIME.key]
                work = f"{significant(outcome.figures[rate.key])} " if rate else ""
                first = (duration(time), "bold green" if time == best else "")
                texts[outcome.cell.device] = Text.assemble(first, (f"\n{work}{significant(time / best, 2)}×", "dim"))
            else:
                texts[outcome.cell.device] = Text(outcome.status, "bold red")
        table.add_row(*map(Text, labels), *(texts.get(device, Text("-", "dim")) for device in devices))
    return table


def _by_cell(pattern: str, outcomes: Sequence[Outcome]) -> Table:
    shown = [s for s in PATTERNS[pattern].series if s is TIME or any(s.key in o.figures for o in outcomes)]
    table = _table(pattern, [*_labels(outcomes[0]), "device"], [*(series.label for series in shown), "error"])
    for row in _grouped(outcomes, lambda outcome: tuple(_labels(outcome).values())).values():
        for outcome in row:
            figures = [Text(figure(outcome.figures[s.key], s.unit) if s.key in outcome.figures else "-") for s in shown]
            if outcome.status is not Status.OK:
                figures[0] = Text(outcome.status, "bold red")
            error = Text("-" if outcome.error is None else f"{outcome.error:.1e}")
            table.add_row(*map(Text, [*_labels(outcome).values(), outcome.cell.device]), *figures, error)
    return table


def _labels(outcome: Outcome) -> dict[str, str]:
    cell = outcome.cell
    variant = {"variant": cell.variant} if len(PATTERNS[cell.pattern].variants) > 1 else {}
    return {"size": cell.size, **variant, "policy": cell.policy}


def _table(title: str, labels: Iterable[str], figures: Iterable[str]) -> Table:
    table = Table(
        title=Text(title, "bold", no_wrap=True, overflow="ignore"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
        min_width=len(title),
    )
    for label in labels:
        table.add_column(Text(label), no_wrap=True)
    for label in figures:
        table.add_column(Text(label), justify="right", overflow="fold")
    return table


def _cells(outcomes: Sequence[Outcome]) -> str:
    if len(outcomes) == 1:
        return str(outcomes[0].cell)
    devices = ", ".join(dict.fromkeys(outcome.cell.device for outcome in outcomes))
    if outcomes[0].cause in (Cause.ABSENT, Cause.UNUSABLE):
        return devices
    policies = ", ".join(dict.fromkeys(outcome.cell.policy for outcome in outcomes))
    return f"{len(outcomes)} cells in {policies} on {devices}"


def _grouped(outcomes: Iterable[Outcome], key: Callable[[Outcome], K]) -> dict[K, list[Outcome]]:
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[key(outcome)].append(outcome)
    return groups
