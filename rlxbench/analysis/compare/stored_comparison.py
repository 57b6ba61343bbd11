"""Comparing two commits from their stored results, with the runs before the first as the measure of noise."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from rlxbench.analysis.compare.acceptance import entries_of_change, with_acceptances
from rlxbench.analysis.compare.comparison import Comparison, Gap, hardware_in, some_of
from rlxbench.analysis.compare.definitions import benchmark_files
from rlxbench.analysis.compare.judging import judge
from rlxbench.analysis.compare.pins import Imported, changed_pins, unapplied_pins
from rlxbench.analysis.compare.stored_changes import MAX_EARLIER_RUNS
from rlxbench.analysis.history.settled import Settlements
from rlxbench.core.errors import UsageError
from rlxbench.core.measurement import COMMITS_OWN, UNBUILT
from rlxbench.core.verdict import LEAST_CHANGE
from rlxbench.project.git.repository import DEEPEN, Repository
from rlxbench.store.asv_files.result_file import Run
from rlxbench.store.carry import Lineage
from rlxbench.store.history.reader import Reader, match_commit
from rlxbench.store.history.rig_history import RigHistory, State
from rlxbench.store.rig_folder import SHORT_HASH

# The places of the two commits among the runs of a history that `_runs_to_compare` has arranged.
_BASE = -2
_HEAD = -1


def compare_stored(
    results: Path,
    repository: Repository,
    names: Sequence[str],
    rig: str | None = None,
    least: float = LEAST_CHANGE,
    project: Path | None = None,
) -> Comparison:
    """Judge HEAD against BASE on every rig that has measured both.

    `names` are BASE and HEAD. Each is anything that git understands, or the start of a stored commit's hash.
    The `project` is the folder with asv.conf.json and acknowledged.toml, which is by default the repository's.
    """
    base_in_git, head_in_git = map(repository.find, names)
    ancestors = _ancestors(repository, base_in_git)
    choose = partial(_nearest_commits, [*ancestors, head_in_git]) if ancestors and head_in_git else list
    return compare_read(Reader(results, lineage_of(repository, names), choose), repository, names, rig, least, project)


def compare_read(
    reader: Reader,
    repository: Repository,
    names: Sequence[str],
    rig: str | None = None,
    least: float = LEAST_CHANGE,
    project: Path | None = None,
) -> Comparison:
    """Do what `compare_stored` does, with results that have been read already."""
    base_name, head_name = names
    base_in_git, head_in_git = map(repository.find, names)
    ancestors = _ancestors(repository, base_in_git)
    base = _stored_commit(base_name, base_in_git, reader, repository)
    head = _stored_commit(head_name, head_in_git, reader, repository)
    if base == head:
        raise UsageError(f"{base_name} and {head_name} are the same commit. Name the older one first, such as HEAD~1.")

    stored = reader.history(partial(_runs_to_compare, base, head, ancestors), rig)
    histories = [each for each in stored.histories if [run.commit for run in each.runs[_BASE:]] == [base, head]]
    if not histories:
        raise UsageError(
            f"{f'{rig} lacks' if rig else 'No rig has'} results for both {base_name} and {head_name}. "
            f"On one rig, run `rlxbench track {base[:8]}` and `rlxbench track {head[:8]}`, or use `rlxbench gate`."
        )
    if all(_did_not_build(history, _BASE) for history in histories):
        raise UsageError(f"{base_name} did not build, so it has no figures. Compare with its parent, {base[:8]}~1.")
    project = project or repository.folder
    are_in_git = bool(base_in_git and head_in_git)
    files = benchmark_files(repository, base, head, project) if are_in_git else None
    settlements = Settlements(reader.folder, (history.rig for history in histories))
    judgements, notes, left_out = judge(histories, least, files, settlements)
    if not judgements:
        raise UsageError(f"No cell has a figure at {head_name}. {' '.join([*notes, *left_out])}")

    if any(_did_not_build(history, _HEAD) for history in histories):
        notes.append(f"{head_name} did not build. `asv run --show-stderr {head[:8]}^!` shows why.")
    for name in sorted({history.rig for history in stored.histories} - {history.rig for history in histories}):
        left_out.append(f"{name} is left out, as it has not measured both commits. Run `rlxbench track` on them there.")
    if base_in_git and not ancestors:
        notes.append(f"This clone is shallow, so earlier runs are ordered by their dates. {DEEPEN}")
    gaps = []
    for problem in stored.problems:
        if base[:SHORT_HASH] in problem or head[:SHORT_HASH] in problem:
            gaps.append(Gap("damaged results", problem))
        else:
            notes.append(problem)
    for history in filter(_shares_the_rigs_packages, histories) if are_in_git else ():
        if imported := _imported(history):
            gaps += unapplied_pins(repository, base, head, imported)
        elif pins := some_of(map(str, changed_pins(repository, base, head))):
            left_out.append(f"A pin changed, and {history.rig} did not log what it imported: {pins}. Use the gate.")
    hardware = {history.rig: _hardware(history) for history in histories}
    comparison = Comparison(
        base,
        head,
        judgements,
        notes,
        left_out,
        list(dict.fromkeys(gaps)),
        repository.subject_lines([base, head]),
        hardware,
        gate_command=["rlxbench", "gate", base[:8], head[:8]],
    )
    return with_acceptances(comparison, entries_of_change(repository, project, base, head) if are_in_git else [])


def _ancestors(repository: Repository, commit: str | None) -> list[str] | None:
    """Return the commit's first parents, or None if this clone lacks some or all of them."""
    return repository.first_parents(commit) if commit and not repository.is_shallow else None


def lineage_of(repository: Repository, commits: Sequence[str]) -> Lineage:
    """Return the commits that results may carry over to when those commits are compared."""
    return Lineage.of(repository, [*commits, "HEAD"])


def _nearest_commits(commits: Sequence[str], stored: Collection[str]) -> list[str]:
    """Return the stored short hashes that are among the last of `commits`, so that a long history costs no time."""
    present = set(stored)
    measured = [commit[:SHORT_HASH] for commit in commits if commit[:SHORT_HASH] in present]
    wanted = set(measured[-MAX_EARLIER_RUNS - 2 :])
    # A file that someone has renamed may be of any commit.
    return [start for start in stored if start in wanted or not re.fullmatch(r"[0-9a-f]+", start)]


def _runs_to_compare(base: str, head: str, ancestors: Sequence[str] | None, runs: Sequence[Run]) -> list[Run]:
    """Return the last runs before BASE, then BASE's, then HEAD's. Without BASE's ancestors, dates give the order."""
    by_commit = {run.commit: run for run in runs}
    order = ancestors or list(by_commit)
    before = order[: order.index(base)] if base in by_commit else []
    earlier = [commit for commit in before if commit in by_commit and commit != head][-MAX_EARLIER_RUNS:]
    return [by_commit[commit] for commit in (*earlier, base, head) if commit in by_commit]


def _stored_commit(name: str, in_git: str | None, reader: Reader, repository: Repository) -> str:
    """Return the hash of the commit with results that a name stands for. `in_git` is git's reading of the name."""
    stored = reader.dates
    commit = in_git or match_commit(name, stored)
    if commit and commit in stored:
        return commit
    damaged = "".join(f" {problem}." for problem in reader.problems if (commit or name)[:SHORT_HASH] in problem)
    if commit is None and not repository.find("HEAD"):
        why = "no stored commit starts so" if re.fullmatch(r"[0-9a-fA-F]+", name) else "this is no git repository"
        raise UsageError(f"Cannot find {name!r}: {why}. Give the start of a hash that has results.{damaged}")
    commit = commit or repository.resolve(name)
    raise UsageError(f"{name} has no results. Run `rlxbench track {commit[:8]}`, or use `rlxbench gate`.{damaged}")


def _shares_the_rigs_packages(history: RigHistory) -> bool:
    """Return whether both commits ran in one environment of ours, where asv installs nothing for them."""
    # A project that has joined keeps its former environment's name, and only our runs have a log.
    has_logs = bool(history.logged_status_ids[:, _BASE:].any(axis=0).all())
    return history.asv_environment.startswith("rlxbench") or has_logs


def _imported(history: RigHistory) -> list[Imported] | None:
    """Return what each side imported, or None if one did not log that. An environment has the vendors' libraries."""
    sides = []
    for run in (_BASE, _HEAD):
        is_measured = history.states[:, run] == State.MEASURED
        statuses = [history.logged_statuses[each] for each in np.unique(history.logged_status_ids[is_measured, run])]
        logged = [status.packages for status in statuses if status and status.packages is not None]
        if not logged:
            return None
        environments = [history.environments[each] for each in np.unique(history.environment_ids[is_measured, run])]
        packages = {name: version for each in environments for name, version in each.items() if "-" in name}
        packages |= {name: version for each in logged for name, version in each}
        versions = {name: version.removesuffix(f", {COMMITS_OWN}") for name, version in packages.items()}
        sides.append(Imported(versions, [name for name, version in packages.items() if COMMITS_OWN in version]))
    return sides


def _hardware(history: RigHistory) -> list[str]:
    used = np.unique(history.environment_ids[:, _BASE:][history.states[:, _BASE:] == State.MEASURED])
    return hardware_in(history.environments[each] for each in used)


def _did_not_build(history: RigHistory, run: int) -> bool:
    statuses = (history.logged_statuses[index] for index in set(history.logged_status_ids[:, run].tolist()))
    has_figures = State.MEASURED in history.states[:, run]
    return not has_figures and any(status and status.reason == UNBUILT for status in statuses)
