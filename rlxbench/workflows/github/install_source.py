"""Working out where a hosted runner can install rlxbench from.

rlxbench is not on PyPI, so its bare name could fetch a stranger's package. The source is taken from the record of how
this copy was installed: the file direct_url.json, which PEP 610 defines.
"""

import importlib.metadata
import json
import re
import urllib.parse
import urllib.request
from pathlib import Path

from rlxbench.project.git.repository import Repository

_SCP_LIKE_URL = re.compile(r"(?:[^/]*@)?(?P<host>[^/:@]+):(?!//)/?(?P<path>.+)")  # such as git@github.com:owner/name


class NoSource(Exception):
    """A hosted runner could not install this copy of rlxbench. The message is a sentence that says why."""


def install_source(top: Path) -> str:
    """Return what to give pip, at the top of the user's repository, to install this rlxbench. It has no credentials."""
    # A clone may also hold an rlxbench.egg-info, which has no such record.
    texts = (each.read_text("direct_url.json") for each in importlib.metadata.distributions(name="rlxbench"))
    try:
        record = json.loads(next(filter(None, texts)))
        url = record["url"]
        commit = record["vcs_info"]["commit_id"] if "vcs_info" in record else None
    except (StopIteration, ValueError, KeyError, TypeError):
        raise NoSource("This copy of rlxbench has no record of where it was installed from.") from None
    if url.startswith("file:"):
        path = Path(urllib.request.url2pathname(urllib.parse.urlsplit(url).path)).resolve()
        source = _local_source(path, commit, top.resolve())
    elif commit:
        source = f"git+{_as_https(url)}@{commit}"
    else:
        source = _as_https(url)
    subdirectory = record.get("subdirectory")
    return f"{source}#subdirectory={subdirectory}" if subdirectory else source


def _local_source(path: Path, commit: str | None, top: Path) -> str:
    """Return the path from `top` if the user's repository has it, and else the origin of the clone at that path."""
    if path == top:
        return "."
    if path.is_relative_to(top) and Repository(top).try_ask("ls-files", "--", f":(literal){path.relative_to(top)}"):
        return f"./{path.relative_to(top)}"

    clone = Repository(path)
    origin = clone.try_ask("remote", "get-url", "origin") if (path / ".git").exists() else None
    if not origin:
        raise NoSource(f"rlxbench was installed from {path}, which is not in this repository and has no git origin.")
    url = _as_https(origin)
    commit = commit or clone.find("HEAD")
    if not commit or not clone.try_ask("for-each-ref", f"--contains={commit}", "refs/remotes/origin"):
        raise NoSource(f"rlxbench was installed from {path}, at a commit that has not been pushed to {url}.")
    return f"git+{url}@{commit}"


def _as_https(url: str) -> str:
    """Return an HTTPS or SSH address as HTTPS with no user name or password, since a hosted runner has no SSH key."""
    if scp_like := _SCP_LIKE_URL.fullmatch(url):
        url = f"ssh://{scp_like['host']}/{scp_like['path']}"
    unreachable = NoSource("rlxbench came from an address that a hosted runner cannot read over HTTPS with no login.")
    try:
        parts = urllib.parse.urlsplit(url)
        port = f":{parts.port}" if parts.port and parts.scheme == "https" else ""
    except ValueError:
        raise unreachable from None
    # A host with no dot is an alias or on a private network. A query is how a signed address carries its secret.
    if parts.scheme not in ("https", "ssh") or "." not in (parts.hostname or "") or parts.query:
        raise unreachable
    return f"https://{parts.hostname}{port}{parts.path}"
