"""Results folders made from plain lists of values."""

import hashlib
import json
import re
import subprocess
import tarfile
from pathlib import Path

import numpy as np
from forked import run_module

from rlxbench.project.git.repository import GitError, Repository

COLUMNS = ["result", "params", "version", "started_at"]

# Sixteen runs of 34 cells on an NVIDIA H200, as rlxbench 0.1.0 stored them. Two commits changed speed.
H200 = Path(__file__).with_name("data") / "h200.tar.gz"
H200_SLOWED = {
    "f0d85267": {f"{name} medium f32 on wgpu-gpu" for name in ("matmul_gelu", "matmul", "ffn", "bert_layer")},
    "54f09aee": {
        f"{name} {size} bf16 on torch-cuda" for name in ("attention", "bert_layer") for size in ("small", "medium")
    },
}

# The logs of nine commits of a small language model and a timing script, with anchors, on an NVIDIA H100. The commits,
# counted from 0: 2 adds a copy, 4 gives a kernel more warps, 6 changes the output, and 7 waits for the device.
H100 = H200.with_name("h100.tar.xz")


class NoRepository(Repository):
    """A folder that is outside any repository. It answers as git would there, without starting git."""

    def run(self, *arguments, **options):
        raise GitError(f"git {arguments[0]}: fatal: not a git repository")


def unpack_h200(folder):
    """The results folder, and the starts of its commits' hashes, oldest first."""
    with tarfile.open(H200) as archive:
        archive.extractall(folder, filter="data")
    files = sorted(folder.glob("results/h200/*-*.json"), key=lambda path: json.loads(path.read_text())["date"])
    return folder / "results", [path.name[:8] for path in files]


def unpack_h100(folder):
    """Make a repository with those results, and return its commits. The fourth is v1.0, and three more follow v1.1."""
    with tarfile.open(H100) as archive:
        archive.extractall(folder, filter="data")
    measured, subjects = zip(
        *(line.split(" ", 1) for line in (folder / "commits.txt").read_text().splitlines()), strict=True
    )
    stream = "".join(
        f"commit refs/heads/main\nmark :{at}\ncommitter a <a@example.invalid> {at} +0000\ndata {len(text)}\n{text}\n"
        for at, text in enumerate([*subjects, "Later", "Later still", "The last"], 1)
    )
    stream += "reset refs/tags/v1.0\nfrom :4\nreset refs/tags/v1.1\nfrom :9\n"
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", folder], check=True)
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=stream, text=True, check=True)
    commits = subprocess.check_output(["git", "rev-list", "--reverse", "main"], cwd=folder, text=True).split()
    renamed = dict(zip(measured, commits, strict=False))
    for path in list(folder.glob("results/**/*.jsonl")):
        text = re.sub("|".join(renamed), lambda found: renamed[found[0]], path.read_text())
        path.unlink()
        path.with_stem(renamed.get(path.stem, path.stem)).write_text(text)
    return commits


def commit(run):
    return hashlib.sha1(str(run).encode()).hexdigest()


def noisy(levels, noise=0.01, seed=0):
    return (np.array(levels, float) * np.exp(np.random.default_rng(seed).normal(0, noise, len(levels)))).tolist()


def write(folder, series, rig="rig", *, runs=None, facts=lambda run: {}, version=lambda run: "1", commits=commit):
    """`series` maps a benchmark's name to a value for each run, where ... leaves the benchmark out."""
    (folder / rig).mkdir(parents=True, exist_ok=True)
    index = folder / "benchmarks.json"
    known = json.loads(index.read_text()) if index.exists() else {"version": 2}
    for name in series:
        unit = "GFLOP/s" if "gflops" in name else "seconds"
        about = {"name": name, "unit": unit, "type": "time", "params": [], "param_names": [], "code": ""}
        known[name] = about | {"version": version(10**6)}
    index.write_text(json.dumps(known))
    (folder / rig / "machine.json").write_text(json.dumps({"machine": rig, "version": 1}))
    for place, run in enumerate(runs or range(len(next(iter(series.values()))))):
        date = 1_700_000_000_000 + run * 86_400_000
        rows = {name: [[own[place]], [], version(run), date] for name, own in series.items() if own[place] is not ...}
        record = {"version": 2, "commit_hash": commits(run), "env_name": "env", "date": date, "python": "3"}
        record |= {"params": {"machine": rig, **facts(run)}, "result_columns": COLUMNS, "results": rows}
        record |= {"requirements": {}, "env_vars": {}, "durations": {}}
        (folder / rig / f"{commits(run)[:8]}-env.json").write_text(json.dumps(record))
    return folder


def rlxbench(folder, *arguments, status=0):
    """The command's two streams, run in a folder that is no project. A `status` of None allows any."""
    done = run_module("rlxbench", arguments, cwd=folder)
    assert status in (None, done.returncode) and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout, done.stderr
