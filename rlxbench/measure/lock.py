"""The machine's two locks: one for all GPU devices, and one for all CPU devices."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from rlxbench.measure import system

LOCKS = ("gpu", "cpu")
"""Whoever needs both takes them in this order, since a run on a TPU may hold the first and ask for the second."""

# Chosen by hand: a wait this short is not noticed beside a cell, and polling at this rate costs no measurable CPU.
_POLL_SECONDS = 0.02
_FIRST_REMINDER_SECONDS = 1.0
_REMINDER_SECONDS = 60.0
_LONGEST_NOTE = 500  # bytes


class LockError(Exception):
    """The lock could not be had. That fails a cell, and never skips it."""


def machine_lock(kind: str) -> "MachineLock":
    """Return this process's one handle on the "cpu" or the "gpu" lock."""
    # The temporary folder would not do, as it differs from user to user.
    folder = os.environ.get("RLXBENCH_LOCK_DIR", "").strip() or "/tmp"
    return _lock_at(Path(folder).absolute() / f"rlxbench-{kind}.lock", kind)


@contextlib.contextmanager
def holding(
    kinds: Sequence[str],
    purpose: str,
    wait: float,
    notify: Callable[[str], None],
    drain: Callable[[], None] = lambda: None,
) -> Iterator[None]:
    """Hold those locks, as `MachineLock.hold` holds one. Raises `LockError`."""
    with contextlib.ExitStack() as held:
        for kind in kinds:
            held.enter_context(machine_lock(kind).hold(purpose, wait=wait, notify=notify, drain=drain))
        yield


@cache
def _lock_at(path: Path, kind: str) -> "MachineLock":
    return MachineLock(path, kind)


class MachineLock:
    """A file lock that every process and user shares. The kernel frees it when its holder dies.

    Workers inherit the descriptor, so if their owner is killed the lock lasts until they too have gone.
    """

    def __init__(self, path: Path, kind: str) -> None:
        self._path = path
        self._name = f"the {kind.upper()} lock"
        self._thread_lock = threading.RLock()
        self._depth = 0
        self._drains: dict[Callable[[], None], None] = {}  # an ordered set
        self._descriptor: int | None = None

    def fileno(self) -> int:
        if self._descriptor is None:
            self._descriptor = system.open_shared_file(self._path)
        return self._descriptor

    @contextlib.contextmanager
    def hold(
        self, purpose: str, *, wait: float, notify: Callable[[str], None], drain: Callable[[], None]
    ) -> Iterator[None]:
        """Hold the lock, waiting for up to `wait` seconds. Raises `LockError`.

        A thread that holds it may take it again. Every `drain` that was given runs before the outermost release.
        Ctrl-Z waits for that release, since a suspended holder would block every other run on the machine.
        """
        self._acquire(purpose, wait, notify)
        with system.postponing_suspension(lambda: notify(f"Pausing as soon as {self._name} is free")):
            self._depth += 1
            self._drains[drain] = None
            try:
                yield
            finally:
                try:
                    if self._depth == 1:
                        self._release()
                finally:
                    self._depth -= 1
                    self._thread_lock.release()

    def _acquire(self, purpose: str, wait: float, notify: Callable[[str], None]) -> None:
        try:
            queue = system.open_shared_file(self._path.with_suffix(".queue"))
            try:
                self._wait_in_queue(queue, wait, notify)
            finally:
                os.close(queue)
        except OSError as error:
            raise LockError(f"cannot use {self._name}: {error}. RLXBENCH_LOCK_DIR moves it") from error
        if not self._depth:
            self._write_note(f"process {os.getpid()} of {system.user_name()} holds it for {purpose}")

    def _wait_in_queue(self, queue: int, wait: float, notify: Callable[[str], None]) -> None:
        start = time.monotonic()
        next_reminder = start + _FIRST_REMINDER_SECONDS
        # Waiters hold the queue file, and get a head start. A run that has just let go would otherwise always win.
        if not self._depth and not system.try_lock(queue):
            time.sleep(3 * _POLL_SECONDS)
        while not self._try_acquire():
            system.try_lock(queue, shared=True)
            now = time.monotonic()
            if now >= start + wait:
                raise LockError(f"gave up on {self._name} after {wait:g} s: {self._read_note()}")
            if now >= next_reminder:
                notify(f"Waiting for {self._name}: {self._read_note()}")
                next_reminder = now + _REMINDER_SECONDS
            time.sleep(_POLL_SECONDS)

    def _try_acquire(self) -> bool:
        if not self._thread_lock.acquire(blocking=False):
            return False
        is_held = False
        try:
            is_held = self._depth > 0 or self._try_file()
        finally:
            if not is_held:
                self._thread_lock.release()
        return is_held

    def _try_file(self) -> bool:
        while system.try_lock(self.fileno()):
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self.fileno()), self._path.stat()):
                    return True
            # Something has cleaned the folder, and others now lock a new file.
            system.unlock(self.fileno())
            os.close(self.fileno())
            self._descriptor = None
        return False

    def _release(self) -> None:
        drains = self._drains
        self._drains = {}
        try:
            for drain in drains:
                drain()
        finally:
            self._write_note("")
            system.unlock(self.fileno())

    def _write_note(self, holder: str) -> None:
        """Tell waiters who holds the lock. It is a courtesy, so a full disk must not stop the run."""
        with contextlib.suppress(OSError):
            os.ftruncate(self.fileno(), 0)
            os.pwrite(self.fileno(), holder.encode(errors="replace"), 0)

    def _read_note(self) -> str:
        text = os.pread(self.fileno(), _LONGEST_NOTE, 0).decode(errors="replace")
        return "".join(filter(str.isprintable, text)) or "another process holds it"
