"""What many tests share: small git repositories to plant faults in, and readers for the results that they store.

No test edits rlxbench's own source. To make a commit slow, wrong or broken, choose the project that fits:

    Project           a backend of its own, `toy-cpu`, which runs the built-in patterns
    UsersProject      a model of its own, as `rlxbench init` sets one up
    ProtocolProject   an `rlxbench` package of its own, which only speaks protocol 1
"""

import codecs
import contextlib
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
import uuid
from ast import literal_eval
from itertools import product
from pathlib import Path

import psutil
import pytest
from forked import TIMEOUT_SECONDS, run_module

from rlxbench.core.cell import Cell
from rlxbench.measure.runner import Runner
from rlxbench.measure.workers.forking import PARENTS
from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.project.settings.profile import Budget
from rlxbench.project.settings.rigs import Rig

ROOT = Path(__file__).parents[1]
TIME = "models.Matmul.time_matmul"
GFLOPS = "models.Matmul.track_gflops_matmul"
# Code that takes the given seconds however busy the machine is, as it waits for the clock.
PACE = "end = time.perf_counter() + {}\nwhile time.perf_counter() < end: pass"
REQUIRED = os.environ.get("RLXBENCH_TEST_DEVICES", "numpy-cpu,torch-cpu,mlx-cpu,jax-cpu,wgpu-cpu,ort-cpu").split(",")
# The ways in which people save a text file.
LINE_ENDINGS = ["\n", "\r\n", "\r"]
MARKS_AND_ENCODINGS = [
    (b"", "utf-8"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
]


def cell(device="numpy-cpu", policy="f32", size="tiny", pattern="matmul", variant="default"):
    """Return a cell that is quick to measure, unless the arguments say otherwise."""
    return Cell(pattern, variant, size, policy, device)


def hasty_runner(code=None, rig=None, *, catalog=BUILT_IN, required=(), named=(), **budget):
    """Return a runner that takes the fewest samples and does not mind a busy machine."""
    budget = Budget(**{"min_seconds": 0, "max_seconds": 0, "when_unfit": "ignore", **budget})
    runner = Runner(rig or Rig("test"), budget, catalog=catalog, required=required, named=named)
    if code:
        runner.use(code)
    return runner


def need(runner, device, required=REQUIRED):
    """Skip the test without the device, or fail it if the device is one that must be tested."""
    refusal = runner.probe(device)
    if not refusal:
        return
    if device in required or refusal.cause is None:
        pytest.fail(f"{device}: {refusal.reason}")
    pytest.skip(f"{device}: {refusal.reason}")


def require(condition, what):
    """Skip the test without it, or fail in CI, which has everything."""
    if condition:
        return
    if os.environ.get("RLXBENCH_TEST_EVERYTHING"):
        pytest.fail(f"This needs {what}.")
    pytest.skip(f"This needs {what}.")


def press_ctrl_c(process):
    """Signal the command and the children in its process group, as a terminal does. Return the command's output."""
    group = os.getpgid(process.pid)
    children = psutil.Process(process.pid).children(True)
    process.send_signal(signal.SIGINT)
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):  # A child may end at any moment.
            if os.getpgid(child.pid) == group:
                child.send_signal(signal.SIGINT)
    return process.communicate(timeout=60)[0]


def wait_for(condition, seconds=60):
    """Return the first true value that `condition` gives, or fail after that long."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return value


def files_in(folder):
    """Return the bytes of every file under the folder, by its path from there."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stored_cells(path, column="result"):
    """Return one column of an asv result file, by benchmark and parameter values."""
    data = json.loads(path.read_text())
    cells = {}
    for benchmark, columns in data["results"].items():
        row = dict(zip(data["result_columns"], columns, strict=False))
        combinations = [tuple(map(literal_eval, params)) for params in product(*row["params"])]
        values = row.get(column) or [None] * len(combinations)  # asv writes one null for a row that failed whole.
        for params, value in zip(combinations, values, strict=True):
            cells[benchmark, params] = value
    return cells


def stored_values(results):
    """Return every number and failure (None) in a results folder, by rig, commit, benchmark and parameter values."""
    values = {}
    for path in results.glob("*/*-*.json"):
        commit = json.loads(path.read_text())["commit_hash"]
        for (benchmark, params), value in stored_cells(path).items():
            if value is None or not math.isnan(value):
                values[path.parent.name, commit, benchmark, params] = value
    return values


class Workspace:
    """A folder for a repository, with a home, a temporary folder and a profile that no other test shares."""

    # The one cell that the profile chooses, and that `stored` reads, unless a test says otherwise.
    pattern = "matmul"
    benchmark = TIME
    device = "numpy-cpu"
    size = "tiny"

    def __init__(self, parent):
        self.path = parent / "a project"
        self.results = self.path / "results"
        self.home = parent / "home"
        self.temp = parent / "tmp"
        self.site = parent / "site"  # Every Python that a command starts imports from here.
        for folder in (self.path, self.home, self.temp, self.site):
            folder.mkdir()
        (self.home / ".asv-machine.json").write_text('{"version": 1, "rig": {"machine": "rig"}}')
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(self.temp),
            "PYTHONPATH": str(self.site),
            "RLXBENCH_PROFILE": str(parent / "test.toml"),
            "OPENBLAS_NUM_THREADS": "1",  # Threads that wait for a busy core would swamp any planted change.
        }
        self.profile()

    def profile(self, budget="", explain=0, settle=0, **keys):
        """Write the profile. `keys` replace the defaults, and `budget` is a line for the table of that name.

        `explain` is the time for explaining a slowdown, which would add seconds to every test that has one.
        """
        defaults = {"patterns": self.pattern, "devices": self.device, "policies": "f32", "sizes": self.size}
        defaults["when_unfit"] = "ignore"  # Tests run side by side.
        defaults["anchor"] = False  # Anchors would double the time of every test that is not about them.
        lines = [f"{key} = {json.dumps(value)}" for key, value in (defaults | keys).items() if value is not None]
        lines += [
            "[budget]",
            "min_seconds = 0.05",
            "max_seconds = 0.1",
            f"explain = {explain}",
            f"settle = {settle}",
            budget,
        ]
        Path(self.env["RLXBENCH_PROFILE"]).write_text("\n".join(lines))

    def at_startup(self, code):
        """Run `code` as each Python process starts, to change what the machine seems to do."""
        (self.site / "sitecustomize.py").write_text(textwrap.dedent(code))

    def pretend_cpu_is_busy(self, when="True"):
        """Make the system's counters show every core as busy while the expression `when` holds, and else as idle."""
        self.at_startup(CPU_COUNTERS.format(when=when))

    def use_awkward_git_settings(self):
        """Give the commands, but not `self.git`, a git config that upsets scripts. Its hooks and programs all fail."""
        hooks = self.home / "hooks"
        hooks.mkdir()
        for name in ("fail", "post-checkout", "post-index-change", "pre-push", "pre-receive", "reference-transaction"):
            (hooks / name).write_text(f'#!/bin/sh\necho "$0" >> "{self.home}/hooks that ran"\nexit 1\n')
            (hooks / name).chmod(0o755)
        settings = (ROOT / "tests/data/awkward.gitconfig").read_text()
        (self.home / ".gitconfig").write_text(settings.replace("HOOKS", str(hooks)))

    def write(self, file, text):
        path = self.path / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def replace(self, file, old, new):
        text = (self.path / file).read_text()
        assert old in text
        self.write(file, text.replace(old, new))

    def git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.path, text=True).strip()

    def commit(self, message="A change"):
        """Commit the working tree, and return the hash. No two such commits have the same tree."""
        self.write("change.txt", uuid.uuid4().hex)
        self.git("add", "--all")
        self.git("commit", "--quiet", f"--message={message}")
        return self.git("rev-parse", "HEAD")

    def undo(self):
        """Put back the files of the first commit."""
        self.git("checkout", "--quiet", self.first, "--", ".")

    def environment(self, **variables):
        """Return a command's environment variables. A PYTHONPATH among them goes before the project's own."""
        if "PYTHONPATH" in variables:
            variables["PYTHONPATH"] += os.pathsep + self.env["PYTHONPATH"]
        return {**os.environ, **self.env, **variables}

    def start(self, module, *arguments, **variables):
        """Start `python -m module` in the project, with both of its output streams on one pipe."""
        return subprocess.Popen(
            [sys.executable, "-m", module, *arguments],
            cwd=self.path,
            env=self.environment(**variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            # A shell's background job, which the tests may be, passes this on as ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run(self, module, *arguments, status=0, **variables):
        """Return the command's output. `status` is the exit status that it must have, or a set of them."""
        if (self.site / "sitecustomize.py").exists():  # Only a fresh interpreter runs that.
            process = self.start(module, *arguments, **variables)
            output = process.communicate(timeout=TIMEOUT_SECONDS)[0]
        else:
            env = self.environment(**variables)
            process = run_module(module, arguments, cwd=self.path, env=env, joins_streams=True)
            output = process.stdout
        allowed = status if isinstance(status, set) else {status}
        assert process.returncode in allowed, output
        return output

    def asv(self, *arguments, **options):
        return self.run("asv", *arguments, **options)

    def rlxbench(self, *arguments, **options):
        return self.run("rlxbench", *arguments, **options)

    def json(self, *arguments, **options):
        """Return what an rlxbench command prints with --json, without the progress that comes before it."""
        output = self.rlxbench(*arguments, "--json", **options)
        start = re.search(r"^[\[{]", output, re.MULTILINE).start()
        return json.loads(output[start:])

    def result_file(self, commit):
        (path,) = (self.results / "rig").glob(f"{commit[:8]}-*.json")
        return path

    def stored(self, commit, benchmark=None, column="result", device=None, size=None):
        """Return what asv's file holds for an f32 cell. It is NaN for a cell that the file does not list."""
        params = (device or self.device, "f32", size or self.size, "default")
        cells = stored_cells(self.result_file(commit), column)
        return cells.get((benchmark or self.benchmark, params), math.nan)

    def log(self, commit):
        path = self.results / "rig" / "log" / f"{commit}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()]

    def processes(self):
        """Return every process that a command of this project started, and that still lives."""
        found = psutil.process_iter(["environ", "cmdline", "status"])
        ours = [process for process in found if (process.info["environ"] or {}).get("HOME") == str(self.home)]
        return [process for process in ours if process.info["status"] != psutil.STATUS_ZOMBIE]


CPU_COUNTERS = """
import collections, os, time
import psutil

Times = collections.namedtuple("Times", "user idle")

def cpu_times(percpu=False, state={{"user": 0, "idle": 0, "at": time.monotonic()}}):
    now = time.monotonic()
    # Four seconds per second are more than the run's own processes can account for.
    state["user" if {when} else "idle"] += 4 * (now - state["at"])
    state["at"] = now
    times = Times(state["user"], state["idle"])
    return [times] * os.cpu_count() if percpu else times

psutil.cpu_times = cpu_times
"""
PYPROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "{name}"
version = "1.0"

[project.entry-points."rlxbench.devices"]
{devices}
"""
PLANT = """
import os, signal, time
import numpy as np

def planted(self, x, w, real=Ops.matmul):
    out = real(self, x, w)
{body}
    return out

Ops.matmul = planted
"""


class BuiltInPatternsProject(Workspace):
    """A repository with our own asv suite, whose code under test is the file `source`."""

    package: str
    source: str
    devices = ""  # the package's entry points

    def __init__(self, parent, *, builds_wheels=False):
        """Commits are used as they are, which is quicker, unless `builds_wheels` is set."""
        super().__init__(parent)
        shutil.copytree(ROOT / "benchmarks", self.path / "benchmarks")
        for name in (".gitignore", "html/.gitignore", "html/README.md"):
            self.write(name, (ROOT / name).read_text())
        conf = json.loads((ROOT / "asv.conf.json").read_text())
        if not builds_wheels:
            conf["build_command"] = []
        self.write("asv.conf.json", json.dumps(conf))
        self.mend_build()
        self.write_package()
        self.git("init", "--quiet", "--initial-branch=main")
        self.first = self.commit()

    def write_package(self):
        raise NotImplementedError

    def extend(self, code, file=None):
        """Append code to the file under test, or to another."""
        with (self.path / (file or self.source)).open("a") as text:
            text.write(f"\n{textwrap.dedent(code)}\n")

    def plant(self, body, file=None):
        """Run `body` after each matrix product. It sees `x`, `w` and `out`, and may change `out`."""
        self.extend(PLANT.format(body=textwrap.indent(textwrap.dedent(body), "    ")), file)

    def break_build(self):
        self.write("pyproject.toml", "[project")

    def mend_build(self):
        self.write("pyproject.toml", PYPROJECT.format(name=self.package, devices=self.devices))


class Project(BuiltInPatternsProject):
    """The repository of the backend in data/projects/toy.py, installed as if by `pip install --editable`.

    Faults are planted in `toy-cpu`. `twin-cpu` is a second device, from the copy src/twin.py, which they do not reach.
    """

    package = "toy"
    source = "src/toy.py"
    devices = 'toy-cpu = "toy"\ntwin-cpu = "twin"'
    device = "toy-cpu"

    def write_package(self):
        for name in ("toy", "twin"):
            self.write(f"src/{name}.py", (ROOT / "tests/data/projects/toy.py").read_text())
        metadata = self.site / "toy-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Name: toy\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text("[rlxbench.devices]\ntoy-cpu = toy\ntwin-cpu = twin\n")
        self.env["PYTHONPATH"] += os.pathsep + str(self.path / "src")


class ProtocolProject(BuiltInPatternsProject):
    """A repository whose commits have an `rlxbench` package of their own: data/projects/entry.py, and nothing more."""

    package = "rlxbench"
    source = "src/rlxbench/_entry.py"

    def write_package(self):
        self.code = self.path / "src"  # A runner can measure this folder without building a commit.
        self.write("src/rlxbench/__init__.py", "")
        self.write(self.source, (ROOT / "tests/data/projects/entry.py").read_text())


USERS_MODEL = """
import rlxbench


class Mine(rlxbench.Model):
    backend = "numpy"
    sizes = {"small": (16,)}
    n: int

    def inputs(self, draw):
        return {"x": draw.activation(self.n, self.n)}

    def build(self):
        import mypkg

        return mypkg.f


class MineSuite(rlxbench.PatternSuite, pattern=Mine): ...
"""


def paced(seconds):
    """Return the source of a function `f` whose calls take that long."""
    return f"import time\ndef f(x):\n{textwrap.indent(PACE.format(seconds), '    ')}\n    return x @ x\n"


class UsersProject(Workspace):
    """A repository that `rlxbench init` has set up, with one cell that calls `mypkg.f`."""

    pattern = "mine"
    benchmark = "models.MineSuite.time_mine"
    size = "small"

    def __init__(self, parent, *, object_format="sha1"):
        super().__init__(parent)
        self.git("init", "--quiet", "--initial-branch=main", f"--object-format={object_format}")
        self.rlxbench("init")
        self.write("benchmarks/models.py", USERS_MODEL)
        self.write("mypkg.py", paced(0.001))
        self.first = self.commit()


def is_a_worker(process):
    """Return whether a child of this process is a worker. A parent has the same command as those it has forked."""
    return process.pid not in PARENTS.pids() and any("/worker.py" in word for word in process.cmdline())
