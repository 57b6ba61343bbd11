"""Running a command on another rig through the system's OpenSSH, and bringing its results back."""

import base64
import contextlib
import hashlib
import json
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlxbench.core.errors import UsageError
from rlxbench.project.git.command import OPTIONS
from rlxbench.store.exchange import Exchange
from rlxbench.workflows.remote.parcel import Parcel
from rlxbench.workflows.sync import BRANCH

# The first line of standard input holds the agent's source and the request.
_BOOTSTRAP = "import json, sys; request = json.loads(sys.stdin.readline()); exec(request['agent']); main(request)"
# A login script may print anything before a command starts. So each command prints this line, and then its output.
_START = "rlxbench-output-starts-here"
_PRINT_START = f"echo; echo {_START};"
# Runs its arguments, and passes on what follows that line. The shell's `read` takes no byte beyond a line's end.
_FROM_START = f'"$@" | {{ while read -r line && [ "$line" != {_START} ]; do :; done; exec cat; }}'
# Several rigs cannot share one password prompt, and a dead connection should be noticed.
_SSH_OPTIONS = ("-oBatchMode=yes", "-oConnectTimeout=15", "-oServerAliveInterval=15", "-oRequestTTY=no", "-C")
_RECEIVING = ("-c", "receive.denyDeletes=false", "-c", "receive.denyNonFastForwards=false")  # git's options
_SSH_FAILED = 255  # ssh's own exit status for an error
_AGENT_STATUSES = (0, 1, 2)

# These three were chosen by hand. The first two let the results come back after a brief loss of the connection.
_FETCH_TRIES = 3
_SECONDS_BETWEEN_TRIES = 2.0
_LONGEST_ERROR = 400  # in characters, from the end of what ssh and the agent printed

Show = Callable[[str, bool], None]
"""Takes a line, and whether it came from standard error."""


@dataclass(frozen=True)
class Remote:
    """A rig that ssh can reach. `agent.py` is the program at the other end."""

    host: str
    folder: str  # For the project's copy on the rig
    python: str | None  # The rig's interpreter, if the user named one
    ssh_config: Path | None
    show: Show

    def run(self, parcel: Parcel, command: Sequence[str]) -> int:
        """Run the command on the rig and merge its results into ours. Return its exit status, or raise `UsageError`."""
        if self.host.startswith("-") or not self.host.strip() or ":" in self.host:
            raise UsageError("That cannot be a host. Give a name as ssh takes it, and put a port in your ssh config.")
        (answer,) = self._ask("prepare", object_format=parcel.repository.object_format)
        self._push(parcel, answer["folder"])
        status = self._run_command(parcel, command)
        self._bring_back_results(parcel)
        if status not in _AGENT_STATUSES:
            raise UsageError("The connection closed early. The finished commits are here: run this again for the rest.")
        return status

    @property
    def _ssh_command(self) -> list[str]:
        command = ["ssh", *_SSH_OPTIONS]
        if self.ssh_config:
            command += ["-F", str(self.ssh_config.absolute())]
        return command

    def _push(self, parcel: Parcel, folder: str) -> None:
        """Send the commits and the snapshot. The rig's repository is ours alone, so its refs simply follow ours."""
        refs = [f"+refs/{kind}/*:refs/{kind}/*" for kind in ("heads", "tags", "remotes/origin")]
        refs.append(f"^refs/remotes/origin/{BRANCH}")  # The rig has no use for the other rigs' results.
        refs.append(f"+{parcel.snapshot}:refs/rlxbench/tree")
        receive = shlex.join(["git", *OPTIONS, *_RECEIVING, "receive-pack"])
        options = ("--quiet", "--prune", f"--receive-pack={_PRINT_START} {receive}")
        ssh = {
            "GIT_SSH_COMMAND": shlex.join(["sh", "-c", _FROM_START, "sh", *self._ssh_command]),
            "GIT_SSH_VARIANT": "ssh",
        }
        parcel.repository.using(ssh).ask("push", *options, f"{self.host}:{folder}", *refs)

    def _run_command(self, parcel: Parcel, command: Sequence[str]) -> int:
        """Show the command's output as it comes, and return ssh's exit status."""
        with self._start_agent(
            "run",
            command=command,
            head=parcel.head,
            snapshot=parcel.snapshot,
            project=parcel.relative_project,
            kept=[parcel.relative_results, str(Path(parcel.relative_project, ".asv"))],
            harness=parcel.harness,
            requirements=parcel.requirements,
            is_python_named=self.python is not None,
        ) as process:
            error_relay = threading.Thread(target=self._relay, args=(process.stderr or (), True), daemon=True)
            error_relay.start()
            self._relay(_from_start(process.stdout or ()), is_error=False)
            error_relay.join()
            return process.wait()

    def _relay(self, lines: Iterable[bytes], is_error: bool) -> None:
        for line in lines:
            self.show(line.decode(errors="replace").rstrip("\r\n"), is_error)

    def _bring_back_results(self, parcel: Parcel) -> None:
        """Merge the rig's files of results that differ from ours into our results folder."""
        exchange = Exchange(parcel.results)
        digests = {name: hashlib.sha256((exchange.path / name).read_bytes()).hexdigest() for name in exchange.names()}
        files = self._fetch_results(parcel, digests)
        exchange.merge_all({file["name"]: base64.b64decode(file["data"]) for file in files})
        for problem in exchange.problems:
            self.show(problem, True)
        if exchange.changed:
            self.show(f"Brought back {len(exchange.changed)} files of results", True)

    def _fetch_results(self, parcel: Parcel, known_digests: dict[str, str]) -> list[Any]:
        """Return the name and the data of each file that the digests do not match, in a few tries."""
        tries_left = _FETCH_TRIES
        while True:
            try:
                return self._ask("results", results_folder=parcel.relative_results, known_digests=known_digests)
            except UsageError as error:
                tries_left -= 1
                if tries_left == 0:
                    raise UsageError(f"{error} Its results stay there, and come back with the next `remote`.") from None
            time.sleep(_SECONDS_BETWEEN_TRIES)

    def _ask(self, method: str, **arguments: Any) -> list[Any]:
        """Call a method of the agent, and return the objects that it answers with, or raise `UsageError`."""
        with self._start_agent(method, **arguments) as process:
            output, errors = process.communicate()
        if process.returncode == 0:
            return [json.loads(line) for line in _from_start(output.splitlines())]
        one_line = " ".join(errors.decode(errors="replace").split())
        message = one_line[-_LONGEST_ERROR:].rstrip(".") + "."
        if process.returncode == _SSH_FAILED:
            message += f" `ssh {self.host} true` must work without a prompt."
        raise UsageError(message)

    @contextlib.contextmanager
    def _start_agent(self, method: str, **arguments: Any) -> Iterator["subprocess.Popen[bytes]"]:
        """Start ssh, send the agent and its request, and yield the process.

        Of the user's words, only the interpreter's name passes through the rig's shell. All else goes as JSON.
        """
        source = Path(__file__).with_name("agent.py").read_text(encoding="utf-8")
        place = {"folder": self.folder, "git_options": OPTIONS}
        request = json.dumps({"agent": source, "place": place, "method": method, "arguments": arguments})
        shell_command = f"{_PRINT_START} {_quote_path(self.python or 'python3')} -c {shlex.quote(_BOOTSTRAP)}"
        try:
            process = subprocess.Popen(
                [*self._ssh_command, self.host, shell_command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except OSError as error:
            raise UsageError(f"Cannot run ssh: {error.strerror}. Install OpenSSH's client.") from None
        assert process.stdin
        # A broken pipe, in writing or in closing, means that ssh has given up. Its own output says why.
        with contextlib.suppress(BrokenPipeError), process:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(f"{request}\n".encode())
                process.stdin.flush()
            yield process


def _from_start(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the lines of a command's standard output, without those that a login script printed before it."""
    remaining = iter(lines)
    for line in remaining:
        if line.strip() == _START.encode():
            yield from remaining


def _quote_path(path: str) -> str:
    """Return the path quoted for a shell, except for a leading `~/`, which the shell is to expand."""
    if path.startswith("~/"):
        return "~/" + shlex.quote(path.removeprefix("~/"))
    return shlex.quote(path)
