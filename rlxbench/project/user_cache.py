"""The folder for what rlxbench can compute again, which all of a user's projects share."""

from pathlib import Path

from platformdirs.unix import Unix


def cache_folder() -> Path:
    """Return ~/.cache/rlxbench, or its place under `XDG_CACHE_HOME`. It is the same on macOS as on Linux."""
    return Unix("rlxbench").user_cache_path
