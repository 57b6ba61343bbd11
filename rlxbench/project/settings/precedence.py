"""Combining rigs.toml, a profile, the environment's flags and the user's options into the settings of one run."""

import os
from dataclasses import replace
from pathlib import Path

from rlxbench.backends.devices import DEVICES
from rlxbench.core.catalog import Catalog
from rlxbench.core.errors import UsageError, unknown
from rlxbench.project.settings.choice import ALL, Choice
from rlxbench.project.settings.flags import with_flags
from rlxbench.project.settings.profile import Profile
from rlxbench.project.settings.profile_file import load_profile
from rlxbench.project.settings.rigs import Rig
from rlxbench.project.settings.rigs_file import load_rig

PROJECT_PROFILE = "rlxbench.toml"


def settings_for(
    name: str,
    project: Path,
    catalog: Catalog,
    asked: str | None = None,
    choice: Choice | None = None,
    other_catalog: Catalog | None = None,
) -> tuple[Rig, Profile]:
    """Return the rig of that name, and the profile that it is to run.

    `asked` names a profile. Flags override the profile, and `choice` overrides both.
    The profile names the patterns of `catalog`, but chooses among those of `other_catalog` if there is one.
    """
    choice = choice or Choice()
    rig = load_rig(name, project)
    profile = _select_profile(rig, project, catalog, asked)
    _check_backends(catalog)
    profile = _with_sizes_for_users_patterns(replace(profile, catalog=other_catalog or catalog))
    if not profile.choice.variants:
        for pattern in choice.patterns:  # A pattern that is asked for by name runs in all its variants.
            profile = profile.for_pattern(pattern, Choice(variants=(ALL,)))
    profile = with_flags(profile.overridden_by(choice), choice)
    return replace(rig, wgpu_adapter=profile.wgpu_adapter or rig.wgpu_adapter), profile


def _select_profile(rig: Rig, project: Path, catalog: Catalog, asked: str | None) -> Profile:
    """Return the first profile that there is: the one asked for, `RLXBENCH_PROFILE`, the rig's, the project's."""
    typed = asked or os.environ.get("RLXBENCH_PROFILE", "").strip()
    if typed:
        return load_profile(typed, Path.cwd(), catalog)
    if rig.profile:
        return load_profile(rig.profile, project, catalog)
    if (project / PROJECT_PROFILE).is_file():
        return load_profile(PROJECT_PROFILE, project, catalog)
    return load_profile("quick", project, catalog)


def _check_backends(catalog: Catalog) -> None:
    """Raise `UsageError` if a user's pattern is tied to a backend that does not exist."""
    backends = [device.backend for device in DEVICES.values()]
    for name, source in catalog.sources.items():
        backend = catalog.patterns[name].backend
        if backend is not None and backend not in backends:
            raise UsageError(f"{source}: {unknown('backend', backend, backends)}")


def _with_sizes_for_users_patterns(profile: Profile) -> Profile:
    """Return the profile with all sizes chosen for each user's pattern that has none of the sizes that it names."""
    catalog = profile.catalog
    for pattern in catalog.sources.keys() - profile.by_pattern.keys():
        if not any(Choice(patterns=(pattern,), sizes=profile.choice.sizes).cells(catalog)):
            profile = profile.for_pattern(pattern, Choice(sizes=(ALL,)))
    return profile
