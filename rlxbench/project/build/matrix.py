"""Checking asv's `matrix` against the rig's packages. rlxbench installs none of it, and only names graphs by it."""

import contextlib
import importlib.metadata
from collections.abc import Mapping

from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.version import InvalidVersion

from rlxbench.project.build.requirements import parse_requirement


def lacking(requirements: Mapping[str, str]) -> list[str]:
    """Return the packages that the rig does not have under those names."""
    return [_package(name) for name in requirements if _installed_version(name) is None]


def unmet_pins(requirements: Mapping[str, str]) -> list[str]:
    """Return a phrase for each pinned version that is not the rig's. As in conda, a pin of 2.1 allows 2.1.3."""
    installed = {name: _installed_version(name) for name, pin in requirements.items() if pin}
    return [
        f"{_package(name)} {requirements[name]}, and the rig has {version or 'none'}"
        for name, version in installed.items()
        if not (version and _satisfies(version, requirements[name]))
    ]


def _satisfies(version: str, pin: str) -> bool:
    for specifier in (f"=={pin}", f"=={pin}.*"):
        with contextlib.suppress(InvalidSpecifier, InvalidVersion):
            if Specifier(specifier).contains(version, prereleases=True):
                return True
    return False


def _package(key: str) -> str:
    """Return the package that a key of `matrix` names. A key that only conda can read is returned whole."""
    requirement = parse_requirement(key.removeprefix("pip+"))
    return requirement.name if requirement else key


def _installed_version(requirement: str) -> str | None:
    try:
        return importlib.metadata.version(_package(requirement))
    except importlib.metadata.PackageNotFoundError:
        return None
