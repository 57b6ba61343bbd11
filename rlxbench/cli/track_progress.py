"""What `rlxbench track` prints as it goes: each commit's figures from this machine, or a line for each from a pool."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from datetime import timedelta

from rich.text import Text

from rlxbench.cli.common import each_with_progress, notify, out
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cell, Outcome
from rlxbench.core.explanation import Explanation
from rlxbench.core.measurement import Measurement
from rlxbench.report.explanation import TOP_ROWS, show_explanation
from rlxbench.report.numbers import counted, shorten
from rlxbench.report.sheets import notes, sheets, tally
from rlxbench.report.terminal import show
from rlxbench.workflows.track.hosts import CommitResult
from rlxbench.workflows.track.shown import worth_showing

_LONGEST_SUBJECT = 50  # characters, which git's manual advises too


class Printer:
    """Shows each commit as soon as it is stored."""

    def __init__(self, catalog: Catalog, named_devices: Collection[str]) -> None:
        self._catalog = catalog
        self._named_devices = named_devices
        self._unmeasured: set[str] = set()
        self._hosts_seconds = 0.0
        self._commits_by_host: Counter[str] = Counter()
        self._commits_on_shared_cores = 0

    def notify(self, message: str) -> None:
        notify(message)

    def planned(self, unmeasured: Set[str]) -> None:
        self._unmeasured = set(unmeasured)

    def begin_commit(self, commit: str, subject: str, asv_environment: str | None) -> None:
        title = f"{commit[:8]} {subject}"
        out.print(Text(f"{title} ({asv_environment})" if asv_environment else title, "bold"), soft_wrap=True)

    def each_cell(self, cells: Sequence[Cell]) -> Iterable[Cell]:
        return each_with_progress(cells)

    def end_commit(self, measurements: Sequence[Measurement]) -> None:
        outcomes = self._shown(measurements)
        show(out, sheets(self._catalog, outcomes), notes(outcomes))
        out.print(f"Cells: {tally(outcomes)}\n")

    def stored_from_host(self, result: CommitResult, subject: str, host: str, seconds: float, hosts: int) -> None:
        self._hosts_seconds += seconds
        self._unmeasured.discard(result.commit)
        self._commits_by_host[host] += 1
        self._commits_on_shared_cores += any(each.shared_its_cores for each in result.measurements)
        done = self._commits_by_host.total()
        total = done + len(self._unmeasured)
        outcomes = self._shown(result.measurements)
        title = Text(f"{result.commit[:8]} {shorten(subject, _LONGEST_SUBJECT)}", "bold")
        facts = f": {tally(outcomes) or 'done'}, on {host} in {_as_clock(seconds)}"
        count = f"{done:>{len(str(total))}}/{total} "
        out.print(Text.assemble(count, title, facts, self._time_left(hosts)), soft_wrap=True)
        notable = notes(each for each in outcomes if each.status.is_finding or each.disturbed)
        show(out, (), (replace(note, reason=shorten(note.reason)) for note in notable))

    def explained(self, explanation: Explanation) -> None:
        show_explanation(out, explanation, TOP_ROWS)
        out.print()

    def describe_hosts(self, set_aside: Sequence[str]) -> Iterator[str]:
        """Yield a few sentences on what a pool's hosts did."""
        if self._commits_by_host:
            shares = ", ".join(f"{host} {count}" for host, count in sorted(self._commits_by_host.items()))
            yield f"Commits by host: {shares}."
        if set_aside:
            yield f"Set aside, for the reasons above: {', '.join(set_aside)}."
        if self._commits_on_shared_cores:
            commits = counted(self._commits_on_shared_cores, "commit")
            yield f"Another run shared the host's cores during {commits}. `taskset` gives each worker its own."

    def _shown(self, measurements: Sequence[Measurement]) -> list[Outcome]:
        return worth_showing([measurement.outcome for measurement in measurements], self._named_devices)

    def _time_left(self, hosts: int) -> Text:
        if not (self._unmeasured and hosts):
            return Text()
        seconds_per_commit = self._hosts_seconds / self._commits_by_host.total()
        rounds = math.ceil(len(self._unmeasured) / hosts)
        return Text(f" (about {_as_clock(seconds_per_commit * rounds)} left)", "dim")


def _as_clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
