"""One rig's folder of results: its logs, and the result files that are written from them."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import reduce
from pathlib import Path
from typing import Any

from rlxbench.core.errors import UsageError
from rlxbench.core.files import locked_folder, set_aside, write_atomically
from rlxbench.core.measurement import Measurement
from rlxbench.store.asv_files.from_log import displaced_figures, with_log
from rlxbench.store.asv_files.index import Index
from rlxbench.store.asv_files.json_files import Damaged, load_object
from rlxbench.store.asv_files.merge import compacted, merge_files
from rlxbench.store.asv_files.result_file import ResultFile, encode, read_result_file
from rlxbench.store.log import measurements as log
from rlxbench.store.log.anchors import ANCHORS_FILE, AnchorEvent, Anchors

MACHINE_FILE = "machine.json"
_MACHINE_FORMAT = 1
SHORT_HASH = 8
"""asv starts a result file's name with this many characters of the commit's hash."""


@dataclass
class CommitFiles:
    """The files of one commit in a rig's folder."""

    results: list[Path] = field(default_factory=list)
    logged_commit: str | None = None  # the whole hash, if the commit has a log


class RigFolder:
    """results/<rig>. Methods that write raise `UsageError` if they cannot, and then nothing has been lost."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._anchors: tuple[int, Anchors] | None = None  # with the size that their file had

    def inventory(self) -> dict[str, CommitFiles]:
        """Return the files of each commit, by the start of its hash. No file is opened."""
        commits: dict[str, CommitFiles] = defaultdict(CommitFiles)
        for path in sorted(self.path.glob("[!.]*.json")):
            if path.name != MACHINE_FILE:
                commits[path.name[:SHORT_HASH]].results.append(path)
        for path in sorted(self.path.glob("log/[!.]*.jsonl")):
            commits[path.name[:SHORT_HASH]].logged_commit = path.stem
        return dict(commits)

    def paths_of(self, files: CommitFiles) -> list[Path]:
        """Return a commit's result files, and its log if it has one."""
        return [*files.results, self.log_path(files.logged_commit)] if files.logged_commit else files.results

    def measurements(self, commit: str) -> list[Measurement]:
        """Return the commit's log, oldest first."""
        return log.read(self.log_path(commit))

    def rescaled_measurements(self, commit: str) -> list[Measurement]:
        """Return the commit's log as reports see it, with the ratios to anchors that bridges join on one scale."""
        return self.anchors().rescaled(self.measurements(commit))

    def anchors(self) -> Anchors:
        """Return the rig's anchors. Their file is only appended to, and so is read again only if it has grown."""
        path = self.path / ANCHORS_FILE
        size = path.stat().st_size if path.is_file() else 0
        if self._anchors is None or self._anchors[0] != size:
            self._anchors = (size, Anchors(self.path))
        return self._anchors[1]

    def add_anchor(self, anchors: Anchors, event: AnchorEvent) -> None:
        """Add the event to those anchors of the rig's, and to their file."""
        try:
            anchors.add(event)
        except OSError as error:
            raise UsageError(f"Cannot write {self.path / ANCHORS_FILE}: {error.strerror}.") from error

    def read(self, files: CommitFiles, index: Index, report: Callable[[str], None]) -> list[ResultFile]:
        """Return a commit's results in each of asv's environments, as the log has them now. No file is changed.

        `report` is told of each file that is passed over, in whole or in part.
        """
        copies: dict[tuple[str, str, str], list[ResultFile]] = defaultdict(list)
        for path in files.results:
            try:
                file = read_result_file(path)
            except Damaged as damaged:
                report(f"{path} was passed over: {damaged}")
                continue
            if file.unreadable:
                report(f"{path} has rows that were passed over: {', '.join(list(file.unreadable)[:5])}")
            copies[file.commit, file.asv_environment, file.rig].append(file)
        stored = [reduce(merge_files, sorted(same, key=lambda file: file.run.measured)) for same in copies.values()]
        if files.logged_commit is None:
            return stored

        measurements = self.rescaled_measurements(files.logged_commit)
        results = [
            with_log(file, measurements, index) if file.commit == files.logged_commit else file for file in stored
        ]
        # A crash may have come between writing the log and writing the result file.
        latest = {measurement.asv_environment: measurement for measurement in measurements}
        for environment in sorted(latest.keys() - {file.asv_environment for file in stored}):
            empty = ResultFile.empty(self.machine(), environment, files.logged_commit, _date(latest[environment]), {})
            recovered = with_log(empty, measurements, index)
            if recovered.rows:
                results.append(recovered)
        return results

    def machine(self) -> dict[str, Any]:
        """Return asv's facts about the rig, which are at least its name."""
        with contextlib.suppress(Damaged):
            facts = load_object(self.path / MACHINE_FILE)
            if isinstance(facts.get("machine"), str):
                return {key: value for key, value in facts.items() if key != "version"}
        return {"machine": self.path.name}

    def write_machine(self, facts: Mapping[str, Any]) -> None:
        """Store asv's facts about the rig. asv passes over a folder that lacks them."""
        if (self.path / MACHINE_FILE).exists() and facts == self.machine():
            return
        text = json.dumps({**facts, "version": _MACHINE_FORMAT}, indent=4, sort_keys=True)
        self._replace(self.path / MACHINE_FILE, text.encode())

    def append(self, commit: str, *measurements: Measurement) -> None:
        """Add to the commit's log. Its result file counts as out of date until `write` is called."""
        try:
            marker = self._marker_path(commit)
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
            log.append(self.log_path(commit), *measurements)
        except OSError as error:
            raise UsageError(f"Cannot write the log in {self.path}: {error.strerror}.") from error

    def is_out_of_date(self, commit: str) -> bool:
        """Return whether a run added to the commit's log and then did not live to write the result file."""
        return self._marker_path(commit).exists()

    def write(self, new: ResultFile, index: Index, notify: Callable[[str], None]) -> None:
        """Write a commit's result file from its log, from what the file holds now, and from the rows of `new`."""
        path = self.path / new.name
        # The file is read under the lock, as another run may have written it since this one began.
        with locked_folder(self.path):
            stored = self.read_or_set_aside(path, notify)
            measurements = self.rescaled_measurements(new.commit)
            updated = with_log(merge_files(stored, new) if stored else new, measurements, index)
            if stored and (imported := list(displaced_figures(stored, updated, measurements))):
                self.append(new.commit, *imported)
            content = encode(compacted(updated))
            if stored is None or content != path.read_bytes():
                self._replace(path, content)
            self.mark_as_written(new.commit)

    def mark_as_written(self, commit: str) -> None:
        self._marker_path(commit).unlink(missing_ok=True)

    def read_or_set_aside(self, path: Path, notify: Callable[[str], None]) -> ResultFile | None:
        """Return a result file that is about to be replaced. One that is damaged is kept under another name."""
        if not path.exists():
            return None
        try:
            file = read_result_file(path)
        except Damaged as damaged:
            kept = set_aside(path)
            notify(f"{path} is damaged: {damaged}. It is kept as {kept.name}, and is written again from the log.")
            return None
        if not file.is_writable:
            raise UsageError(f"{path} is in asv's older format. Run `asv update`.")
        return file

    def _replace(self, path: Path, content: bytes) -> None:
        try:
            write_atomically(path, content)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}. What it held is unchanged.") from error

    def log_path(self, commit: str) -> Path:
        return self.path / "log" / f"{commit}.jsonl"

    def _marker_path(self, commit: str) -> Path:
        return self.path / f".{commit}.unwritten"


def _date(measurement: Measurement) -> float:
    """Return the date of the measurement's commit. Release 0.1.0 did not log it, so the measurement's stands in."""
    if measurement.commit_date is not None:
        return measurement.commit_date
    try:
        return datetime.fromisoformat(measurement.time).timestamp()
    except ValueError:
        return 0.0
