"""Measuring from Python."""

import os

from rlxbench._cell import Outcome
from rlxbench._errors import UsageError
from rlxbench.measure._runner import to_stderr
from rlxbench.measure._sweep import sweep
from rlxbench.patterns import _outside
from rlxbench.patterns._base import Pattern
from rlxbench.profiles._asked import Names, cells_asked_for, parse_choice


def run(
    *patterns: str | type[Pattern],
    device: Names = None,
    policy: Names = None,
    size: Names = None,
    variant: Names = None,
    profile: str | os.PathLike[str] | None = None,
    machine: str | None = None,
) -> list[Outcome]:
    """Measure now and store nothing, as `rlxbench run` does with the options of the same names.

    A pattern is a name, the path of a file of patterns, or a subclass of `Pattern` or `Model`.
    A cell that cannot run or is wrong comes back as such. Only bad arguments raise, with `UsageError`.
    """
    if _outside.is_loading():
        raise UsageError(
            'Workers import the file of a pattern, so put rlxbench.run under `if __name__ == "__main__":`.'
        )
    from rlxbench.asv._command import maybe_project, settings_here

    maybe_project()
    asked = parse_choice(_outside.names_of(patterns), device, policy, size, variant)
    rig, chosen = settings_here(machine, str(profile or ""), asked)
    return sweep(rig, chosen, cells_asked_for(chosen, asked), to_stderr)
