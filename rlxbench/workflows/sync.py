"""Sharing results through a git branch. Only git's plumbing is used, so the working tree and index are not touched."""

import hashlib
import io
import json
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rlxbench.core.errors import UsageError
from rlxbench.core.files import locked_folder
from rlxbench.project.git.command import GitError
from rlxbench.project.git.repository import IDENTITY, Repository
from rlxbench.store.exchange import Exchange, in_merging_order, is_shared

BRANCH = "rlxbench-results"
_MARKER = ".rlxbench-results"  # the file that shows a branch to be one of results, and holds its format's version
_VERSION = 1

# These were all chosen by hand.
_MOST_TRIES = 100  # when others keep pushing first
_MOST_REFUSALS = 3  # when a push fails though nobody else has pushed
_FIRST_BACKOFF_SECONDS = 0.1
_LONGEST_BACKOFF_SECONDS = 3.0
_FILES_PER_BATCH = 32  # that are in memory at once


class _TreeEntry(NamedTuple):
    """A line of `git ls-tree`, without the path."""

    mode: str
    kind: str
    hash: str

    @property
    def is_a_plain_file(self) -> bool:
        return self.mode.startswith("100")


@dataclass(frozen=True)
class Synced:
    """How many files went each way, and which could not be merged."""

    received: int
    sent: int
    problems: Sequence[str]


class Sync:
    """One exchange between a results folder and a remote's branch."""

    def __init__(self, repository: Repository, results: Path, remote: str, branch: str) -> None:
        if remote.startswith("-") or repository.try_ask("check-ref-format", f"refs/heads/{branch}") is None:
            raise UsageError(f"{remote!r} and {branch!r} cannot name a remote and a branch.")
        # git refuses to push a single branch to a remote that is set up as a mirror.
        is_a_mirror = repository.try_ask("config", f"remote.{remote}.mirror") is not None
        self._git = repository.using(IDENTITY, {f"remote.{remote}.mirror": "false"} if is_a_mirror else {})
        self._exchange = Exchange(results)
        self._remote = remote
        self._branch = branch

    def run(self, rig: str, *, push: bool) -> Synced:
        """Merge the branch into the folder. With `push`, also add to the branch whatever it lacks."""
        try:
            with locked_folder(self._exchange.path):
                sent = self._merge_and_push(rig, push=push)
        except OSError as error:
            raise UsageError(f"Cannot write in {self._exchange.path}: {error.strerror}. Nothing was lost.") from None
        return Synced(len(self._exchange.changed), sent, list(self._exchange.problems))

    def _merge_and_push(self, rig: str, *, push: bool) -> int:
        """Return how many files were sent. If another rig pushes first, merge its results too and try again."""
        tip = self._fetch()
        refusals = 0
        for attempt in range(_MOST_TRIES):
            entries = self._entries(tip)
            new = {name: self._store(data) for name, data in self._merge(entries) if push}
            if not new:
                return 0
            commit = self._commit(entries | new, tip, rig)
            try:
                self._git.ask("push", "--quiet", self._remote, f"{commit}:refs/heads/{self._branch}")
            except GitError as error:
                time.sleep(random.uniform(0, min(_FIRST_BACKOFF_SECONDS * 2**attempt, _LONGEST_BACKOFF_SECONDS)))
                new_tip = self._fetch()
                if new_tip == tip:
                    refusals += 1
                if refusals >= _MOST_REFUSALS:
                    raise UsageError(f"{error} The results are safe here. Run `rlxbench sync` again.") from None
                tip = new_tip
            else:
                return len(new)
        raise UsageError(f"Others kept pushing to {self._branch} first. Run `rlxbench sync` again.")

    def _fetch(self) -> str | None:
        """Fetch the branch to a reference of our own, and return its tip, or None if the remote lacks it."""
        source = f"refs/heads/{self._branch}"
        copy = f"refs/rlxbench/{self._branch}"
        try:
            if not self._git.ask("ls-remote", self._remote, source):
                return None
            options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-prune", "--refmap=")
            self._git.ask("fetch", *options, self._remote, f"+{source}:{copy}")
        except GitError as error:
            raise UsageError(f"Cannot reach {self._remote}; --remote names another. {error}") from None
        return self._git.resolve(copy)

    def _entries(self, tip: str | None) -> dict[str, _TreeEntry]:
        """Return the files of the branch by path, once it has proved to be a branch of results that we can read."""
        if tip is None:
            return {}
        try:
            version = json.loads(self._git.ask("cat-file", "blob", f"{tip}:{_MARKER}"))["version"]
        except (GitError, ValueError, KeyError, TypeError):
            message = f"{self._branch} holds something other than results. Name another with --branch."
            raise UsageError(message) from None
        if version != _VERSION:
            raise UsageError(f"{self._branch} was written by a newer rlxbench. Update this one.")
        listing = self._git.run("ls-tree", "-r", "-z", "--full-tree", tip).decode(errors="surrogateescape")
        entries = {}
        for line in filter(None, listing.split("\0")):
            fields, _, name = line.partition("\t")
            entries[name] = _TreeEntry(*fields.split())
        return entries

    def _merge(self, entries: Mapping[str, _TreeEntry]) -> Iterator[tuple[str, bytes]]:
        """Take in the files that differ, and yield those to which we add something."""
        theirs = {name: entry.hash for name, entry in entries.items() if entry.is_a_plain_file and is_shared(name)}
        ours = set(self._exchange.names())
        same = {name for name in ours & theirs.keys() if _has_blob_hash(self._exchange.path / name, theirs[name])}
        names = sorted((ours | theirs.keys()) - same, key=in_merging_order)
        for start in range(0, len(names), _FILES_PER_BATCH):
            batch = names[start : start + _FILES_PER_BATCH]
            contents = self._read({name: theirs[name] for name in batch if name in theirs})
            for name in batch:
                merged = self._exchange.merge(name, contents.get(name))
                if merged is not None and merged != contents.get(name):
                    yield name, merged

    def _read(self, hashes: Mapping[str, str]) -> dict[str, bytes]:
        """Return the contents of blobs by name. git prints each as a header that ends in its size, then its bytes."""
        output = io.BytesIO(self._git.run("cat-file", "--batch", stdin="\n".join(hashes.values()).encode()))
        contents = {}
        for name in hashes:
            size = int(output.readline().split()[-1])
            contents[name] = output.read(size)
            output.readline()
        return contents

    def _store(self, data: bytes) -> _TreeEntry:
        return _TreeEntry("100644", "blob", self._git.ask("hash-object", "-w", "--stdin", stdin=data))

    def _commit(self, entries: dict[str, _TreeEntry], parent: str | None, rig: str) -> str:
        if parent is None:
            entries = entries | {_MARKER: self._store(json.dumps({"version": _VERSION}).encode())}
        parents = ["-p", parent] if parent else []
        tree = self._tree(entries).hash
        return self._git.ask("commit-tree", *parents, "-m", f"Results from {rig}", tree)

    def _tree(self, entries: Mapping[str, _TreeEntry]) -> _TreeEntry:
        """Write the files as a tree, with a subtree for each folder."""
        children = {}
        folders: dict[str, dict[str, _TreeEntry]] = defaultdict(dict)
        for path, entry in entries.items():
            first, _, rest = path.partition("/")
            if rest:
                folders[first][rest] = entry
            else:
                children[first] = entry
        children = {name: self._tree(inside) for name, inside in folders.items()} | children
        listing = "".join(f"{' '.join(entry)}\t{name}\0" for name, entry in children.items())
        tree = self._git.ask("mktree", "-z", stdin=listing.encode(errors="surrogateescape"))
        return _TreeEntry("040000", "tree", tree)


def _has_blob_hash(path: Path, expected: str) -> bool:
    """Return whether git would give the file that hash, in a repository that uses either SHA-1 or SHA-256."""
    data = path.read_bytes()
    hash_function = hashlib.sha1 if len(expected) == 40 else hashlib.sha256
    return hash_function(b"blob %d\0" % len(data) + data).hexdigest() == expected
