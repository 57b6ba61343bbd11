"""The program that serves one request on a host, in the copy of the project that the parcel holds.

It keeps no results. Each request brings those that it needs, and its answer takes back what was added.
"""

import contextlib
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from rlxbench.core import pool_variables
from rlxbench.core.cell import Cause, Cell, Status
from rlxbench.core.errors import UsageError, describe_os_error
from rlxbench.core.explanation import Explanation
from rlxbench.core.measurement import Measurement
from rlxbench.measure.ceilings import Wanted
from rlxbench.measure.rig.monitor import Unfit
from rlxbench.measure.runner import Runner
from rlxbench.measure.system import Reaper, interrupt_group, kill_group
from rlxbench.project.project import Project
from rlxbench.project.settings.machine import use_pools_machine_file
from rlxbench.project.settings.precedence import settings_for
from rlxbench.store.exchange import Exchange
from rlxbench.store.rig_folder import RigFolder
from rlxbench.workflows.pool.admission import how_surveys_differ
from rlxbench.workflows.pool.messages import Answer, Blame, Request, Survey
from rlxbench.workflows.track.device_states import DeviceKey
from rlxbench.workflows.track.hosts import CommitResult, CommitTask, ExplanationTask, SettlementTask
from rlxbench.workflows.track.this_machine import ThisMachine

_UNWINDING_SECONDS = 3  # Chosen by hand: how long an interrupted agent may tidy up before all that it began is killed.


class _HostsFault(Exception):
    """The host cannot measure, whatever the commit. The message says why."""


class _Notices(list[str]):
    """Keeps the messages for the caller, who shows the rest of the progress itself."""

    def notify(self, message: str) -> None:
        """Keep the first on each topic. A wait for a lock is announced again and again, and is over when it is read."""
        if not any(kept.partition(":")[0] == message.partition(":")[0] for kept in self):
            self.append(message)

    def begin_commit(self, commit: str, subject: str, asv_environment: str | None) -> None:
        """The caller knows which commit it sent."""

    def each_cell(self, cells: Sequence[Cell]) -> Iterable[Cell]:
        return cells

    def end_commit(self, measurements: Sequence[Measurement]) -> None:
        """The answer has them."""


class _Agent:
    """Each public method serves the request of the same name. One that raises hands its request back."""

    def __init__(self, project: Project, rig: str, profile: Path, notices: _Notices) -> None:
        self._project = project
        self._rig, self._profile = settings_for(rig, project.folder, project.catalog, str(profile))
        self._machine = ThisMachine(project, self._rig, self._profile, notices)

    def survey(self, keys: Iterable[DeviceKey]) -> Survey:
        return {key: self._machine.device_state(key) for key in keys}

    def discover(self, commits: Sequence[str]) -> None:
        self._machine.prepare(commits)

    def measure(self, task: CommitTask, first_anchor: str, admitted: Survey) -> CommitResult:
        """Measure a commit. `admitted` is the survey by which the pool took this host."""
        os.environ[pool_variables.FIRST_ANCHOR] = first_anchor
        folder = RigFolder(self._project.results / self._rig.name)
        earlier = folder.measurements(task.commit)
        try:
            (result,) = self._machine.measure([task])
        except UsageError:
            self._require_fit()  # asv stops at an external benchmark if the rig is unfit, and tells only its console.
            raise
        for measurement in result.measurements:
            if measurement.cause is Cause.UNFIT:
                raise Unfit(measurement.reason)
        # A host whose card has died would fail every commit at once, and so be given most of them.
        doubted = {DeviceKey.of(each) for each in result.measurements if self._may_be_the_hosts_fault(each, admitted)}
        if change := how_surveys_differ({key: admitted[key] for key in doubted}, self.survey(doubted)):
            raise _HostsFault(f"it has changed since it joined: {change}")
        # asv has logged the external benchmarks.
        external = [each for each in folder.measurements(task.commit) if each.cell.is_external and each not in earlier]
        return replace(result, measurements=[*result.measurements, *{each.cell: each for each in external}.values()])

    def store_ceilings(self, wanted: Wanted) -> None:
        self._machine.store_ceilings(wanted)

    def settle(self, task: SettlementTask) -> None:
        self._machine.settle(task)

    def explain(self, task: ExplanationTask) -> Explanation | None:
        return self._machine.explain(task)

    def _require_fit(self) -> None:
        """Raise `Unfit` if the profile would wait for this host now."""
        with Runner(self._rig, replace(self._profile.budget, rig_wait=0), notify=lambda _: None) as runner:
            runner.monitor.wait_until_fit("cpu")

    def _may_be_the_hosts_fault(self, measurement: Measurement, admitted: Survey) -> bool:
        state = admitted[DeviceKey.of(measurement)]
        if measurement.status is Status.OK:
            return state.environment_for(measurement, self._profile.catalog) != measurement.environment
        return state.is_started and measurement.cause not in (Cause.UNSUPPORTED, Cause.VERSION)


def main() -> None:
    """Serve the request in the folder that the first argument names. The second is the host's name."""
    folder = Path(sys.argv[1])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A worker that a shell began with `&` ignores it.
    has_unwound = threading.Event()
    watcher = threading.Thread(target=_end_with_the_launcher, args=[has_unwound], daemon=True)
    watcher.start()
    try:
        (folder / "answer").write_bytes(_answer(folder, host=sys.argv[2]).encode())
    except KeyboardInterrupt:
        has_unwound.set()
        watcher.join(_UNWINDING_SECONDS)
        raise


def _answer(folder: Path, host: str) -> Answer:
    request = Request.decode((folder / "request").read_bytes())
    machine_file = folder / "asv-machine.json"
    machine_file.unlink(missing_ok=True)
    os.environ.update(request.layout.variables)
    os.environ.update({pool_variables.HOST: host, pool_variables.MACHINE_FILE: str(machine_file)})
    use_pools_machine_file()
    notices = _Notices()
    try:
        answer = _serve(request, folder / "parcel", notices)
    except Unfit as unfit:
        answer = Answer(trouble=str(unfit), blame=Blame.UNFIT)
    except _HostsFault as fault:
        answer = Answer(trouble=str(fault), blame=Blame.HOST)
    except OSError as error:
        answer = Answer(trouble=describe_os_error(error), blame=Blame.HOST)
    except UsageError as error:
        answer = Answer(trouble=str(error), blame=Blame.HOST_OR_JOB)
    return replace(answer, notices=list(notices))


def _end_with_the_launcher(has_unwound: threading.Event) -> None:
    """Once the launcher has gone, do as Ctrl-C would. Then kill whatever is left, in any process group."""
    os.read(0, 1)  # The launcher sends nothing, so this returns when it closes the pipe or dies.
    descendants = psutil.Process().children(recursive=True)
    interrupt_group(os.getpgrp())
    has_unwound.wait(_UNWINDING_SECONDS)
    for process in descendants:
        with contextlib.suppress(psutil.Error):
            if Reaper.NAME not in process.cmdline():  # Those end by themselves, once they have removed their folders.
                process.kill()
    kill_group(os.getpgrp())


def _serve(request: Request, parcel: Path, notices: _Notices) -> Answer:
    layout = request.layout
    for program in ("git", "git-lfs") if layout.uses_lfs else ("git",):
        if not shutil.which(program):
            raise _HostsFault(f"{program} is not installed there")
    os.chdir(parcel / layout.project)
    project = Project(Path.cwd())
    shutil.rmtree(project.results, ignore_errors=True)
    for name, content in request.files.items():
        (project.results / name).parent.mkdir(parents=True, exist_ok=True)
        (project.results / name).write_bytes(content)
    agent = _Agent(project, layout.rig, parcel / layout.profile, notices)
    value = getattr(agent, request.method)(*request.arguments)
    files = {name: (project.results / name).read_bytes() for name in Exchange(project.results).names()}
    return Answer(value, {name: content for name, content in files.items() if content != request.files.get(name)})
