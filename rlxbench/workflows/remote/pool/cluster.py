"""The connection to a Dask scheduler. No other module of the caller's imports Dask."""

import asyncio
import contextlib
import gzip
import hashlib
import io
import logging
import os
import pickle
import socket
import threading
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias, cast

import dask.config
import distributed
from distributed import Client, KilledWorker

from rlxbench.core.errors import UsageError
from rlxbench.project.build.environment import OWN_PYTHON
from rlxbench.workflows.remote.launcher import program_text
from rlxbench.workflows.remote.messages import Answer, Fault, Files, Request
from rlxbench.workflows.remote.parcel import Holdings, Parcel
from rlxbench.workflows.remote.pool.tasks import Returned

# A function that was pickled would need rlxbench, or the caller's own version of Python, on the scheduler too.
_CALL_FROM_SOURCE = "exec(source, scope := {}) or scope[function](*arguments)"
_ON_HOST = Path(__file__).with_name("on_host.py")
# These were chosen by hand.
_CONNECTING_SECONDS = 10
_POLL_SECONDS = 0.5  # between looks at who has joined or left. A finished task is noticed at once.
_TIDYING_SECONDS = 10

Future: TypeAlias = distributed.Future
"""A task that has been given to Dask."""


class Host(NamedTuple):
    """One life of a Dask worker. One that is restarted may keep its address, but gets a new folder."""

    address: str
    folder: str
    nanny: str | None  # the address of the process that restarts it


class Reply(NamedTuple):
    """A host's answer, with the host that Dask chose."""

    host: Host
    name: str
    answer: Answer
    seconds: float  # that the host took
    last_output: Sequence[str]  # the agent's last few lines

    @property
    def returned(self) -> Returned:
        """What the task returned, if the host did not hand it back."""
        return pickle.loads(self.answer.value)


class Cluster:
    """Runs requests as Dask tasks. Methods raise `UsageError` once the scheduler has gone."""

    def __init__(self, address: str, rig_folder: Path) -> None:
        self._address = address
        self._call = uuid.uuid4().hex[:8]
        # A later call finds a killed one's tasks by this, if it stores to the same folder.
        owner = hashlib.sha256(socket.gethostname().encode() + os.fsencode(rig_folder.resolve())).hexdigest()[:16]
        self._owner = f"rlxbench-{owner}"
        self._parcel: Future | None = None
        self._any_ended = threading.Event()
        self._sent: set[Future] = set()
        self._have_the_parcel: set[Host] = set()
        self._client = _connect(address)

    def close(self) -> None:
        """End every task of this call, and remove its files from the hosts."""
        with contextlib.suppress(UsageError, TimeoutError), self._connected():
            for task in list(self._sent):
                self.forget(task)
            remaining = self._have_the_parcel.intersection(self.hosts())
            distributed.wait([self._submit("remove", [host], self._owner) for host in remaining], _TIDYING_SECONDS)
        self._client.close()

    def hosts(self) -> dict[Host, str]:
        """Return the workers that are connected, with Dask's name for each."""
        with self._connected():
            workers = self._client.scheduler_info(n_workers=-1)["workers"]
        return {Host(at, info["local_directory"], info["nanny"]): str(info["name"]) for at, info in workers.items()}

    def upload(self, parcel: Parcel) -> None:
        """Give the parcel to the scheduler. As a task's result, it can be made again if its worker dies."""
        data = io.BytesIO()
        with gzip.open(data, "wb", compresslevel=1) as stream:
            parcel.write(cast(IO[bytes], stream), Holdings())
        with self._connected():
            self._parcel = self._client.submit(bytes, data.getvalue(), key=f"rlxbench-parcel-{self._call}")

    def send_with_parcel(self, request: Request, host: Host) -> Future:
        self._have_the_parcel.add(host)
        return self._send(request, [host], self._parcel)

    def send(self, request: Request, hosts: Collection[Host], *, outlives_us: bool) -> Future:
        """Have Dask run the request on any of those hosts, and on another of them if that one dies."""
        task = self._send(request, hosts, None)
        if outlives_us:
            with self._connected():
                self._client.publish_dataset(task, name=f"{self._owner}-{task.key}")
        return task

    def await_news(self) -> None:
        """Return if any task has ended since the last call, or else when one does, or after a moment."""
        self._any_ended.wait(_POLL_SECONDS)
        self._any_ended.clear()

    def reply_to(self, task: Future) -> Reply | None:
        """Return the reply to a task that has ended, or None if too many workers died while they ran it."""
        with self._connected():
            try:
                reply = task.result()
            except KilledWorker:
                return None
        if "answer" in reply:
            answer = Answer.decode(reply["answer"])
        else:
            answer = Answer(trouble=reply["trouble"], fault=Fault[reply.get("fault", "HOST")])
        host = Host(reply["address"], reply["folder"], reply["nanny"])
        return Reply(host, reply["name"], answer, reply.get("seconds", 0.0), reply.get("last_output", ()))

    def forget(self, task: Future) -> None:
        """Cancel the task if it has not ended, and have the scheduler drop it."""
        self._sent.discard(task)
        with self._connected():
            with contextlib.suppress(KeyError):
                self._client.unpublish_dataset(f"{self._owner}-{task.key}")
            self._client.cancel(task, force=True)

    def left_behind(self, notify: Callable[[str], None]) -> Iterator[Files]:
        """Yield the files of each task that outlived an earlier call. Dask keeps them until the next are asked for."""
        with self._connected():
            names = [name for name in self._client.list_datasets() if str(name).startswith(self._owner)]
            if names:
                notify("An earlier call was killed. Collecting the commits that it had begun, as they finish.")
            tasks = [self._client.get_dataset(name) for name in names]
            self._sent.update(tasks)  # so that Ctrl-C ends them
            for task in tasks:
                was_running = True
                while was_running and not task.done():
                    was_running = any(task.key in keys for keys in self._client.processing().values())
                    self.await_news()
                if task.status == "finished" and (answer := task.result().get("answer")):
                    with contextlib.suppress(UsageError):  # If another version wrote it, its commit is measured again.
                        yield Answer.decode(answer).files
                self.forget(task)

    def _send(self, request: Request, hosts: Collection[Host], parcel: Future | None) -> Future:
        task = self._submit("run", hosts, self._owner, self._call, request.encode(), parcel, OWN_PYTHON)
        self._sent.add(task)
        return task

    def _submit(self, function: str, hosts: Collection[Host], *arguments: Any) -> Future:
        scope = {"source": program_text(_ON_HOST), "function": function, "arguments": list(arguments)}
        key = f"rlxbench_{function}-{uuid.uuid4().hex}"  # Dask's dashboard groups tasks by the first part.
        with self._connected():
            task = self._client.submit(
                eval, _CALL_FROM_SOURCE, scope, key=key, workers=[each.address for each in hosts]
            )
        task.add_done_callback(lambda _: self._any_ended.set())
        return task

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        """Turn the loss of the scheduler into a `UsageError`."""
        lost = f"The Dask scheduler at {self._address} has gone. The finished commits are stored: run this again."
        if self._client.status != "running":
            raise UsageError(lost)
        try:
            yield
        except (distributed.comm.CommClosedError, distributed.client.CancelledError, ConnectionError):
            raise UsageError(lost) from None


def _connect(address: str) -> Client:
    """Return a client of the scheduler, or raise `UsageError`."""
    for name in ("distributed", "distributed.client", "tornado"):  # They would repeat our errors, with tracebacks.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"})  # The parcel is meant to be large.

    async def greet() -> None:
        """A client would wait for ever at a port that stays silent, as that of Dask's own dashboard does."""
        options = distributed.Security().get_connection_args("client")
        async with asyncio.timeout(_CONNECTING_SECONDS + 1):
            (await distributed.comm.connect(address, _CONNECTING_SECONDS, **options)).abort()

    try:
        asyncio.run(greet())
        return Client(address, timeout=_CONNECTING_SECONDS, name="rlxbench")
    except (TimeoutError, MemoryError):  # Dask takes another server's greeting for the length of a message.
        why = "another kind of server listens there"
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        why = str(error)
    raise UsageError(f"Cannot reach a Dask scheduler at {address}: {why}. Its address is like tcp://head:8786.")
