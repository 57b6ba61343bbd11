"""What pip must install on a rig. The parcel has rlxbench itself, but none of its dependencies."""

import importlib.metadata
import re
from collections.abc import Sequence
from pathlib import Path

from rlxbench.core.errors import UsageError, choose
from rlxbench.project.settings.toml import read_toml

_EXTRA_MARKER = re.compile(r"""extra == ["']([\w-]+)["']""")
_TRUE_MARKER = 'python_version >= "3"'
_RLXBENCH_REQUIREMENT = re.compile(r"rlxbench(?![\w-])")


def requirements_for(source: Path, extras: Sequence[str]) -> list[str]:
    """Return what rlxbench needs with those extras, and what the code in `source` does. Raises `UsageError`."""
    return [*_harness_requirements(extras), *_project_requirements(source)]


def _harness_requirements(extras: Sequence[str]) -> list[str]:
    """Return what rlxbench requires with those extras, in a form that pip takes without rlxbench itself."""
    try:
        requirements = importlib.metadata.requires("rlxbench") or []
    except importlib.metadata.PackageNotFoundError:
        raise UsageError(
            "`remote` needs rlxbench itself installed here. Run `pip install -e .` in its folder."
        ) from None
    known_extras = _EXTRA_MARKER.findall(" ".join(requirements))
    chosen = {choose("extra", name, known_extras) for name in extras}
    needed = [requirement for requirement in requirements if set(_EXTRA_MARKER.findall(requirement)) <= chosen]
    # Only the test of the extra is settled here. pip on the rig settles the rest of a marker, such as the platform.
    return [_EXTRA_MARKER.sub(_TRUE_MARKER, requirement) for requirement in needed]


def _project_requirements(source: Path) -> list[str]:
    """Return the dependencies in the project's pyproject.toml, except rlxbench, which the parcel holds."""
    path = source / "pyproject.toml"
    pyproject = read_toml(path) if path.exists() else {}
    dependencies = pyproject.get("project", {}).get("dependencies", [])
    return [requirement for requirement in dependencies if not _RLXBENCH_REQUIREMENT.match(requirement)]
