"""Measure the false alarms and the catches of `regressions` and `compare` on simulated pools whose hosts differ.

    python -m studies.pool_hosts

Each history has 40 commits of one cell, with 2 % noise in its wall times and ratios, and 0.5 % on the device's clock.
A slow host is 30 % slower on both clocks. Half of the histories have a slowdown of 10 % at one commit.
"""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rlxbench.analysis.compare.stored_comparison import compare_stored
from rlxbench.analysis.history.findings import FindingState
from rlxbench.analysis.history.review import review
from rlxbench.core.anchor import AnchorReading
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Status
from rlxbench.core.measurement import Measurement
from rlxbench.core.verdict import Verdict
from rlxbench.patterns.built_in import PATTERNS
from rlxbench.project.git.repository import Repository
from rlxbench.stats.ratios import PAIRS_TO_CONFIRM, centre
from rlxbench.store.asv_files.index import Index
from rlxbench.store.log.journal import timestamp
from rlxbench.store.rig_folder import RigFolder
from studies.common import parser_for

COMMITS = 40
SLOWDOWN = 1.1
SLOW_HOST = 1.3
WALL_SIGMA = 0.02
DEVICE_SIGMA = 0.005
CATALOG = Catalog({"matmul": PATTERNS["matmul"]}, suites={"matmul": "models.Matmul"})

Assignment = Callable[[np.random.Generator], np.ndarray]
"""Returns the number of each commit's host. Host 0 is the slow one."""

POOLS: dict[str, Assignment] = {
    "like hosts": lambda rng: rng.integers(1, 5, COMMITS),
    "1 of 8 hosts is slow": lambda rng: rng.integers(0, 8, COMMITS),
    "1 of 2 hosts is slow": lambda rng: rng.integers(0, 2, COMMITS),
    "those 2 take ranges in turn": lambda rng: (np.arange(COMMITS) + rng.integers(20)) // 10 % 2,
}


def commit(number: int) -> str:
    return f"{number + 1:08x}" * 5


def write_history(folder: Path, hosts: np.ndarray, step: int | None, anchored: bool, rng: np.random.Generator) -> None:
    def noisy(value: float, sigma: float = WALL_SIGMA) -> float:
        return value * math.exp(rng.normal(0, sigma))

    for number, host in enumerate(hosts):
        of_code = SLOWDOWN if step is not None and number >= step else 1.0
        anchors_time = 0.01 * (SLOW_HOST if host == 0 else 1)
        time = anchors_time * of_code
        figures = {"p50": noisy(time), "p95": noisy(1.1 * time), "kernel_p50": noisy(0.9 * time, DEVICE_SIGMA)}
        anchor = None
        if anchored:
            ratios = [noisy(of_code) for _ in range(PAIRS_TO_CONFIRM if number == step else 1)]
            anchors_own = {"p50": noisy(anchors_time), "p95": noisy(1.1 * anchors_time), "mean": noisy(anchors_time)}
            anchor = AnchorReading(commit(0), anchors_own, ratios)
            figures["relative"] = math.exp(centre(list(map(math.log, ratios))))
        cell: dict[str, Any] = {"pattern": "matmul", "variant": "default", "size": "small", "policy": "f32"}
        measurement = Measurement(
            **cell,
            device="torch-cuda",
            time=timestamp(),
            host=f"host{host}",
            harness="",
            asv_environment="env",
            commit=commit(number),
            commit_date=1e9 + number,
            suite=CATALOG.suites["matmul"],
            pattern_version=PATTERNS["matmul"].version,
            status=Status.OK,
            cause=None,
            reason=None,
            figures=figures,
            anchor=anchor,
            fingerprint=None,
            environment={},
        )
        RigFolder(folder / "pool").append(commit(number), measurement)
    Index().with_suites_of(CATALOG).write(folder)


def judge_history(assign: Assignment, anchored: bool, has_step: bool, seed: int) -> tuple[bool, bool, bool]:
    """Return whether `regressions` opens a wrong finding, whether it opens the right one, and `compare`'s verdict."""
    rng = np.random.default_rng(seed)
    at = int(rng.integers(10, COMMITS - 8))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_history(folder, assign(rng), at if has_step else None, anchored, rng)
        no_repository = Repository(folder)
        found = [each for each in review(folder, no_repository, folder).findings if each.state is FindingState.OPEN]
        comparison = compare_stored(folder, no_repository, [commit(at - 1), commit(at)])
    are_right = [has_step and finding.since < at <= finding.until for finding in found]
    return not all(are_right), any(are_right), any(each.verdict is Verdict.WORSE for each in comparison.judgements)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--histories", type=int, default=50, help="with a slowdown, and as many without")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    count = arguments.histories
    seeds = range(arguments.seed, arguments.seed + count)
    print(f"Of {count} histories each: false alarms without the slowdown and with it, and then catches")
    for anchored in (True, False):
        for name, assign in POOLS.items():
            quiet = np.sum([judge_history(assign, anchored, False, seed) for seed in seeds], axis=0)
            slowed = np.sum([judge_history(assign, anchored, True, seed) for seed in seeds], axis=0)
            of_regressions = f"regressions {quiet[0]:2} {slowed[0]:2}, {slowed[1]:2}"
            of_compare = f"compare {quiet[2]:2}, {slowed[2]:2}"
            print(f"{'anchors' if anchored else 'none':7}  {name:28}  {of_regressions}  {of_compare}")


if __name__ == "__main__":
    main()
