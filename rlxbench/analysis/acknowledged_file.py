"""The format of acknowledged.toml: reading its entries, and adding one without disturbing what people wrote."""

import contextlib
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Array, InlineTable, Table

from rlxbench.core.errors import UsageError
from rlxbench.core.files import locked_folder, write_atomically
from rlxbench.project.git.repository import Repository
from rlxbench.project.settings.toml import (
    NEWEST_VERSION,
    Count,
    KeyPath,
    Names,
    NonNegative,
    Text,
    TomlTable,
    read_record,
)
from rlxbench.project.text import decode, read_text

FILE_NAME = "acknowledged.toml"
_NEW_FILE = f"version = {NEWEST_VERSION}\n"


class AcceptedEntry(TomlTable, frozen=True):
    """One `[[accepted]]`. It names each series by `SeriesId.key_on`.

    A pull request cannot know the hash that it will be merged as, so its entry has no `commit`.
    """

    after: Text = ""  # the last commit before the change; by default, the one before `commit`
    commit: Text = ""  # the last commit that may be its cause
    reason: Text = ""
    date: Any = None  # Only people read it.
    failures: Names = ()
    gaps: Names = ()  # what a comparison could not judge
    changes: dict[str, NonNegative] = msgspec.field(default_factory=dict)  # the relative change, by series


class _AcknowledgedFile(TomlTable, frozen=True):
    """The top table of acknowledged.toml."""

    version: Count = NEWEST_VERSION
    accepted: list[AcceptedEntry] = msgspec.field(default_factory=list)


def read_entries(path: Path) -> list[AcceptedEntry]:
    """Return the file's entries, or none if there is no file. A mistake in it raises `UsageError`."""
    if not path.exists():
        return []
    entries = read_record(path, _AcknowledgedFile).accepted
    for key, entry in (KeyPath(path) / "accepted").entries(entries):
        if not ((entry.commit or entry.after) and entry.reason and (entry.changes or entry.failures or entry.gaps)):
            raise key.error("An entry needs its commit, reason and changes. `rlxbench ack` writes one.")
    return entries


def read_entries_at(repository: Repository, commit: str, path: str) -> list[AcceptedEntry]:
    """Do the same for a commit's file, given its path from the top of the repository."""
    with tempfile.TemporaryDirectory(prefix="rlxbench-") as folder:
        copy = Path(folder, FILE_NAME)
        copy.write_bytes(repository.file_at(commit, path) or b"")
        try:
            return read_entries(copy)
        except UsageError as error:
            raise UsageError(str(error).replace(str(copy), f"{path} at {commit[:8]}")) from None


def append_entry(path: Path, entry: AcceptedEntry) -> None:
    with _editing(path) as document:
        _append_to_document(document, entry)


def replace_reasons(path: Path, entries: Collection[AcceptedEntry], reason: str) -> None:
    """Give those of the file's entries another reason."""
    with _editing(path) as document:
        written = document[_key_in(document, "accepted")]
        tables: Any = written if isinstance(written, AoT | Array) else [written]
        for table, entry in zip(tables, read_entries(path), strict=True):
            if entry in entries:
                table[_key_in(table, "reason")] = _writable(reason)


@contextlib.contextmanager
def _editing(path: Path) -> Iterator[tomlkit.TOMLDocument]:
    """Yield the file, and then save it as UTF-8. It keeps the rest of its text, and any Windows line endings."""
    try:
        with locked_folder(path.parent):
            old_text = read_text(path) if path.exists() else ""
            ending = "\r\n" if old_text and "\r\n" in decode(path.read_bytes()) else "\n"
            document = tomlkit.parse((old_text or _NEW_FILE).rstrip("\n") + "\n")
            yield document
            write_atomically(path.resolve(), document.as_string().replace("\n", ending))
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    except TOMLKitError as error:
        raise UsageError(f"Cannot add to {path}: {error}.") from None


def _key_in(table: Iterable[str], name: str) -> str:
    """Return the table's own spelling of a key."""
    return next((key for key in table if key.strip().lower() == name), name)


def _writable(argument: str) -> str:
    """A command-line argument that is not valid text arrives with surrogates, which no encoding can write."""
    return argument.encode(errors="replace").decode()


def _append_to_document(document: tomlkit.TOMLDocument, entry: AcceptedEntry) -> None:
    """Add the entry to the list in whichever form the file has it, and under the file's own spelling of its key."""
    values = {name: value for name, value in msgspec.structs.asdict(entry).items() if value}
    values["reason"] = _writable(entry.reason)
    key = _key_in(document, "accepted")
    existing = document.get(key)

    if existing is None:
        document[key] = AoT([_as_table(values)])
    elif isinstance(existing, AoT):
        existing.append(_as_table(values))
    elif isinstance(existing, Array):
        existing.append(values)
    elif isinstance(existing, InlineTable):
        entries = tomlkit.array()
        entries.extend([existing.unwrap(), values])
        document[key] = entries
    elif isinstance(existing, Table):
        del document[key]
        document[key] = AoT([existing, _as_table(values)])
    else:
        raise TOMLKitError("its entry is in several parts. Put all of its keys under one [[accepted]]")


def _as_table(values: dict[str, Any]) -> Table:
    """Return a table with one line per series, so that a diff of the file is easy to review."""
    table = tomlkit.table()
    table.trivia.indent = "\n"  # A blank line sets it off from the entry before.
    for name, value in values.items():
        table[name] = tomlkit.item(list(value)).multiline(True) if isinstance(value, tuple) else value
    return table
