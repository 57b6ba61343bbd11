"""A choice of cells, as a profile or the command line gives it: a list of names on each axis."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

from rlxbench.backends.devices import DEVICES, resolve_devices
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cell
from rlxbench.core.errors import UsageError, choose
from rlxbench.core.graph_inputs import format_dimensions, parse_dimensions
from rlxbench.core.model import Model
from rlxbench.core.pattern import Pattern
from rlxbench.core.policy import FLOAT_POLICIES, Policy

ALL = "all"
"""As a size or a variant, it stands for every one that a pattern has."""


@dataclass(frozen=True)
class Choice:
    """Chooses cells by a list of names on each axis, in their standard spelling. An empty axis allows every value."""

    patterns: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()  # devices, backends and kinds of hardware
    policies: tuple[str, ...] = ()
    sizes: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()

    @property
    def axes(self) -> set[str]:
        """The axes that the choice restricts."""
        return {axis for axis, names in vars(self).items() if names}

    @property
    def device_names(self) -> list[str]:
        """The chosen devices, with each backend and kind of hardware expanded into its devices."""
        chosen = [device for name in self.devices for device in resolve_devices(name)]
        return list(dict.fromkeys(chosen or DEVICES))

    def overridden_by(self, other: Self) -> Self:
        """Return this choice, overridden on each axis that the other restricts."""
        return replace(self, **{axis: getattr(other, axis) for axis in other.axes})

    def without(self, axes: set[str]) -> Self:
        """Return the choice with no restriction on those axes."""
        return replace(self, **dict.fromkeys(axes, ()))

    def has(self, catalog: Catalog, cell: Cell) -> bool:
        """Return whether every axis allows the cell."""
        device = DEVICES[cell.device]
        aliases = catalog.patterns[cell.pattern].aliases
        return (
            _allows(self.patterns, cell.pattern)
            and any(_allows(self.devices, name) for name in (device.name, *device.groups))
            and _allows(self.policies, cell.policy)
            and _allows([aliases.get(size, size) for size in self.sizes], cell.size)
            and _allows(self.variants, cell.variant)
        )

    def cells(self, catalog: Catalog) -> Iterator[Cell]:
        """Yield the chosen cells that exist. Whatever the catalog or a pattern lacks is ignored."""
        for name in filter(catalog.patterns.__contains__, dict.fromkeys(self.patterns or catalog.patterns)):
            kind = catalog.patterns[name]
            devices = [device for device in self.device_names if kind.backend in (None, DEVICES[device].backend)]
            chosen = self.policies or (FLOAT_POLICIES if kind.policies == Model.policies else ())
            policies = [policy.value for policy in kind.policies if _allows(chosen, policy)]
            variants = [variant for variant in kind.variants if _allows(self.variants, variant)]
            for device, policy, size, variant in product(devices, policies, self._sizes_of(kind), variants):
                yield Cell(name, variant, size, policy, device)

    def _sizes_of(self, kind: type[Pattern]) -> list[str]:
        """Return the chosen sizes that the pattern has, with aliases resolved. A size may be a shape such as 8x8."""
        names = kind.sizes if not self.sizes or ALL in self.sizes else self.sizes
        sizes = dict.fromkeys(kind.aliases.get(name, name) for name in names)
        return [size for size in sizes if _has_size(kind, size)]


def parsers(catalog: Catalog) -> dict[str, Callable[[str], str]]:
    """Return, for each axis of a choice, the function that turns a typed name into its standard spelling."""
    variants = [variant for kind in catalog.patterns.values() for variant in kind.variants]
    return {
        "patterns": lambda name: choose("pattern", name, catalog.patterns),
        "devices": parse_device,
        "policies": lambda name: choose("policy", name, [policy.value for policy in Policy]),
        "sizes": lambda name: _parse_size(catalog, name),
        "variants": lambda name: choose("variant", name, [ALL, *variants]),
    }


def parse_device(name: str) -> str:
    """Return the standard spelling of a device, a backend or a kind of hardware, or raise `UsageError`."""
    resolve_devices(name)
    return name.strip().lower().replace("_", "-")


def parse_size_or_shape(catalog: Catalog, name: str) -> str:
    """Return the standard spelling of a named size, a shape such as "512 × 768" or a graph's "batch=1,sequence=128".

    Raises `UsageError`.
    """
    if "=" in name:
        return format_dimensions(parse_dimensions(name))
    shape = re.sub(r"\s*[x×]\s*", "x", name.strip().lower())
    if re.fullmatch(r"\d+(x\d+)*", shape):
        return shape
    return _parse_size(catalog, name)


def _parse_size(catalog: Catalog, name: str) -> str:
    sizes = [size for kind in catalog.patterns.values() for size in (*kind.aliases, *kind.sizes)]
    return choose("size", name, [ALL, *sizes])


def _allows(names: Collection[str], value: str) -> bool:
    return not names or ALL in names or value in names


def _has_size(kind: type[Pattern], size: str) -> bool:
    try:
        kind.at(size)
    except UsageError:
        return False
    return True
