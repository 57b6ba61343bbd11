"""The record that flows from measuring to the store, and from the store to the analysis."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rlxbench.core.anchor import AnchorReading
from rlxbench.core.cell import EXTERNAL, Cause, Cell, CheckKind, Outcome, Precision, Status
from rlxbench.core.series import RELATIVE, VALUE

UNBUILT = "the commit does not build"
"""The reason of every cell of such a commit. It is stored, so its words must not change."""
NOT_REPORTED = "the program did not report it"
"""The reason of a command's benchmark that has not come. It is stored too."""
HAS_PARTS = "each benchmark that it reports has an outcome of its own"
"""The reason of a command as a whole."""
COMMITS_OWN = "the commit's own"
"""Stands for the version of a package that a commit has installed. A new pin is then no change of environment."""
OTHER_RUNS = "other_runs"
"""The reading, among a measurement's conditions, of how many of our own runs were measuring on the same cores."""


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One attempt to measure one cell of one commit. It is a line of the log, and docs/formats.md explains each key.

    A field with a default may be missing from a line that an earlier release wrote.
    """

    time: str  # in ISO 8601 and UTC, so that text order is time order
    run: str = ""  # shared by the records of one command
    host: str | None = None  # which of a pool's hosts measured it
    harness: str
    profile: str = ""
    asv_environment: str = ""

    commit: str = ""
    commit_date: float | None = None  # the author date, in seconds
    tree: str | None = None
    own_dependencies: bool = False  # whether those of the commit were installed
    carried_from: str | None = None  # the commit with the same tree from whose log this was copied

    suite: str | None = None
    pattern: str
    pattern_version: int
    variant: str
    size: str
    policy: str
    device: str
    work: Mapping[str, Any] = field(default_factory=dict)
    ops_digest: str | None = None

    status: Status
    cause: Cause | None
    reason: str | None
    error: float | None = None
    checked: bool = True
    reference: Precision | None = Precision.FLOAT64  # None where the output was not checked
    check: CheckKind | None = None
    unchecked: str | None = None
    figures: Mapping[str, int | float]  # by series key
    unit: str | None = None  # of a benchmark whose one figure is `value`
    series_versions: Mapping[str, int] = field(default_factory=dict)  # by series key, for those above 1
    statistics: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # of the samples, by series key
    samples: Mapping[str, Sequence[float]] = field(default_factory=dict)  # by series key; the log leaves them out
    anchor: AnchorReading | None = None
    unanchored: str | None = None

    disturbed: str | None = None
    conditions: Mapping[str, Any] = field(default_factory=dict)
    fingerprint: str | None
    environment: Mapping[str, Any]
    packages: Mapping[str, str] | None = None  # the version of each that was imported; None if that is not known

    @property
    def cell(self) -> Cell:
        return Cell.from_json(vars(self))

    @property
    def version(self) -> str:
        """The version under which asv stores its figures. Only a pattern's is a number, and any other is its work."""
        return str(self.work.get("version") if self.device == EXTERNAL else self.pattern_version)

    @property
    def has_ratio(self) -> bool:
        """Whether it has a usable ratio to an anchor. `asv rm` may have removed that alone."""
        return self.anchor is not None and RELATIVE.key in self.figures and min(self.anchor.ratios, default=0) > 0

    @property
    def shared_its_cores(self) -> bool:
        """Whether another of our own runs was measuring on the same cores."""
        return any(OTHER_RUNS in reading for reading in self.conditions.values())

    @property
    def outcome(self) -> Outcome:
        """What came of the attempt, without the facts about its commit."""
        return Outcome(
            cell=self.cell,
            status=self.status,
            reason=self.reason,
            cause=self.cause,
            error=self.error,
            figures=self.figures,
            samples=self.samples,
            environment=self.environment,
            disturbed=self.disturbed,
            conditions=self.conditions,
            work=self.work,
            reference=self.reference,
            check=self.check,
            unchecked=self.unchecked,
            anchor=self.anchor,
            unanchored=self.unanchored,
            ops_digest=self.ops_digest,
            unit=self.unit,
            calls_per_sample=self.statistics.get(VALUE.key, {}).get("number", 1),
        )


def fingerprint(environment: Mapping[str, str]) -> str | None:
    """Return a digest of a device's environment, or None if the device did not start."""
    if not environment:
        return None
    return hashlib.sha256(json.dumps(environment, sort_keys=True).encode()).hexdigest()[:12]
