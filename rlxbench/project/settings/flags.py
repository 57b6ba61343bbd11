"""Flags: the environment variables that switch a behaviour on, or narrow the choice of cells."""

import os
from dataclasses import replace

from rlxbench.backends.devices import DEVICES
from rlxbench.core.errors import choose
from rlxbench.project.settings.choice import Choice
from rlxbench.project.settings.profile import Exclusion, Profile

# Each of these flags chooses one variant of one pattern.
_VARIANT_FLAGS = {
    "RLX_BENCH_DISPATCH_ONLY": ("fft", "dispatch"),
    "RLX_FK_BATCH_SINGLE_KERNEL": ("batch_region", "single"),
}


def flag(name: str) -> bool:
    """Return whether the environment variable is set to anything but a word for off."""
    return os.environ.get(name, "").strip().lower() not in ("", "0", "false", "off", "no")


def with_flags(profile: Profile, choice: Choice) -> Profile:
    """Return the profile as the flags narrow it. No flag overrides the `choice` that the user's options make.

    Flags only choose cells. They never change what a cell measures.
    """
    for name, (pattern, variant) in _VARIANT_FLAGS.items():
        if flag(name) and not choice.variants:
            profile = profile.for_pattern(pattern, Choice(variants=(variant,)))
    if flag("RLX_MLX_DEVICE"):
        profile = replace(profile, exclusions=(*_exclude_other_mlx_devices(choice), *profile.exclusions))
    return profile


def _exclude_other_mlx_devices(choice: Choice) -> list[Exclusion]:
    hardware = choose("value of RLX_MLX_DEVICE", os.environ["RLX_MLX_DEVICE"], ["cpu", "gpu"])
    return [
        Exclusion(Choice(devices=(name,)), f"RLX_MLX_DEVICE is {hardware}")
        for name, device in DEVICES.items()
        if device.backend == "mlx" and hardware not in device.groups and name not in choice.devices
    ]
