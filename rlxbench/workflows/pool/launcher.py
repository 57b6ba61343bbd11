"""What runs inside Dask on a host: it unpacks the parcel, and starts the agent as a process of its own.

It is sent as text, so neither the scheduler nor a host needs rlxbench installed. It may use only Dask and the standard
library. A fresh process keeps the measuring away from Dask's threads, and lets Ctrl-C end it.
"""

import compileall
import contextlib
import fcntl
import io
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask.config
from distributed import Reschedule, get_worker

_POLL_SECONDS = 0.2  # Chosen by hand: a cancelled task ends promptly, and the polling costs no measurable CPU.
_NANNYS_HASH_SEED = "6640"  # Dask's nanny sets this, though its configuration does not list it.
_OUTPUT_TAIL_BYTES = 2000
# PYTHONPATH has the caller's rlxbench first.
_AGENT = ("-P", "-c", "from rlxbench.workflows.pool.agent import main; main()")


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
            folder = owners_folder / call
            if not (folder / "parcel").exists():
                if parcel is None:
                    return host | {"trouble": "it has been restarted", "blame": "RESTART"}
                _empty(owners_folder)  # An earlier call may have been killed.
                _unpack(parcel, folder / "parcel")
            return host | _run_agent(folder, request, name, worker)
    except OSError as error:
        return host | {"trouble": str(error)}


def remove(owner: str) -> None:
    """Remove all that the host keeps for that caller, once any agent has ended."""
    with contextlib.suppress(OSError), _locked_folder_of(owner) as folder:
        _empty(folder)


@contextlib.contextmanager
def _locked_folder_of(owner: str) -> Iterator[Path]:
    """Yield where the host keeps a caller's files. Dask may run two tasks at once on a worker with several threads."""
    folder = Path(get_worker().local_directory, owner).absolute()
    folder.mkdir(exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


def _empty(folder: Path) -> None:
    for path in folder.iterdir():
        shutil.rmtree(path, ignore_errors=True)


def _unpack(parcel: bytes, target: Path) -> None:
    draft = target.with_name("unpacking")
    with tarfile.open(fileobj=io.BytesIO(parcel)) as archive:
        # The caller's symbolic links stay as they are. It is trusted, as this very code has come from it.
        archive.extraction_filter = lambda member, _: member
        archive.extractall(draft, numeric_owner=True)
    draft.rename(target)
    if sys.dont_write_bytecode:  # as in many containers. Every process of every commit would compile rlxbench again.
        compileall.compile_dir(target / "harness", quiet=2)


def _run_agent(folder: Path, request: bytes, name: str, worker: Any) -> dict[str, Any]:
    (folder / "request").write_bytes(request)
    answer = folder / "answer"
    answer.unlink(missing_ok=True)
    variables = _variables_without_dasks(worker)
    paths = (str(folder / "parcel" / "harness"), variables.get("PYTHONPATH"))
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    began_at = time.monotonic()
    with tempfile.TemporaryFile() as output:
        # The agent ends itself and its children when its standard input closes, as it does however this worker dies.
        with subprocess.Popen(
            [sys.executable, *_AGENT, str(folder), name],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=variables,
            start_new_session=True,
        ) as agent:
            while agent.returncode is None:
                if not _is_still_wanted(worker):
                    raise Reschedule
                with contextlib.suppress(subprocess.TimeoutExpired):
                    agent.wait(_POLL_SECONDS)
        output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES))
        ended = {"seconds": time.monotonic() - began_at, "output": output.read().decode(errors="replace")}
    if agent.returncode:
        return ended | {"trouble": f"rlxbench ended there with status {agent.returncode}", "blame": "HOST_OR_JOB"}
    return ended | {"answer": answer.read_bytes()}


def _is_still_wanted(worker: Any) -> bool:
    """Return whether the running task has not been cancelled, and its worker is not closing. Dask stops no thread."""
    task = worker.state.tasks.get(worker.get_current_task())
    return task is not None and task.state != "cancelled" and not worker.status.name.startswith("clos")


def _variables_without_dasks(worker: Any) -> dict[str, str]:
    """Return the environment without what Dask's nanny has added, which would hold every cell to one thread."""
    added = {"PYTHONHASHSEED": _NANNYS_HASH_SEED, **dask.config.get("distributed.nanny.pre-spawn-environ")}
    return {
        name: value
        for name, value in os.environ.items()
        if not (worker.nanny and name in added and value == str(added[name]))
    }
