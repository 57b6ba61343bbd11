"""What a host is sent: this rlxbench, the project's working tree, and the repository's history.

A host then needs no shared disk and no access to the repository. One that kept an earlier parcel gets only the rest.
"""

import contextlib
import io
import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from rlxbench.core.files import harness_files
from rlxbench.project.git.mirror import is_url
from rlxbench.project.git.repository import Repository
from rlxbench.project.git.snapshot import working_files
from rlxbench.project.project import Project
from rlxbench.project.settings.conf import conf_file, parse_conf
from rlxbench.store.exchange import is_shared
from rlxbench.workflows.remote.history import History, write_repository
from rlxbench.workflows.remote.launcher import HARNESS, MANIFEST, digest
from rlxbench.workflows.remote.messages import Layout

_OUTPUT_KEYS = ("results_dir", "env_dir", "html_dir")  # of asv.conf.json
_FOLLOWED_SUFFIXES = (".py", ".toml")


@dataclass(frozen=True)
class Holdings:
    """What a host has of an earlier parcel."""

    files: Mapping[str, str] = field(default_factory=dict)  # the digest of each, by its name
    histories: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the tips of each, by its key


@dataclass(frozen=True)
class Parcel:
    """The project as it was when it was packed. A name is a path from the top of the host's folder."""

    layout: Layout
    files: Mapping[str, Path]  # by name
    histories: Sequence[History]
    hosts_own: Sequence[str]  # the names of the folders that a host fills itself, such as that of its results
    results_in_git: Mapping[str, Path]  # The results that git does not ignore. They are merged, so `files` lacks them.

    def write(self, stream: IO[bytes], held: Holdings) -> None:
        """Write what a host lacks, as the tar stream that `HostFolder.unpack` reads."""
        with contextlib.ExitStack() as packs, tarfile.open(fileobj=stream, mode="w|") as archive:
            lacking = {
                name: path
                for name, path in self.files.items()
                if name not in held.files or held.files[name] != digest(path)
            }
            for history in self.histories:
                objects = packs.enter_context(history.packed(held.histories.get(history.key, ())))
                lacking |= {str(place): path for place, path in objects.items()}
            tips = {history.key: history.tips for history in self.histories}
            manifest = json.dumps({"files": list(self.files), "histories": tips, "count": len(lacking)}).encode()
            first = tarfile.TarInfo(MANIFEST)
            first.size = len(manifest)
            archive.addfile(first, io.BytesIO(manifest))
            for name, path in lacking.items():
                archive.add(path, name)


@contextlib.contextmanager
def packed(
    project: Project, repository: Repository, commits: Sequence[str] = (), *, with_branches: bool
) -> Iterator[Parcel]:
    """Yield a parcel of the project, with those commits of that repository. Raises `UsageError` and `OSError`.

    The files are copied at once, so later edits reach no host.
    """
    is_measured = not is_url(project.conf.repo) or repository != project.users_git
    repository.resolve("HEAD")  # Its error gives the remedy for a repository without commits.
    repository = repository if repository.is_bare else repository.at_top()
    folder, benchmarks, top = (path.resolve() for path in (project.folder, project.benchmarks, repository.folder))
    # The folders keep their places beside each other, so the relative paths between them still hold.
    root = Path(os.path.commonpath([folder, benchmarks, top]))
    outputs = {key: (folder / getattr(project.conf, key)).resolve() for key in _OUTPUT_KEYS}
    places = {key: path if path.is_relative_to(root) else folder / ".asv" / key for key, path in outputs.items()}
    left_out = [folder / ".asv", *outputs.values()]
    if repository.is_bare:
        left_out.append(top)
    if not is_measured:
        left_out.append(folder / project.conf.project)  # The host makes its own mirror of the URL there.
    places |= {"benchmark_dir": benchmarks, "repo": top} if is_measured else {"benchmark_dir": benchmarks}

    with tempfile.TemporaryDirectory(prefix="rlxbench-") as temporary:
        copy = Path(temporary)
        for name, path in harness_files().items():
            _copy(path.resolve(), copy / HARNESS / name)
        own = _project_files(project, repository)
        results = {name: path for name, path in _named_within(outputs["results_dir"], own).items() if is_shared(name)}
        sent = _without_outputs(own, left_out, repository) - set(results.values())
        for path in sent:
            _copy_project_file(path, copy / path.relative_to(root), root, sent)
        _adapt_conf(project, copy / folder.relative_to(root), places, with_branches)
        histories = write_repository(repository, copy, top.relative_to(root), commits, with_branches=with_branches)

        lfs_files = {place: path for history in histories for place, path in history.lfs_files.items()}
        files = {path.relative_to(copy): path for path in _files_under(copy)} | lfs_files
        layout = Layout(
            project=str(folder.relative_to(root)),
            repository=str(top.relative_to(root)),
            results=str(places["results_dir"].relative_to(root)),
            callers_source=str(top / project.conf.repo_subdir),
            programs=("git", "git-lfs") if lfs_files else ("git",),
        )
        yield Parcel(
            layout,
            files={str(place): path for place, path in files.items()},
            histories=histories,
            hosts_own=[str(path.relative_to(root)) for path in left_out if path.is_relative_to(root)],
            results_in_git=results,
        )


def _project_files(project: Project, repository: Repository) -> set[Path]:
    """Return the files that git does not ignore, and the benchmarks and rigs.toml even if it does."""
    folder = project.folder.resolve()
    benchmarks = _files_under(project.benchmarks.resolve())
    files = {path for path in benchmarks if path.suffix != ".pyc" and ".git" not in path.parts}
    files.update(folder.glob("rigs.toml"), filter(None, [conf_file(folder)]))
    if not repository.is_bare:
        files.update(working_files(repository))
    if Repository(folder).try_ask("rev-parse", "--show-toplevel"):  # The project may have a repository of its own.
        files.update(working_files(Repository(folder)))
    return {path for path in files if path.parent.resolve() == path.parent}  # A tracked folder may now be a link.


def _without_outputs(files: set[Path], folders: Sequence[Path], repository: Repository) -> set[Path]:
    """Leave out the files in those folders, except any without which the host's git would see a change."""
    committed = {repository.folder / name for name in repository.files_at("HEAD")}
    outputs = {path for path in files - committed if any(map(path.is_relative_to, folders))}
    return files - {path for path in outputs if path.name != ".gitignore"}


def _named_within(folder: Path, files: set[Path]) -> dict[str, Path]:
    return {str(path.relative_to(folder)): path for path in files if path.is_relative_to(folder)}


def _files_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file() or path.is_symlink()]


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def _copy_project_file(path: Path, target: Path, root: Path, sent: Collection[Path]) -> None:
    """Copy a file or a link. A link to code or settings is followed, unless it leads to another file of the parcel."""
    if not path.is_symlink():
        return _copy(path, target)
    link = path.readlink()
    is_within_parcel = not link.is_absolute() and Path(os.path.normpath(path.parent / link)) in sent
    if path.suffix in _FOLLOWED_SUFFIXES and path.is_file() and not is_within_parcel:
        return _copy(path, target)
    if not link.is_absolute() and not path.resolve().is_relative_to(root):
        link = path.resolve()  # Such a file, which may be large, must be on each host.
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.symlink_to(link)


def _adapt_conf(project: Project, copy: Path, places: Mapping[str, Path], with_branches: bool) -> None:
    """Make the copy's asv.conf.json name only what the parcel has. `places` gives the folder for each key."""
    folder = project.folder.resolve()
    changes: dict[str, Any] = {} if with_branches else {"branches": ["HEAD"]}
    for key, place in places.items():
        if (relative := os.path.relpath(place, folder)) != os.path.normpath(getattr(project.conf, key)):
            changes[key] = relative
    path = conf_file(folder)
    if path and (changes or path.is_symlink()):  # An unchanged file stays as it is, so that git sees no edit.
        (copy / path.name).unlink()
        (copy / path.name).write_text(json.dumps(parse_conf(path) | changes))
