"""A small repository to plant slowdowns in, for the studies of the gate, of anchors and of explanations.

Its package is a thin backend over each real one, installed as another package's device: `torch-cuda` becomes
`studytorch-cuda`. The backend hands each program that it loads to `plant` in src/planted.py, and a commit that
rewrites that file slows the cells that it chooses. The choice is made at loading, so no other cell pays for a test.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlxbench.backends.devices import DEVICES
from rlxbench.patterns.built_in import MODELS, PATTERNS
from studies.common import ROOT, commit_all, git, init_repository, run_module

MODEL_NAMES = [kind.name for kind in MODELS]
NO_PLANT = "def plant(program, device, pattern, policy):\n    pass\n"
_PREFIX = "study"
_BACKEND = """\
import planted
from {module} import BACKEND as RealBackend


class StudyBackend(RealBackend):
    def load(self, workload, inputs, policy):
        program = super().load(workload, inputs, policy)
        planted.plant(program, "{backend}-" + self.hardware, workload, policy)
        return program


BACKEND = StudyBackend
"""
_WAITING_PLANT = """\
from time import perf_counter


def plant(program, device, pattern, policy):
    if (pattern.name, pattern.shape, policy) not in {cells!r}:
        return

    def run(plain=program.run):
        start = perf_counter()
        plain()
        end = start + (perf_counter() - start) * {factor}
        while perf_counter() < end:
            pass

    program.run = run
"""


def waiting_plant(cells: Sequence[Sequence[str]], factor: float) -> str:
    """Return a plant that waits on the host after each call, until the call has taken `factor` times as long.

    Each of the cells that it slows is a pattern, a size and a policy.
    """
    shapes = [(name, PATTERNS[name].at(size).shape, policy) for name, size, policy in cells]
    return _WAITING_PLANT.format(cells=shapes, factor=factor)


def study_device(device: str) -> str:
    """Return the name of the device that wraps a real one."""
    return _PREFIX + device


def real_device(device: str) -> str:
    """Return the name of the real device that a study's device wraps."""
    return device.removeprefix(_PREFIX)


def pattern_of(row: dict[str, Any]) -> str:
    """Return the name of the pattern in a row of the gate's JSON."""
    return next(kind.name for kind in MODELS if f".{kind.__name__}." in row["benchmark"])


class StudyProject:
    """The repository in `folder`, and the metadata that installs its devices."""

    def __init__(self, folder: Path, devices: Sequence[str]) -> None:
        self.repository = folder / "repo"
        self.site = folder / "site"
        self._devices = devices

    def create(self) -> None:
        """Make the repository afresh, with one commit that is tagged `base`."""
        for path in (self.repository, self.site):
            shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(ROOT / "benchmarks", self.repository / "benchmarks")
        shutil.copy(ROOT / ".gitignore", self.repository)
        conf = json.loads((ROOT / "asv.conf.json").read_text()) | {"project": "study", "build_command": []}
        (self.repository / "asv.conf.json").write_text(json.dumps(conf))

        (self.repository / "src").mkdir()
        entry_points = ["[rlxbench.devices]"]
        for name in self._devices:
            device = DEVICES[name]
            module = f"study_{device.backend}"
            source = _BACKEND.format(module=device.module, backend=device.backend)
            (self.repository / "src" / f"{module}.py").write_text(source)
            entry_points.append(f"{study_device(name)} = {module}")
        metadata = self.site / "study-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: study\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text("\n".join(entry_points))

        init_repository(self.repository)
        self.commit("base", NO_PLANT)

    def commit(self, tag: str, plant: str) -> None:
        """Commit `plant` as the source of src/planted.py, and tag the commit."""
        (self.repository / "src" / "planted.py").write_text(f"# {tag}\n{plant}")
        commit_all(self.repository, tag)
        git(self.repository, "tag", tag)

    def gate(self, head: str, *options: str) -> dict[str, Any]:
        """Run the gate on the model patterns, from `base` to `head`, and return its JSON."""
        devices = ",".join(map(study_device, self._devices))
        return self.json("gate", "base", head, *MODEL_NAMES, f"--device={devices}", "--explain-budget=0", *options)

    def json(self, *arguments: str) -> dict[str, Any]:
        """Run a command of rlxbench in the repository, and return its JSON, with the `seconds` that it took."""
        done = run_module(
            "rlxbench", *arguments, "--json", cwd=self.repository, variables=self._variables(), statuses=(0, 1)
        )
        if not done.stdout:
            sys.exit(done.stderr)
        return json.loads(done.stdout) | {"seconds": done.seconds}

    def start(self, module: str, *arguments: str) -> subprocess.Popen[str]:
        """Start `python -m module` in the repository, with both of its output streams on one pipe."""
        return subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", module, *arguments],
            cwd=self.repository,
            env=os.environ | self._variables(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def hash_of(self, tag: str) -> str:
        return git(self.repository, "rev-parse", tag)

    def _variables(self) -> dict[str, str]:
        return {"PYTHONPATH": os.pathsep.join([str(self.site), str(self.repository / "src")])}
