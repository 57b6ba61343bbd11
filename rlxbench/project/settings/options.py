"""Turning the names that a user gives, on the command line or from Python, into cells."""

from collections.abc import Callable, Iterable
from typing import NoReturn

from rlxbench.backends.devices import DEVICES
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cell
from rlxbench.core.errors import UsageError, choose
from rlxbench.core.pattern import Pattern
from rlxbench.project.settings.choice import ALL, Choice, parse_size_or_shape, parsers
from rlxbench.project.settings.profile import Profile

Names = str | Iterable[str] | None
"""One name or several. Each string may also list names with commas between them."""


def parse_choice(
    catalog: Catalog, patterns: Names, devices: Names, policies: Names, sizes: Names, variants: Names
) -> Choice:
    """Return the choice that the user's names stand for. An unknown name raises `UsageError`."""
    parse = parsers(catalog)
    return Choice(
        patterns=_parse_names(patterns, parse["patterns"]),
        devices=_parse_names(devices, parse["devices"]),
        policies=_parse_names(policies, parse["policies"]),
        sizes=_parse_names(sizes, lambda name: parse_size_or_shape(catalog, name)),
        variants=_parse_names(variants, parse["variants"]),
    )


def is_pattern(catalog: Catalog, argument: str) -> bool:
    """Return whether the argument names one or more of the catalog's patterns."""
    try:
        return all(choose("pattern", name, catalog.patterns) for name in argument.split(","))
    except UsageError:
        return False


def _parse_names(names: Names, parse: Callable[[str], str]) -> tuple[str, ...]:
    if isinstance(names, str):
        names = [names]
    # The commas in a graph's size, such as batch=1,sequence=128, lie between its dimensions.
    return tuple(parse(name) for listed in names or () for name in ([listed] if "=" in listed else listed.split(",")))


def chosen_cells(profile: Profile, choice: Choice) -> list[Cell]:
    """Return the cells for a user's options, including those that the profile excludes.

    The user's `choice` must already be part of the profile. A name in it that matches no cell raises `UsageError`,
    whereas such a name in a profile's file is ignored.
    """
    catalog = profile.catalog
    cells = list(profile.candidates())
    kinds = [catalog.patterns[name] for name in profile.choice.patterns or catalog.default_names]
    if not kinds:
        raise UsageError("This project has no benchmarks. Name a built-in pattern, such as matmul.")
    if choice.patterns:
        for kind in kinds:
            if not any(cell.pattern == kind.name for cell in cells):
                _raise_no_cells(kind, profile.choice)
    for axis in ("sizes", "variants", "policies"):
        for name in getattr(choice, axis):
            this_name_alone = Choice(patterns=profile.choice.patterns, **{axis: (name,)})
            if not any(this_name_alone.cells(catalog)):
                _raise_no_cells(kinds[0], this_name_alone)
    if not cells:
        _raise_no_cells(kinds[0], profile.choice)
    return cells


def _raise_no_cells(kind: type[Pattern], choice: Choice) -> NoReturn:
    """Raise a `UsageError` that says why the pattern has none of the chosen cells."""
    if kind.backend and not any(DEVICES[device].backend == kind.backend for device in choice.device_names):
        raise UsageError(f"{kind.name} runs only on {kind.backend}, and no device of that backend is chosen.")
    for noun, names, own in (("policy", choice.policies, kind.policies), ("variant", choice.variants, kind.variants)):
        if names and not {ALL, *own}.intersection(names):
            raise UsageError(f"{kind.name} has no {noun} {' or '.join(names)}. The choices are: {', '.join(own)}.")
    variant = next((variant for variant in choice.variants if variant in kind.variants), None)
    for size in set(choice.sizes) - {ALL}:
        kind.at(size, variant)  # It raises the pattern's own error for a size that it lacks.
    raise UsageError(f"No cell of {kind.name} fits the profile and these options.")
