"""asv's `rlxbench` environment type: a thin layer over the rig's own, with each commit in a folder apart."""

import hashlib
import os
import shutil
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.environment import EnvironmentUnavailable, get_env_name
from asv.plugins.virtualenv import Virtualenv

from rlxbench.core.errors import UsageError
from rlxbench.core.files import WORKING_TREE, locked_folder, write_atomically
from rlxbench.core.pool_variables import CALLERS_SOURCE
from rlxbench.project.benchmark_files import may_have_plain_benchmarks
from rlxbench.project.build_cache import mark_as_used
from rlxbench.project.checkout import check_out
from rlxbench.project.conf import DEPENDENCIES, FORMER_TYPE
from rlxbench.project.dependencies import DependencyCache, NotInstalled, dependencies_of
from rlxbench.project.git import Repository
from rlxbench.project.matrix import unmet_pins

OWN_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PACKAGE_FILES = ("pyproject.toml", "setup.py")

# asv's default would fetch the build's and the project's dependencies from an index.
_DEFAULT_BUILD = [
    "python -m build --wheel --no-isolation --skip-dependency-check --outdir {build_cache_dir} {build_dir}"
]
_KEPT_BUILDS = 50  # Chosen by hand. asv.conf.json can set it, as `build_cache_size`.
# asv takes PYTHONPATH off a benchmark's path, so a line in the environment's .pth file does its work.
_CODE_VARIABLE = "_RLXBENCH_CODE"
# Another line takes these folders off the path, where an editable install has put them.
_HIDDEN_VARIABLE = "_RLXBENCH_HIDDEN"
_FOLDERS_IN = "os.environ.get({!r}, '').split(os.pathsep)"
_PTH_LINES = (
    "import os, sys; sys.path[:] = [folder for folder in sys.path "
    f"if os.path.realpath(folder) not in {_FOLDERS_IN.format(_HIDDEN_VARIABLE)}]",
    f"import os, sys; sys.path[:0] = filter(None, {_FOLDERS_IN.format(_CODE_VARIABLE)})",
)
WITH_OWN_PEAK_MEMORY = ("/bin/sh", "-c", '"$@"; exit', "sh")
"""Goes before a command. On Linux, a program's peak of memory starts at its parent's, so a small shell starts it."""


class Unbuilt(UsageError):
    """The commit does not build."""


class LayeredEnvironment(Virtualenv):
    """Sees the packages of the interpreter that runs asv, so torch is installed once and no index is needed."""

    tool_name = "rlxbench"

    def __init__(self, conf: Any, python: str, requirements: Any, tagged_env_vars: Any) -> None:
        if python != OWN_PYTHON:
            raise EnvironmentUnavailable(f"rlxbench measures with the Python that runs asv: {OWN_PYTHON}, not {python}")
        self._former_type: str | None = getattr(conf, FORMER_TYPE, None)
        if requirements and not self._former_type:
            raise util.UserError("rlxbench uses the rig's own packages. Install these there, not by `matrix`.")
        if unmet := unmet_pins(requirements):
            raise util.UserError(f"`matrix` asks for {'; '.join(unmet)}. Install that version, or change `matrix`.")
        try:
            super().__init__(conf, python, requirements, tagged_env_vars)
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:  # asv reads the working tree's build tools.
            raise util.UserError(f"pyproject.toml is not valid TOML: {error}.") from None
        self._build_command = _DEFAULT_BUILD if conf.build_command is None else conf.build_command
        # A commit is built again when anything changes that says how to build it.
        asked = getattr(conf, DEPENDENCIES, False)
        recipe = repr((self._build_command, self._repo_subdir)) + ("" if asked is False else repr(asked))
        self._recipe_digest = hashlib.sha256(recipe.encode()).hexdigest()[:8]
        self.exposed: Path | None = None  # the commit that plain asv benchmarks import
        sources = [Path(conf.repo, self._repo_subdir).resolve()]
        if callers := os.environ.get(CALLERS_SOURCE):
            sources.append(Path(callers))
        hidden = [str(folder) for source in sources for folder in (source, source / "src") if folder != WORKING_TREE]
        # With these, the working tree cannot supply a module that a commit lacks.
        self.hiding_variables = {_HIDDEN_VARIABLE: os.pathsep.join(hidden)}
        self.kept_builds: int = getattr(conf, "build_cache_size", _KEPT_BUILDS)
        self.dependencies: DependencyCache | None = None
        if asked is not False:
            files = None if asked is True else asked
            self.dependencies = DependencyCache(Path(self._path, "dependencies"), files, self.kept_builds)

    @property
    def name(self) -> str:
        """The name under which results are stored. The environment's own folder is still named after our type."""
        return get_env_name(
            self._former_type or self.tool_name, self._python, self._requirements, self._tagged_env_vars
        )

    @property
    def python_path(self) -> Path:
        return Path(self._path, "bin", "python")

    def code_of(self, commit: str) -> Path:
        """Return the folder with a commit's installed wheel, or with its source if it has no build."""
        return Path(self._path, "commits", f"{commit}-{self._recipe_digest}")

    def run(self, args: Any, **kwargs: Any) -> Any:
        """Run the environment's Python, with the exposed commit first on its path."""
        if self.exposed:
            folders = os.pathsep.join(map(str, import_folders(self.exposed)))
            kwargs["env"] = {**kwargs.get("env", os.environ), **self.hiding_variables, _CODE_VARIABLE: folders}
        if args[1:2] == ["run"]:  # This is one benchmark, and asv's process is far larger with our plugin in it.
            shell, *options = WITH_OWN_PEAK_MEMORY
            return self.run_executable(shell, [*options, str(self.python_path), *args], **kwargs)
        return super().run(args, **kwargs)

    def create(self) -> None:
        """Make the environment if need be, and point it at the rig's packages."""
        if self._is_setup:
            return
        with locked_folder(Path(self._env_dir)):
            super().create()
            # The harness comes first. This is written each time, as the rig's own path may have changed.
            paths = [WORKING_TREE, *(Path(entry).absolute() for entry in sys.path if entry)]
            site = Path(sysconfig.get_path("purelib", "venv", {"base": self._path}))
            lines = [*dict.fromkeys(paths), *_PTH_LINES]
            write_atomically(site / "rlxbench-rig.pth", "".join(f"{line}\n" for line in lines))

    def _setup(self) -> None:
        venv.create(self._path, symlinks=True)

    def check_presence(self) -> bool:
        """Return whether the environment exists, and was made for the Python that runs now."""
        python = self.python_path
        return python.exists() and python.resolve() == Path(getattr(sys, "_base_executable", "")).resolve()

    @property
    def installed_commit_hash(self) -> None:
        """Many commits are installed at once, so asv must always ask for the one that it wants."""

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        """Build the commit, when asv asks for it."""
        try:
            self.build(Repository(Path(repo._path)), repo, commit_hash)
        except Unbuilt as error:
            log.error(str(error))
            # After this kind of error, asv records that the commit does not build, and goes on to the next.
            raise util.ProcessError(["git", "checkout"], 1, str(error), "") from None
        # Discovery comes next. Suites of patterns alone are imported against the working tree, as in our own commands.
        self.exposed = self.code_of(commit_hash) if may_have_plain_benchmarks(Path(conf.benchmark_dir)) else None

    def build(self, repository: Repository, asv_repo: Any, commit: str) -> None:
        """Build the commit unless it is built. Two runs may do this at once, and either may be killed halfway."""
        code = self.code_of(commit)
        self._set_commit_hash(commit)
        with locked_folder(code.parent):
            if code.is_dir() and self.dependencies and not self.dependencies.is_ready_for(code):
                shutil.rmtree(code)
            if not code.is_dir():
                self._build(repository, asv_repo, commit).rename(code)
            mark_as_used(code, self.kept_builds)

    def _build(self, repository: Repository, asv_repo: Any, commit: str) -> Path:
        """Return a scratch folder from which the commit's code can be imported."""
        scratch = Path(self._path, "building")
        for leftover in (scratch, self._build_root):
            shutil.rmtree(leftover, ignore_errors=True)
        wheels = scratch / "wheels"
        wheels.mkdir(parents=True)
        unpacked = scratch / "unpacked"
        source = self._check_out(repository, commit)
        is_a_package = any((source / name).exists() for name in PACKAGE_FILES)
        if not self._build_command or (self._build_command is _DEFAULT_BUILD and not is_a_package):
            _copy_source(source, unpacked)
        else:
            self._set_build_dirs(str(source), str(wheels))
            try:
                self._build_project(asv_repo, commit, str(source))
            except OSError as error:  # asv looks for a command's program in its environment alone.
                raise util.UserError(f"build_command cannot run: {error}") from None
            _unpack_wheel(wheels, unpacked)
        if self.dependencies:
            try:
                self.dependencies.install_for(source, unpacked)
            except NotInstalled as error:
                raise Unbuilt(str(error)) from None
        return unpacked

    def _check_out(self, repository: Repository, commit: str) -> Path:
        """Check the commit out, and return the project's folder there."""
        source = Path(self._build_root, self._repo_subdir)
        try:
            check_out(repository, commit, Path(self._build_root))
        except UsageError as error:
            raise Unbuilt(f"It cannot be checked out. {error}") from None
        if not source.is_dir():
            raise Unbuilt(f"It has no folder {self._repo_subdir}, which repo_subdir names.")
        return source


def import_folders(code: Path) -> list[Path]:
    """Return what goes first on the path of an external benchmark, for the commit that is built in `code`."""
    own = None if (code / "rlxbench").is_dir() else code  # The benchmarks' files may need today's rlxbench.
    return [folder for folder in (own, dependencies_of(code)) if folder]


def _copy_source(source: Path, target: Path) -> None:
    """Copy a project that needs no build, with whatever is under src/ moved to the top, where it can be imported."""
    shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    for path in list(target.glob("src/*")):
        if not (target / path.name).exists():
            path.rename(target / path.name)


def _unpack_wheel(wheels: Path, target: Path) -> None:
    found = list(wheels.glob("*.whl"))
    if len(found) != 1:
        raise util.UserError(f"build_command must leave one wheel in {{build_cache_dir}}, not {len(found)}.")
    with zipfile.ZipFile(found[0]) as wheel:
        wheel.extractall(target)
    for library in list(target.glob("*.data/p*lib")):  # purelib and platlib
        shutil.copytree(library, target, dirs_exist_ok=True)
