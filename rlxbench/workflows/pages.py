"""Writing our pages in a process of their own, while asv writes its site."""

import contextlib
import functools
import json
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import msgspec

from rlxbench.analysis.history.drawn_series import DrawnSeries, drawn_series
from rlxbench.analysis.history.review import review
from rlxbench.core.errors import UsageError
from rlxbench.core.files import WORKING_TREE
from rlxbench.core.terminal import make_output_forgiving, to_stderr
from rlxbench.measure.system import Reaper
from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.project.project import Project
from rlxbench.report.site.writing import FOLDER, About, write_pages

ChangesByBranch = Mapping[str | None, Sequence[DrawnSeries]]
"""The key is the branch as asv.conf.json has it."""

# This works even if the harness is not installed.
_BOOT = f"""import sys; sys.path.insert(0, sys.argv.pop(1))
from rlxbench.core.imports import import_for_good; import_for_good({__name__!r}).main()"""
_CHANGES_FILE = "changes.json"
_FAILED = "Writing rlxbench's pages failed."


@contextlib.contextmanager
def writing_pages(
    project: Project, branches: Sequence[str | None], work: Path
) -> Iterator[Callable[[], ChangesByBranch]]:
    """Write our pages under `work` while the block runs. They are whole when it ends. Raises `UsageError`.

    The block gets a function that waits for the changes on each of those branches, which are found first.
    """
    command = [sys.executable, "-P", "-c", _BOOT, str(WORKING_TREE), str(work)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        output = process.stdout
        assert output and process.stdin
        with process.stdin:
            pickle.dump((project.conf, branches), process.stdin)

        @functools.cache
        def changes() -> ChangesByBranch:
            first_line = output.readline()
            if not (work / _CHANGES_FILE).exists():
                raise UsageError((first_line + output.read()).decode(errors="replace").strip() or _FAILED)
            lists = json.loads((work / _CHANGES_FILE).read_bytes())
            return dict(zip(branches, msgspec.convert(lists, list[list[DrawnSeries]]), strict=True))

        reaper = Reaper(group=process.pid)
        try:
            yield changes
            message = output.read().decode(errors="replace").strip()
            process.wait()
        finally:
            process.kill()
            reaper.dismiss()
    if process.returncode:
        raise UsageError(message or _FAILED)


def about_project(project: Project, *, is_in_asvs_site: bool) -> About:
    """Return what the pages need to know. They need no framework, as patterns only give them shapes and aliases."""
    try:
        catalog = project.catalog
    except UsageError as error:
        to_stderr(str(error))
        catalog = BUILT_IN
    conf = project.conf
    return About(
        str(conf.project),
        str(conf.show_commit_url),
        project.results,
        project.git,
        catalog,
        is_in_asvs_site,
        project.branch,
    )


def main() -> None:
    """Write the pages. This is the other process. It prints an empty line once the changes are written, or an error."""
    make_output_forgiving()
    work = Path(sys.argv[1])
    conf, branches = pickle.load(sys.stdin.buffer)
    try:
        project = Project.of(conf)
        review_of = functools.cache(functools.partial(review, project.results, project.git, project.folder, None))
        changes = [list(map(asdict, drawn_series(review_of(branch or "HEAD")))) for branch in branches]
        (work / _CHANGES_FILE).write_text(json.dumps(changes), encoding="ascii")
        print(flush=True)
        write_pages(work / FOLDER, review_of(project.branch), about_project(project, is_in_asvs_site=True))
    except (UsageError, OSError) as error:
        print(error)
        sys.exit(1)
