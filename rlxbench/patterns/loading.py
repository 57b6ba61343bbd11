"""Adding the patterns in a user's own files to a catalog."""

from collections.abc import Iterable
from pathlib import Path

from rlxbench.core.catalog import Catalog, Suite
from rlxbench.core.command import check_command, is_a_command
from rlxbench.core.errors import UsageError
from rlxbench.core.pattern import Pattern
from rlxbench.patterns.built_in import PATTERNS
from rlxbench.patterns.importing import import_file
from rlxbench.patterns.preparing import classes_with_sizes, patterns_defined_in, prepare, source_of


def with_files(catalog: Catalog, paths: Iterable[Path], code: Path | None = None) -> Catalog:
    """Return the catalog with the patterns, suites and commands that those files define.

    The files' own imports find the working tree or, if `code` is given, only the commit that is unpacked there.
    """
    for path in paths:
        module = import_file(path, code)
        for kind in patterns_defined_in(module):
            catalog = _with_class(catalog, kind)
        for name, value in vars(module).items():
            if _is_a_suite(value) and not name.startswith("_"):
                catalog = _with_class(catalog, value.tracked_pattern).with_suite(value)
            elif is_a_command(value) and not name.startswith("_"):
                try:
                    check_command(value)
                except UsageError as error:
                    raise UsageError(f"{path}, in {name}: {error}") from None
                catalog = catalog.with_command(value)
    return catalog


def with_arguments(catalog: Catalog, arguments: Iterable[str | type[Pattern]]) -> tuple[Catalog, list[str]]:
    """Resolve the patterns that a user asked for, each a name, a file or a class.

    Returns the catalog with those files and classes, and the names of the patterns.
    """
    names = []
    for argument in arguments:
        if isinstance(argument, type):
            catalog = _with_class(catalog, argument)
            names.append(argument.name)
        elif str(argument).lower().endswith(".py"):
            module = import_file(Path(argument).expanduser())
            # If the file has only unfinished classes, preparing them says what they lack.
            kinds = patterns_defined_in(module) or list(map(prepare, classes_with_sizes(module)))
            if not kinds:
                raise UsageError(
                    f"{argument} defines no subclass of rlxbench.Pattern or rlxbench.Model that has `sizes`."
                )
            for kind in kinds:
                catalog = _with_class(catalog, kind)
                names.append(kind.name)
        else:
            names.append(argument)
    return catalog, names


def _with_class(catalog: Catalog, kind: type[Pattern]) -> Catalog:
    if kind in PATTERNS.values():
        return catalog
    return catalog.with_pattern(prepare(kind), source_of(kind))


def _is_a_suite(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Suite) and hasattr(value, "tracked_pattern")
