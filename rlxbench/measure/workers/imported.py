"""Keeping track of the packages that one commit's benchmarks import, so that the log can tell an upgrade."""

from collections.abc import Mapping
from pathlib import Path

from rlxbench.project.own_code import Usage, UsageRecord, is_guarded


class ImportedPackages:
    """The packages of each user, which is a device, a command, or all of the plain benchmarks together."""

    def __init__(self, scratch: Path, code: Path | None) -> None:
        self._scratch = scratch
        self._code = code if code and is_guarded(code) else None
        self._records: dict[str, UsageRecord] = {}

    def variables_for(self, user: str) -> Mapping[str, str]:
        """Return the environment variables that the user's processes need."""
        if user not in self._records:
            self._records[user] = UsageRecord(self._scratch / f"imports {len(self._records)}")
            self._records[user].clear()
        return self._records[user].variables

    def usage_of(self, user: str) -> Usage | None:
        """Return what the user has imported so far, or None if that cannot be known."""
        return self._records[user].read(self._code) if self._code and user in self._records else None
