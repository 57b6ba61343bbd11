"""The one way in which git is run, so that it does the same whatever the user has configured.

The user's config still says how to reach a remote and how to convert a file: credentials, URLs, filters and line
endings. Keys that would change git's output, run a hook, or make it write or send more than needed are overridden.
"""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from rlxbench.core.errors import UsageError

_CONFIG = {
    # Output that is parsed
    "color.ui": "never",
    "column.ui": "never",
    "column.tag": "never",
    "i18n.commitEncoding": "UTF-8",
    "i18n.logOutputEncoding": "UTF-8",
    "log.showSignature": "false",
    # Programs and prompts
    "commit.gpgSign": "false",
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "push.gpgSign": "false",
    # Writing to the user's repository
    "core.splitIndex": "false",
    "fetch.prune": "false",
    "fetch.pruneTags": "false",
    "fetch.writeCommitGraph": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    # Sending or fetching more than was named
    "fetch.recurseSubmodules": "no",
    "push.followTags": "false",
    "push.pushOption": "",  # An empty value clears the list.
    "push.recurseSubmodules": "no",
    "submodule.recurse": "false",
    # Refusing what a snapshot or a mirror needs
    "clone.defaultRemoteName": "origin",
    "clone.rejectShallow": "false",
    "core.ignoreStat": "false",
    "core.safecrlf": "false",
    "safe.bareRepository": "all",
}
OPTIONS = tuple(word for key, value in _CONFIG.items() for word in ("-c", f"{key}={value}"))
"""What goes between `git` and its command. Config on the command line overrides that in any file."""

# git sets the first five for a hook. Left in place, they would aim every command at the hook's repository.
_DROPPED_VARIABLES = (
    "GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX",
    "GIT_LITERAL_PATHSPECS", "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS",
)  # fmt: skip


class GitError(UsageError):
    """A git command failed. The message is git's own."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # git's exit status, or None if it could not be started


def git_variables() -> dict[str, str]:
    """Return the environment variables that git is run with."""
    kept = {name: value for name, value in os.environ.items() if name not in _DROPPED_VARIABLES}
    return kept | {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0"}  # Without the last, `status` rewrites the index.


def run_git(
    folder: Path, arguments: Sequence[str], stdin: bytes, variables: Mapping[str, str], config: Mapping[str, str]
) -> bytes:
    """Run git in the folder, with further variables and config. Return its standard output, or raise `GitError`."""
    further_options = [word for key, value in config.items() for word in ("-c", f"{key}={value}")]
    try:
        done = subprocess.run(
            ["git", *OPTIONS, *further_options, *arguments],
            cwd=folder,
            input=stdin,
            capture_output=True,
            env={**git_variables(), **variables},
            check=False,
        )
    except OSError as error:
        raise GitError(f"Cannot run git in {folder}: {error.strerror}.") from None
    if done.returncode != 0:
        raise GitError(f"git {arguments[0]}: {_as_one_line(done.stderr) or 'it failed'}", done.returncode)
    return done.stdout


def _as_one_line(stderr: bytes) -> str:
    """Return what git printed as one line, without its hints."""
    lines = [line for line in stderr.decode(errors="replace").splitlines() if not line.startswith("hint")]
    return " ".join(" ".join(lines).split())
