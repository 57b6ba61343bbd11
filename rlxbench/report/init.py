"""What `rlxbench init` tells the user."""

from collections.abc import Sequence
from pathlib import Path

from rlxbench.project.settings.conf import CONF, PLUGIN

HOW_TO_JOIN = f"""
{CONF} was there already, and needs "plugins": ["{PLUGIN}"] and "environment_type": "rlxbench".
`rlxbench init --join` makes those edits, and keeps the stored history on its graphs."""
NEXT_STEPS_WITH_BENCHMARKS = "\n`rlxbench gate` judges a change by your benchmarks, and `rlxbench track` tracks them."


def describe_edits(path: Path, edits: Sequence[str]) -> str:
    return "\n".join([f"edited {path}", *(f"  {edit}" for edit in edits)])


def describe_file(path: Path, *, is_new: bool) -> str:
    """Return a line that says whether the file was written, or was there already."""
    return f"wrote {path}" if is_new else f"kept  {path}"


def next_steps(benchmarks: Path) -> str:
    """Return the closing advice, given the project's folder of benchmarks."""
    return f"\nPut your model in {benchmarks}/ and commit. `rlxbench run` tries it, and `rlxbench track` tracks it."
