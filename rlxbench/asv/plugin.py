"""What asv loads, through `"plugins": [".rlxbench.asv.plugin"]` in asv.conf.json."""

import sys
from functools import cache

from asv import util

from rlxbench.core.errors import NATIVE_WINDOWS

__all__ = ["setup"]


@cache
def setup() -> None:
    """Patch asv, once however often it loads the plugin."""
    if sys.platform == "win32":
        raise util.UserError(NATIVE_WINDOWS)
    # These import modules that Windows lacks. They also import our environment type, which is how asv finds it.
    from rlxbench.asv import compare, console, gh_pages, git, profile, publish, results, run

    for part in (console, git, results, run, profile, compare, publish, gh_pages):
        part.install()
