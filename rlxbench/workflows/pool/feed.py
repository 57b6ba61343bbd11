"""Giving Dask one job for each host that is free.

Dask chooses the host, and runs a job again if its host dies. Jobs are not all sent at the start, because each takes the
latest results with it, and because the budget and the findings so far decide what comes next.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice
from typing import Any, NamedTuple

from rlxbench.workflows.pool.cluster import Cluster, Host, Reply
from rlxbench.workflows.pool.members import Members
from rlxbench.workflows.pool.messages import Request


@dataclass(frozen=True)
class Job:
    """Work for any one host."""

    request: Callable[[], Request]  # It is made anew for each try, from the results that are stored by then.
    commit: str | None = None  # if it measures one


class GivenUp(Enum):
    """Why a job has no reply."""

    NO_HOST = auto()  # Every host is set aside, or there is none and the job may not wait.
    BUDGET = auto()
    KILLS_HOSTS = auto()


class _Sent(NamedTuple):
    job: Job
    hosts: Set[Host]  # among which Dask may choose


class Feed:
    """Runs jobs on a pool."""

    def __init__(
        self, cluster: Cluster, members: Members, deadline: float | None, notify: Callable[[str], None]
    ) -> None:
        self._cluster = cluster
        self._members = members
        self._deadline = deadline
        self._notify = notify
        self._has_announced_wait = False

    def run(self, jobs: Iterable[Job], *, awaits_hosts: bool = True) -> Iterator[tuple[Job, Reply | GivenUp]]:
        """Yield what comes of each job. Dask keeps a reply until the caller has stored it and asks for the next."""
        jobs = iter(jobs)
        waiting: deque[Job] = deque()  # those that were handed back, or for which there is no host
        running: dict[Any, _Sent] = {}
        while True:
            self._members.refresh()
            for task, sent in list(running.items()):
                if task.done():
                    yield from self._conclude(task, running.pop(task).job, waiting)
                elif sent.hosts.isdisjoint(self._members.connected):  # Dask would wait for ever for one of them.
                    self._cluster.forget(task)
                    waiting.append(running.pop(task).job)

            hosts = frozenset(self._members.admitted)
            while len(running) < len(hosts) and (job := waiting.popleft() if waiting else next(jobs, None)):
                task = self._cluster.send(job.request(), hosts, outlives_us=job.commit is not None)
                running[task] = _Sent(job, hosts)
            if not running:
                waiting.extend(islice(jobs, 0 if waiting else 1))
                if not waiting:
                    return
                if why := self._why_not_wait(awaits_hosts):
                    yield from ((job, why) for job in waiting)
                    return
            self._await_news()

    def await_a_host(self) -> GivenUp | None:
        """Return once a host is admitted, or else why none is."""
        while True:
            self._members.refresh()
            if self._members.admitted:
                return None
            if why := self._why_not_wait(awaits_hosts=True):
                return why
            self._await_news()

    def _conclude(self, task: Any, job: Job, waiting: deque[Job]) -> Iterator[tuple[Job, Reply | GivenUp]]:
        reply = self._cluster.reply_to(task)
        if reply and reply.answer.trouble:
            self._members.hand_back(reply)
            waiting.append(job)
        else:
            yield job, reply or GivenUp.KILLS_HOSTS
        self._cluster.forget(task)

    def _why_not_wait(self, awaits_hosts: bool) -> GivenUp | None:
        if self._members.are_all_set_aside or not (self._members.connected or awaits_hosts):
            return GivenUp.NO_HOST
        is_spent = self._deadline is not None and time.monotonic() > self._deadline
        return GivenUp.BUDGET if is_spent and not self._members.connected else None

    def _await_news(self) -> None:
        is_empty = not self._members.connected
        if is_empty and not self._has_announced_wait:
            self._notify("Waiting for a worker to join the Dask cluster.")
        self._has_announced_wait = is_empty
        self._cluster.await_news()
