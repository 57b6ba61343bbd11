"""Compare each wgpu cell with torch's, on the device clock and by wall time.

    python -m studies.wgpu_against_torch [PATTERN ...] [--size large] [--policy f32]

The two alternate, and each figure is the median of the rounds. A ratio above 1 means that wgpu is faster.
"""

import argparse
import statistics
from dataclasses import replace

from rlxbench.core.cell import Outcome, Status
from rlxbench.measure.runner import Runner
from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.project.settings.choice import Choice
from rlxbench.project.settings.profile import Budget
from rlxbench.project.settings.rigs import Rig
from rlxbench.report.numbers import duration
from studies.common import parser_for


def parse_arguments() -> argparse.Namespace:
    parser = parser_for(__doc__)
    parser.add_argument("patterns", nargs="*")
    for axis in ("size", "policy", "variant"):
        parser.add_argument(f"--{axis}", action="append", default=[])
    parser.add_argument("--devices", nargs=2, default=["wgpu-gpu", "torch-cuda"])
    parser.add_argument("--rounds", type=int, default=3)
    return parser.parse_args()


def compare(rounds: list[list[Outcome]]) -> str:
    """Return the columns for one cell, given each round's outcomes on the two devices."""
    outcomes = [outcome for pair in rounds for outcome in pair]
    for outcome in outcomes:
        if outcome.status is not Status.OK:
            return f"{outcome.cell.device} {outcome.status}: {outcome.reason}"
    columns = ""
    for key in ("kernel_p50", "p50"):
        if all(key in outcome.figures for outcome in outcomes):
            ours = statistics.median(pair[0].figures[key] for pair in rounds)
            theirs = statistics.median(pair[1].figures[key] for pair in rounds)
            columns += f"{duration(ours):>11}{duration(theirs):>12}{theirs / ours:7.2f}"
        else:
            columns += " " * 30
    return columns


def main() -> None:
    args = parse_arguments()
    choice = Choice(
        tuple(args.patterns), (args.devices[0],), tuple(args.policy or ["f32"]), tuple(args.size), tuple(args.variant)
    )
    with Runner(Rig("here"), Budget(max_seconds=0.1)) as runner:
        for device in args.devices:
            problem = runner.probe(device)
            if problem:
                raise SystemExit(f"{device}: {problem.reason}")
            print(device, runner.environment(device))
        print(f"{'':44}{'device clock':>30}{'wall':>30}")
        print(f"{'':44}" + f"{args.devices[0]:>11}{args.devices[1]:>12}{'ratio':>7}" * 2)
        for cell in choice.cells(BUILT_IN):
            pair = [replace(cell, device=device) for device in args.devices]
            rounds = [[runner.measure(side) for side in pair] for _ in range(args.rounds)]
            name = str(cell).partition(" on ")[0]
            print(f"{name:44}{compare(rounds)}", flush=True)


if __name__ == "__main__":
    main()
