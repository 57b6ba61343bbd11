"""Merging the files of another copy of the results into this one, so that neither side's figures are lost."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from rlxbench.core.files import locked_folder, set_aside, write_atomically
from rlxbench.store.asv_files.from_log import with_log
from rlxbench.store.asv_files.index import INDEX_FILE, Benchmark, Index, is_ours
from rlxbench.store.asv_files.json_files import Damaged, parse_object
from rlxbench.store.asv_files.merge import compacted, hold_the_same, merge_files
from rlxbench.store.asv_files.names import parse_name
from rlxbench.store.asv_files.result_file import decode, encode, read_result_file
from rlxbench.store.log.journal import append_lines, parse_lines
from rlxbench.store.rig_folder import MACHINE_FILE, RigFolder

_NAME = r"[^./\x00-\x1f][^/\x00-\x1f]*"
_SHARED = re.compile(rf"benchmarks\.json|{_NAME}/({_NAME}\.jsonl?|log/{_NAME}\.jsonl)")
_NEVER = (0.0, 0.0)


def is_shared(name: str) -> bool:
    """Return whether rigs exchange the file at this path within a results folder. No such path leads outside it."""
    return _SHARED.fullmatch(name) is not None


def in_merging_order(name: str) -> tuple[bool, bool, str]:
    """Return a key that sorts logs first and the index last, as each kind of file settles disputes in the next."""
    return name == INDEX_FILE, not name.endswith(".jsonl"), name


class Exchange:
    """One exchange of files with another copy. The caller holds the folder's lock. Methods raise `OSError`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problems: dict[str, None] = {}  # an ordered set
        self.changed: set[str] = set()
        self._rig_folder = cache(RigFolder)  # Each then reads its anchors once.

    def names(self) -> Iterator[str]:
        """Yield the paths of this side's shared files."""
        for path in self.path.rglob("*.json*"):
            name = path.relative_to(self.path).as_posix()
            if is_shared(name) and path.is_file():
                yield name

    def merge_all(self, files: Mapping[str, bytes]) -> None:
        """Take in those of their files that rigs share. Unlike the other methods, this takes the folder's lock."""
        if shared := sorted(filter(is_shared, files), key=in_merging_order):
            with locked_folder(self.path):
                for name in shared:
                    self.merge(name, files[name])

    def merge(self, name: str, theirs: bytes | None) -> bytes | None:
        """Take in their copy of a file, and return what both sides hold together: `theirs` if we add nothing."""
        path = self.path / name
        with contextlib.nullcontext() if name == INDEX_FILE else locked_folder(path.parent):
            ours = path.read_bytes() if path.is_file() else None
            if name.endswith(".jsonl"):
                return self._merge_lines(name, ours or b"", theirs)
            return self._merge_json(name, ours, theirs)

    def _merge_lines(self, name: str, ours: bytes, theirs: bytes | None) -> bytes | None:
        our_lines = parse_lines(ours)
        their_lines = parse_lines(theirs or b"")
        if new := [line for line in their_lines if line not in our_lines]:
            append_lines(self.path / name, new)
            self.changed.add(name)
        if our_lines.keys() <= their_lines.keys():
            return theirs
        return b"".join(line + b"\n" for line in {**their_lines, **our_lines})

    def _merge_json(self, name: str, ours: bytes | None, theirs: bytes | None) -> bytes | None:
        path = self.path / name
        our_data = self._parse(str(path), ours)
        their_data = self._parse(f"Their {name}", theirs)
        if theirs is None or their_data is None:
            return theirs if our_data is None else ours
        if ours is None or our_data is None:
            if ours is not None:
                set_aside(path)
            self._write(name, theirs)
            return theirs
        if ours == theirs or path.name == MACHINE_FILE:
            return theirs
        try:
            merge = self._merge_indexes if name == INDEX_FILE else self._merge_results
            both, is_as_ours, is_as_theirs = merge(path, our_data, their_data)
        except (Damaged, KeyError, TypeError, ValueError, AttributeError):
            self.problems[f"{path} differs from their copy, and the two cannot be merged. Both are kept."] = None
            return theirs
        if is_as_theirs:
            both = theirs
        elif is_as_ours:
            both = ours
        if not is_as_ours:
            self._write(name, both)
        return both

    def _merge_results(self, path: Path, our_data: Any, their_data: Any) -> tuple[bytes, bool, bool]:
        """Return the merged file, whether it holds just what ours does, and whether it holds just what theirs does."""
        ours = decode(our_data, path)
        theirs = decode(their_data, path)
        log = self._rig_folder(path.parent).rescaled_measurements(theirs.commit)
        both = compacted(with_log(merge_files(ours, theirs), log, Index()))
        is_as_ours = hold_the_same(both, ours)
        is_as_theirs = hold_the_same(both, theirs)
        if not (is_as_ours or is_as_theirs or (ours.is_writable and theirs.is_writable)):
            raise Damaged("it is in asv's older format")
        return encode(both), is_as_ours, is_as_theirs

    def _merge_indexes(self, path: Path, our_data: Any, their_data: Any) -> tuple[bytes, bool, bool]:
        """Return the merged index, whether it equals ours, and whether it equals theirs."""
        ours = Index(our_data).benchmarks
        theirs = Index(their_data).benchmarks
        both = ours | theirs
        for name in ours.keys() & theirs.keys():
            both[name] = self._merge_benchmarks(name, ours[name], theirs[name])
        for name in self._former_names(both):
            del both[name]
        return Index(both).encode(), both == ours, both == theirs

    def _merge_benchmarks(self, name: str, ours: Benchmark, theirs: Benchmark) -> Benchmark:
        """Return one entry for the index. A rig with an older checkout must hide neither versions nor cells."""
        if ours.get("version") != theirs.get("version"):
            if is_ours(ours) and is_ours(theirs):
                return max(theirs, ours, key=lambda entry: int(entry["version"]))
            return max(theirs, ours, key=lambda entry: self._last_use(name, entry))
        if ours.get("param_names") != theirs.get("param_names") or not theirs.get("params"):
            return theirs
        axes = zip(theirs["params"], ours["params"], strict=True)
        return {**theirs, "params": [list(dict.fromkeys(first + second)) for first, second in axes]}

    def _former_names(self, benchmarks: dict[str, Benchmark]) -> list[str]:
        """Return our benchmarks whose pattern has since been measured under another suite's name."""
        suites: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for name, entry in benchmarks.items():
            parts = parse_name(name)
            if parts and is_ours(entry):
                suites[parts.pattern][parts.suite].append(name)
        former = []
        for by_suite in suites.values():
            if len(by_suite) > 1:
                groups = sorted(by_suite.values())
                groups.sort(key=lambda names: max(self._last_use(name, benchmarks[name]) for name in names))
                former += [name for names in groups[:-1] for name in names]
        return former

    def _last_use(self, name: str, entry: Benchmark) -> tuple[float, float]:
        return self._last_uses.get((name, entry.get("version")), _NEVER)

    @cached_property
    def _last_uses(self) -> dict[tuple[str, str | None], tuple[float, float]]:
        """For each benchmark and version: the date of the newest commit that it measured, and when it did so."""
        uses: dict[tuple[str, str | None], tuple[float, float]] = {}
        for path in self.path.glob("*/*-*.json"):
            with contextlib.suppress(Damaged):
                file = read_result_file(path)
                for name, row in file.rows.items():
                    uses[name, row.version] = max(uses.get((name, row.version), _NEVER), (file.date, row.started))
        return uses

    def _parse(self, description: str, data: bytes | None) -> dict[str, Any] | None:
        try:
            return None if data is None else parse_object(data)
        except Damaged as damaged:
            self.problems[f"{description} was passed over: {damaged}"] = None
            return None

    def _write(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content)
        self.changed.add(name)
