"""What `rlxbench init` tells the user to do about the workflows that are in the repository."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from rlxbench.project.git.repository import Repository
from rlxbench.project.text import read_text
from rlxbench.workflows.github.files import WORKFLOW_NAMES, WORKFLOWS_FOLDER
from rlxbench.workflows.github.install_source import NoSource, install_source

_EMPTY_SOURCE = 'RLXBENCH_SOURCE: ""'
_TARGET_TRIGGER = re.compile(r"^[^#\n]*\bpull_request_target\b", re.MULTILINE)  # outside a YAML comment
_HOW_TO_UPDATE = "Delete it, run `rlxbench init --workflows` again, and carry over any edits of your own."


def workflow_advice(folder: Path) -> list[str]:
    """Return paragraphs on outdated workflows and on where hosted runners get rlxbench, in the folder's repository."""
    top = Path(Repository(folder).ask("rev-parse", "--show-toplevel"))
    workflows = {
        path.name: read_text(path, errors="replace")
        for path in sorted((top / WORKFLOWS_FOLDER).glob("*.y*ml"))
        if path.name.isprintable() and path.is_file() and os.access(path, os.R_OK)
    }
    return [*_on_outdated_workflows(workflows), *_on_install_source(top, workflows)]


def _on_outdated_workflows(workflows: Mapping[str, str]) -> Iterator[str]:
    """Yield a paragraph for each workflow of an earlier release, under whatever name it now has."""
    for name, text in workflows.items():
        path = WORKFLOWS_FOLDER / name
        if "rlxbench gate" in text and _TARGET_TRIGGER.search(text):
            fault = "it runs on `pull_request_target`, under which actions/checkout refuses a fork's code"
            yield f"{path} is outdated: {fault}. {_HOW_TO_UPDATE}"
        elif "rlxbench gate" in text and "synchronize, labeled" in text:
            yield f"{path} is outdated: any label makes a required check wait for ever. {_HOW_TO_UPDATE}"
        elif "rlxbench track" in text and "needs: track" in text:
            yield f"{path} is outdated: its publishing waits for any rig that is offline. {_HOW_TO_UPDATE}"


def _on_install_source(top: Path, workflows: Mapping[str, str]) -> Iterator[str]:
    """Yield a paragraph that names the source in the workflows, or says how to fill it in."""
    unfilled = [name for name in WORKFLOW_NAMES if _EMPTY_SOURCE in workflows.get(name, "")]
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
