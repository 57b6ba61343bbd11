"""Finding the editions of the benchmarks, and the cells of them that the gate is asked to measure."""

import contextlib
import difflib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rlxbench.analysis.comparison import Gap, Judgement, some_of
from rlxbench.core.cell import Cell
from rlxbench.core.errors import UsageError
from rlxbench.core.verdict import Verdict
from rlxbench.measure.pairs.external import ExternalPairs
from rlxbench.measure.side import BASE, HEAD, Side
from rlxbench.measure.subjects.suite import ExternalSuite, cells_of
from rlxbench.measure.workers.process import unlimited
from rlxbench.project.benchmark_files import load_commits_catalog, may_have_plain_benchmarks
from rlxbench.project.build.builds import Builds
from rlxbench.project.git.checkout import check_out
from rlxbench.project.git.repository import Repository
from rlxbench.project.settings.commit_conf import benchmarks_of
from rlxbench.project.settings.name_filter import NameFilter, is_named
from rlxbench.store.index import command_of
from rlxbench.store.series_id import SeriesId
from rlxbench.workflows.gate.benches import sides_for
from rlxbench.workflows.gate.editions import Arrangement, Edition, Editions
from rlxbench.workflows.gate.setup import WORKING_TREE_NAME, GateSetup

_ONLY_PATTERNS = "The options choose among patterns, so plain asv benchmarks and commands were not measured."


class Plan(NamedTuple):
    """What to measure, and what is known without measuring."""

    cells: Sequence[Cell]
    failures: Sequence[Judgement]  # of files
    gaps: Sequence[Gap]
    notes: Sequence[str]


def find_editions(setup: GateSetup, builds: Builds, sides: Sequence[Side], scratch: Path) -> Editions:
    """Return the editions. A commit whose benchmarks differ from the working tree's is checked out under `scratch`."""
    project = setup.project
    git = setup.git
    suite = ExternalSuite(project, builds, git)
    todays = Edition(suite.folder, project.catalog, suite)
    path = git.path_from_top(project.benchmarks)
    if path is None or git.try_ask("check-ignore", "--quiet", str(todays.folder)) is not None:
        return Editions(todays, None, todays)  # They have no history in this repository.

    by_tree: dict[str, Edition] = {}
    found: list[Edition | None] = []
    for side, name in zip(sides, (setup.base.name, setup.head.name), strict=True):
        own_path = benchmarks_of(git, side.commit, project.folder) or path
        tree = git.try_ask("rev-parse", "--verify", "--quiet", f"{side.commit}:{_in_git(own_path)}")
        if name == WORKING_TREE_NAME or (tree and own_path == path and _is_checked_out(git, side.commit, path)):
            found.append(todays)
            continue
        if tree and tree not in by_tree:
            top = scratch.resolve() / side.commit[:8]
            check_out(git, side.commit, top)
            catalog, unloadable = load_commits_catalog(top / own_path, side.code)
            own_suite = suite.in_folder(top / own_path, catalog)
            by_tree[tree] = Edition(top / own_path, catalog, own_suite, top / project.conf.repo_subdir, unloadable)
        found.append(by_tree[tree] if tree else None)
    return Editions(todays, *found)


def _in_git(path: str) -> str:
    return "" if path == "." else path


def _is_checked_out(git: Repository, commit: str, path: str) -> bool:
    """Return whether the working tree has that folder as the commit does."""
    within = ("--", f":(top,literal){_in_git(path)}", ":(top,exclude,glob)**/*.pyc")
    is_unchanged = git.try_ask("diff", "--quiet", "--no-ext-diff", commit, *within) is not None
    return is_unchanged and not git.ask("ls-files", "--others", "--exclude-standard", *within)


def make_plan(setup: GateSetup, editions: Editions, sides: Sequence[Side], notify: Callable[[str], None]) -> Plan:
    """Return the chosen cells of the working tree and of BASE, or raise `UsageError` if there is nothing to judge."""
    listed = list(dict.fromkeys(filter(None, (editions.todays, editions.base))))
    cells = list(dict.fromkeys(cell for edition in listed for cell in setup.pattern_cells(edition.catalog)))
    with_plain = [edition for edition in editions.distinct if may_have_plain_benchmarks(edition.folder)]
    has_external = bool(with_plain) or any(edition.catalog.commands for edition in listed)
    name_filter = setup.name_filter
    # The options of the axes choose among patterns, and an external benchmark has none of those axes.
    is_only_for_patterns = bool(cells and setup.choice.axes and name_filter.is_everything)
    notes = [_ONLY_PATTERNS] if has_external and is_only_for_patterns and not setup.choice.patterns else []
    failures: list[Judgement] = []
    gaps = list(_unloadable_files(editions)) if not setup.names and name_filter.is_everything else []
    if has_external and not is_only_for_patterns:
        for edition in with_plain:
            _discover(setup, editions, edition, sides, notify)
        chosen, more_notes = _choose_external(listed, name_filter, has_patterns=bool(cells))
        cells += chosen
        notes += more_notes
        if name_filter.is_everything or not cells:
            failures += _files_that_fail(editions, chosen, sides[HEAD].rig.name)
            gaps += _files_broken_at_base(editions, chosen, failures)
    if not (cells or failures or gaps):
        if not name_filter.is_everything:
            raise UsageError(" ".join([str(name_filter.nothing_matches()), *notes]))
        raise UsageError(f"{setup.project.benchmarks} has no benchmarks. `rlxbench init` writes an example.")
    return Plan(cells, failures, gaps, notes)


def _discover(
    setup: GateSetup, editions: Editions, edition: Edition, sides: Sequence[Side], notify: Callable[[str], None]
) -> None:
    """List the edition's plain benchmarks with each commit that it belongs to. The working tree's belongs to both."""
    assert edition.suite
    owners = [side for side, own in ((BASE, editions.base), (HEAD, editions.head)) if edition in (own, editions.todays)]
    arranged = sides_for(editions, Arrangement(edition, edition), sides)
    pairs = ExternalPairs([edition.suite] * 2, arranged, setup.profile.budget, notify, unlimited)
    with contextlib.closing(pairs):
        for side, listing in pairs.discover(owners).items():
            edition.add_listing(side, listing)


def _choose_external(
    editions: Sequence[Edition], name_filter: NameFilter, *, has_patterns: bool
) -> tuple[list[Cell], list[str]]:
    """Return the external cells that the filter matches, and notes. A program runs whole, and so is one cell."""
    suites = [edition.suite for edition in editions if edition.suite]
    commands = list(dict.fromkeys(name for suite in suites for name in suite.commands))
    # A metric that only the gate has seen is in no index, so its name stands for its command.
    names = [next((each for each in commands if name.startswith(f"{each}.")), name) for name in name_filter.names]
    _require_known(names, editions, has_patterns=has_patterns)
    name_filter = NameFilter(names, name_filter.expressions)

    def is_chosen(cell: Cell) -> bool:
        return name_filter.matches(cell.pattern, cell.stored_params)

    plain = {key: cell for edition in editions[::-1] for key, cell in edition.plain_cells().items()}
    reported = [(command_of(each), cell) for each in suites[0].reported.values() for cell in cells_of(each)]
    chosen = {command for command, cell in reported if is_chosen(cell)}
    wholes = [cell for name in commands if is_chosen(cell := Cell.of_benchmark(name, ())) or name in chosen]
    untracked = {*commands} - {command for command, _ in reported} - {cell.pattern for cell in wholes}
    notes = []
    if name_filter.expressions and untracked:
        notes.append(
            f"--bench knows only the benchmarks of commands that have been tracked. Name {some_of(sorted(untracked))}."
        )
    return [*wholes, *filter(is_chosen, plain.values())], notes


def _require_known(names: Sequence[str], editions: Sequence[Edition], *, has_patterns: bool) -> None:
    known = [name for edition in editions if edition.suite for name in edition.suite.benchmarks]
    if has_patterns:
        known += [f"{suite}.time_{name}" for edition in editions for name, suite in edition.catalog.suites.items()]
    for name in names:
        if not any(is_named(benchmark, name) for benchmark in known):
            choices = [part for benchmark in known for part in (benchmark, *benchmark.split("."))]
            hints = [f"Did you mean {nearest!r}?" for nearest in difflib.get_close_matches(name, choices, n=1)]
            errors = [listing.errors for listing in editions[0].listings.values()][-1:]
            hints += [
                f"{_file_of(module)} cannot be imported: {why}." for each in errors for module, why in each.items()
            ]
            raise UsageError(
                " ".join([f"{name!r} is no commit, pattern, benchmark or command of this project.", *hints])
            )


def _files_that_fail(editions: Editions, cells: Sequence[Cell], rig: str) -> Iterator[Judgement]:
    """Yield a failure for each of HEAD's own files that it cannot import, unless the file's cells show that."""
    listing = editions.head.listings.get(HEAD) if editions.head else None
    for module, reason in listing.errors.items() if listing else ():
        if not _has_cells_of(module, cells):
            series_id = SeriesId(_file_of(module), (), (), "")
            yield Judgement(series_id, rig, Verdict.FAILED, reason=f"it cannot be imported: {reason}", checked=False)


def _files_broken_at_base(editions: Editions, cells: Sequence[Cell], failures: Sequence[Judgement]) -> Iterator[Gap]:
    listing = editions.base.listings.get(BASE) if editions.base else None
    failed = {failure.series_id.benchmark for failure in failures}
    for module, reason in listing.errors.items() if listing else ():
        if not _has_cells_of(module, cells) and _file_of(module) not in failed:
            yield _gap_of_file(_file_of(module), reason)


def _unloadable_files(editions: Editions) -> Iterator[Gap]:
    """Yield a gap for each of BASE's files that cannot be loaded, unless the working tree has that very file."""
    for path, reason in editions.base.unloadable.items() if editions.base else ():
        assert editions.base
        name = path.relative_to(editions.base.folder)
        todays = editions.todays.folder / name
        if not (todays.is_file() and todays.read_bytes() == path.read_bytes()):
            yield _gap_of_file(str(name), reason)


def _gap_of_file(name: str, reason: str) -> Gap:
    return Gap(f"file {name}", f"BASE's {name} cannot be imported, so its benchmarks were not judged: {reason}.")


def _has_cells_of(module: str, cells: Sequence[Cell]) -> bool:
    return any(cell.pattern.startswith(f"{module}.") for cell in cells)


def _file_of(module: str) -> str:
    return f"{module.replace('.', '/') or '__init__'}.py"
