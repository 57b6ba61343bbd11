"""Join a real project's asv suite, and measure how often the gate and stock `asv continuous` are right about it.

    pip install 'numpy==2.2.*' pandas setuptools_scm cftime flox py-rattler    # with Python 3.12
    python -m studies.existing_suite /tmp/study xarray-2026.12.0.tar.gz

The project is xarray, from its source distribution. Of six commits, the fourth makes `DataArray.unstack` take 10 %
longer, and the others change only a comment. Stock asv needs conda-forge, and the build needs a package index.
Each result is kept in the folder, so a second call goes on where the first stopped.
"""

import json
import os
import re
import shutil
import sys
import tarfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from studies.common import Finished, absolute, commit_all, git, init_repository, kept, parser_for, run_module

BENCH = r"--bench=^(unstacking\.Unstacking|reindexing\.Reindex|renaming\.SwapDims|pandas\.MultiIndexSeries)\."
PLANTED = {"unstacking.Unstacking.time_unstack_fast", "unstacking.Unstacking.time_unstack_slow"}
SLOW = 3  # the number of the commit with the plant
PLANT = """

def _slower_unstack(self, *args, _unstack=DataArray.unstack, **kwargs):
    from time import perf_counter

    start = perf_counter()
    result = _unstack(self, *args, **kwargs)
    end = start + 1.1 * (perf_counter() - start)
    while perf_counter() < end:
        pass
    return result


DataArray.unstack = _slower_unstack
"""


class Study:
    def __init__(self, folder: Path, archive: Path) -> None:
        self._folder = folder
        self._top = folder / archive.name.removesuffix(".tar.gz")
        self.project = self._top / "asv_bench"
        self.commits: list[str] = self.once("commits", lambda: self._make_commits(archive))

    def once(self, name: str, work: Callable[[], Any]) -> Any:
        """Return the result of the work, which is done only if the folder lacks it, and print that."""

        def timed() -> dict[str, Any]:
            start = time.monotonic()
            return {"result": work(), "seconds": round(time.monotonic() - start)}

        done = kept(self._folder / f"{name}.json", timed)
        print(f"{name}, {done['seconds']} s: {done['result']}", flush=True)
        return done["result"]

    def run(self, *command: str) -> Finished:
        """Run a module in the project, whatever its exit status, and keep its output."""
        done = run_module(*command, cwd=self.project, statuses=range(256))
        with (self._folder / "output.txt").open("a") as log:
            log.write(f"$ {' '.join(command)}\n{done.stderr}{done.stdout}\n")
        return done

    def gate(self, base: int, head: int) -> dict[str, Any]:
        report = json.loads(
            self.run("rlxbench", "gate", self.commits[base], self.commits[head], BENCH, "--json").stdout
        )
        worse = [(row["benchmark"], round(row["change"], 3)) for row in report["cells"] if row["verdict"] == "worse"]
        scores = _scored([name for name, _ in worse])
        return {"outcome": report["outcome"], "cells": len(report["cells"]), **scores, "worse": worse}

    def continuous(self, base: int, head: int) -> dict[str, Any]:
        """Run stock asv, with the project's own settings and with the rounds interleaved, as its manual advises."""
        commits = (self.commits[base], self.commits[head])
        done = self.run("asv", "continuous", "--config=stock.json", "--interleave-rounds", BENCH, *commits)
        if "SIGNIFICANTLY" not in done.stdout:
            sys.exit(f"asv continuous came to no verdict. See {self._folder / 'output.txt'}.")
        return {
            "status": done.status,
            **_scored(re.findall(r"^\| \+ .*\| ([\w.]+)[^|]*\|$", done.stdout, re.MULTILINE)),
        }

    def join(self) -> str:
        stock = (self.project / "asv.conf.json").read_text()
        (self.project / "stock.json").write_text(stock.replace(".asv/results", ".asv/stock-results"))
        return self.run("rlxbench", "init", "--join").stdout

    def points_by_graph(self) -> list[int]:
        shutil.rmtree(self.project / ".asv/html", ignore_errors=True)
        self.run("asv", "publish")
        graphs = (self.project / ".asv/html/graphs").glob(f"*-*/**/{min(PLANTED)}.json")
        return [len(json.loads(graph.read_text())) for graph in graphs]

    def bisect(self) -> dict[str, Any]:
        rows = json.loads(self.run("rlxbench", "regressions", "--json").stdout)["regressions"]
        found = json.loads(self.run("rlxbench", "bisect", self.commits[-1][:8], "--json").stdout or "{}")
        return {
            "open": _scored([row["benchmark"] for row in rows if row["state"] == "open"]),
            "names the commit": found.get("commit") == self.commits[SLOW],
            "change": found.get("change"),
        }

    def _make_commits(self, archive: Path) -> list[str]:
        with tarfile.open(archive) as tar:
            tar.extractall(self._folder, filter="data")
        init_repository(self._top)
        commits = []
        for number in range(6):
            with (self._top / "xarray/core/dataarray.py").open("a") as source:
                source.write(PLANT if number == SLOW else f"# Commit {number}\n")
            commits.append(commit_all(self._top, f"Commit {number}"))
        git(self._top, "tag", "v2026.12.0", commits[0])
        return commits


def _scored(worse: list[str]) -> dict[str, int]:
    caught = sum(name in PLANTED for name in worse)
    return {"planted cells called worse": caught, "others": len(worse) - caught}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=absolute)
    parser.add_argument("archive", type=absolute)
    parser.add_argument("--runs", type=int, default=5, help="of each comparison")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    # Stock asv installs each commit with the newest NumPy, in spite of `matrix`, and Numba then refuses to load.
    constraints = options.folder / "constraints.txt"
    constraints.write_text("numpy==2.2.*\n")
    os.environ["PIP_CONSTRAINT"] = str(constraints)
    study = Study(options.folder, options.archive)

    def asv_run(commit: int) -> int:
        return study.run("asv", "run", BENCH, f"{study.commits[commit]}^!").status

    study.run("asv", "machine", "--yes")
    study.once("asv run before joining", lambda: asv_run(0))
    study.once("init --join", study.join)
    study.once("asv run after joining", lambda: [asv_run(1), asv_run(5)])
    study.once("points by graph", study.points_by_graph)
    study.once("bisect", study.bisect)
    for run in range(1, options.runs + 1):
        for name, compare in (("gate", study.gate), ("asv continuous", study.continuous)):
            study.once(f"{name} without the plant, run {run}", partial(compare, SLOW - 2, SLOW - 1))
            study.once(f"{name} with the plant, run {run}", partial(compare, SLOW - 1, SLOW))


if __name__ == "__main__":
    main()
