"""Telling the files of what a call returned from those of the inputs that it wrote to.

Whether a call writes to an input can depend on the type: `x.float().mul_(2)` does so only in float32. A worker
therefore names the file of such an output after its place among the inputs.
"""

import re
from collections.abc import Sequence

_PLACE = re.compile(r"-input(\d+)\.npy$")


def returned_in(files: Sequence[str]) -> list[str]:
    return [file for file in files if not _PLACE.search(file)]


def written_in(files: Sequence[str]) -> dict[str, str]:
    """Return the files of the written inputs, by their places."""
    return {found[1]: file for file in files if (found := _PLACE.search(file))}


def shared_with(others: Sequence[str], files: Sequence[str]) -> Sequence[str]:
    """Return the files without the inputs that the other call left alone, unless one call has returned nothing."""
    if not (returned_in(files) and returned_in(others)):
        return files
    return returned_in(files) + [file for place, file in written_in(files).items() if place in written_in(others)]
