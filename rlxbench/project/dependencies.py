"""Installing a commit's own dependencies, for a project that asks for them. Commits that ask for the same share them.

They go into a folder that comes before the rig's packages on the path, so the rig still supplies the harness's own.
"""

import hashlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlxbench.core.errors import UsageError
from rlxbench.core.files import locked_folder
from rlxbench.core.output import why_build_failed
from rlxbench.core.text import read_text
from rlxbench.project.build_cache import mark_as_used
from rlxbench.project.git import Repository

UV_LOCK = "uv.lock"
_USUAL_FILES = ("requirements.txt", UV_LOCK)
_LINK = ".rlxbench-dependencies"  # in the folder of a commit's code
_INCLUDE = re.compile(r"^\s*(?:-r|-c|--requirement|--constraint)[=\s]*(\S+)", re.MULTILINE)


class NotInstalled(UsageError):
    """The commit's dependencies cannot be installed. The message is whole sentences."""


def dependencies_of(code: Path) -> Path | None:
    """Return the folder with the dependencies of the commit that is built in `code`, if it has its own."""
    link = code / _LINK
    return link.resolve() if link.is_symlink() else None


def installed_in(folder: Path) -> list[str]:
    """Return the names of the packages there, in lower case and with dashes."""
    return [path.name.partition("-")[0].lower().replace("_", "-") for path in folder.glob("*.dist-info")]


class DependencyCache:
    def __init__(self, folder: Path, files: Sequence[str] | None, kept: int) -> None:
        """`files` hold requirements, beside those that the package declares. None stands for the usual ones."""
        self._folder = folder
        self._files = _USUAL_FILES if files is None else files
        self._kept = kept

    def is_ready_for(self, code: Path) -> bool:
        """Return whether a commit that was built before still has its dependencies, and keep them if so."""
        packages = dependencies_of(code)
        with locked_folder(self._folder):
            if packages is None or not packages.is_dir():
                return False
            mark_as_used(packages.parent, self._kept)
            return True

    def install_for(self, source: Path, code: Path) -> None:
        """Link the code that was built from `source` to its dependencies. Raises `NotInstalled`."""
        # An older commit may lack a file that today's settings name.
        files = [source / name for name in self._files if (source / name).is_file()]
        declared = "".join(f"{requirement}\n" for requirement in _declared(source, code))
        texts = [read_text(path, errors="replace") for file in files for path in _with_included(file, frozenset())]
        inputs = (declared, texts, _local_files(source, "\n".join([declared, *texts])))
        digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
        packages = self._folder / digest / "site-packages"
        with locked_folder(self._folder):
            if not packages.is_dir():
                draft = packages.with_name("installing")
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir(parents=True)
                if declared or files:
                    _install(declared, files, source, draft)
                draft.rename(packages)
            mark_as_used(packages.parent, self._kept)
        (code / _LINK).symlink_to(packages)


def _declared(source: Path, code: Path) -> list[str]:
    """Return what the commit's wheel requires without extras, or else what its pyproject.toml lists."""
    for metadata in code.glob("*.dist-info"):
        required = importlib.metadata.PathDistribution(metadata).requires or []
        return [requirement for requirement in required if not re.search(r"\bextra\s*==", requirement)]
    if not (source / "pyproject.toml").is_file():
        return []
    try:
        return tomllib.loads(read_text(source / "pyproject.toml")).get("project", {}).get("dependencies", [])
    except tomllib.TOMLDecodeError as error:
        raise NotInstalled(f"Its pyproject.toml is not valid TOML: {error}.") from None


def _with_included(file: Path, including: frozenset[Path]) -> Iterator[Path]:
    """Yield a file of requirements, and those that it names in turn. The installer reports any that is missing."""
    if file.is_file() and file.resolve() not in including:
        yield file
        for name in _INCLUDE.findall(read_text(file, errors="replace")):
            yield from _with_included(file.parent / name, including | {file.resolve()})


def _local_files(source: Path, requirements: str) -> bytes:
    """Return git's hashes of whatever the requirements name in the checkout, such as a wheel or a vendored package."""
    words = {os.path.normpath(word) for word in re.findall(r"[\w./+-]+", requirements)}
    top = Repository(source).at_top().folder.resolve()
    # The project itself is left out. Its code comes from its own build, and would make every commit install afresh.
    paths = [word for word in sorted(words) if os.path.exists(source / word) and word != "."]  # noqa: PTH110
    inside = [f":(literal){path}" for path in paths if top in (source / path).resolve().parents]
    return Repository(source).run("ls-files", "--stage", "--", *inside) if inside else b""


def _install(declared: str, files: Sequence[Path], source: Path, target: Path) -> None:
    """Install with uv if the rig has it, and otherwise with pip. Each follows its own settings for indexes."""
    uv = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    own = target.with_name("declared.txt")
    own.write_text(declared, encoding="utf-8")
    options = [f"--target={target}", f"--requirement={own}"]
    for file in files:
        if file.name == UV_LOCK:
            if uv is None:
                raise UsageError(f"Installing from {UV_LOCK} needs uv. Run `pip install uv`.")
            exported = file.with_name("rlxbench-locked.txt")
            export = [uv, "export", "--frozen", "--no-emit-project", "--no-editable", "--no-hashes"]
            _run([*export, f"--output-file={exported}"], file.parent)
            file = exported
        options.append(f"--requirement={file}")
    if uv:
        _run([uv, "pip", "install", f"--python={sys.executable}", *options], source)
    else:
        _run([sys.executable, "-P", "-m", "pip", "install", *options], source)


def _run(command: Sequence[str], folder: Path) -> None:
    done = subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise NotInstalled(f"Its dependencies cannot be installed:\n{why_build_failed(done.stdout)}")
