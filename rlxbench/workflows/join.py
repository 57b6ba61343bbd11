"""`rlxbench init --join`: editing the asv.conf.json of an existing project, whose history then goes on."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from rlxbench.core.files import write_atomically
from rlxbench.project.build import matrix
from rlxbench.project.build.builds import Builds
from rlxbench.project.build.environment import OWN_PYTHON, LayeredEnvironment
from rlxbench.project.project import Project
from rlxbench.project.settings.conf import FORMER_TYPE, PLUGIN, conf_file
from rlxbench.project.settings.conf_text import with_item, with_text
from rlxbench.store.asv_files.json_files import Damaged
from rlxbench.store.asv_files.result_file import read_result_file
from rlxbench.store.results_folder import ResultsFolder

_USUAL_TYPE = "virtualenv"  # of asv's environments
_UNLIKE_OURS = "existing"  # It names its graphs after the path of an interpreter.


def join(project: Project) -> list[str]:
    """Make the edits that the project's asv.conf.json lacks, and return a phrase for each."""
    path = conf_file(project.folder)
    assert path
    conf = project.conf
    text = path.read_bytes().decode()  # asv reads only UTF-8. A byte order mark and the line endings stay in the text.
    edits = []
    if OWN_PYTHON not in conf.pythons:
        text = with_item(text, "pythons", OWN_PYTHON)
        edits.append(f'"pythons" has {OWN_PYTHON}, which rlxbench runs on')
    if conf.environment_type != LayeredEnvironment.tool_name:
        stored_type = next((name.partition("-py")[0] for name in _stored_environments(project)), _USUAL_TYPE)
        former_type = conf.environment_type or stored_type
        if former_type != _UNLIKE_OURS:
            text = with_text(text, FORMER_TYPE, former_type)
            edits.append(f'"{FORMER_TYPE}" is "{former_type}", so that new results join the stored ones')
        text = with_text(text, "environment_type", LayeredEnvironment.tool_name)
        edits.append(f'"environment_type" is "{LayeredEnvironment.tool_name}"')
    if PLUGIN not in conf.plugins:
        text = with_item(text, "plugins", PLUGIN)
        edits.append(f'"plugins" has "{PLUGIN}"')
    if edits:
        write_atomically(path.resolve(), text)
    return edits


def what_to_know(folder: Path) -> Iterator[str]:
    """Yield a sentence on each thing that joining could not settle. Raises `UsageError` if nothing can be measured."""
    project = Project(folder)
    environments = Builds.for_each_environment(project)
    lacking = dict.fromkeys(package for builds in environments for package in matrix.lacking(builds.requirements))
    if lacking:
        yield f'The rig now supplies what "matrix" lists. Install any of these that you need: {", ".join(lacking)}.'
    names = {builds.asv_environment for builds in environments}
    stored = list(_stored_environments(project))
    if continued := [name for name in stored if name in names]:
        yield f"The stored history of {', '.join(continued)} goes on."
    if ended := [name for name in stored if name not in names]:
        yield (
            f"The stored history of {', '.join(ended)} is kept, but it had another Python or another matrix. "
            "New results get graphs of their own."
        )


def _stored_environments(project: Project) -> Iterator[str]:
    """Yield the name of each of asv's environments that has results. One file of each is opened."""
    folders = ResultsFolder(project.results).rig_folders() if project.results.is_dir() else []
    paths = [path for folder in folders for files in folder.inventory().values() for path in files.results]
    for path in {path.name.partition("-")[2]: path for path in paths}.values():
        with contextlib.suppress(Damaged):
            yield read_result_file(path).asv_environment
