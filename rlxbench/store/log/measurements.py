"""The append-only log of every measurement. It is the truth, and asv's files are written from it.

A commit's log is results/<rig>/log/<commit>.jsonl, with one `Measurement` on each line.
"""

from dataclasses import asdict
from operator import attrgetter
from pathlib import Path

import msgspec

from rlxbench.core.measurement import Measurement
from rlxbench.store.log.journal import append_lines, encode_line

_VERSION = 1


class _Header(msgspec.Struct):
    version: int


_header_decoder = msgspec.json.Decoder(_Header)
_measurement_decoder = msgspec.json.Decoder(Measurement)


def append(path: Path, *measurements: Measurement) -> None:
    """Add the measurements to a log. Raises `OSError`."""
    append_lines(path, map(_encode, measurements))


def read(path: Path) -> list[Measurement]:
    """Return a log's measurements, oldest first, without lines that a crash cut short or a newer release wrote."""
    if not path.is_file():
        return []
    measurements = []
    # A merge of two copies may have repeated a line, or appended older lines after newer ones.
    for line in dict.fromkeys(path.read_bytes().splitlines()):
        try:
            if _header_decoder.decode(line).version == _VERSION:
                measurements.append(_measurement_decoder.decode(line))
        except (msgspec.DecodeError, ValueError, RecursionError):  # In msgspec 0.19, the first is no ValueError.
            continue
    return sorted(measurements, key=attrgetter("time"))


def _encode(measurement: Measurement) -> bytes:
    record = {"version": _VERSION, **vars(measurement)}
    del record["samples"]
    return encode_line(record | {"anchor": measurement.anchor and asdict(measurement.anchor)})
