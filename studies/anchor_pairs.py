"""Simulate histories of ratios to an anchor, and count the false alarms, the catches and the pairs.

    python -m studies.anchor_pairs

Each history has 12 runs of one cell, among 20 cells of a rig. It is measured by the rule that `track` follows, and
judged as `regressions` and `compare` judge its newest run.
"""

import argparse
import math
from collections.abc import Callable, Sequence

import numpy as np
from tabulate import tabulate

from rlxbench.core.verdict import LEAST_CHANGE, Verdict
from rlxbench.stats.ratios import RatioRun, confirmed_steps, estimate_step, needs_more_pairs, pair_noises

CELLS = 20
RUNS = 12
SLOWDOWNS = (0.05, 0.1, 0.2)
RUN_SIGMA = 0.005  # the error of a commit's build, which all of its pairs share

Noise = Callable[[np.random.Generator, int], float]
"""Returns the error of one pair in the run of that number."""

NOISES: dict[str, Noise] = {
    "normal, 1 %": lambda rng, run: rng.normal(0, 0.01),
    "normal, 2 %": lambda rng, run: rng.normal(0, 0.02),
    "normal, 4 %": lambda rng, run: rng.normal(0, 0.04),
    "heavy tails": lambda rng, run: 0.015 * rng.standard_t(2.5),
    "two speeds": lambda rng, run: rng.normal(0, 0.01) + 0.1 * float(np.subtract(*(rng.random(2) < 0.2).astype(int))),
    "every third run is busy": lambda rng, run: rng.normal(0, 0.08 if run % 3 == 2 else 0.015),
}


def measured(levels: Sequence[float], noise: Noise, rng: np.random.Generator) -> list[RatioRun]:
    """Return a run at each true level. The first is the anchor's."""
    runs = [RatioRun([noise(rng, 0)], exact=0)]
    for number, level in enumerate(levels[1:], 1):
        level += rng.normal(0, RUN_SIGMA)
        pairs = [level + noise(rng, number)]
        (sigma,) = pair_noises([runs])
        while needs_more_pairs(pairs, runs[::-1], sigma, CELLS):
            pairs.append(level + noise(rng, number))
        runs.append(RatioRun(pairs))
    return runs


def is_worse(runs: Sequence[RatioRun]) -> tuple[bool, bool]:
    """Return whether `regressions` and `compare` blame the newest run."""
    is_a_step = any(step.at == len(runs) - 1 for step in confirmed_steps(runs, pair_noises([runs])[0], CELLS))
    step = estimate_step(runs[-2::-1], runs[-1:], pair_noises([runs[:-1]])[0], CELLS)
    return is_a_step and step.change > 0, step.verdict(LEAST_CHANGE) is Verdict.WORSE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=500, help="for each noise and slowdown")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rows = []
    for name, noise in NOISES.items():
        rng = np.random.default_rng(args.seed)
        flat = [measured([0] * RUNS, noise, rng) for _ in range(args.histories)]
        alarms = np.sum([is_worse(runs[:end]) for runs in flat for end in range(2, RUNS + 1)], axis=0)
        row = [name, f"{alarms[0]} and {alarms[1]} of {len(flat) * (RUNS - 1)}"]
        for slowdown in SLOWDOWNS:
            slowed = [measured([0] * (RUNS - 1) + [math.log1p(slowdown)], noise, rng) for _ in range(args.histories)]
            row.append(" and ".join(f"{share:.0%}" for share in np.mean([*map(is_worse, slowed)], axis=0)))
        rows.append([*row, f"{np.mean([len(run.pairs) for runs in flat for run in runs]):.2f}"])
    print("Each pair of figures is for `regressions` and for `compare`.")
    print(tabulate(rows, ["noise", "false alarms", *(f"caught at {each:.0%}" for each in SLOWDOWNS), "pairs per run"]))


if __name__ == "__main__":
    main()
