"""Keeping a folder of builds from growing without end."""

import os
import shutil
import time
from pathlib import Path

_YOUNGEST_PRUNED_SECONDS = 24 * 3600  # Another run may be using a more recent build.


def mark_as_used(build: Path, kept: int) -> None:
    """Keep this build, and prune the least recently used beyond `kept`. The caller must hold the folder's lock."""
    os.utime(build)
    newest_first = sorted(build.parent.iterdir(), key=lambda path: path.stat().st_mtime, reverse=True)
    for path in newest_first[kept:]:
        if path.stat().st_mtime < time.time() - _YOUNGEST_PRUNED_SECONDS:
            # It is renamed first, so that a crash cannot leave half a build under its own name.
            shutil.rmtree(path.rename(build.parent.with_name(f"pruned-{path.name}-{os.getpid()}")))
