"""Loading a project's suite files, and telling them from those of plain asv benchmarks without importing either.

A plain benchmark may need a built commit to be imported, so only asv and our workers import those.
"""

import ast
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rlxbench.core.catalog import Catalog
from rlxbench.core.errors import UsageError
from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.patterns.importing import SeparateImports, source_folders
from rlxbench.patterns.loading import with_files
from rlxbench.project.layout import is_importable

# The names that asv takes for benchmarks.
_BENCHMARK = re.compile(r"(time|timeraw|mem|peakmem|track)_|(Time|Timeraw|Mem|PeakMem|Track)[A-Z_]")
_IMPORT_OF_OURS = re.compile(rb"(\bfrom +|\bimport +([\w. ]+, *)*)rlxbench\b")
_IN_GENERATED_FOLDERS = ("pyvenv.cfg", "conda-meta", "asv-env-info.json", "benchmarks.json", "asv.js")
_OWN_FILE = "A file that imports rlxbench is loaded without any commit, so give its plain benchmarks another file."


def load_catalog(folder: Path) -> Catalog:
    """Return the built-in patterns, with the patterns, suites and commands in a project's folder of benchmarks."""
    catalog = replace(BUILT_IN, is_a_projects=True)
    for path in filter(_is_a_suite_file, python_files(folder)):
        try:
            catalog = with_files(catalog, [path])
        except UsageError as error:
            tree = parse(path)
            if isinstance(error.__cause__, ImportError) and tree and any(_benchmarks_in(tree)):
                raise UsageError(f"{error}. {_OWN_FILE}") from None
            raise
    return catalog


def load_commits_catalog(folder: Path, code: Path) -> tuple[Catalog, dict[Path, str]]:
    """Return the catalog of a commit's own benchmarks, and the error of each file that cannot be loaded.

    The files import the commit's package from `code` if they can, and otherwise the working tree's.
    It is the other way round for a compiled package, as one process can seldom load two of those.
    """
    own = [path.name.partition(".")[0] for path in code.iterdir() if _would_be_imported(path)]
    import_orders = [
        SeparateImports({folder.name, *own} - {"rlxbench", *sys.stdlib_module_names}, [code]),
        SeparateImports({folder.name}, source_folders()),
    ]
    attempts = []
    for imports in import_orders[::-1] if any(code.rglob("*.so")) else import_orders:
        catalog = replace(BUILT_IN, is_a_projects=True, imports=imports)
        errors = {}
        with imports():
            for path in filter(_is_a_suite_file, python_files(folder)):
                try:
                    catalog = with_files(catalog, [path], code)
                except (Exception, SystemExit) as error:
                    errors[path] = f"{type(error).__name__}: {error}"
        if not errors:
            return catalog, {}
        attempts.append((catalog, errors))
    return min(attempts, key=lambda attempt: len(attempt[1]))


def _would_be_imported(path: Path) -> bool:
    """Return whether an import of its name would find the path. A regular package hides a bare folder."""
    return is_importable(path) or not getattr(sys.modules.get(path.name), "__file__", None)


def may_have_plain_benchmarks(folder: Path) -> bool:
    """Return whether asv might discover a plain benchmark, counting those that are inherited or generated."""
    trees = [parse(path) for path in python_files(folder)]
    if any(tree is None or any(_benchmarks_in(tree)) for tree in trees):
        return True
    other_trees = [parse(path) for path in python_files(folder) if not _is_a_suite_file(path)]
    statements = [statement for tree in other_trees if tree for statement in tree.body]
    return not all(_is_a_docstring(statement) for statement in statements)


def check_syntax(folder: Path) -> None:
    """Raise `UsageError` for the first file in a folder of benchmarks that does not parse."""
    for path in python_files(folder):
        try:
            ast.parse(path.read_bytes(), path.name)
        except (SyntaxError, ValueError) as error:
            raise UsageError(f"{path}: {type(error).__name__}: {error}") from None


def files_in(folder: Path) -> Iterator[Path]:
    """Yield the files of a folder of benchmarks, without any of asv's environments, results or site that lie there."""
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        if path.is_file():
            yield path
        elif not path.is_symlink() and not any((path / name).exists() for name in _IN_GENERATED_FOLDERS):
            yield from files_in(path)


def python_files(folder: Path) -> list[Path]:
    return [path for path in files_in(folder) if path.suffix == ".py"]


def parse(path: Path) -> ast.Module | None:
    """Return the syntax tree of a Python file, or None if it does not parse."""
    try:
        return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return None


def _is_a_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _is_a_suite_file(path: Path) -> bool:
    """Return whether the file may define a pattern, a suite or a command, whose base may be in another file."""
    if _IMPORT_OF_OURS.search(path.read_bytes()):
        return True
    tree = parse(path)
    if tree is None:
        return False
    subclasses = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.bases]
    if any(keyword.arg == "pattern" for node in subclasses for keyword in node.keywords):
        return True
    return any(map(_looks_like_ours, subclasses)) and not any(_benchmarks_in(tree))


def _looks_like_ours(node: ast.ClassDef) -> bool:
    """Return whether the class sets `sizes` to a dictionary, as a pattern does, or `run` to text, as a command does."""
    for statement in node.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="run")], value=ast.Constant(value=str()) | ast.JoinedStr()):
                return True
            case ast.Assign(targets=[ast.Name(id="sizes")], value=ast.Dict() | ast.DictComp()):
                return True
            case ast.AnnAssign(target=ast.Name(id="sizes"), value=ast.Dict() | ast.DictComp()):
                return True
    return False


def _benchmarks_in(scope: ast.AST) -> Iterator[str]:
    """Yield the names of the functions and methods that asv would take for benchmarks."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            if _BENCHMARK.match(node.name):
                yield node.name
        elif isinstance(node, ast.ClassDef):
            yield from (f"{node.name}.{name}" for name in _benchmarks_in(node))
        else:  # such as an `if` around benchmarks that need a package
            yield from _benchmarks_in(node)
