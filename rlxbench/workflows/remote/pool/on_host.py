"""What runs inside Dask on a host: it gives the launcher a folder that lasts for one call of `track`.

It is sent as text with the launcher, so neither the scheduler nor a host needs rlxbench installed. It may use only
Dask and the standard library.
"""

import contextlib
import gzip
import io
import os
import shutil
import socket
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

import dask.config
from distributed import Reschedule, get_worker

from rlxbench.workflows.remote.launcher import AgentDied, HostError, HostFolder, locked

_NANNYS_HASH_SEED = "6640"  # Dask's nanny sets this, though its configuration does not list it.
_OUTPUT_LINES = 5  # Chosen by hand: enough for the end of a traceback.


def run(owner: str, call: str, request: bytes, parcel: bytes | None, python: str) -> dict[str, Any]:
    """Have the agent serve a request. Return who this host is, and the `answer` or else the `trouble`."""
    worker = get_worker()
    # A worker that was given no name has its address for one, whose port is then all that sets it apart.
    own_name = worker.address.rpartition(":")[2] if worker.name == worker.address else worker.name
    name = f"{socket.gethostname()}/{own_name}"
    host = {"address": worker.address, "folder": worker.local_directory, "nanny": worker.nanny, "name": name}
    own_python = f"{sys.version_info.major}.{sys.version_info.minor}"
    if own_python != python:
        return host | {"trouble": f"it has Python {own_python}, and results are stored under the caller's, {python}"}
    try:
        with _locked_folder_of(owner) as owners_folder:
            copy = HostFolder(owners_folder / call / "parcel")
            if parcel is not None:
                _empty(owners_folder)  # An earlier call may have been killed.
                copy.claim()
                copy.unpack(cast(IO[bytes], gzip.GzipFile(fileobj=io.BytesIO(parcel))))
            elif not copy.path.exists():
                return host | {"trouble": "it has been restarted", "fault": "RESTART"}
            return host | _run_agent(copy, request, name, worker)
    except (HostError, OSError) as error:
        return host | {"trouble": str(error)}


def remove(owner: str) -> None:
    """Remove all that the host keeps for that caller, once any agent has ended."""
    with contextlib.suppress(OSError), _locked_folder_of(owner) as folder:
        _empty(folder)


@contextlib.contextmanager
def _locked_folder_of(owner: str) -> Iterator[Path]:
    """Yield where the host keeps a caller's files. Dask may run two tasks at once on a worker with several threads."""
    folder = Path(get_worker().local_directory, owner)
    folder.mkdir(exist_ok=True)
    with locked(folder):
        yield folder


def _empty(folder: Path) -> None:
    for path in folder.iterdir():
        shutil.rmtree(path, ignore_errors=True)


def _run_agent(copy: HostFolder, request: bytes, name: str, worker: Any) -> dict[str, Any]:
    began_at = time.monotonic()
    with tempfile.TemporaryFile() as output:
        try:
            outcome: dict[str, Any] = {
                "answer": copy.run_agent(
                    request,
                    python=sys.executable,
                    host=name,
                    variables=_variables_without_dasks(worker),
                    output=output,
                    raise_if_abandoned=lambda: _raise_if_abandoned(worker),
                )
            }
        except AgentDied as error:
            outcome = {"trouble": str(error), "fault": "HOST_OR_REQUEST"}
        output.seek(0)
        lines = [line.decode(errors="replace").rstrip() for line in deque(filter(bytes.strip, output), _OUTPUT_LINES)]
    return outcome | {"seconds": time.monotonic() - began_at, "last_output": lines}


def _raise_if_abandoned(worker: Any) -> None:
    """End the running task if it has been cancelled, or its worker is closing. Dask itself stops no thread."""
    task = worker.state.tasks.get(worker.get_current_task())
    if task is None or task.state == "cancelled" or worker.status.name.startswith("clos"):
        raise Reschedule


def _variables_without_dasks(worker: Any) -> dict[str, str]:
    """Return the environment without what Dask's nanny has added, which would hold every cell to one thread."""
    added = {"PYTHONHASHSEED": _NANNYS_HASH_SEED, **dask.config.get("distributed.nanny.pre-spawn-environ")}
    return {
        name: value
        for name, value in os.environ.items()
        if not (worker.nanny and name in added and value == str(added[name]))
    }
