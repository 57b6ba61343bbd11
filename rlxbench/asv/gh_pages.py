"""`asv gh-pages`: the site as a commit on the branch that GitHub Pages serves.

asv's own version runs `git add`, which obeys the .gitignore in the site's folder, and so would commit nothing else.
"""

import os
import tempfile
from pathlib import Path
from typing import Any

from asv.commands.publish import Publish
from asv.console import log
from asv.plugins.github import GithubPages

from rlxbench.asv.patch import Stock, wrap
from rlxbench.project.git.repository import IDENTITY, Repository
from rlxbench.project.project import Project
from rlxbench.report.site.folder import is_for_readers

_BRANCH = "gh-pages"


def install() -> None:
    wrap(GithubPages, "run", _publish_to_branch)


def _publish_to_branch(stock: Stock, conf: Any, no_push: bool, rewrite: bool) -> None:
    Publish.run(conf)
    project = Project.of(conf)
    repository = Repository(project.folder).using(IDENTITY)
    (project.site / ".nojekyll").touch()  # It tells GitHub to serve the files as they are.

    log.info(f"Updating the {_BRANCH} branch")
    tree = _write_tree(repository, project.site.resolve())
    # A fresh clone has only the remote's branch, which a push must build on.
    parent = repository.find(f"refs/heads/{_BRANCH}") or repository.find(f"refs/remotes/origin/{_BRANCH}")
    if parent and not rewrite and repository.ask("rev-parse", f"{parent}^{{tree}}") == tree:
        commit = parent
    else:
        parents = ["-p", parent] if parent and not rewrite else []
        commit = repository.ask("commit-tree", *parents, "-m", "Publish the dashboard", tree)
    repository.run("branch", "--force", "--no-track", _BRANCH, commit)

    if not no_push:
        log.info(f"Pushing the {_BRANCH} branch")
        options = ["--force"] if rewrite else []
        one_branch = repository.using(config={"remote.origin.mirror": "false"})
        one_branch.run("push", "--quiet", *options, "origin", f"refs/heads/{_BRANCH}:refs/heads/{_BRANCH}")


def _write_tree(repository: Repository, site: Path) -> str:
    """Store the site's files as a git tree, and return its hash."""
    names = [path.relative_to(site).as_posix() for path in site.rglob("*") if path.is_file()]
    with tempfile.TemporaryDirectory(prefix="rlxbench-") as folder:
        places = {
            "GIT_DIR": repository.ask("rev-parse", "--absolute-git-dir"),
            "GIT_WORK_TREE": str(site),
            "GIT_INDEX_FILE": str(Path(folder, "index")),
        }
        staging = Repository(site, places, {"core.sparseCheckout": "false"})
        listing = os.fsencode("\0".join(filter(is_for_readers, names)))
        staging.run("update-index", "--add", "-z", "--stdin", stdin=listing)
        return staging.ask("write-tree")
