"""The folder that publishing replaces, and how it tells its own files there from the user's."""

import contextlib
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from rlxbench.analysis.compare.comparison import some_of
from rlxbench.core.errors import UsageError
from rlxbench.core.files import locked_folder
from rlxbench.store.asv_files.json_files import Damaged, load_object

INPUTS_STAMP = ".rlxbench-inputs"
"""A file in the site, with a digest of what the site was made from."""

_LIST = ".rlxbench-files.json"  # the paths of the files that publishing wrote
_LIST_VERSION = 1
_KEPT = ("README.md", ".gitignore", "CNAME", ".nojekyll")  # These are the user's, and go from each site to the next.
_DISPOSABLE = (INPUTS_STAMP, _LIST, ".DS_Store")  # Finder writes the last into any folder that it shows.
# What stock asv and the first release of rlxbench write. Their sites have no list.
_UNLISTED_SITE_FILE = re.compile(
    r"(asv|asv_ui|error|graphdisplay|index|info|jquery\.flot\.axislabels|regressions|summarygrid|summarylist|swallow)"
    r"\.(css|html|ico|js|json|png|xml)|graphs/.+\.json|rlxbench/.+\.(css|html|js|json|svg)"
)


@contextlib.contextmanager
def replacing(site: Path, results: Path) -> Iterator[Path]:
    """Yield the path at which to make a new site, and swap it for the last when the block ends. Raises `UsageError`.

    The folder that holds that path is for the block's own use, and is then deleted.
    """
    site = site.resolve()
    if Path.cwd().is_relative_to(site) or results.resolve().is_relative_to(site):
        raise UsageError(f"Publishing replaces {site}, which holds the current folder or the results.")
    if site.is_relative_to(results.resolve()):
        raise UsageError(f"{site} is inside the results, where its files would be read as results. Choose another.")
    work = site.with_name(f".publishing-{site.name}")
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked_folder(site.parent))
            if (work / "old").exists() and not site.exists():  # The last publish was killed between its two renames.
                (work / "old").rename(site)
            check_replaceable(site)
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir()
            stack.callback(shutil.rmtree, work, ignore_errors=True)
            yield work / "new"
            finish_draft(work / "new", site)
        except (UsageError, OSError) as error:
            raise UsageError(f"{str(error).rstrip('.')}. {site} is unchanged.") from error
        if site.exists():
            site.rename(work / "old")
        (work / "new").rename(site)


def check_replaceable(site: Path) -> None:
    """Raise `UsageError` if replacing the folder would lose a file that publishing did not write."""
    if site.exists() and not site.is_dir():
        raise UsageError(f"{site} is a file, and publishing needs a folder.")
    present = [name for name in _files_in(site) if name not in _KEPT and Path(name).name not in _DISPOSABLE]
    if others := sorted(set(present) - _written_files(site, present)):
        raise UsageError(
            f"Publishing replaces {site}, which holds files that it did not write: {some_of(others)}. "
            "Move them, or name a folder of its own with --output or with html_dir in asv.conf.json."
        )


def finish_draft(draft: Path, site: Path) -> None:
    """List the files of a new site in it, and copy into it those that are kept from the last."""
    listing = {"version": _LIST_VERSION, "files": _files_in(draft)}
    (draft / _LIST).write_text(json.dumps(listing), encoding="ascii")
    for name in _KEPT:
        if (site / name).is_file() or (site / name).is_symlink():
            shutil.copy2(site / name, draft / name, follow_symlinks=False)


def is_for_readers(name: str) -> bool:
    """Return whether a file of the site belongs on a web server, given its path within the site."""
    return Path(name).name not in (*_DISPOSABLE, ".gitignore")


def _written_files(site: Path, present: list[str]) -> set[str]:
    with contextlib.suppress(Damaged, KeyError, TypeError):
        return set(load_object(site / _LIST)["files"])
    with contextlib.suppress(Damaged):
        if "asv-version" in load_object(site / "info.json"):  # Without this, an index.html may well be the user's.
            return set(filter(_UNLISTED_SITE_FILE.fullmatch, present))
    return set()


def _files_in(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in found)
