"""The host's end of either transport: it unpacks the parcel into a folder, and starts the agent there.

It is sent as text before the host has any rlxbench, so it may use only Python 3.9's standard library. So may the
`on_host.py` of each transport, which calls it.
"""

from __future__ import annotations

import compileall
import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

PRIVATE = ".git/rlxbench"
"""Where a host's folder has what is not the project's. git never takes a file inside .git for a change."""
HARNESS = f"{PRIVATE}/harness"
MANIFEST = f"{PRIVATE}/manifest.json"
"""The first member of a parcel. It names all of its `files`, its `histories`, and the `count` of further members."""

_POLL_SECONDS = 0.2  # Chosen by hand: an abandoned request ends promptly, and the polling costs no measurable CPU.
_AGENT = ("-P", "-c", "from rlxbench.workflows.remote.agent import main; main()")


class HostError(Exception):
    """The host cannot serve the request. The message says why."""


class AgentDied(HostError):
    """The agent ended without an answer, for which the host or the request may be at fault."""


class HostFolder:
    """A host's copy of the project. Methods raise `HostError` and `OSError`."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.private = self.path / PRIVATE

    def claim(self) -> None:
        """Create the folder, or make sure that an earlier parcel did."""
        if not self.private.is_dir() and self.path.is_dir() and any(self.path.iterdir()):
            raise HostError(f"{self.path} is not empty, and would be overwritten. Name a new folder with --folder.")
        self.private.mkdir(parents=True, exist_ok=True)

    def holdings(self) -> dict[str, Any]:
        """Return what is left of the last parcel, so that the next need not bring it again."""
        manifest = self._manifest()
        paths = {name: self.path / name for name in manifest["files"]}
        files = {name: digest(path) for name, path in paths.items() if path.is_symlink() or path.is_file()}
        return {"files": files, "histories": manifest["histories"]}

    def unpack(self, parcel: IO[bytes]) -> None:
        """Bring the folder up to date from a tar stream. Files that no parcel brought, such as results, stay."""
        last = self._manifest()
        try:
            # The stream may stay open. Without compression, tarfile never waits for more than was written.
            with tarfile.open(fileobj=parcel, mode="r|") as archive:
                members = iter(archive)
                manifest = json.load(_content(archive, next(members)))
                for name in set(last["files"]) - set(manifest["files"]):
                    self._remove(name)
                # The new commits are recorded only once they have all arrived.
                self._write_manifest(manifest["files"], last["histories"])
                for _ in range(manifest["count"]):
                    self._extract(archive, next(members))
        except (tarfile.TarError, StopIteration, EOFError):
            raise HostError("The project did not arrive whole.") from None
        self._write_manifest(manifest["files"], manifest["histories"])
        if sys.dont_write_bytecode:  # as in many containers. Each process of each commit would compile rlxbench again.
            compileall.compile_dir(self.path / HARNESS, quiet=2)

    def run_agent(
        self,
        request: bytes,
        *,
        python: str,
        host: str,
        variables: Mapping[str, str],
        output: IO[bytes] | None,
        raise_if_abandoned: Callable[[], None],
    ) -> bytes:
        """Return the agent's answer to a request. With no file for its `output`, it shares this process's."""
        paths = (str(self.path / HARNESS), variables.get("PYTHONPATH"))  # The caller's rlxbench goes before the host's.
        with tempfile.TemporaryDirectory(dir=self.private) as scratch:
            Path(scratch, "request").write_bytes(request)
            # The agent ends itself and its children when its standard input closes, as it does however this one dies.
            with subprocess.Popen(
                [python, *_AGENT, str(self.path), scratch, host],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**variables, "PYTHONPATH": os.pathsep.join(filter(None, paths))},
                start_new_session=True,
            ) as agent:
                while agent.returncode is None:
                    raise_if_abandoned()
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        agent.wait(_POLL_SECONDS)
            if agent.returncode:
                raise AgentDied(f"rlxbench ended there with status {agent.returncode}")
            return Path(scratch, "answer").read_bytes()

    def _manifest(self) -> dict[str, Any]:
        try:
            return json.loads((self.path / MANIFEST).read_bytes())
        except (FileNotFoundError, ValueError):
            return {"files": [], "histories": {}}

    def _write_manifest(self, files: list[str], histories: dict[str, list[str]]) -> None:
        draft = self.private / "draft"
        draft.write_text(json.dumps({"files": files, "histories": histories}))
        draft.replace(self.path / MANIFEST)

    def _extract(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        """Write a file or a link whole, in place of whatever is in its way, and never through a link."""
        path = self._path_of(member.name)
        draft = self.private / "draft"
        draft.unlink(missing_ok=True)
        if member.issym():
            draft.symlink_to(member.linkname)
        else:
            with draft.open("wb") as file:
                shutil.copyfileobj(_content(archive, member), file)
            draft.chmod(member.mode & 0o777)
        for parent in reversed(Path(member.name).parents):
            folder = self.path / parent
            if folder.is_symlink() or folder.is_file():
                folder.unlink()
            folder.mkdir(exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        draft.replace(path)

    def _remove(self, name: str) -> None:
        path = self._path_of(name)
        if path.parent.resolve() == path.parent:
            with contextlib.suppress(OSError):  # It has gone already, or its folder has other files.
                path.unlink()
                os.removedirs(path.parent)

    def _path_of(self, name: str) -> Path:
        parts = Path(name).parts
        if not parts or Path(name).is_absolute() or ".." in parts:
            raise HostError(f"The parcel has a file outside its folder: {name}")
        return self.path / name


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    content = archive.extractfile(member) if member.isfile() else None
    if content is None:
        raise HostError(f"The parcel has something that is neither a file nor a link: {member.name}")
    return content


def digest(path: Path) -> str:
    """Return a text that is equal on two machines only if the file or the link is."""
    if path.is_symlink():
        return f"link to {path.readlink()}"
    if path.parent.match("objects/??/??") and re.fullmatch("[0-9a-f]{64}", path.name):
        return path.name  # Git LFS names each of its large files after its digest.
    checksum = hashlib.sha256(b"x" if path.stat().st_mode & 0o100 else b"-")
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            checksum.update(block)
    return checksum.hexdigest()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other requests out of a folder, after waiting for any that is there."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another run in this folder", file=sys.stderr, flush=True)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def program_text(on_host: Path) -> str:
    """Return a transport's `on_host.py` as a program that needs no rlxbench, as it includes this module."""
    imports = rf"^from (__future__|{re.escape(__name__)}) import .*$"
    own = re.sub(imports, "", on_host.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return Path(__file__).read_text(encoding="utf-8") + own
