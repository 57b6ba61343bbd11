"""The caller's end of one connection: it sends the parcel and the command, and brings the results back."""

import base64
import contextlib
import json
import shlex
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from rlxbench.core.errors import UsageError
from rlxbench.store.exchange import Exchange
from rlxbench.workflows.remote.launcher import program_text
from rlxbench.workflows.remote.messages import Answer, Request, digest_of
from rlxbench.workflows.remote.parcel import Holdings, Parcel
from rlxbench.workflows.remote.ssh import work

_ON_HOST = Path(__file__).with_name("on_host.py")
# The first line of standard input has the program and its arguments.
_BOOTSTRAP = (
    "import json, sys; text, arguments = json.loads(sys.stdin.buffer.readline()); exec(text); serve(**arguments)"
)
# Several rigs cannot share one password prompt, and a dead connection should be noticed.
_SSH_OPTIONS = ("-oBatchMode=yes", "-oConnectTimeout=15", "-oServerAliveInterval=15", "-oRequestTTY=no", "-C")
_SSH_FAILED = 255  # ssh's own exit status for an error
# Chosen by hand, to let the results come back after a brief loss of the connection.
_SECONDS_BEFORE_EACH_TRY = (0, 2, 2)


class _Disconnected(UsageError):
    """The connection closed after the rig had begun, and before it answered."""


@dataclass(frozen=True)
class _Message:
    """What `on_host.py` prints. It has one of these fields."""

    holdings: Holdings | None = None
    answer: bytes | None = None
    trouble: str | None = None


@dataclass(frozen=True)
class SshHost:
    """A rig that ssh can reach."""

    name: str
    folder: str  # for the project's copy on the rig
    python: str | None  # the rig's interpreter, if the user named one
    ssh_config: Path | None
    show: Callable[[str, bool], None]  # takes a line, and whether it came from standard error

    def run(self, command: Sequence[str], parcel: Parcel, requirements: Sequence[str], results: Path) -> int:
        """Run the command on the rig and merge its results into ours. Return its exit status, or raise `UsageError`."""
        if self.name.startswith("-") or not self.name.strip() or ":" in self.name:
            raise UsageError("That cannot be a host. Give a name as ssh takes it, and put a port in your ssh config.")
        known = {name: digest_of((results / name).read_bytes()) for name in Exchange(results).names()}
        files = {name: path.read_bytes() for name, path in parcel.results_in_git.items()}
        arguments = (command, parcel.layout.repository, [*parcel.files, *parcel.hosts_own])
        request = Request(parcel.layout, work.run_command, arguments, files, known, keeps_results=True)
        environment = {"requirements": requirements, "is_python_named": self.python is not None}
        try:
            answer = self._ask(request, parcel, environment)
        except _Disconnected as error:
            fetch = Request(parcel.layout, work.do_nothing, (), {}, known, keeps_results=True)
            self._merge(self._ask_in_a_few_tries(fetch), results)
            raise UsageError(f"{error} The finished commits are here: run this again for the rest.") from None
        self._merge(answer, results)
        return work.exit_status(answer.value)

    def _merge(self, answer: Answer, results: Path) -> None:
        exchange = Exchange(results)
        exchange.merge_all(answer.files)
        for problem in exchange.problems:
            self.show(problem, True)
        if exchange.changed:
            self.show(f"Brought back {len(exchange.changed)} files of results", True)

    def _ask_in_a_few_tries(self, request: Request) -> Answer:
        for seconds in _SECONDS_BEFORE_EACH_TRY:
            time.sleep(seconds)
            with contextlib.suppress(UsageError):
                return self._ask(request)
        raise UsageError("The connection closed early. The results stay there, and come back with the next `remote`.")

    def _ask(self, request: Request, parcel: Parcel | None = None, environment: dict[str, Any] | None = None) -> Answer:
        """Return the agent's answer, or raise `UsageError`. The rig's output is shown as it comes."""
        mark = uuid.uuid4().hex
        encoded = base64.b64encode(request.encode()).decode()
        arguments = {"folder": self.folder, "host": self.name, "request": encoded, "environment": environment}
        last = None
        with self._connect(arguments | {"mark": mark}) as ssh:
            assert ssh.stdin and ssh.stdout
            for last in self._messages(ssh.stdout, mark.encode()):
                if parcel and last.holdings:
                    with contextlib.suppress(BrokenPipeError):  # The rig's next message says why, if there is one.
                        parcel.write(ssh.stdin, last.holdings)
                        ssh.stdin.flush()
        if last is None and ssh.returncode == _SSH_FAILED:
            raise UsageError(f"`ssh {self.name} true` must work without a prompt.")
        if last is None:
            raise UsageError("Python did not start there. Name one with --python HOST=PATH.")
        if last.holdings:
            raise _Disconnected("The connection closed early.")
        answer = Answer.decode(last.answer) if last.answer else Answer(trouble=last.trouble)
        if answer.trouble:
            raise UsageError(answer.trouble)
        return answer

    def _messages(self, lines: Iterable[bytes], mark: bytes) -> Iterator[_Message]:
        """Yield the marked messages, and show the other output. What precedes the first is a login script's."""
        has_begun = False
        for line in lines:
            output, is_marked, message = line.partition(mark)
            if has_begun and output:
                self._relay([output], is_error=False)
            if is_marked:
                has_begun = True
                with contextlib.suppress(msgspec.DecodeError):  # A connection may close in the middle of one.
                    yield msgspec.json.decode(message, type=_Message)

    def _relay(self, lines: Iterable[bytes], is_error: bool) -> None:
        for line in lines:
            self.show(line.decode(errors="replace").rstrip("\r\n"), is_error)

    @contextlib.contextmanager
    def _connect(self, arguments: dict[str, Any]) -> Iterator["subprocess.Popen[bytes]"]:
        """Start `on_host.py` on the rig with those arguments, and yield the ssh process.

        Of the user's words, only the interpreter's name passes through the rig's shell. All else goes as JSON.
        """
        config = ("-F", str(self.ssh_config.absolute())) if self.ssh_config else ()
        shell_command = f"{_quote_path(self.python or 'python3')} -c {shlex.quote(_BOOTSTRAP)}"
        try:
            ssh = subprocess.Popen(
                ["ssh", *_SSH_OPTIONS, *config, self.name, shell_command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except OSError as error:
            raise UsageError(f"Cannot run ssh: {error.strerror}. Install OpenSSH's client.") from None
        assert ssh.stdin
        errors = threading.Thread(target=self._relay, args=(ssh.stderr, True), daemon=True)
        errors.start()
        try:
            # A broken pipe, in writing or in closing, means that ssh has given up. Its own output says why.
            with contextlib.suppress(BrokenPipeError):
                ssh.stdin.write(json.dumps([program_text(_ON_HOST), arguments]).encode() + b"\n")
                ssh.stdin.flush()
            yield ssh
        finally:
            with contextlib.suppress(BrokenPipeError):
                ssh.stdin.close()
            with ssh:
                errors.join()


def _quote_path(path: str) -> str:
    """Return the path quoted for a shell, except for a leading `~/`, which the shell is to expand."""
    if path.startswith("~/"):
        return "~/" + shlex.quote(path.removeprefix("~/"))
    return shlex.quote(path)
