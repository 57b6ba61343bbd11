"""Keeping each commit's arrays in the user's cache folder, so that a long history is parsed only once.

An entry counts only while its key is the same, and the key covers the code that wrote it. It therefore needs no format
version, and deleting the folder loses nothing.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import shutil
import sys
import time
import zlib
from pathlib import Path

import numpy as np

from rlxbench.core.files import WORKING_TREE, digest_of, write_atomically
from rlxbench.project.user_cache import cache_folder
from rlxbench.store.history.run_arrays import CommitArrays, read_arrays
from rlxbench.store.results_folder import ResultsFolder, StoredCommit
from rlxbench.store.rig_folder import RigFolder

_SECONDS_KEPT = 30 * 86400  # Chosen by hand: the entries of a rig's folder go when it has not been read for this long.
_PACKAGES = ("core", "stats", "store")  # those whose code decides what an entry holds


class RunCache:
    """The entries of one rig's folder. If they cannot be written, every read parses the files."""

    def __init__(self, results: ResultsFolder, folder: RigFolder) -> None:
        self._results = results
        self._path = cache_folder() / "runs" / hashlib.sha256(os.fsencode(folder.path.resolve())).hexdigest()[:16]
        shared = (_code_version(), sorted(results.index.ours), folder.machine(), folder.anchors().bridged_scales())
        self._shared_key = hashlib.sha256(ascii(shared).encode()).digest()
        with contextlib.suppress(OSError):
            self._keep_and_prune()

    def arrays_of(self, commit: StoredCommit) -> CommitArrays:
        key = self._key(commit)
        path = self._path / f"{commit.short_hash}.pickle.z"
        with contextlib.suppress(OSError, zlib.error):
            entry = path.read_bytes()
            if entry.startswith(key):
                return pickle.loads(zlib.decompress(entry.removeprefix(key)))
        arrays = read_arrays(self._results, commit)
        if not arrays.problems:  # A file that could not be read may be readable next time.
            with contextlib.suppress(OSError):
                write_atomically(path, key + zlib.compress(pickle.dumps(arrays), level=1))
        return arrays

    def _key(self, commit: StoredCommit) -> bytes:
        files = [(str(path), _signature(path)) for path in commit.folder.paths_of(commit.files)]
        return hashlib.sha256(self._shared_key + ascii((files, commit.carry)).encode()).digest()

    def _keep_and_prune(self) -> None:
        if self._path.is_dir():
            self._path.touch()
            return
        self._path.mkdir(parents=True)
        for other in self._path.parent.iterdir():
            if other.stat().st_mtime < time.time() - _SECONDS_KEPT:
                shutil.rmtree(other)


def _signature(path: Path) -> tuple[int, ...] | None:
    """Return numbers that change whenever the file does, even if its modification time is set back."""
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@functools.cache
def _code_version() -> tuple[str, ...]:
    sources = sorted(path for name in _PACKAGES for path in (WORKING_TREE / "rlxbench" / name).rglob("*.py"))
    return digest_of(sources), np.__version__, sys.version
