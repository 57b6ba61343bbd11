"""`asv run`, `continuous`, `find` and `profile`: the profile chooses the cells, and the runner measures them."""

import contextlib
import copy
import inspect
import math
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from asv import runner, util
from asv.benchmarks import Benchmarks
from asv.commands import asv_profiling, continuous, find, run
from asv.console import log

from rlxbench._cell import Cell, Outcome, Status
from rlxbench._errors import UsageError
from rlxbench._files import WORKING_TREE
from rlxbench.asv import _store
from rlxbench.asv._environment import LayeredEnvironment
from rlxbench.asv._grid import cells_of, is_ours, params_of, selected_cells, series_key
from rlxbench.asv._machine import rig_name
from rlxbench.asv._patch import wrap
from rlxbench.asv._selection import SkipExisting, within_profile
from rlxbench.asv._session import Session
from rlxbench.backends._devices import DEVICES
from rlxbench.history._merge import Params
from rlxbench.measure._reaper import Reaper
from rlxbench.profiles._profile import Profile
from rlxbench.profiles._rigs import settings_for
from rlxbench.report._terminal import as_text, notes, tables


@dataclass
class _Command:
    """The asv command that is running."""

    profile: Profile
    session: Session
    skip_existing: SkipExisting
    served: set[tuple[str, Cell]] = field(default_factory=set)
    shown: set[Cell] = field(default_factory=set)


_running: list[_Command] = []


def install() -> None:
    for command in (run.Run, find.Find, asv_profiling.Profile):
        wrap(command, "run", _with_runner)
    for command in (run.Run, continuous.Continuous):
        wrap(command, "run", _keeping_quick_apart)
    for module in (run, find, asv_profiling):
        wrap(module, "run_benchmarks", _run_commit)
    wrap(run, "skip_benchmarks", _fail_commit)
    wrap(Benchmarks, "discover", _discover)
    wrap(runner, "get_spawner", _get_spawner)
    wrap(runner, "_run_benchmark_single_param", _run_cell)
    wrap(runner, "log_benchmark_result", _show)


def _keeping_quick_apart(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`--quick` promises to save nothing, and then does. It gets a results folder that is thrown away."""
    given = inspect.signature(stock).bind(*args, **kwargs).arguments
    if not given.get("quick") or getattr(given["conf"], "is_throwaway", False):
        return stock(**given)
    conf = copy.copy(given["conf"])
    with tempfile.TemporaryDirectory() as conf.results_dir:
        conf.is_throwaway = True
        return stock(**given | {"conf": conf})


def _with_runner(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(stock).bind(*args, **kwargs).arguments
    try:
        rig, profile = settings_for(rig_name(given.get("machine")), Path.cwd())
    except UsageError as error:
        raise util.UserError(str(error)) from None
    log.info(f"Rig {rig.name}, profile {profile.name}")
    if given.get("quick"):
        profile = replace(profile, budget=replace(profile.budget, min_seconds=0, max_seconds=0))
    named = [name for name in DEVICES if name in profile.choice.devices or name in str(given.get("bench"))]
    rig_folder = Path(given["conf"].results_dir, rig.name).absolute()
    stores = not (given.get("dry_run") or given.get("skip_save"))
    skip = SkipExisting(given.pop("skip_successful", False), given.pop("skip_failed", False), rig_folder)
    with contextlib.closing(Session(rig, profile, named, rig_folder if stores else None)) as session:
        _running.append(_Command(profile, session, skip))
        try:
            return stock(**given)
        finally:
            _running.pop()


def _discover(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    benchmarks = stock(*args, **kwargs)
    return within_profile(benchmarks, _running[-1].profile) if _running else benchmarks


def _run_commit(stock: Callable[..., Any], benchmarks: Any, env: Any, results: Any = None, **kwargs: Any) -> Any:
    command, commit = _running[-1], results and results.commit_hash
    if isinstance(env, LayeredEnvironment):
        code = env.code_of(commit or env.last_installed)
    elif env.can_install_project() and any(map(is_ours, benchmarks.values())):
        raise util.UserError('These benchmarks need "environment_type": "rlxbench", or --python=same.')
    else:
        code = WORKING_TREE
    command.session.begin(commit, code, env.name)
    command.served, command.shown = set(), set()
    selected = benchmarks
    if commit:
        benchmarks = command.skip_existing.left_of(benchmarks, results, command.session.is_unavailable)
    for _ in range(len(selected) - len(benchmarks)):
        log.step()
    if benchmarks:
        results = stock(benchmarks, env, results=results, **kwargs)
    _finish(benchmarks, results)
    return results


def _fail_commit(stock: Callable[..., Any], benchmarks: Any, env: Any, results: Any) -> Any:
    session = _running[-1].session
    session.begin(results.commit_hash, WORKING_TREE, env.name)
    for cell in dict.fromkeys(cell for name in benchmarks for cell in selected_cells(benchmarks, name)):
        session.record(Outcome(cell, Status.FAILED, "the commit does not build"))
    stock(benchmarks, env, results)
    _finish(benchmarks, results)
    return results


def _finish(benchmarks: Any, results: Any) -> None:
    outcomes = _running[-1].session.outcomes

    def statuses(name: str) -> dict[Params, Status]:
        return {params_of(c): outcomes[c].status for c in selected_cells(benchmarks, name) if c in outcomes}

    _store.note_run(results, {name: statuses(name) if is_ours(b) else None for name, b in benchmarks.items()})
    counts = Counter(outcome.status for outcome in outcomes.values())
    total = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
    if total or not benchmarks:
        log.info(f"Cells: {total}\n{as_text(notes(outcomes.values()))}".strip() if total else "Nothing is missing")


def _get_spawner(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """asv's fork server has a process group of its own, and would wait for ever if asv were killed."""
    spawner = stock(*args, **kwargs)
    if isinstance(spawner, runner.ForkServer):
        reaper, close = Reaper(group=spawner.server_proc.pid, folder=Path(spawner.tmp_dir)), spawner.close

        def dismiss_and_close() -> None:
            close()
            reaper.dismiss()

        spawner.close = dismiss_and_close
    return spawner


def _run_cell(stock: Callable[..., Any], benchmark: Any, spawner: Any, index: int, **kwargs: Any) -> Any:
    if not is_ours(benchmark):
        return stock(benchmark, spawner, index, **kwargs)
    command, cell = _running[-1], cells_of(benchmark)[index]
    if (benchmark["name"], cell) in command.served:  # another round, in which no sample may count twice
        command.session.forget(cell)
        command.served = {(name, other) for name, other in command.served if other != cell}
    command.served.add((benchmark["name"], cell))
    outcome = command.session.recall(cell)
    # A process is worth its cost only while there may be a figure to fetch.
    if outcome is None or series_key(benchmark) in outcome.figures:
        result = stock(benchmark, spawner, index, **kwargs)
        outcome = outcome or command.session.collect(cell, result.stderr)
        log.dot()
        if outcome.status is Status.OK:
            return result
    if outcome.status.is_finding:
        return runner.BenchmarkResult([None], [None], [None], 1, f"{cell}: {outcome.reason}", None)
    return runner.BenchmarkResult([math.nan], [None], [None], 0, "", None)


def _show(stock: Callable[..., None], results: Any, benchmark: Any, **kwargs: Any) -> None:
    """One table a pattern. asv would print the whole grid, nearly all "n/a", for every series."""
    if not is_ours(benchmark):
        stock(results, benchmark, **kwargs)
        return
    command = _running[-1]
    log.add_padded("failed" if results.errcode.get(benchmark["name"]) else "ok")
    fresh = [outcome for cell, outcome in command.session.outcomes.items() if cell not in command.shown]
    command.shown.update(outcome.cell for outcome in fresh)
    if text := as_text(tables(fresh)):
        log.info(text, color="default")
