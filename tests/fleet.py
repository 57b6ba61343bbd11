"""A made-up project of two rigs and 40 commits, in which cells are in every state that the dashboard knows."""

import subprocess
import time
from dataclasses import replace

from browsing import MARKUP
from histories import noisy
from model_histories import UNCHECKED, Decoder
from records import record

from rlxbench.core.anchor import AnchorReading
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cause, Cell, Status
from rlxbench.core.explanation import Explanation, OpChange, OpRow
from rlxbench.core.measurement import UNBUILT
from rlxbench.core.op_profile import Cost, Site
from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.patterns.preparing import prepare
from rlxbench.store.asv_files.index import Index
from rlxbench.store.log.explanations import StoredExplanation, store_explanation
from rlxbench.store.rig_folder import RigFolder

COMMITS = 40
LAST = COMMITS - 1
TAGS = {"v1.0": 5, "v1.1": 21, "v2.0": 30}
UNMEASURED = (21, 22)
MAC_STOPS_AT = 35  # That commit did not build there.

# The places of the commits at which things happen on the rig "gpu"
MEMORY_GROWS = 8
ALL_SLOW = 14  # It slows `matmul small f32` on every device.
RANGE_ENDS = 23  # A slowdown of the anchored cells lies somewhere after commit 20.
DRIVER_CHANGES = 27
STOPS_AT = 31
TOKENS_FALL = 33
BREAKS = 37

# The device on which `matmul small f32` is in each state, and the reason that must be shown
STATES = {
    "failed": ("jax-cuda", f"ValueError: {MARKUP}"),
    "wrong": ("cupy-cuda", "its error is 0.5, and the limit is 0.0001"),
    "disturbed": ("mlx-cuda", "another process used the GPU"),
    "stale": ("wgpu-gpu", "it was not selected"),
    "skipped": ("jax-cpu", "this commit has no such kernel"),
    "unchecked": ("torch-cpu", ""),
}
SUBJECTS = {
    ALL_SLOW: f"Pad the operands {MARKUP}",
    21: "Read the tile size from the settings",
    22: "Split the kernel's epilogue",
    RANGE_ENDS: "Correct a comment",
    TOKENS_FALL: "Log every tenth step",
}
SUITES = {"matmul": "models.Matmul", "ffn": "models.Ffn", "fft": "models.Fft", "decoder": "models.Suite"}
CATALOG = Catalog({**BUILT_IN.patterns, "decoder": prepare(Decoder)}, suites=SUITES)
_FIRST_DATE = int(time.time()) - 86400 * COMMITS - 3600  # The last commit is a day old.


def make_fleet(folder):
    """Make the repository, with its results in `results`. Return the commits' hashes, oldest first."""
    commits = make_commits(folder)
    results = folder / "results"
    for name, cells in (("gpu", gpu_cells(commits)), ("mac", mac_cells())):
        rig = RigFolder(results / name)
        rig.write_machine({"machine": name})
        for place, commit in enumerate(commits):
            about = {"commit": commit, "commit_date": _FIRST_DATE + 86400 * place}
            about["time"] = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(about["commit_date"]))
            tried = {cell: runs[place] for cell, runs in cells.items() if runs[place] and place not in UNMEASURED}
            if tried:
                rig.append(
                    commit,
                    *(
                        record(Status.OK, **cell.to_json() | about | tried[cell], suite=SUITES[cell.pattern])
                        for cell in tried
                    ),
                )
    Index().with_suites_of(CATALOG).write(results)
    row = OpRow(
        "aten::pad",
        Site("block.0", "model.py", "forward", 12, f"x = pad(x)  # {MARKUP}"),
        OpChange.NEW,
        Cost(),
        Cost(calls=2, host=3.8e-5),
    )
    explanation = Explanation(cell=matmul("torch-cuda"), base=1e-4, head=1.4e-4, rows=[row], work_changed=True)
    store_explanation(
        results / "gpu", StoredExplanation("2026", commits[ALL_SLOW - 1], commits[ALL_SLOW], explanation, 120)
    )
    return commits


def make_commits(folder):
    stream = ""
    for place in range(COMMITS):
        subject = SUBJECTS.get(place, f"Change number {place}")
        person = f"author-{place % 3} <test@example.invalid> {_FIRST_DATE + 86400 * place} +0000"
        stream += f"commit refs/heads/main\nmark :{place + 1}\ncommitter {person}\ndata {len(subject)}\n{subject}\n"
    stream += "".join(f"tag {name}\nfrom :{place + 1}\ntagger {person}\ndata 0\n" for name, place in TAGS.items())
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", folder], check=True)
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=stream, text=True, check=True)
    return subprocess.check_output(["git", "rev-list", "--reverse", "main"], cwd=folder, text=True).split()


def matmul(device, size="small", policy="f32"):
    return Cell("matmul", "default", size, policy, device)


def step(at, factor):
    return [factor if place >= at else 1 for place in range(COMMITS)]


def measured(seconds, factors=(1,) * COMMITS, seed=0):
    """Return the fields of a record for each commit."""
    common = {"error": 1e-7, "fingerprint": "old", "environment": {"driver": "570.1", "torch": "2.11"}}
    times = noisy([seconds * factor for factor in factors], seed=seed)
    return [common | {"figures": {"p50": p50, "gflops": 0.03 / p50}} for p50 in times]


def without_figures(status, reason, cause=None):
    return {"status": status, "reason": reason, "cause": cause, "figures": {}}


def from_place(at, runs, fields):
    """Return the runs with those fields from that commit on. If they are None, the cell is no longer run."""
    return [run if place < at else fields and run | fields for place, run in enumerate(runs)]


def with_series(runs, key, values):
    return [run | {"figures": run["figures"] | {key: value}} for run, value in zip(runs, values, strict=True)]


def gpu_cells(commits):
    cells = {}
    endings = {
        "failed": (BREAKS, without_figures(Status.FAILED, STATES["failed"][1])),
        "wrong": (BREAKS, without_figures(Status.WRONG, STATES["wrong"][1])),
        "disturbed": (LAST, {"disturbed": STATES["disturbed"][1]}),
        "stale": (STOPS_AT, None),
        "skipped": (BREAKS, without_figures(Status.SKIPPED, STATES["skipped"][1], Cause.UNSUPPORTED)),
        "unchecked": (0, UNCHECKED),
    }
    # The first three were faster than any cell that is sound.
    for seed, (state, seconds) in enumerate(zip(endings, (5e-5, 4e-5, 6e-5, 3e-4, 9e-4, 7e-4), strict=True)):
        at, fields = endings[state]
        cells[matmul(STATES[state][0])] = from_place(at, measured(seconds, step(ALL_SLOW, 1.4), seed), fields)
        cells[matmul(STATES[state][0], "medium")] = measured(40 * seconds, seed=10 + seed)
    cells[matmul("torch-cuda")] = measured(1e-4, step(ALL_SLOW, 1.4), 20)
    cells[matmul("torch-cuda", policy="bf16")] = from_place(
        0, measured(7e-5, seed=21), {"disturbed": "the GPU was throttled"}
    )
    cells[matmul("torch-cpu", policy="bf16")] = [
        without_figures(Status.SKIPPED, "this CPU has no bf16", Cause.UNSUPPORTED)
    ] * COMMITS
    for seed, (size, seconds) in enumerate({"medium": 2e-3, "large": 0.05}.items(), 22):
        ratios = noisy(step(RANGE_ENDS, 1.25), 0.004, seed)
        runs = with_series(measured(seconds, step(RANGE_ENDS, 1.25), seed), "relative", ratios)
        cells[matmul("torch-cuda", size)] = [
            run | {"anchor": AnchorReading(commits[0], {"p50": seconds}, [ratio])}
            for run, ratio in zip(runs, ratios, strict=True)
        ]

    ffn = Cell("ffn", "default", "small", "f32", "torch-cuda")
    cells[ffn] = with_series(
        measured(115e-6, seed=30), "peak_memory", [4_000_000 * each for each in step(MEMORY_GROWS, 4)]
    )
    upgrade = {"fingerprint": "new", "environment": {"driver": "580.2", "torch": "2.11"}}
    cells[replace(ffn, device="jax-cuda")] = from_place(
        DRIVER_CHANGES, measured(2e-4, step(DRIVER_CHANGES, 1.6), 31), upgrade
    )
    rates = noisy([12_000 / each for each in step(TOKENS_FALL, 4)], seed=32)
    cells[replace(ffn, pattern="decoder")] = with_series(measured(0.01, seed=33), "throughput", rates)
    for seed, (batch, n) in enumerate([(64, 64), (64, 256), (64, 1024), (64, 4096), (4, 256), (4096, 4096)], 40):
        cells[Cell("fft", "dispatch", f"b{batch}-n{n}", "f32", "torch-cuda")] = measured(
            1e-5 + 3e-9 * batch * n, seed=seed
        )
    return cells


def mac_cells():
    unbuilt = without_figures(Status.FAILED, UNBUILT) | {"fingerprint": None, "environment": {}}
    cells = {}
    for seed, (size, seconds) in enumerate({"small": 2.5e-4, "medium": 6e-3}.items(), 60):
        runs = from_place(0, measured(seconds, seed=seed), {"fingerprint": "mac", "environment": {"mlx": "0.32"}})
        cells[matmul("mlx-metal", size)] = from_place(MAC_STOPS_AT + 1, from_place(MAC_STOPS_AT, runs, unbuilt), None)
    return cells
