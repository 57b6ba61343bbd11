"""What `track` has found by measuring two commits in turn, in results/<rig>/settlements.jsonl."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import msgspec

from rlxbench.core.cell import Cell
from rlxbench.core.verdict import Verdict
from rlxbench.store.log.journal import append_lines, encode_line, read_records

_FILE = "settlements.jsonl"
_VERSION = 1


@dataclass(frozen=True)
class Settlement:
    """The gate's verdict on one series. docs/formats.md explains each key."""

    time: str
    since: str  # the two commits that were measured
    until: str
    asv_environment: str
    cell: Cell
    series: str  # its key
    verdict: Verdict
    change: float | None  # These three are log ratios of costs, or None if there were too few pairs.
    low: float | None
    high: float | None
    pairs: int


def read_settlements(folder: Path) -> Iterator[Settlement]:
    """Yield the rig's settlements, oldest first. Lines that make no sense are passed over."""
    return read_records(folder / _FILE, _VERSION, _decode)


def _decode(line: bytes) -> Settlement:
    settlement = msgspec.json.decode(line, type=Settlement)
    return replace(settlement, cell=Cell.from_json(vars(settlement.cell)))


def store_settlements(folder: Path, settlements: Iterable[Settlement]) -> None:
    """Append them to the rig's. Raises `OSError`."""
    records = ({"version": _VERSION, **asdict(each), "cell": each.cell.to_json()} for each in settlements)
    append_lines(folder / _FILE, map(encode_line, records))
