"""Turning a checkout, or the wheel that was built from it, into a folder from which its code can be imported."""

import filecmp
import shutil
import zipfile
from pathlib import Path

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from rlxbench.core.errors import UsageError
from rlxbench.project.layout import import_roots, is_importable, packages_below, project_name


def copy_source(source: Path, target: Path) -> None:
    """Copy a project that needs no build, with its packages moved to the top."""
    shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    moved = {name: path for name, path in packages_below(target).items() if _may_replace(path, target / name)}
    # A package may lie within the folder whose name it takes, so all of them are set aside first.
    aside = target.with_name(f"{target.name}-packages")
    aside.mkdir()
    for name, path in sorted(moved.items(), key=lambda item: item[1], reverse=True):
        path.rename(aside / name)
    for name in moved:
        shutil.rmtree(target / name, ignore_errors=True)
        (aside / name).replace(target / name)


def _may_replace(package: Path, at_top: Path) -> bool:
    return not at_top.exists() or (is_importable(package) and at_top.is_dir() == package.is_dir())


def unpack_wheel(wheels: Path, target: Path, source: Path, project: str) -> None:
    """Unpack the project's wheel. `pip wheel` leaves those of its dependencies beside it."""
    found = sorted(wheels.glob("*.whl"))
    name = canonicalize_name(project_name(source) or project)
    own = found if len(found) == 1 else [each for each in found if _is_wheel_of(name, each)]
    if len(own) != 1:
        left = ", ".join(each.name for each in found) or "none"
        raise UsageError(f"build_command must leave one wheel of {name} in {{build_cache_dir}}, and left {left}.")
    with zipfile.ZipFile(own[0]) as wheel:
        wheel.extractall(target)
    for library in list(target.glob("*.data/p*lib")):  # purelib and platlib
        shutil.copytree(library, target, dirs_exist_ok=True)


def _is_wheel_of(name: str, wheel: Path) -> bool:
    try:
        return parse_wheel_filename(wheel.name)[0] == name
    except InvalidWheelFilename:
        return False


def require_built_from(source: Path, unpacked: Path, working_tree: Path) -> None:
    """Raise `UsageError` if a module of the wheel is the working tree's, where the commit in `source` has another."""
    for root in import_roots(source):
        for file in unpacked.rglob("*.py"):
            own = root / file.relative_to(unpacked)
            todays = working_tree / own.relative_to(source)
            if own.is_file() and todays.is_file() and _same_content(file, todays) and not _same_content(file, own):
                raise UsageError(f"build_command took {todays} from the working tree. It must build {{build_dir}}.")


def _same_content(one: Path, other: Path) -> bool:
    return filecmp.cmp(one, other, shallow=False)
