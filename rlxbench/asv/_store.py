"""Writes of results that are atomic, and that merge with what is stored."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from asv import util
from asv.results import Results

from rlxbench._cell import Status
from rlxbench._files import locked_folder, write_atomically
from rlxbench.asv._patch import wrap
from rlxbench.history._merge import Params, merge_results

_ran: WeakKeyDictionary[Any, Mapping[str, Mapping[Params, Status] | None]] = WeakKeyDictionary()


def install() -> None:
    wrap(util, "write_json", _write_json)
    wrap(Results, "save", _save)


def note_run(results: Any, statuses: Mapping[str, Mapping[Params, Status] | None]) -> None:
    """Say what a run did, in the form that `merge_results` takes. Saving then changes nothing else."""
    _ran[results] = statuses


def _write_json(
    stock: Callable[..., None], path: str, data: Any, api_version: int | None = None, compact: bool = False
) -> None:
    if "graphs" in Path(path).parts[:-1] and api_version is None:
        # A site has thousands of these, and replaces the last site only when it is whole.
        stock(path, data, api_version, compact)
        return
    versioned = data if api_version is None else {**data, "version": api_version}
    text = json.dumps(versioned) if compact else json.dumps(versioned, indent=4, sort_keys=True)
    try:
        write_atomically(Path(path).resolve(), text)
    except OSError as error:
        raise util.UserError(f"Cannot write {path}: {error.strerror}. What it held is unchanged.") from error


def _save(stock: Callable[..., None], results: Any, result_dir: str) -> None:
    if results not in _ran:  # `asv rm`, which does mean to remove values
        stock(results, result_dir)
        return
    with tempfile.TemporaryDirectory() as scratch:
        stock(results, scratch)
        new = util.load_json(Path(scratch, results._filename), Results.api_version)
    path = Path(result_dir, results._filename)
    # The file is read again, as another run may have written to it since this one began.
    with locked_folder(path.parent):
        stored = util.load_json(path, Results.api_version) if path.exists() else None
        util.write_json(path, merge_results(stored, new, _ran[results]), Results.api_version, compact=True)
