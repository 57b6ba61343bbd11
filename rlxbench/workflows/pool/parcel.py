"""What each host is sent once: this rlxbench, the project's working tree, its commits and the profile.

A host then needs no shared disk and no access to the repository.
"""

import io
import json
import os
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import tomlkit

from rlxbench.core import pool_variables
from rlxbench.core.files import harness_files
from rlxbench.project.git.copying import copy_repository
from rlxbench.project.git.repository import Repository
from rlxbench.project.git.snapshot import working_files
from rlxbench.project.project import Project
from rlxbench.project.settings.conf import CONF, conf_file, parse_conf
from rlxbench.project.settings.profile import Profile
from rlxbench.workflows.pool.messages import Layout

_FLAG_PREFIX = "RLX_"
_FOLLOWED_SUFFIXES = (".py", ".toml")


@dataclass(frozen=True)
class Parcel:
    archive: bytes  # a compressed tar file
    layout: Layout

    @classmethod
    def of(cls, project: Project, rig: str, profile: Profile, commits: Sequence[str]) -> Self:
        """Return the parcel with which a host can measure any of those commits. Raises `UsageError`."""
        folder = project.folder.resolve()
        benchmarks = project.benchmarks.resolve()
        repository = project.git if project.git.is_bare else project.git.at_top()
        top = repository.folder.resolve()
        # The folders keep their places beside each other, so the relative paths between them still hold.
        root = Path(os.path.commonpath([folder, benchmarks, top]))

        def name_of(path: Path) -> str:
            return str("files" / path.relative_to(root))

        data = io.BytesIO()
        with (
            tempfile.TemporaryDirectory(prefix="rlxbench-") as copy,
            tarfile.open(fileobj=data, mode="w:gz", compresslevel=1) as archive,
        ):
            uses_lfs = copy_repository(repository, commits, Path(copy))
            archive.add(copy, name_of(top), filter=_without_owner)
            for name, path in harness_files().items():
                archive.add(path.resolve(), f"harness/{name}", filter=_without_owner)
            for path in _project_files(project, repository):
                _add_file(archive, name_of(path), path, root)
            _add_text(archive, name_of(folder / CONF), _conf_of_copy(folder, top, benchmarks))
            profile_name = f"profile/{profile.name}.toml"
            _add_text(archive, profile_name, _settings_of(profile))
        variables = {name: value for name, value in os.environ.items() if name.startswith(_FLAG_PREFIX)}
        variables[pool_variables.CALLERS_SOURCE] = str(top / project.conf.repo_subdir)
        return cls(data.getvalue(), Layout(name_of(folder), profile_name, rig, variables, uses_lfs))


def _project_files(project: Project, measured: Repository) -> list[Path]:
    """Return the files that git does not ignore, and the benchmarks and rigs.toml even if it does."""
    folder = project.folder.resolve()
    files = {*_files_under(project.benchmarks.resolve()), *folder.glob("rigs.toml")}
    if not measured.is_bare:
        files.update(working_files(measured))
    if Repository(folder).try_ask("rev-parse", "--show-toplevel"):  # The project may have a repository of its own.
        files.update(working_files(Repository(folder)))
    left_out = [path.resolve() for path in (project.results, project.site, folder / project.conf.env_dir)]
    if measured.is_bare:
        left_out.append(measured.folder.resolve())
    files -= {conf_file(folder)}
    return sorted(path for path in files if not any(map(path.is_relative_to, left_out)))


def _files_under(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        if (path.is_file() or path.is_symlink()) and path.suffix != ".pyc" and ".git" not in path.parts:
            yield path


def _conf_of_copy(folder: Path, top: Path, benchmarks: Path) -> str:
    """Return asv.conf.json with no path or URL that leads out of the parcel."""
    own = {
        "repo": os.path.relpath(top, folder),
        "benchmark_dir": os.path.relpath(benchmarks, folder),
        "branches": ["HEAD"],
        **{f"{name}_dir": f".asv/pool/{name}" for name in ("results", "env", "html")},
    }
    path = conf_file(folder)
    assert path
    return json.dumps(parse_conf(path) | own)


def _settings_of(profile: Profile) -> str:
    """Return a profile that says how to measure, and extends no other file. Each task says which cells."""
    budget = dict(vars(profile.budget))
    settings = {
        "devices": profile.choice.devices,
        "require": sorted(profile.required),
        "wgpu_adapter": profile.wgpu_adapter,
        "when_unfit": str(budget.pop("when_unfit")),
    }
    budget["min_seconds"] = min(profile.budget.min_seconds, profile.budget.max_seconds)
    given = {key: value for key, value in settings.items() if value}
    return tomlkit.dumps({**given, "anchor": profile.anchor, "budget": budget})


def _add_file(archive: tarfile.TarFile, name: str, path: Path, root: Path) -> None:
    """Add a file of the project's. A link may lead out of the parcel, so one to code or settings is followed."""
    if path.is_symlink() and not (path.suffix in _FOLLOWED_SUFFIXES and path.is_file()):
        link = _without_owner(archive.gettarinfo(path, name))
        if not path.resolve().is_relative_to(root):
            link.linkname = str(path.resolve())  # Such a file, which may be large, must be on each host.
        archive.addfile(link)
    else:
        archive.add(path.resolve(), name, filter=_without_owner)


def _add_text(archive: tarfile.TarFile, name: str, text: str) -> None:
    content = text.encode()
    member = tarfile.TarInfo(name)
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """A host that runs as root would give the files to the caller's user, and git would then refuse the repository."""
    member.uid = member.gid = 0
    return member
