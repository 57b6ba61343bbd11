"""Count the gates that fail, with no change and with the small matmul twice as slow, beside a busy core.

    python -m studies.busy_gate /tmp/study torch-cpu numpy-cpu
    OMP_NUM_THREADS=1 python -m studies.busy_gate /tmp/study torch-cpu numpy-cpu

The cells are the model patterns in f32, at two sizes. The gate has its default settings,
except that it measures on a busy rig, as it does under the profile that `init` writes.
Each report is kept in the folder, so a second call goes on where the first stopped.
"""

import argparse
import os
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from studies.common import absolute, kept, other_programs, parser_for
from studies.project import NO_PLANT, StudyProject, pattern_of, waiting_plant

PLANTS = {"unchanged": NO_PLANT, "planted": waiting_plant([("matmul", "small", "f32")], factor=2)}


def gate(folder: Path, devices: Sequence[str], head: str) -> dict[str, Any]:
    """Return the report of one gate, in a repository of its own."""
    project = StudyProject(folder, devices)
    project.create()
    project.commit(head, PLANTS[head])
    return project.gate(head, "--size=tiny,small", "--policy=f32")


def study(args: argparse.Namespace, head: str) -> None:
    """Print the outcomes of the gates on one commit, and how many of them name the small matmul."""
    folders = [args.folder / f"{head}-{number}" for number in range(args.gates)]
    reports = [kept(folder / "report.json", gate, folder, args.devices, head) for folder in folders]
    outcomes = Counter(report["outcome"] for report in reports)
    named = sum(any(map(fails_the_small_matmul, report["cells"])) for report in reports)
    seconds = statistics.median(report["seconds"] for report in reports)
    print(f"{head}: {dict(outcomes)}, the small matmul named in {named}, {seconds:.0f} s at the median", flush=True)


def fails_the_small_matmul(row: dict[str, Any]) -> bool:
    is_failing = row["verdict"] == "worse" or "seems much slower" in (row["reason"] or "")
    return is_failing and pattern_of(row) == "matmul" and row["params"]["size"] == "small"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=absolute)
    parser.add_argument("devices", nargs="+")
    parser.add_argument("--gates", type=int, default=30)
    args = parser.parse_args()
    os.environ["RLX_ALLOW_THROTTLE"] = "1"

    with other_programs("while True: pass"):
        for head in PLANTS:
            study(args, head)


if __name__ == "__main__":
    main()
