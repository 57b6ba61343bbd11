"""Building commits, into the same cache that `asv run` uses."""

import contextlib
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from asv import util
from asv.environment import get_environments
from asv.repo import get_repo

from rlxbench.core.errors import UsageError
from rlxbench.core.output import why_build_failed
from rlxbench.project.build.environment import OWN_PYTHON, BuildError, LayeredEnvironment
from rlxbench.project.git.repository import Repository
from rlxbench.project.project import Project
from rlxbench.project.settings.conf import JOIN


@dataclass(frozen=True)
class Build:
    """A commit that is ready to be measured in one of asv's environments."""

    code: Path | None  # None if the commit does not build
    asv_environment: str
    variables: Mapping[str, str]  # the environment variables that asv.conf.json sets
    commit: str | None  # None for the working tree, under `asv run --python=same`
    tree: str | None = None
    date: float | None = None  # the author date, in seconds


class Builds:
    """Builds commits in one of asv's environments."""

    def __init__(self, project: Project, environment: LayeredEnvironment | None = None) -> None:
        """Prepare to build in that environment, or else in the first that asv.conf.json gives."""
        self._project = project
        self._environment = environment or _environments(project)[0]
        self.asv_environment: str = self._environment.name
        self.variables: dict[str, str] = self._environment.env_vars
        self.requirements: dict[str, str] = self._environment.requirements
        self.folder = Path(self._environment._path)
        self.python = self._environment.python_path
        self.has_own_dependencies = self._environment.dependencies is not None
        self.kept = self._environment.kept_builds

    @classmethod
    def for_each_environment(cls, project: Project) -> list[Self]:
        return [cls(project, environment) for environment in _environments(project)]

    def asv_variables(self, commit: str) -> dict[str, str]:
        """Return the environment variables that a benchmark of that commit has under asv."""
        return {**self._environment._global_env_vars, "ASV_COMMIT": commit}

    def has_built(self, commit: str) -> bool:
        return self._environment.code_of(commit).is_dir()

    def code_of(self, commit: str, name: str, repository: Repository | None = None) -> Path:
        """Return the folder of the commit's code, building it if need be. Errors call the commit by `name`.

        The commit is in the project's repository, unless another is given.
        """
        repository = repository or self._project.git
        with _as_asv_expects(self._project):
            try:
                self._environment.create()
                self._environment.build(repository, get_repo(self._project.conf), commit)
            except BuildError as error:
                raise BuildError(f"{name} does not build. {error}") from None
            except util.ProcessError as error:
                why = why_build_failed(f"{error.stdout}\n{error.stderr or ''}")
                raise BuildError(f"{name} does not build:\n{why}\nMend it, or install its build tools.") from None
            except (util.UserError, OSError) as error:
                raise UsageError(f"Cannot build {name}: {error}") from None
        return self._environment.code_of(commit)


def _environments(project: Project) -> list[LayeredEnvironment]:
    with _as_asv_expects(project):
        try:
            found = [env for env in get_environments(project.conf, None) if isinstance(env, LayeredEnvironment)]
        except util.UserError as error:
            raise UsageError(f"Cannot make the environment that asv.conf.json asks for: {error}") from None
    if not found and project.conf.environment_type == LayeredEnvironment.tool_name:
        if OWN_PYTHON in project.conf.pythons:
            raise UsageError('"exclude" in asv.conf.json leaves no environment in which to build commits.')
        raise UsageError(
            f'"pythons" in asv.conf.json does not list {OWN_PYTHON}, and rlxbench measures with the Python that it '
            'runs on. Remove "pythons", or install rlxbench for a version that it lists.'
        )
    if not found:
        raise UsageError(f'To build commits, asv.conf.json needs "environment_type": "rlxbench". {JOIN}')
    return found


@contextlib.contextmanager
def _as_asv_expects(project: Project) -> Iterator[None]:
    """Work in the project's folder, from which asv resolves paths, and keep asv's progress off standard output."""
    with contextlib.chdir(project.folder), contextlib.redirect_stdout(io.StringIO()):
        yield
