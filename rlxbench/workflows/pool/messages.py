"""What the caller and a host's agent send each other. Both ends run the caller's rlxbench, so pickle serves."""

import pickle
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Self

from rlxbench.workflows.track.device_states import DeviceKey, DeviceState

Survey = Mapping[DeviceKey, DeviceState]
"""How each of the profile's devices starts on a host."""
Files = Mapping[str, bytes]
"""Files of results, by their paths within a results folder."""


@dataclass(frozen=True)
class Layout:
    """Where things are in a parcel, and what to measure with them."""

    project: str  # the folder with asv.conf.json, from the top of the parcel
    profile: str  # its file, likewise
    rig: str
    variables: Mapping[str, str]  # for the agent's environment
    uses_lfs: bool


@dataclass(frozen=True)
class Request:
    """A call of one of the agent's methods."""

    layout: Layout
    method: str
    arguments: Sequence[Any]
    files: Files  # All of the results that the method reads

    def encode(self) -> bytes:
        return _pack(self)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return _unpack(data)


class Blame(Enum):
    """Whose fault it is that a host hands a request back."""

    UNFIT = auto()  # The host is busy or throttled.
    HOST = auto()
    HOST_OR_JOB = auto()  # Only another host can tell.
    RESTART = auto()  # Dask chose a new worker, which has a dead one's address but not its parcel.


@dataclass(frozen=True)
class Answer:
    """What came of a request."""

    value: Any = None
    files: Files = field(default_factory=dict)  # those that the method wrote
    notices: Sequence[str] = ()
    trouble: str | None = None  # why the host hands the request back
    blame: Blame | None = None

    def encode(self) -> bytes:
        # The files go apart, because another version of rlxbench may collect them if this caller is killed.
        return _pack((dict(self.files), pickle.dumps({**vars(self), "files": None})))

    @classmethod
    def decode(cls, data: bytes) -> Self:
        files, fields = _unpack(data)
        return cls(**{**pickle.loads(fields), "files": files})


def files_in(answer: bytes) -> Files:
    """Return the files of an answer from any version of rlxbench."""
    return _unpack(answer)[0]


def _pack(value: Any) -> bytes:
    return zlib.compress(pickle.dumps(value), level=1)


def _unpack(data: bytes) -> Any:
    return pickle.loads(zlib.decompress(data))
