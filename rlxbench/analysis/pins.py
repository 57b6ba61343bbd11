"""Noticing that a commit changed the project's dependencies.

By default, both commits are measured on the rig's packages. A comparison then cannot see what a new pin costs.
"""

import re
from collections.abc import Sequence

from rlxbench.analysis.comparison import some_of
from rlxbench.core.text import decode
from rlxbench.project.conf import DEPENDENCIES
from rlxbench.project.dependencies import UV_LOCK
from rlxbench.project.git import Repository
from rlxbench.project.git_command import GitError

_REQUIREMENT_FILES = (
    "pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "*requirements*.in", "requirements/*.txt",
    "*constraints*.txt", "environment*.yml", "environment*.yaml",
)  # fmt: skip
_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pixi.lock", "Pipfile.lock", "pylock*.toml", "conda-lock.yml")

_NAME = r"\w[\w.-]*"
_EXTRAS = r"\[[\w, -]*\]"  # [opt]
_VERSION = r"(?:===?|[<>]=?|[~!]=) ?\d[\w.*+!,<>=~-]*"  # >=2.7,<3
_URL = r"@ \w[\w+]*:[^\s\"']+"  # @ git+https://…
_CONDA_PIN = rf"(?<=- ){_NAME}=\d[\w.*]*"  # - numpy=2.1
_PIN = re.compile(rf"{_NAME}(?:{_EXTRAS})? ?(?:{_VERSION}|{_URL})|{_CONDA_PIN}")
_COMMENT = re.compile(r"(^|\s)#.*")

# No measured code imports these, so their pins do not matter.
_DEVELOPMENT_TOOLS = re.compile(
    r"(black|coverage|flake8|hypothesis|isort|mkdocs|mypy|pre-commit|pylint|pytest|ruff|sphinx|tox|types)\b", re.I
)


def unapplied_pins(repository: Repository, base: str, head: str, *, own_dependencies: bool = False) -> list[str]:
    """Return a sentence that names the pins and lock files which differ between the commits, or no sentence.

    With their `own_dependencies` installed, only a lock file that cannot be read is left to name.
    """
    if own_dependencies:
        unread = _changed_files(repository, base, head, [name for name in _LOCK_FILES if name != UV_LOCK])
        advice = "Export it as requirements.txt."
        return [f"A lock file changed, and was not applied: {some_of(unread)}. {advice}"] if unread else []
    before: set[str] = set()
    after: set[str] = set()
    for path in _changed_files(repository, base, head, _REQUIREMENT_FILES):
        pins_at_base = _pins_at(repository, base, path)
        pins_at_head = _pins_at(repository, head, path)
        before |= pins_at_base - pins_at_head
        after |= pins_at_head - pins_at_base
    # A pin that changed is named by its new form. Old forms are named only if pins were removed and none was added.
    changed_pins = (after - before) or (before - after)
    changes = [pin for pin in sorted(changed_pins) if not _DEVELOPMENT_TOOLS.match(pin)]
    changes += _changed_files(repository, base, head, _LOCK_FILES)
    if not changes:
        return []
    return [
        f"A dependency's pin changed, and was not applied: {some_of(changes)}. Both sides ran on the rig's packages. "
        f'To measure it, set "{DEPENDENCIES}": true in asv.conf.json, or use `rlxbench gate --head-python`.'
    ]


def _changed_files(repository: Repository, base: str, head: str, file_patterns: Sequence[str]) -> list[str]:
    """Return the files with such names, in any folder, that differ between the commits."""
    paths = [f":(top,glob)**/{pattern}" for pattern in file_patterns]
    output = repository.try_ask("diff-tree", "-r", "-z", "--name-only", base, head, "--", *paths)
    return [path for path in (output or "").split("\0") if path]


def _pins_at(repository: Repository, commit: str, path: str) -> set[str]:
    """Return the pins in a commit's file. It is read whole, since git gives no diff of a file in UTF-16."""
    try:
        text = decode(repository.run("cat-file", "blob", f"{commit}:{path}"), errors="replace")
    except GitError:  # Only the other commit has this file.
        return set()
    return {pin for line in text.splitlines() for pin in _PIN.findall(_COMMENT.sub("", line))}
