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

from rlxbench.project.git.repository import Repository
from rlxbench.project.settings.commit_conf import benchmarks_of
from rlxbench.project.text import decode
from rlxbench.store.series_id import SeriesId

_WORD = re.compile(r"[^\W\d]\w*")
_HOOKS = {"setup", "setup_cache"}  # asv calls them for a benchmark.
_CODE = (".py", ".pyx", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".rs", ".go", ".sh", ".jl", ".js", ".onnx")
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
        definitions = self._definitions_of(series_id)
        gone = [(path, each) for path, name, each in definitions if name not in self._read(self._head, path)]
        if any(definition.body in self._added_bodies for path, definition in gone if self._is_a_benchmark(path)):
            return Fate.RENAMED
        if any(self._has_lost_code(path, definition) for path, definition in gone):
            return Fate.DELETED_WITH_ITS_CODE
        return Fate.DELETED if any(self._is_a_benchmark(path) for path, _ in gone) else Fate.KEPT

    def _definitions_of(self, series_id: SeriesId) -> Iterator[tuple[str, tuple[str, ...], _Definition]]:
        """Yield what BASE defines under the series' name. What a command reports may be named in any file."""
        parts = series_id.benchmark.split(".")
        is_a_plain_method = not (series_id.cell or series_id.is_reported)
        for path, module in self._modules_at_base.items():
            name = tuple(parts[len(module) :]) if parts[: len(module)] == module else ()
            definitions = self._read(self._base, path) if name else {}
            # A class that has only inherited the method, or that stands for a pattern or a command, lacks it.
            if name in definitions:
                yield path, name, definitions[name]
            elif name[:1] in definitions and not (is_a_plain_method and name in self._read(self._head, path)):
                yield path, name[:1], definitions[name[:1]]
        reported = set(_WORD.findall(series_id.arguments))
        for path in self._changed if series_id.is_reported else ():
            if self._is_a_benchmark(path) or path.endswith(_CODE):
                definitions = self._read(self._base, path)
                yield from ((path, name, each) for name, each in definitions.items() if reported.issuperset(name))

    def _has_lost_code(self, own_path: str, definition: _Definition) -> bool:
        """Return whether the definition names a file, a class or a function that HEAD has deleted elsewhere."""
        named = [(word, path) for word, path in self._deleted_code if word in definition.words and path != own_path]
        # Outside Python, any word stands for a definition, so it must be gone from all the code.
        return any(path.endswith(".py") or not self._is_in_heads_code(word) for word, path in named)

    def _is_in_heads_code(self, word: str) -> bool:
        files = [f":(top)*{suffix}" for suffix in _CODE]
        return self._repository.try_ask("grep", "-qwF", "-e", word, self._head, "--", *files) is not None

    @cached_property
    def _changed(self) -> set[str]:
        return set(self._repository.changed_files(self._base, self._head))

    @cached_property
    def _modules_at_base(self) -> dict[str, list[str]]:
        """The parts of each Python file's dotted name, by its path."""
        paths = [path for path in self._repository.files_at(self._base) if path.endswith(".py")]
        within = {path: PurePosixPath(path).relative_to(self._folder) for path in paths if self._is_a_benchmark(path)}
        return {
            path: [part for part in each.with_suffix("").parts if part != "__init__"] for path, each in within.items()
        }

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
    def _deleted_code(self) -> list[tuple[str, str]]:
        """The names of the files and the definitions outside the benchmarks that only BASE has, each with its path."""
        paths = [path for path in self._changed if path.endswith(_CODE) and not self._is_a_benchmark(path)]

        def names_at(commit: str) -> Iterator[tuple[str, str]]:
            for file in map(PurePosixPath, set(paths).intersection(self._repository.files_at(commit))):
                yield file.parent.name if file.stem == "__init__" else file.stem, str(file)
                yield from ((name[-1], str(file)) for name in self._read(commit, str(file)))

        at_head = {name for name, _ in names_at(self._head)}
        return [(name, path) for name, path in names_at(self._base) if name not in at_head]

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
        words = own_words[name] | _HOOKS
        while True:
            reached = (each for each in nodes if each[-1] in words and each[:-1] in ((), name[:-1]))
            further = {word for each in reached for word in own_words[each]}
            if further <= words:
                return frozenset(words - _HOOKS)
            words |= further

    return {name: _Definition(ast.dump(ast.Module(node.body, [])), reached_from(name)) for name, node in nodes.items()}
