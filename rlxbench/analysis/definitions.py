"""What two commits' own benchmark files define, for a comparison that has only stored figures.

The gate learns that by running the files. Here they are only read, to tell why one side lacks a figure.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rlxbench.core.text import decode
from rlxbench.project.commit_conf import benchmarks_of
from rlxbench.project.git import Repository
from rlxbench.store.series_id import SeriesId

_WORD = re.compile(r"[^\W\d]\w*")
_Node = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Fate(Enum):
    """What HEAD has done to one of BASE's benchmarks."""

    KEPT = auto()
    RENAMED = auto()
    DELETED = auto()
    DELETED_WITH_ITS_CODE = auto()


class _Definition(NamedTuple):
    """A class, a function or a method. In a file that is not Python, each word stands for one."""

    body: str  # what a rename leaves as it is
    words: frozenset[str]  # those that it uses, and those of the file's other definitions that it reaches


_Definitions = Mapping[tuple[str, ...], _Definition]
"""Those of one file, by their names. A method's name starts with its class's."""


class BenchmarkFiles:
    """The benchmarks of BASE and of HEAD."""

    def __init__(self, repository: Repository, base: str, head: str, folder: str) -> None:
        """The `folder` holds BASE's benchmarks. Its path is from the top of the repository."""
        self._repository = repository
        self._base = base
        self._head = head
        self._folder = PurePosixPath(folder)
        self._read = cache(self._read_definitions)

    def is_defined_at_base(self, series_id: SeriesId) -> bool:
        return any(self._definitions_of(series_id))

    def fate_of(self, series_id: SeriesId) -> Fate:
        gone = [
            each for path, name, each in self._definitions_of(series_id) if name not in self._read(self._head, path)
        ]
        if not gone:
            return Fate.KEPT
        if any(definition.body in self._added_bodies for definition in gone):
            return Fate.RENAMED
        has_lost_code = any(definition.words & self._deleted_code for definition in gone)
        return Fate.DELETED_WITH_ITS_CODE if has_lost_code else Fate.DELETED

    def _definitions_of(self, series_id: SeriesId) -> Iterator[tuple[str, tuple[str, ...], _Definition]]:
        """Yield what BASE defines under the series' name. What a command reports may be named in any file."""
        parts = series_id.benchmark.split(".")
        reported = set(_WORD.findall(series_id.arguments)) if series_id.is_reported else set()
        is_a_plain_method = not series_id.cell and not reported
        for path in self._files_at_base:
            module = list(PurePosixPath(path).relative_to(self._folder).with_suffix("").parts)
            module = module[:-1] if module[-1] == "__init__" else module
            name = tuple(parts[len(module) :]) if parts[: len(module)] == module and path.endswith(".py") else ()
            may_be_reported = reported and path in self._changed
            definitions = self._read(self._base, path) if name or may_be_reported else {}
            # A class that has only inherited the method, or that stands for a pattern or a command, lacks it.
            if name in definitions:
                yield path, name, definitions[name]
            elif name[:1] in definitions and not (is_a_plain_method and name in self._read(self._head, path)):
                yield path, name[:1], definitions[name[:1]]
            for other, definition in definitions.items() if may_be_reported else ():
                if reported.issuperset(other):
                    yield path, other, definition

    @cached_property
    def _changed(self) -> set[str]:
        return set(self._repository.changed_files(self._base, self._head))

    @cached_property
    def _files_at_base(self) -> list[str]:
        return [path for path in self._repository.files_at(self._base) if self._is_a_benchmark(path)]

    @cached_property
    def _added_bodies(self) -> set[str]:
        return {
            definition.body
            for path in self._changed
            if path.endswith(".py") and (self._is_a_benchmark(path) or not self._read(self._base, path))
            for name, definition in self._read(self._head, path).items()
            if name not in self._read(self._base, path)
        }

    @cached_property
    def _deleted_code(self) -> set[str]:
        """The names of the files and the definitions, outside the benchmarks, that only BASE has."""
        paths = [path for path in self._changed if not self._is_a_benchmark(path)]

        def names_at(commit: str) -> set[str]:
            present = set(self._repository.files_at(commit))
            files = [PurePosixPath(path) for path in paths if path in present]
            names = {file.parent.name if file.stem == "__init__" else file.stem for file in files}
            return names | {name[-1] for file in files for name in self._read(commit, str(file))}

        return names_at(self._base) - names_at(self._head)

    def _is_a_benchmark(self, path: str) -> bool:
        return PurePosixPath(path).is_relative_to(self._folder)

    def _read_definitions(self, commit: str, path: str) -> _Definitions:
        text = decode(self._repository.file_at(commit, path) or b"", errors="replace")
        if not path.endswith(".py"):
            words = frozenset(_WORD.findall(text)) if "\0" not in text else frozenset()
            return {(word,): _Definition(word, words) for word in words}
        try:
            return _python_definitions(ast.parse(text))
        except (SyntaxError, ValueError):
            return {}


def benchmark_files(repository: Repository, base: str, head: str, project: Path) -> BenchmarkFiles | None:
    """Return the files of the project in that folder, or None if BASE does not have them."""
    folder = benchmarks_of(repository, base, project)
    return BenchmarkFiles(repository, base, head, folder) if folder else None


def _python_definitions(module: ast.Module) -> _Definitions:
    nodes: dict[tuple[str, ...], _Node] = {}
    for node in module.body:
        if isinstance(node, _Node):
            nodes[node.name,] = node
        if isinstance(node, ast.ClassDef):
            nodes |= {(node.name, each.name): each for each in node.body if isinstance(each, _Node)}
    own_words = {name: set(_WORD.findall(ast.unparse(node))) for name, node in nodes.items()}

    def reached_from(name: tuple[str, ...]) -> frozenset[str]:
        words = own_words[name] | {"setup", "setup_cache"}
        while True:
            reached = (each for each in nodes if each[-1] in words and each[:-1] in ((), name[:-1]))
            further = {word for each in reached for word in own_words[each]}
            if further <= words:
                return frozenset(words)
            words |= further

    return {name: _Definition(ast.dump(ast.Module(node.body, [])), reached_from(name)) for name, node in nodes.items()}
