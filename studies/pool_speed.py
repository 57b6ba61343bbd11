"""Measure how much faster a pool of four workers backfills a history than one worker does, or than plain `track`.

    python -m studies.pool_speed FOLDER

The workload waits and uses no core, so that one small machine can play several hosts. A real Dask scheduler and its
workers run on loopback, and each worker has its own folder and locks. Anchors are on. Each time is that of the whole
command, from connecting to the last stored commit. FOLDER is replaced.
"""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from distributed import Client, LocalCluster

from studies.common import absolute, commit_all, init_repository, parser_for, run_module

MODEL = """\
import rlxbench


class Waiting(rlxbench.Model):
    backend = "numpy"
    sizes = {"small": (16,)}
    n: int

    def inputs(self, draw):
        return {"x": draw.activation(self.n, self.n)}

    def build(self):
        import waiting

        return waiting.call


class WaitingSuite(rlxbench.PatternSuite, pattern=Waiting): ...
"""
PACKAGE = "# Commit {number}\nimport time\n\n\ndef call(x):\n    time.sleep(0.02)\n    return x @ x\n"
PROFILE = """\
devices = ["numpy-cpu"]
policies = ["f32"]
when_unfit = "ignore"  # The hosts are one machine, so each would wait for the others.

[budget]
min_seconds = {seconds}
max_seconds = {seconds}
"""


def create_project(folder: Path, commits: int, seconds: float) -> None:
    init_repository(folder)
    run_module("rlxbench", "init", cwd=folder)
    (folder / "benchmarks/models.py").write_text(MODEL)
    (folder / "rlxbench.toml").write_text(PROFILE.format(seconds=seconds))
    for number in range(commits):
        (folder / "waiting.py").write_text(PACKAGE.format(number=number))
        commit_all(folder, str(number))


def take_own_locks(dask_worker: object) -> None:
    """Give a Dask worker the locks of a machine of its own."""
    os.environ["RLXBENCH_LOCK_DIR"] = vars(dask_worker)["local_directory"]


@contextlib.contextmanager
def pool_of(workers: int, folder: Path) -> Iterator[str]:
    """Yield the address of a new cluster."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": str(folder)}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        client.run(take_own_locks)
        yield cluster.scheduler_address


def seconds_to_track(project: Path, rig: str, commits: int, *options: str) -> float:
    done = run_module("rlxbench", "track", "ALL", f"--machine={rig}", "--no-publish", *options, cwd=project)
    if len(list(project.glob(f"results/{rig}/log/*.jsonl"))) != commits:
        sys.exit(done.stdout + done.stderr)
    shutil.rmtree(project / "results" / rig)
    return done.seconds


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=absolute)
    parser.add_argument("--commits", type=int, default=32)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=5, help="for which each commit is sampled")
    arguments = parser.parse_args()
    folder = arguments.folder
    shutil.rmtree(folder, ignore_errors=True)
    project = folder / "project"
    create_project(project, arguments.commits, arguments.seconds)
    os.environ["HOME"] = str(folder)  # Plain `track` tells asv of its rig there.

    print(f"Plain track: {seconds_to_track(project, 'alone', arguments.commits):.1f} s", flush=True)
    seconds = {}
    for workers in (1, arguments.workers):
        with pool_of(workers, folder / "dask") as address:
            seconds[workers] = seconds_to_track(project, "pool", arguments.commits, f"--scheduler={address}")
        print(f"A pool of {workers}: {seconds[workers]:.1f} s, {seconds[1] / seconds[workers]:.2f}× one", flush=True)


if __name__ == "__main__":
    main()
