"""Time publishing one more commit of a large synthetic history, beside release 0.1.0, and weigh both sites.

    python -m studies.history_scale --commits 1000 --cells 1000

The series are our own cells, each with a time, a rate and a p95, and with a log. One cell in ten has a step of 20 %.
With --anchors, each also has an anchor ratio. The release needs plotly, and the first view is weighed in Chromium.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import sync_playwright

from rlxbench.core.cell import AXES
from rlxbench.core.series import GFLOPS, P95, RELATIVE, TIME, Series
from studies.common import FIRST_SECOND, ROOT, make_repository, parser_for, unpack_release

RIG = "rig"
ASV_ENVIRONMENT = "env"
SUITE = "m.M"
SERIES = (TIME, GFLOPS, P95, RELATIVE)
ANCHOR_SECONDS = 1e-3
AXIS_VALUES = [["numpy-cpu", "torch-cpu"], ["f32", "f16", "bf16", "tf32", "mixed"], list("abcde"), ["default"]]
CELLS = list(product(*AXIS_VALUES))
ASV_PARAMS = [list(map(repr, values)) for values in AXIS_VALUES]
ASV_COLUMNS = ["result", "params", "version", "started_at", "duration", "stats_ci_99_a", "stats_ci_99_b"]

RunFigures = Mapping[str, Mapping[Series, np.ndarray]]
"""The figures of one run, by pattern and series, with one value per cell."""


def write_runs(folder: Path, commits: Sequence[str], cell_count: int, *, has_anchors: bool) -> Iterator[str]:
    """Write the results of one commit after another, and yield each commit before its own are written."""
    patterns = [f"p{number}" for number in range(cell_count // len(CELLS))]
    rig_folder = folder / "results" / RIG
    (rig_folder / "log").mkdir(parents=True)
    write_json(folder / "results" / "benchmarks.json", benchmark_index(patterns))
    write_json(rig_folder / "machine.json", {"version": 1, "machine": RIG})

    rng = np.random.default_rng(0)
    step_at = rng.integers(0, 10 * len(commits), (len(patterns), len(CELLS)))  # Nine in ten fall after the last commit.
    for run, commit in enumerate(commits):
        yield commit
        times = 1e-3 * np.exp(0.01 * rng.standard_t(4, step_at.shape)) * np.where(run >= step_at, 1.2, 1)
        figures = {}
        for pattern, row in zip(patterns, times, strict=True):
            figures[pattern] = {TIME: row, GFLOPS: 1 / row, P95: row * (1.1 + 0.03 * rng.random(len(row)))}
            if has_anchors:
                figures[pattern][RELATIVE] = row / ANCHOR_SECONDS
        write_json(rig_folder / f"{commit[:8]}-{ASV_ENVIRONMENT}.json", asv_result(commit, run, figures))
        lines = [json.dumps(record) + "\n" for record in log_records(figures, commits[0])]
        (rig_folder / "log" / f"{commit}.jsonl").write_text("".join(lines))


def benchmark_index(patterns: Sequence[str]) -> dict[str, Any]:
    """Return the contents of asv's benchmarks.json."""
    common = {"type": "track", "params": ASV_PARAMS, "param_names": AXES, "version": "1", "code": "", "rlxbench": {}}
    index: dict[str, Any] = {"version": 2}
    for pattern, series in product(patterns, SERIES):
        name = series.benchmark_name(SUITE, pattern)
        index[name] = common | {"name": name, "unit": series.unit}
    return index


def asv_result(commit: str, run: int, figures: RunFigures) -> dict[str, Any]:
    """Return the contents of asv's result file for one run."""
    milliseconds = 1000 * (FIRST_SECOND + run)
    rows = {}
    for pattern, by_series in figures.items():
        for series, values in by_series.items():
            low = (0.99 * values).tolist()
            high = (1.01 * values).tolist()
            rows[series.benchmark_name(SUITE, pattern)] = [values.tolist(), ASV_PARAMS, "1", milliseconds, 1, low, high]
    return {
        "version": 2,
        "commit_hash": commit,
        "env_name": ASV_ENVIRONMENT,
        "date": milliseconds,
        "python": "3",
        "params": {"machine": RIG},
        "requirements": {},
        "env_vars": {},
        "durations": {},
        "result_columns": ASV_COLUMNS,
        "results": rows,
    }


def log_records(figures: RunFigures, anchor: str) -> list[dict[str, Any]]:
    """Return the log's record of each cell in one run."""
    return [
        {
            "version": 1,
            "time": "2001",
            "harness": "0",
            "asv_environment": ASV_ENVIRONMENT,
            "pattern": pattern,
            "pattern_version": 1,
            **dict(zip(AXES, cell, strict=True)),
            "status": "ok",
            "cause": None,
            "reason": None,
            "error": 1e-7,
            "figures": {series.key: values[index] for series, values in by_series.items()},
            "anchor": {"commit": anchor, "figures": {TIME.key: ANCHOR_SECONDS}, "ratios": [by_series[RELATIVE][index]]}
            if RELATIVE in by_series
            else None,
            "fingerprint": "f",
            "environment": {"python": "3"},
        }
        for pattern, by_series in figures.items()
        for index, cell in enumerate(CELLS)
    ]


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(data))


def time_command(title: str, folder: Path, harness: Path, command: str) -> float:
    """Run a command of the rlxbench in `harness`, print its time and its peak memory, and return the time."""
    variables = {**os.environ, "PYTHONPATH": str(harness), "XDG_CACHE_HOME": str(folder.parent / "cache")}
    start = time.perf_counter()
    arguments = [sys.executable, "-P", "-m", "rlxbench", command]
    process = subprocess.Popen(arguments, cwd=folder, env=variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    expected_statuses = (0, 1) if command == "regressions" else (0,)  # It exits 1 for the planted steps.
    if os.waitstatus_to_exitcode(status) not in expected_statuses:
        sys.exit(f"{title} failed")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)  # macOS counts bytes, and Linux kilobytes.
    print(f"{title:40} {seconds:6.1f} s, {megabytes:5.0f} MB in its largest process", flush=True)
    return seconds


def megabytes_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def first_view_megabytes(site: Path) -> float:
    """Return the size of every file that a browser loads for the overview, uncompressed."""
    names = set()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("request", lambda request: names.add(request.url.partition("/html/")[2].partition("?")[0]))
        page.goto((site / "rlxbench" / "index.html").as_uri())
        page.wait_for_selector("main[aria-busy=false] .heat")
    return sum((site / name).stat().st_size for name in names) / 1e6


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--commits", type=int, default=1000)
    parser.add_argument("--cells", type=int, default=1000)
    parser.add_argument("--anchors", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "project")
        site = folder / "html"
        commits = make_repository(folder, args.commits)
        config = {"version": 1, "repo": ".", "branches": ["main"], "plugins": [".rlxbench.asv.plugin"]}
        write_json(folder / "asv.conf.json", config)
        for commit in write_runs(folder, commits, args.cells, has_anchors=args.anchors):
            if commit == commits[-1]:
                time_command("publish, with an empty cache", folder, ROOT, "publish")
        seconds = time_command("publish, with one more commit", folder, ROOT, "publish")
        size = megabytes_in(site)
        first_view = first_view_megabytes(site)
        time_command("regressions", folder, ROOT, "regressions")
        shutil.rmtree(site)
        release = unpack_release(Path(temporary, "harness"))
        release_seconds = time_command("publish, by the release", folder, release, "publish")
        release_size = megabytes_in(site)
    print(f"One more commit takes {seconds / release_seconds:.2f} of the release's time.")
    print(f"The site has {size:.1f} MB, which is {size / release_size:.2f} of the release's {release_size:.1f} MB.")
    print(f"The first view loads {first_view:.2f} MB.")


if __name__ == "__main__":
    main()
