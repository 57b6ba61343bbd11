"""Make tests/data/release with the code of a release, so that tests can hold later versions to it.

    python scripts/release_fixture.py 0.2.0

It writes three files:

    VERSION/project.bundle   a user's repository: `main`, and the results branch that `rlxbench sync` pushed
    VERSION/results.tar.gz   that user's results folder
    surface.json             the public names, from public_surface.py. Only the newest release's are kept.

The history has nine commits, numbered from 0. `net` is wrong at 2, three times slower from 4, and fails at one size
from 7. `swish` is twice as fast from 5. NumPy skips every bf16 cell. Commit 8 acknowledges the slowdown. A second rig
measured only commits 0 and 1. Stock `asv run` measured one cell of commit 3 a second time. Calls wait for the clock,
so a busy machine gives the same story.

From release 0.2.0, the cells have anchors and the slowdown has an explanation. There is also a command, whose rate
falls with the speed of `net`.
"""

import argparse
import gzip
import io
import json
import os
import socket
import subprocess
import sys
import tarfile
import tempfile
import venv
from pathlib import Path

RELEASES = {"0.1.0": "ebabdc3", "0.2.0": "2286cdd"}
ROOT = Path(__file__).resolve().parents[1]

MODELS = """\
import numpy as np

import rlxbench


class Net(rlxbench.Model):
    backend = "numpy"
    sizes = {"small": (8, 16), "medium": (16, 16), "large": (1024, 1024)}
    batch: int
    width: int

    def inputs(self, draw):
        return {"x": draw.activation(self.batch, self.width), "w": draw.weight(self.width, self.width)}

    def build(self):
        import mypkg

        return mypkg.net

    def reference(self, x, w):
        return np.tanh(x @ w)


class Swish(rlxbench.Pattern):
    sizes = {"small": (8, 16), "large": (1024, 1024)}
    batch: int
    width: int

    @property
    def flops(self):
        return 2 * self.batch * self.width**2

    def inputs(self, draw):
        return {"x": draw.activation(self.batch, self.width), "w": draw.weight(self.width, self.width)}

    def forward(self, ops, x, w):
        import mypkg

        mypkg.wait(mypkg.SWISH_SECONDS)
        return ops.mul(x, ops.unary("sigmoid", ops.matmul(x, w)))

    def reference(self, x, w):
        return x / (1 + np.exp(-(x @ w)))


class NetSuite(rlxbench.PatternSuite, pattern=Net): ...


class SwishSuite(rlxbench.PatternSuite, pattern=Swish): ...
"""
PLAIN = """\
class Waiting:
    number = 1
    repeat = 11
    rounds = 1
    warmup_time = 0

    def setup(self):
        import mypkg

        self.wait = mypkg.wait

    def time_wait(self):
        self.wait(0.002)
"""
COMMAND = """\
import rlxbench


class Program(rlxbench.Command):
    run = "python program.py"
    output = {"ms": r"^(?P<name>\\w+) (?P<value>\\S+) ms", "calls/s": r"^(?P<name>\\w+) .* (?P<value>\\S+) calls/s"}
    anchor = True
"""
PROGRAM = """\
import mypkg

print("net", 1000 * mypkg.NET_SECONDS, "ms,", 1 / mypkg.NET_SECONDS, "calls/s")
print("idle 1 ms")
print("idle 2 ms")
"""
PACKAGE = """\
import time

import numpy as np

NET_SECONDS = {net_seconds}
SWISH_SECONDS = {swish_seconds}
GAIN = {gain}
LARGEST_BATCH = {largest_batch}


def wait(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def net(x, w):
    if len(x) > LARGEST_BATCH:
        raise ValueError("the batch is too large")
    wait(0.002)
    if NET_SECONDS > 0.002:
        time.sleep(NET_SECONDS - 0.002)
    return GAIN * np.tanh(x @ w)
"""
# With rlxbench.toml, which `init` writes, these two use every documented key but a rig's `python`.
PROFILE = """\
version = 1
extends = "../rlxbench.toml"
patterns = ["net", "swish"]
devices = ["numpy"]
policies = ["f32", "bf16"]
sizes = ["small"]
variants = ["all"]
require = ["numpy-cpu"]
wgpu_adapter = "nvidia vulkan"
when_unfit = "ignore"

[budget]
min_seconds = 0.05
max_seconds = 0.1
precision = 0.01
timeout = 120
lock_wait = 1800
rig_wait = 300

[pattern.net]
sizes = ["small", "medium", "large"]

[[exclude]]
patterns = ["net"]
sizes = ["large"]
reason = "a call takes seconds"
"""
RIGS = """\
version = 1

[rigs.rig]
profile = "profiles/nightly.toml"
threads = 1
gpu = 0

[rigs.laptop]
profile = "profiles/nightly.toml"
wgpu_adapter = "intel"
"""


def install_release(folder: Path, commit: str) -> Path:
    """Return an interpreter that has this one's packages, and the release as its only rlxbench."""
    source = folder / "release"
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(source, filter="data")
    venv.create(folder / "venv", symlinks=True)
    (site,) = folder.glob("venv/lib/*/site-packages")
    packages = [path for path in sys.path if path.endswith("site-packages")]
    (site / "release.pth").write_text("\n".join([str(source), *packages]))
    python = folder / "venv" / "bin" / "python"
    found = subprocess.check_output([python, "-I", "-c", "import rlxbench; print(rlxbench.__file__)"], text=True)
    if not Path(found.strip()).is_relative_to(source):
        sys.exit(f"The interpreter imports {found.strip()}, which is not the release.")
    return python


class User:
    """Runs git and the release in the project, with none of this machine's settings."""

    def __init__(self, folder: Path, python: Path) -> None:
        self.folder = folder
        self.python = python
        self.project = folder / "example"
        self.project.mkdir()

    def call(self, *command: str | Path, rig: str = "rig", status: int = 0, **variables: str) -> str:
        home = self.folder / f"home-{rig}"
        home.mkdir(exist_ok=True)
        (home / ".asv-machine.json").write_text(json.dumps({"version": 1, rig: {"machine": rig}}))
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "RLXBENCH_LOCK_DIR": str(self.folder), "TZ": "UTC"}
        for role in ("AUTHOR", "COMMITTER"):
            env[f"GIT_{role}_NAME"] = "user"
            env[f"GIT_{role}_EMAIL"] = "user@example.invalid"
        done = subprocess.run(command, cwd=self.project, env=env | variables, capture_output=True, text=True)
        if done.returncode != status:
            sys.exit(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def rlxbench(self, *arguments: str, rig: str = "rig", status: int = 0) -> str:
        return self.call(self.python, "-m", "rlxbench", *arguments, rig=rig, status=status)

    def write(self, name: str, text: str) -> None:
        path = self.project / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)

    def commit(self, number: int) -> None:
        source = PACKAGE.format(
            net_seconds=0.006 if number >= 4 else 0.002,
            swish_seconds=0.002 if number >= 5 else 0.004,
            gain=2 if number == 2 else 1,
            largest_batch=8 if number >= 7 else 1024,
        )
        self.write("mypkg.py", source)
        date = f"2026-01-{1 + 3 * number:02}T12:00:00Z"
        self.call("git", "add", "--all")
        command = ["git", "commit", "--allow-empty", f"--message=Commit {number}"]
        self.call(*command, rig="rig", status=0, GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)


def make_history(user: User, version: str) -> None:
    user.call("git", "init", "--initial-branch=main")
    user.rlxbench("init")
    user.write(".gitignore", "__pycache__/\n")
    user.write("benchmarks/models.py", MODELS)
    user.write("benchmarks/plain.py", PLAIN)
    if version != "0.1.0":
        user.write("benchmarks/programs.py", COMMAND)
        user.write("program.py", PROGRAM)
    user.write("profiles/nightly.toml", PROFILE)
    user.write("rigs.toml", RIGS)
    for number in range(8):
        user.commit(number)
        if number == 1:
            user.rlxbench("track", "--no-publish", rig="laptop")
    user.rlxbench("track", "ALL", "--no-publish", status=1)

    report = json.loads(user.rlxbench("regressions", "--json", status=1))
    (slowdown,) = {row["group"] for row in report["regressions"] if row["benchmark"].endswith(".time_net")}
    user.rlxbench("ack", slowdown, "--reason=Sums are now exact")
    user.commit(8)
    user.rlxbench("track", "HEAD", "--no-publish", status=1)
    user.call(user.python, "-m", "asv", "run", "HEAD~5^!", "--bench=time_net.*f32.*small")


def require_anonymous(user: User) -> None:
    """Stop if a file or a commit names this machine or a folder on it."""
    content = user.call("git", "-C", user.folder / "origin.git", "log", "--all", "--patch", "--format=fuller")
    content += "".join(path.read_text() for path in (user.project / "results").rglob("*") if path.is_file())
    for private in (socket.gethostname(), str(user.folder), str(ROOT), sys.prefix):
        if private in content:
            sys.exit(f"The files mention {private}.")


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    # A deep copy would take the archive along, and so double in size with each member.
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("version", choices=RELEASES)
    version = parser.parse_args().version
    target = ROOT / "tests" / "data" / "release" / version
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        user = User(folder, install_release(folder, RELEASES[version]))
        make_history(user, version)

        origin = folder / "origin.git"
        user.call("git", "clone", "--bare", ".", origin)
        user.rlxbench("sync", f"--remote={origin}")
        require_anonymous(user)
        user.call("git", "-C", origin, "bundle", "create", target / "project.bundle", "HEAD", "--branches")
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(user.project / "results", "results", filter=without_owner)
        (target / "results.tar.gz").write_bytes(gzip.compress(packed.getvalue(), mtime=0))

        script = Path(__file__).with_name("public_surface.py")
        surface = user.call(user.python, script, user.project, folder / "release" / "benchmarks")
        if version == list(RELEASES)[-1]:
            (target.parent / "surface.json").write_text(surface)


if __name__ == "__main__":
    main()
