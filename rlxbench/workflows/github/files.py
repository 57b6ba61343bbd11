"""The workflow files that `rlxbench init --workflows` writes."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import jinja2

from rlxbench.core.errors import UsageError
from rlxbench.project.git.repository import Repository
from rlxbench.workflows.github.gate_run import JOB_PREFIX
from rlxbench.workflows.github.install_source import NoSource, install_source

WORKFLOWS_FOLDER = Path(".github", "workflows")
WORKFLOW_NAMES = tuple(f"rlxbench-{name}.yml" for name in ("gate", "label", "comment", "nightly", "publish"))

_TEMPLATES = Path(__file__).with_name("templates")


@dataclass(frozen=True)
class WorkflowSettings:
    """What differs between two repositories' workflows. Paths are from the top of the repository."""

    project: PurePosixPath  # the folder with asv.conf.json
    site: PurePosixPath
    source: str  # what pip installs rlxbench from, or nothing if the user must fill that in
    python: str  # its version
    uses_lfs: bool


def workflow_files(top: Path, project: Path, site: str) -> dict[Path, str]:
    """Return the text of each workflow by its path.

    `top` is the top of the repository, `project` the folder with asv.conf.json, and `site` that file's `html_dir`.
    """
    try:
        source = install_source(top)
    except NoSource:
        source = ""  # `workflow_advice` tells the user why, and what to do.
    settings = WorkflowSettings(
        project=_from_top(top, project),
        site=_from_top(top, project / site),
        source=source,
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        uses_lfs=bool(Repository(top).try_ask("ls-files", "--", ":(attr:filter=lfs)")),
    )
    return {top / WORKFLOWS_FOLDER / name: text for name, text in render_workflows(settings).items()}


def render_workflows(settings: WorkflowSettings) -> dict[str, str]:
    """Return the text of each workflow by its file's name."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        variable_start_string="[[",  # GitHub's own expressions use Jinja's usual braces.
        variable_end_string="]]",
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["quoted"] = _quoted
    templates.filters["under"] = lambda path, folder: folder / path
    templates.globals.update(settings=settings, job_prefix=JOB_PREFIX)
    return {name: templates.get_template(f"{name}.jinja").render() for name in WORKFLOW_NAMES}


def _from_top(top: Path, path: Path) -> PurePosixPath:
    if not path.resolve().is_relative_to(top.resolve()):
        raise UsageError(f"The workflows cannot use {path}, which is outside the repository. Move it into {top}.")
    return PurePosixPath(path.resolve().relative_to(top.resolve()))


def _quoted(value: object) -> str:
    """Return a YAML string that GitHub reads as the value's text. Templates never put such a value into a script."""
    text = str(value)
    if not text.isprintable():
        raise UsageError(f"A workflow cannot name {text!r}, which has a character that cannot be printed. Rename it.")
    # GitHub evaluates an expression even within quotes, so its opening becomes an expression that gives those signs.
    return json.dumps(text.replace("${{", "${{ '${{' }}"), ensure_ascii=False)
