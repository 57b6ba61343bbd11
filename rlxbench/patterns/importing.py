"""Importing a user's file by its path, against either the working tree or one commit."""

import importlib
import importlib.util
import os
import sys
import traceback
from contextvars import ContextVar
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from rlxbench.core.errors import UsageError
from rlxbench.core.files import WORKING_TREE
from rlxbench.core.pool_variables import CALLERS_SOURCE

_is_importing = ContextVar("is_importing", default=False)
_SOURCE_VARIABLE = "_RLXBENCH_SOURCE"  # It is a variable so that workers inherit it.


def set_source_folder(folder: Path | None) -> None:
    """Say where the project's code is in the working tree, as that need not be where its benchmarks are."""
    os.environ[_SOURCE_VARIABLE] = str(folder.resolve()) if folder else ""


def source_folders() -> list[Path]:
    """Return the folders of the working tree that may hold the project's packages."""
    roots = filter(None, (os.environ.get(_SOURCE_VARIABLE), str(Path.cwd()), os.environ.get(CALLERS_SOURCE)))
    return [folder for root in roots for folder in (Path(root), Path(root, "src"))]


def is_importing() -> bool:
    """Return whether the caller is the top level of a file that `import_file` is importing."""
    return _is_importing.get()


def import_file(path: Path, code: Path | None = None) -> ModuleType:
    """Import the file. Its own imports find the working tree or, if `code` is given, only the commit in that folder."""
    if not path.is_file():
        raise UsageError(f"There is no file at {path}.")
    path = path.resolve()
    if code is None:
        for folder in reversed(working_tree_folders(path)):
            if str(folder) not in sys.path:
                sys.path.insert(0, str(folder))
    token = _is_importing.set(True)
    try:
        return _import_by_location(path)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        if code:  # The worker decides whether the commit lacks something or is broken.
            raise
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f", line {lines[-1]}" if lines else ""
        raise UsageError(f"{path}{place}: {type(error).__name__}: {error}") from error
    finally:
        _is_importing.reset(token)


def require_imports_from_commit(source: Path, code: Path) -> None:
    """Raise `ModuleNotFoundError` if a module of the project came from the working tree and not from `code`.

    An editable install would otherwise quietly supply a module that the commit lacks.
    """
    allowed = (code.resolve(), _top_package(source), WORKING_TREE / "rlxbench", Path(sys.prefix).resolve())
    working_tree = tuple(f"{folder}{os.sep}" for folder in working_tree_folders(source))
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not file.startswith(working_tree) or "site-packages" in file:
            continue
        if not any(Path(file).resolve().is_relative_to(place) for place in allowed):
            raise ModuleNotFoundError(f"No module named {name!r}, other than the working tree's", name=name)


def _top_package(path: Path) -> Path:
    """Return the outermost package around a file, or the file itself."""
    while (path.parent / "__init__.py").is_file() and path.parent != path:
        path = path.parent
    return path


def working_tree_folders(path: Path) -> list[Path]:
    """Return the folders in which the file's imports may find the user's own packages."""
    above = _top_package(path).parent
    return [folder for folder in dict.fromkeys((above, above / "src", *source_folders())) if folder.is_dir()]


def _import_by_location(path: Path) -> ModuleType:
    """Import without `sys.path`, since the folder above holds the working tree, which a worker must not see."""
    top = _top_package(path)
    if not top.is_dir():
        return _import_top_level(f"_rlxbench_{path.stem}", path)
    _import_top_level(top.name, top / "__init__.py")
    parts = [part for part in path.with_suffix("").relative_to(top).parts if part != "__init__"]
    return importlib.import_module(".".join([top.name, *parts]))


def _import_top_level(name: str, location: Path) -> ModuleType:
    """Import a module or package under `name`, in place of any other that has that name."""
    known = sys.modules.get(name)
    if known and Path(getattr(known, "__file__", None) or "").resolve() == location:
        return known
    for stale in [module for module in sys.modules if module.partition(".")[0] == name]:
        del sys.modules[stale]
    spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, str(location)))
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise
    return sys.modules[name]
