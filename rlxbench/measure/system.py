"""What measuring needs of the operating system: file locks, process groups, suspending, affinity and sockets.

Everything here works on Linux and macOS, and needs only the standard library.
"""

import contextlib
import ctypes
import fcntl
import os
import pwd
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType

# `read` returns when the pipe closes, which the kernel sees to however its owner dies.
_REAPER_SCRIPT = 'read -r _; [ -z "$1" ] || kill -s KILL -- "$1"; [ -z "$2" ] || rm -rf -- "$2"'
# A socket's path must fit in 104 bytes on macOS, and asv's and ours add up to 31 to that of the temporary folder.
_LONGEST_TEMPORARY_FOLDER = 60
_PR_SET_CHILD_SUBREAPER = 36  # from linux/prctl.h, as is the next
_PR_GET_CHILD_SUBREAPER = 37


class Reaper:
    """A shell that outlives this process just long enough to kill another process or group and to remove a folder.

    A worker cannot watch for its owner's death itself: it may be suspended, or hung inside a driver.
    """

    NAME = "rlxbench-reaper"  # one of the words of its command

    def __init__(
        self,
        *,
        group: int | None = None,
        process: int | None = None,
        folder: Path | None = None,
        under: Sequence[str] = (),
    ) -> None:
        """`under` is a command that runs the shell, and so lasts as long as it does."""
        target = -group if group else process
        self._shell = subprocess.Popen(
            [*under, "/bin/sh", "-c", _REAPER_SCRIPT, self.NAME, str(target or ""), str(folder or "")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def reap(self) -> None:
        """Kill and remove now."""
        self._shell.communicate(b"\n")

    def dismiss(self) -> None:
        """End the shell without killing or removing anything."""
        self._shell.kill()
        self._shell.communicate()


@contextlib.contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    """Yield a temporary folder that only this user may enter, and that goes however this process ends."""
    folder = Path(tempfile.mkdtemp(prefix="rlxbench-", dir=parent))
    reaper = Reaper(folder=folder)
    try:
        yield folder
    finally:
        reaper.reap()


def can_fork() -> bool:
    """Return whether workers can be forked. macOS's libraries do not survive that, and only Linux can adopt them."""
    return sys.platform == "linux" and _is_subreaper() is not None


@contextlib.contextmanager
def adopting_orphans() -> Iterator[None]:
    """Become the parent of any descendant whose own parent ends within the block."""
    prctl = ctypes.CDLL(None).prctl
    before = _is_subreaper()
    prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(bool(before)))


def _is_subreaper() -> bool | None:
    """Return whether this process adopts orphans, or None in a sandbox that cannot tell."""
    answer = ctypes.c_int()
    return None if ctypes.CDLL(None).prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(answer)) else bool(answer.value)


def suspend_group(group: int) -> None:
    _signal_group(group, signal.SIGSTOP)


def resume_group(group: int) -> None:
    _signal_group(group, signal.SIGCONT)


def interrupt_group(group: int) -> None:
    _signal_group(group, signal.SIGINT)


def ask_for_stacks(group: int) -> None:
    """Have a worker print its stacks. A process that has not registered this signal ignores it."""
    _signal_group(group, signal.SIGURG)


def kill_group(group: int) -> None:
    _signal_group(group, signal.SIGKILL)


def _signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a zombie.
        os.killpg(group, number)


def set_cores(process: int, cores: set[int] | None) -> None:
    """Keep the threads that queue a GPU's work on those cores, or with None on this process's. macOS has no way to.

    They are the main thread, and any that makes torch's backward pass while the main thread waits.
    """
    if hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(OSError):  # It has died, which its owner will find out.
            threads = Path(f"/proc/{process}/task").iterdir()
            backward = (int(each.name) for each in threads if _name_of(each).startswith(b"pt_autograd"))
            for thread in (process, *backward):
                os.sched_setaffinity(thread, cores or os.sched_getaffinity(0))


def _name_of(thread: Path) -> bytes:
    try:
        return (thread / "comm").read_bytes()
    except OSError:  # It has just ended.
        return b""


@contextlib.contextmanager
def postponing_suspension(notify: Callable[[], None]) -> Iterator[None]:
    """Make Ctrl-Z take effect only when the block ends, and call `notify` when it is pressed.

    Only the main thread can handle signals, so in any other this does nothing.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTSTP) != signal.SIG_DFL:
        yield
        return
    is_pending = False

    def postpone(number: int, frame: FrameType | None) -> None:
        nonlocal is_pending
        if not is_pending:
            is_pending = True
            notify()

    signal.signal(signal.SIGTSTP, postpone)
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        if is_pending:
            signal.raise_signal(signal.SIGTSTP)


def open_shared_file(path: Path) -> int:
    """Open a plain file that any user may have made, and that any user can open next. Raises `OSError`."""
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        descriptor = os.open(path, flags | os.O_RDWR | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o666)
    except FileExistsError:
        # Linux refuses O_CREAT on another user's file in /tmp. Read access is enough to lock.
        descriptor = os.open(path, flags | (os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY))
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
        os.close(descriptor)
        raise OSError(f"{path} is not a plain file")
    return descriptor


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    """Lock an open file without waiting, and return whether that worked."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"user {os.getuid()}"


def socket_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair()


def folder_for_sockets() -> str:
    """Return the temporary folder, or /tmp if the path of a socket within that would be too long."""
    usual = tempfile.gettempdir()
    return usual if len(os.fsencode(usual)) < _LONGEST_TEMPORARY_FOLDER else "/tmp"


@contextlib.contextmanager
def private_listener() -> Iterator[socket.socket]:
    """Listen on a socket in a folder that only this user may enter."""
    with scratch_folder(folder_for_sockets()) as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "socket"))
        listener.listen()
        yield listener


def connect(address: str) -> socket.socket:
    """Connect to a private listener. Raises `OSError`."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection
