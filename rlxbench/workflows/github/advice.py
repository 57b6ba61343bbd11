"""What `rlxbench init` tells the user about where the workflows install rlxbench from."""

import os
from collections.abc import Iterator
from pathlib import Path

from rlxbench.project.git.repository import Repository
from rlxbench.project.text import read_text
from rlxbench.workflows.github.files import WORKFLOW_NAMES, WORKFLOWS_FOLDER
from rlxbench.workflows.github.install_source import NoSource, install_source

_EMPTY_SOURCE = 'RLXBENCH_SOURCE: ""'


def workflow_advice(folder: Path) -> Iterator[str]:
    """Yield a paragraph that names the source in the workflows of the folder's repository, or says how to give one."""
    top = Repository(folder).at_top().folder
    paths = [top / WORKFLOWS_FOLDER / name for name in WORKFLOW_NAMES]
    workflows = {
        path.name: read_text(path, errors="replace") for path in paths if path.is_file() and os.access(path, os.R_OK)
    }
    unfilled = [name for name, text in workflows.items() if _EMPTY_SOURCE in text]
    how_to_fill = f"Hosted runners cannot install rlxbench until you fill in RLXBENCH_SOURCE in {', '.join(unfilled)}."
    try:
        source = install_source(top)
    except NoSource as reason:
        if unfilled:
            choices = "git+https://HOST/OWNER/rlxbench@COMMIT, or the path of a wheel that you commit, as ./NAME.whl"
            yield f"{reason} {how_to_fill} Give {choices}. Do not give the bare name, as rlxbench is not on PyPI."
        return
    if unfilled:
        yield f"{how_to_fill} This copy came from {source}."
    elif not source.startswith(".") and any(source in text for text in workflows.values()):
        yield f"Hosted runners install rlxbench from {source}. If that needs a login, change RLXBENCH_SOURCE."
