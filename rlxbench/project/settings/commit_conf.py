"""Reading a commit's own asv.conf.json, which a pull request may have edited or moved."""

import contextlib
import os
import tempfile
from pathlib import Path, PurePosixPath

from rlxbench.core.errors import UsageError
from rlxbench.project.git.repository import Repository
from rlxbench.project.settings.conf import CONF, parse_conf


def benchmarks_of(git: Repository, commit: str, project: Path) -> str | None:
    """Return where the commit has its benchmarks, from the top of the repository. `project` is today's folder."""
    confs = [path for path in map(PurePosixPath, git.files_at(commit)) if path.name in (CONF, f"{CONF}c")]
    in_place = [path for path in confs if str(path.parent) == git.path_from_top(project)]
    was_moved = len(confs) == 1 and not (git.at_top().folder / confs[0]).exists()
    for conf in in_place or (confs if was_moved else ()):
        with tempfile.NamedTemporaryFile() as copy, contextlib.suppress(UsageError):
            Path(copy.name).write_bytes(git.file_at(commit, str(conf)) or b"")
            return os.path.normpath(conf.parent / str(parse_conf(Path(copy.name)).get("benchmark_dir", "benchmarks")))
    return None
