"""What is sent to a rig: the commits, the working tree, this rlxbench, and what they need installed."""

import base64
import importlib.metadata
import io
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rlxbench.core.errors import UsageError, choose
from rlxbench.core.files import harness_files
from rlxbench.project.git.repository import Repository
from rlxbench.project.git.snapshot import snapshot
from rlxbench.project.project import Project
from rlxbench.project.settings.toml import read_toml

_EXTRA_MARKER = re.compile(r"""extra == ["']([\w-]+)["']""")
_TRUE_MARKER = 'python_version >= "3"'
_RLXBENCH_REQUIREMENT = re.compile(r"rlxbench(?![\w-])")


@dataclass(frozen=True)
class Parcel:
    """All that a rig needs to run a command as it would run here. One parcel serves any number of rigs."""

    repository: Repository
    results: Path  # The results folder on this machine
    head: str
    snapshot: str  # A commit of the working tree
    relative_project: str  # The project's folder, from the top of the repository
    relative_results: str  # The results folder, likewise
    harness: str  # This rlxbench, as a zip file in base64
    requirements: Sequence[str]  # For pip

    @classmethod
    def of(cls, repository: Repository, project: Project, extras: Sequence[str]) -> Self:
        """Return the parcel for a project, with those of rlxbench's extras, or raise `UsageError`.

        `repository` comes from `with_scratch_objects`.
        """
        top = repository.at_top().folder
        results = project.results
        source = top / project.conf.repo_subdir
        if not all(path.resolve().is_relative_to(top) for path in (project.folder, results)):
            raise UsageError(f"`remote` needs asv.conf.json and the results folder inside the repository, {top}.")
        requirements = [*_harness_requirements(extras), *_project_requirements(source)]
        return cls(
            repository=repository,
            results=results,
            head=repository.resolve("HEAD"),
            snapshot=snapshot(repository),
            relative_project=str(project.folder.resolve().relative_to(top)),
            relative_results=str(results.resolve().relative_to(top)),
            harness=_zipped_harness(),
            requirements=requirements,
        )


def _zipped_harness() -> str:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, path in harness_files().items():
            archive.write(path, name)
    return base64.b64encode(data.getvalue()).decode()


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
