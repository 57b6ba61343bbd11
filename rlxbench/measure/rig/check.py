"""The result of one check on a rig, and helpers for reading sensors from sysfs."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


class Fitness(StrEnum):
    """What a check says about measuring on the rig."""

    OK = "ok"
    UNKNOWN = "unknown"  # The sensor cannot be read.
    WARNING = "warning"  # Figures will be noisier, but runs go ahead.
    UNFIT = "unfit"  # Figures would mislead. The profile's `when_unfit` says what a run does.


@dataclass(frozen=True)
class Check:
    """The result of one check, such as that of the CPU's governor."""

    name: str
    state: Fitness
    detail: str  # what was found
    remedy: str | None = None  # what to do about a warning or an unfit rig


def read_sensor_text(path: Path) -> str | None:
    """Return a file's text, or None if it cannot be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None


def read_sensor_number(path: Path) -> int | None:
    """Return the integer that a file holds, or None if it holds none or cannot be read."""
    text = read_sensor_text(path) or ""
    return int(text) if text.removeprefix("-").isdecimal() else None
