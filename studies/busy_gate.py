"""Count the gates that fail, with no change and with the small matmul twice as slow, beside a busy core.

    python -m studies.busy_gate /tmp/study torch-cpu numpy-cpu
    OMP_NUM_THREADS=1 python -m studies.busy_gate /tmp/study torch-cpu numpy-cpu

The cells are the model patterns in f32, at two sizes. The gate has its default settings,
except that it measures on a busy rig, as it does under the profile that `init` writes.
Each report is kept in the folder, so a second call goes on where the first stopped.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from studies.project import NO_PLANT, StudyProject, pattern_of, waiting_plant

PLANTS = {"unchanged": NO_PLANT, "planted": waiting_plant([("matmul", "small", "f32")], factor=2)}


def gate(args: argparse.Namespace, head: str, number: int) -> dict[str, Any]:
    """Return the report of one gate, with the seconds that it took."""
    folder = args.folder.resolve() / f"{head}-{number}"
    path = folder / "report.json"
    if not path.exists():
        project = StudyProject(folder, args.devices)
        project.create()
        project.commit(head, PLANTS[head])
        start = time.monotonic()
        report = project.gate(head, "--size=tiny,small", "--policy=f32")
        path.write_text(json.dumps(report | {"seconds": time.monotonic() - start}))
    return json.loads(path.read_text())


def study(args: argparse.Namespace, head: str) -> None:
    """Print the outcomes of the gates on one commit, and how many of them name the small matmul."""
    reports = [gate(args, head, number) for number in range(args.gates)]
    outcomes = Counter(report["outcome"] for report in reports)
    named = sum(any(map(fails_the_small_matmul, report["cells"])) for report in reports)
    seconds = statistics.median(report["seconds"] for report in reports)
    print(f"{head}: {dict(outcomes)}, the small matmul named in {named}, {seconds:.0f} s at the median", flush=True)


def fails_the_small_matmul(row: dict[str, Any]) -> bool:
    is_failing = row["verdict"] == "worse" or "seems much slower" in (row["reason"] or "")
    return is_failing and pattern_of(row) == "matmul" and row["params"]["size"] == "small"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("devices", nargs="+")
    parser.add_argument("--gates", type=int, default=30)
    args = parser.parse_args()
    os.environ["RLX_ALLOW_THROTTLE"] = "1"

    other_program = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        for head in PLANTS:
            study(args, head)
    finally:
        other_program.kill()


if __name__ == "__main__":
    main()
