"""Changes with one cause, as one finding."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from rlxbench._errors import UsageError
from rlxbench._series import TIME
from rlxbench.history._changes import Kind
from rlxbench.history._survey import Change, Survey


class Standing(StrEnum):
    """In the order that reports show them."""

    OPEN = "open"
    UNCONFIRMED = "unconfirmed"
    ACKNOWLEDGED = "acknowledged"
    RECOVERED = "recovered"
    ENVIRONMENT = "environment"
    IMPROVEMENT = "improvement"


Accepted = Callable[[Change], str | None]
"""The reason for which a change was acknowledged, if it was."""


@dataclass(frozen=True)
class Member:
    change: Change
    standing: Standing
    reason: str | None


@dataclass
class Finding:
    since: int  # the places on the timeline that all its changes allow
    until: int
    members: list[Member] = field(default_factory=list)  # the one that says most comes first
    id: str = ""
    subjects: set[str] = field(default_factory=set)  # workloads and devices

    @property
    def lead(self) -> Change:
        return self.members[0].change

    @property
    def standing(self) -> Standing:
        return self.members[0].standing

    @property
    def cells(self) -> int:
        return len({(m.change.rig, m.change.line.workload, m.change.line.stored) for m in self.members})

    @property
    def rigs(self) -> list[str]:
        return sorted({member.change.rig for member in self.members})

    def admits(self, other: "Finding") -> bool:
        """Ranges that merely overlap need a workload or a device in common, too."""
        overlaps = max(other.since, self.since) < min(other.until, self.until)
        return overlaps and not self.subjects.isdisjoint(other.subjects)

    def absorb(self, other: "Finding") -> None:
        if self.lead.kind is not Kind.DRIFT:
            self.since, self.until = max(self.since, other.since), min(self.until, other.until)
        self.members += other.members
        self.subjects |= other.subjects


def find_findings(survey: Survey, accepted: Accepted) -> list[Finding]:
    """Open ones first, and among them the largest in a median time."""
    alike: dict[tuple[object, int, int], Finding] = {}
    for change in survey.changes:
        sort = (change.kind, change.change > 0, change.environment, change.environment and change.rig)
        own = alike.setdefault((sort, change.since, change.until), Finding(change.since, change.until))
        own.members.append(_member(change, accepted))
        own.subjects.update([change.line.workload, *([change.line.cell.device] if change.line.cell else [])])
    found: list[Finding] = []
    by_place: dict[tuple[object, int], list[Finding]] = defaultdict(list)
    for (cause, since, until), own in sorted(alike.items(), key=lambda item: item[1].until - item[1].since):
        keys = [(cause, place) for place in range(since + 1, until + 1)]
        if narrower := next((f for key in keys for f in by_place.get(key, ()) if f.admits(own)), None):
            narrower.absorb(own)
        else:
            found.append(own)
            for key in keys:
                by_place[key].append(own)
    names: Counter[str] = Counter()
    for finding in found:
        finding.members.sort(key=_rank)
    for finding in sorted(found, key=lambda f: (f.lead.change < 0, f.lead.kind is Kind.ENVIRONMENT, f.lead.key)):
        name = survey.timeline.commits[finding.since + 1 if finding.lead.kind is Kind.DRIFT else finding.until][:8]
        names[name] += 1
        finding.id = name if names[name] == 1 else f"{name}-{names[name]}"
    return sorted(found, key=lambda finding: _rank(finding.members[0]))


def finding_called(name: str, findings: Sequence[Finding]) -> Finding:
    """By its id, the start of that, or its commit's whole hash."""
    name, slower = name.strip().lower(), [finding for finding in findings if finding.lead.change > 0]
    found = [f for f in slower if f.id == name] or [f for f in slower if name and f.id.startswith(name[:8])]
    if len(found) == 1 and ("-" not in name or found[0].id == name):
        return found[0]
    if len(found) > 1:
        raise UsageError(f"{name} fits several findings: {', '.join(f.id for f in found[:10])}. Name one.")
    raise UsageError(f"No slowdown is called {name!r}. `rlxbench regressions --all` lists the findings.")


def _member(change: Change, accepted: Accepted) -> Member:
    if change.kind is Kind.ENVIRONMENT or change.change < 0:
        return Member(change, Standing.ENVIRONMENT if change.kind is Kind.ENVIRONMENT else Standing.IMPROVEMENT, None)
    if change.undone_by:
        return Member(change, Standing.RECOVERED, None)
    if reason := accepted(change):
        return Member(change, Standing.ACKNOWLEDGED, reason)
    return Member(change, Standing.OPEN if change.is_confirmed else Standing.UNCONFIRMED, None)


def _rank(member: Member) -> tuple[int, bool, float]:
    return list(Standing).index(member.standing), member.change.line.series is not TIME, -abs(member.change.change)
