"""A rig's ceilings as they are stored, and a cell's share of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from rlxbench.backends.devices import DEVICES
from rlxbench.core.cell import Cell
from rlxbench.core.series import GBPS, GFLOPS
from rlxbench.store.log.journal import append_records, read_records

COPY = "copy"
_FILE = "ceilings.jsonl"
_VERSION = 1


@dataclass(frozen=True)
class Ceiling:
    """The best rate that a device reached on work that suits it."""

    device: str
    what: str  # a policy, for its matmul rate in GFLOP/s; or `COPY`, for the bandwidth in GB/s
    value: float
    fingerprint: str
    time: str
    method: int = 1  # the revision of the way in which it was measured

    @property
    def processor(self) -> str:
        return DEVICES[self.device].processor


def read_ceilings(folder: Path) -> list[Ceiling]:
    """Return the latest ceiling of each device and kind. Lines that make no sense are passed over."""
    usable = (each for each in read_records(folder / _FILE, _VERSION, Ceiling) if each.device in DEVICES)
    return list({(each.device, each.what): each for each in usable if each.value > 0}.values())


def store_ceilings(folder: Path, ceilings: Iterable[Ceiling]) -> None:
    """Append those that the folder does not have yet. Raises `OSError`."""
    known = read_ceilings(folder)
    new = [ceiling for ceiling in ceilings if ceiling not in known]
    if new:
        append_records(folder / _FILE, _VERSION, new)


def share_of_roofline(cell: Cell, figures: Mapping[str, float], ceilings: Iterable[Ceiling]) -> float | None:
    """Return the cell's share of the compute or the bandwidth ceiling, whichever it comes nearer to.

    Each ceiling is the best of any backend on the same processor.
    """
    processor = DEVICES[cell.device].processor if cell.device in DEVICES else None
    own = [ceiling for ceiling in ceilings if ceiling.processor == processor]
    shares = []
    for series, what in ((GFLOPS, cell.policy), (GBPS, COPY)):
        best = max((ceiling.value for ceiling in own if ceiling.what == what), default=0)
        if best and series.key in figures:
            shares.append(figures[series.key] / best)
    return max(shares, default=None)
