"""Reading asv.conf.json with asv's own parser, and reporting mistakes that asv would ignore or crash on."""

import re
import shlex
from pathlib import Path
from typing import Any

from asv import util
from asv.config import Config

from rlxbench.core.errors import UsageError
from rlxbench.project.git.mirror import is_url
from rlxbench.project.text import read_text

CONF = "asv.conf.json"
PLUGIN = ".rlxbench.asv.plugin"
JOIN = "`rlxbench init --join` makes the edits."
FORMER_TYPE = "rlxbench_former_type"
"""The key for the `environment_type` that a project had before it joined. Results keep it in their names."""
DEPENDENCIES = "rlxbench_dependencies"
"""The key that asks for each commit's own dependencies: true, or a list of the files that hold its requirements."""

# The keys that rlxbench itself reads.
_TEXT_KEYS = (
    "project", "repo", "repo_subdir", "benchmark_dir", "results_dir", "html_dir", "env_dir", "environment_type",
    FORMER_TYPE,
)  # fmt: skip
_LIST_KEYS = ("branches", "plugins", "pythons")


def conf_file(folder: Path) -> Path | None:
    """Return the folder's asv.conf.json or asv.conf.jsonc, if it has one."""
    found = [path for path in (folder / CONF, folder / f"{CONF}c") if path.is_file()]
    if len(found) > 1:
        raise UsageError(f"{folder} has both {CONF} and {CONF}c, which asv refuses. Remove one.")
    return found[0] if found else None


def load_conf(folder: Path) -> Any:
    """Return asv's `Config` for the project in that folder, or raise `UsageError`."""
    path = conf_file(folder)
    if path is None:
        raise UsageError(f"There is no {CONF} in {folder} or above it. Run this in the project, or `rlxbench init`.")
    text = read_text(path)
    data = parse_conf(path)
    for key, value in data.items():
        problem = _problem_with(key, value)
        if problem:
            raise _error(path, _line_of(key, text), problem)
    if data.pop("version", None) != Config.api_version:
        raise _error(path, 1, f'it needs "version": {Config.api_version}.')
    if is_url(data.get("repo", "")):
        data["dvcs"] = "git"  # asv would guess from the URL, and knows few of git's forms.
    try:
        return Config.from_json(data)
    except util.UserError as error:
        raise _error(path, None, str(error)) from None


def parse_conf(path: Path) -> dict[str, Any]:
    """Return the file's JSON object as stock asv reads it, which allows comments and trailing commas."""
    try:
        data = util.load_json(str(path), js_comments=True)
    except UnicodeDecodeError:
        raise _error(path, 1, "asv reads only UTF-8. Save the file as UTF-8.") from None
    except (OSError, ValueError, RecursionError) as error:
        # The parser puts the line before its message, as in "<string>:4 Unexpected ...".
        located = re.fullmatch(r"<string>:(\d+) (.*)", str(error), re.DOTALL)
        if located:
            raise _error(path, int(located[1]), located[2]) from None
        raise _error(path, None, str(error)) from None
    if not isinstance(data, dict):
        raise _error(path, 1, "it must hold one JSON object.")
    return data


def _problem_with(key: str, value: Any) -> str | None:
    standard_key = key.strip().lower()
    if standard_key != key and standard_key in (*_TEXT_KEYS, *_LIST_KEYS, "version", DEPENDENCIES):
        return f"asv would ignore {key!r}. Write {standard_key!r}."
    if key in _TEXT_KEYS and not isinstance(value, str):
        return f"{key} must be text in quotes."
    if key in _LIST_KEYS and not isinstance(value, list):
        return f"{key} must be a list."
    if key in _LIST_KEYS and not all(isinstance(item, str) or (key, item) == ("branches", None) for item in value):
        return f"each of {key} must be text in quotes."
    is_a_list_of_text = isinstance(value, list) and all(isinstance(item, str) for item in value)
    if key == DEPENDENCIES and not (isinstance(value, bool) or is_a_list_of_text):
        return f"{key} must be true, false, or a list of files in quotes."
    if key == "build_command" and value is not None:
        return _problem_with_build(value if isinstance(value, list) else [value])
    return None


def _problem_with_build(commands: list[Any]) -> str | None:
    for command in commands:
        if not isinstance(command, str):
            return "build_command must be a command in quotes, or a list of them."
        try:
            words = shlex.split(command)
        except ValueError:
            return f"build_command has a quote or a backslash that is not closed: {command}"
        if not words and commands != [""]:
            return "build_command has an empty command. To build nothing, make it an empty list."
    return None


def _line_of(key: str, text: str) -> int:
    """Return the number of the first line that has the key in quotes, or 1 if it is written in another way."""
    position = max(text.find(f'"{key}"'), 0)
    return text.count("\n", 0, position) + 1


def _error(path: Path, line: int | None, message: str) -> UsageError:
    place = f"{path}, line {line}" if line else path
    return UsageError(f"{place}: {message}")
