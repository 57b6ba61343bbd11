"""The requirements in the `matrix` of a project that has joined. They name its graphs, and the rig supplies them."""

import importlib.metadata
from collections.abc import Mapping


def lacking(requirements: Mapping[str, str]) -> list[str]:
    """Return the packages that the rig does not have under those names."""
    return [_package(name) for name in requirements if _installed_version(name) is None]


def unmet_pins(requirements: Mapping[str, str]) -> list[str]:
    """Return a phrase for each pinned version that is not the rig's. As in conda, a pin of 2.1 allows 2.1.3."""
    installed = {name: _installed_version(name) for name, pin in requirements.items() if pin}
    return [
        f"{_package(name)} {requirements[name]}, and the rig has {version or 'none'}"
        for name, version in installed.items()
        if not f"{version}.".replace("+", ".").startswith(f"{requirements[name].removesuffix('.*')}.".replace("+", "."))
    ]


def _package(requirement: str) -> str:
    return requirement.removeprefix("pip+").partition("[")[0]


def _installed_version(requirement: str) -> str | None:
    try:
        return importlib.metadata.version(_package(requirement))
    except importlib.metadata.PackageNotFoundError:
        return None
