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
    _subjects: set[str] = field(default_factory=set)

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

    def admits(self, change: Change) -> bool:
        """Ranges that merely overlap need a workload or a device in common, too."""
        same = (change.since, change.until) == (self.since, self.until)
        overlaps = max(change.since, self.since) < min(change.until, self.until)
        return same or (overlaps and not self._subjects.isdisjoint(_subjects(change)))

    def add(self, member: Member) -> None:
        change = member.change
        if change.kind is not Kind.DRIFT:
            self.since, self.until = max(self.since, change.since), min(self.until, change.until)
        self.members.append(member)
        self._subjects.update(_subjects(change))


def find_findings(survey: Survey, accepted: Accepted) -> list[Finding]:
    """Open ones first, and then the largest."""
    found: list[Finding] = []
    by_place: dict[tuple[object, ...], list[Finding]] = defaultdict(list)
    for change in sorted(survey.changes, key=lambda change: change.until - change.since):
        sort = (change.kind, change.change > 0, change.environment, change.environment and change.rig)
        keys = [(*sort, place) for place in range(change.since + 1, change.until + 1)]
        if not (finding := next((f for key in keys for f in by_place.get(key, ()) if f.admits(change)), None)):
            found.append(finding := Finding(change.since, change.until))
            for key in keys:
                by_place[key].append(finding)
        finding.add(_member(change, accepted))
    names: Counter[str] = Counter()
    for finding in found:
        finding.members.sort(key=_rank)
    for finding in sorted(found, key=lambda f: (f.lead.change < 0, f.lead.kind is Kind.ENVIRONMENT, f.lead.key)):
        name = survey.timeline.commits[finding.since + 1 if finding.lead.kind is Kind.DRIFT else finding.until][:8]
        names[name] += 1
        finding.id = name if names[name] == 1 else f"{name}-{names[name]}"
    return sorted(found, key=lambda finding: _rank(finding.members[0])[::2])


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


def _subjects(change: Change) -> list[str]:
    return [change.line.workload, *([change.line.cell.device] if change.line.cell else [])]


def _rank(member: Member) -> tuple[int, bool, float]:
    return list(Standing).index(member.standing), member.change.line.series is not TIME, -abs(member.change.change)
