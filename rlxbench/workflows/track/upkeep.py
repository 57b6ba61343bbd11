"""Bringing a rig's stored files up to date without measuring anything."""

from collections.abc import Callable
from dataclasses import replace

from rlxbench.store.asv_files.index import Index
from rlxbench.store.asv_files.merge import hold_the_same
from rlxbench.store.carry import Lineage, find_carries
from rlxbench.store.rig_folder import SHORT_HASH, CommitFiles, RigFolder


def store_carried_results(folder: RigFolder, lineage: Lineage, index: Index, notify: Callable[[str], None]) -> None:
    """Copy results to the commits that they carry over to, so that stock asv and other clones find them too."""
    inventory = folder.inventory()
    carries = find_carries(lineage, folder, inventory)
    for carry in carries:
        source = carry.source.hash
        target = carry.target
        copies = [
            replace(measurement, commit=target.hash, commit_date=target.date, carried_from=source)
            for measurement in folder.measurements(source)
        ]
        if copies:
            folder.append(target.hash, *copies)
        for file in folder.read(inventory[source[:SHORT_HASH]], index, notify):
            folder.write(carry.applied_to(file), index, notify)
    if len(carries) == 1:
        notify(
            f"{carries[0].target.hash[:8]} takes over the results of {carries[0].source.hash[:8]}, which has its tree."
        )
    elif carries:
        notify(f"{len(carries)} commits have the same tree as one that was measured, so results are carried over.")


def repair_result_files(folder: RigFolder, files: CommitFiles, index: Index, notify: Callable[[str], None]) -> None:
    """Write those of a commit's result files that are missing, damaged or behind its log."""
    if files.logged_commit is None:
        return
    stored = {path.name: folder.read_or_set_aside(path, notify) for path in files.results}
    readable = replace(files, results=[path for path in files.results if stored[path.name]])
    for current in folder.read(readable, index, notify):
        file = stored.get(current.name)
        if file is None or not hold_the_same(file, current):
            folder.write(current, index, notify)
    folder.mark_as_written(files.logged_commit)
