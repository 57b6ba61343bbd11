"""Who is in the pool now. Each host is surveyed as it joins, and is set aside for a while if it cannot measure."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from rlxbench.workflows.remote.messages import Fault, Request
from rlxbench.workflows.remote.pool.admission import Admission, Survey
from rlxbench.workflows.remote.pool.cluster import Cluster, Future, Host, Reply

# These were chosen by hand, and the manual states the first.
_SECONDS_SET_ASIDE = 600.0
_SECONDS_FOR_FIRST_SURVEYS = 60.0  # after the first has come. Together they decide what a new pool is like.
_MOST_DEATHS_IN_SURVEYS = 3
_KEEPS_DYING = "it keeps dying while it takes the project and starts the devices"


@dataclass
class _SetAside:
    why: str
    is_unfit: bool
    until: float  # on the monotonic clock


class Members:
    """Each connected host is being surveyed, is admitted, or is set aside."""

    def __init__(self, cluster: Cluster, admission: Admission, survey: Request, notify: Callable[[str], None]) -> None:
        self.admitted: set[Host] = set()
        self.connected: Collection[Host] = ()
        self._cluster = cluster
        self._admission = admission
        self._survey_request = survey
        self._notify = notify
        self._surveys: dict[Host, Future] = {}  # those that have not been judged yet
        self._names: dict[Host, str] = {}
        self._set_aside: dict[Host, _SetAside] = {}
        self._deaths_in_surveys: Counter[str | None] = Counter()  # by the nanny, which starts its worker again
        self._first_survey_at: float | None = None

    @property
    def are_all_set_aside(self) -> bool:
        return bool(self.connected) and all(map(self._is_resting, self.connected))

    @property
    def is_any_unfit(self) -> bool:
        return any(aside.is_unfit for aside in self._set_aside.values())

    @property
    def names_set_aside(self) -> list[str]:
        return sorted(self._names[host] for host in self._set_aside)

    def refresh(self) -> None:
        """Catch up with the hosts that have left, joined or answered."""
        connected = self._cluster.hosts()
        for host in set(self.connected) - connected.keys():
            self._drop(host)
        self.connected = connected.keys()
        for host, name in connected.items():
            self._names.setdefault(host, name)
            if not (host in self.admitted or host in self._surveys or self._is_resting(host)):
                self._survey(host)
        if self._may_judge():
            self._judge_surveys()

    def hand_back(self, reply: Reply, assignment: str) -> None:
        """Set aside the host that could not do the assignment of that name."""
        self._names.setdefault(reply.host, reply.name)
        answer = reply.answer
        if answer.fault is Fault.HOST_OR_REQUEST:
            for line in reply.last_output:
                self._notify(f"[{reply.name}] {line}")
        self._put_aside(
            reply.host, f"hands {assignment} back", str(answer.trouble), is_unfit=answer.fault is Fault.UNFIT
        )

    def take_back(self, hosts: Iterable[Host]) -> None:
        """Survey those hosts again at once, as the fault for which they were set aside was not theirs."""
        for host in hosts:
            self._set_aside.pop(host, None)

    def _is_resting(self, host: Host) -> bool:
        return host in self._set_aside and time.monotonic() < self._set_aside[host].until

    def _survey(self, host: Host) -> None:
        if host.nanny and self._deaths_in_surveys[host.nanny] >= _MOST_DEATHS_IN_SURVEYS:
            del self._deaths_in_surveys[host.nanny]
            self._put_aside(host, "is refused", _KEEPS_DYING)
        else:
            self._surveys[host] = self._cluster.send_with_parcel(self._survey_request, host)

    def _drop(self, host: Host) -> None:
        if host in self.admitted:
            self._notify(f"{self._names[host]} has left the pool. Any commit that it had goes to the next free host.")
        self.admitted.discard(host)
        self._set_aside.pop(host, None)
        if host in self._surveys:
            self._deaths_in_surveys[host.nanny] += 1
            self._cluster.forget(self._surveys.pop(host))

    def _may_judge(self) -> bool:
        ended = [task.done() for task in self._surveys.values()]
        if self._admission.survey is not None or not any(ended):
            return any(ended)
        self._first_survey_at = self._first_survey_at or time.monotonic()
        return all(ended) or time.monotonic() > self._first_survey_at + _SECONDS_FOR_FIRST_SURVEYS

    def _judge_surveys(self) -> None:
        surveys: dict[Host, Survey] = {}
        for host in [host for host, task in self._surveys.items() if task.done()]:
            reply = self._cluster.reply_to(self._surveys[host])
            self._cluster.forget(self._surveys.pop(host))
            if reply:
                # Containers may have the same name and port.
                is_taken = any(self._names[other] == reply.name for other in surveys)
                self._names[host] = f"{reply.name} at {host.address}" if is_taken else reply.name
            if reply and not reply.answer.trouble:
                surveys[host] = reply.returned.value
            else:
                self._put_aside(host, "is refused", str(reply.answer.trouble) if reply else _KEEPS_DYING)
        refusals = self._admission.refusals({self._names[host]: survey for host, survey in surveys.items()})
        joined = [host for host in surveys if self._names[host] not in refusals]
        for host in joined:
            self._set_aside.pop(host, None)
            self.admitted.add(host)
        if joined:
            self._notify(f"Admitted to the pool: {', '.join(sorted(self._names[host] for host in joined))}.")
        for host in surveys.keys() - joined:
            self._put_aside(host, "is refused", refusals[self._names[host]])

    def _put_aside(self, host: Host, what_happens: str, why: str, *, is_unfit: bool = False) -> None:
        if host not in self._set_aside or self._set_aside[host].why != why:
            self._notify(f"{self._names[host]} {what_happens}, as {why.rstrip('.')}.")
        self.admitted.discard(host)
        self._set_aside[host] = _SetAside(why, is_unfit, time.monotonic() + _SECONDS_SET_ASIDE)
