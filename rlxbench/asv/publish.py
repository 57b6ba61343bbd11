"""`asv publish`: asv's site from the results as every other reader sees them, with our pages beside it."""

import contextlib
import copy
import html
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from asv import feed, util
from asv.commands.publish import Publish
from asv.console import log
from asv.plugins import regressions

from rlxbench.asv.feed import AnchoredFeed
from rlxbench.asv.pages import edit_pages
from rlxbench.asv.patch import Stock, by_name, wrap, wrapped
from rlxbench.core.errors import UsageError
from rlxbench.core.files import locked_folder
from rlxbench.core.series import RELATIVE, is_rate
from rlxbench.core.terminal import printable
from rlxbench.project.project import Project
from rlxbench.report.numbers import figure
from rlxbench.report.site.folder import check_replaceable, finish_draft
from rlxbench.report.site.writing import FOLDER
from rlxbench.store.carry import Lineage
from rlxbench.store.index import Benchmark
from rlxbench.store.staging import stage_results
from rlxbench.workflows.pages import writing_pages


def install() -> None:
    wrap(Publish, "run", _publish)
    wrap(feed, "write_atom", _write_atom)


def _publish(stock: Stock, *args: Any, **kwargs: Any) -> None:
    """Make the new site beside the last, and swap them only when it is whole. asv would delete the last one first."""
    arguments = by_name(stock, args, kwargs)
    project = Project.of(arguments["conf"])
    site = project.site.resolve()
    if Path.cwd().is_relative_to(site) or project.results.resolve().is_relative_to(site):
        raise util.UserError(f"Publishing replaces {site}, which holds the project or its results.")
    work = site.with_name(f".publishing-{site.name}")
    with locked_folder(site.parent), contextlib.ExitStack() as stack:
        if (work / "old").exists() and not site.exists():  # The last publish was killed between its two renames.
            (work / "old").rename(site)
        check_replaceable(site)
        shutil.rmtree(work, ignore_errors=True)
        stack.callback(shutil.rmtree, work, ignore_errors=True)
        try:
            draft = _write_draft(stock, arguments, project, work)
        except (UsageError, OSError) as error:
            raise util.UserError(f"{error} The last site is unchanged.") from error
        finish_draft(draft, site)
        if site.exists():
            site.rename(work / "old")
        draft.rename(site)


def _write_draft(stock: Stock, arguments: dict[str, Any], project: Project, work: Path) -> Path:
    """Write the new site in a folder under `work`, and return that folder."""
    draft = work / "new"
    conf = copy.copy(project.conf)
    conf.html_dir = str(draft)
    conf.results_dir = str(work / "results")
    conf.branches = _branches_in_this_clone(project)
    with writing_pages(project, work):
        lineage = Lineage.of(project.git, [branch or "HEAD" for branch in conf.branches])
        index = stage_results(project.results, lineage, Path(conf.results_dir))
        anchored_feed = AnchoredFeed(project.results, index.benchmarks)
        with (
            _rates_regress_by_falling(index.benchmarks),
            wrapped(regressions.Regressions, "_process_regression", anchored_feed.process_regression),
            wrapped(util, "human_value", _value_in_feed),
        ):
            stock(**arguments | {"conf": conf})
        edit_pages(draft, index.benchmarks)
    (work / FOLDER).rename(draft / FOLDER)
    return draft


def _branches_in_this_clone(project: Project) -> list[str | None]:
    """Return the branches to draw. A rig's clone often lacks some of those in `branches`, on which asv would crash."""
    found: list[str | None] = []
    for branch in project.conf.branches:
        if branch is None:  # asv takes this for git's default name, which need not be this repository's.
            found.append(None if project.git.find(util.git_default_branch()) else "HEAD")
        elif project.git.find(branch):
            found.append(branch)
        else:
            log.warning(f"Leaving out the branch {branch}, which asv.conf.json lists and this clone lacks.")
    if not found:
        raise UsageError('This clone has none of the "branches" in asv.conf.json. Correct them, or fetch one.')
    return found


@contextlib.contextmanager
def _rates_regress_by_falling(benchmarks: Mapping[str, Benchmark]) -> Iterator[None]:
    """Show asv's detector the inverse of each rate, and turn its findings back into rates before they are saved."""

    def inverted_steps(stock: Stock, data_filter: Any, graph: Any, benchmark: Benchmark) -> Iterator[Any]:
        for index, name, steps, threshold in stock(data_filter, graph, benchmark):
            if is_rate(benchmark.get("unit")):
                steps = [
                    (start, end, 1 / rate, 1 / rate, error / rate**2)
                    for start, end, rate, _, error in steps
                    if rate > 0
                ]
            yield index, name, steps, threshold

    def save_as_rates(stock: Stock, conf: Any, data: dict[str, list[list[Any]]]) -> None:
        # The feed is written from these same lists afterwards, so they are changed in place.
        for regression in data["regressions"]:
            name, *_, last, best, jumps = regression
            if is_rate(benchmarks[name.partition("(")[0]].get("unit")):
                jumps = [(start, end, 1 / before, 1 / after) for start, end, before, after in jumps]
                regression[-3:] = [1 / last, 1 / best, jumps]
        stock(conf, data)

    with (
        wrapped(regressions._GraphDataFilter, "get_graph_data", inverted_steps),
        wrapped(regressions.Regressions, "_save", save_as_rates),
    ):
        yield


def _value_in_feed(stock: Stock, value: float, unit: str, **kwargs: Any) -> str:
    """Give a rate its unit, and a ratio few digits. The feed's entries are HTML."""
    if is_rate(unit):
        return html.escape(printable(figure(value, unit, with_unit=True)))
    return figure(value, unit) if unit == RELATIVE.unit else stock(value, unit, **kwargs)


def _write_atom(stock: Stock, path: str, entries: list[Any], **kwargs: Any) -> None:
    """Mend the feed. Left alone, a fall in a rate reads "-50.00% worse", and a name goes into a link unescaped."""
    for entry in entries:
        entry.content = entry.content.replace(f'"{entry.link}"', f'"{html.escape(entry.link)}"')
        entry.title = entry.title.removeprefix("-")
        entry.content = re.sub(r"([>(])-(\d+\.\d\d%)", r"\1\2", entry.content)
    stock(path, entries, **kwargs)
