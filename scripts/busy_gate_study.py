"""Count the gates that fail with no change, while another program keeps one core busy.

    python scripts/busy_gate_study.py /tmp/study torch-cpu numpy-cpu
    OMP_NUM_THREADS=1 python scripts/busy_gate_study.py /tmp/study torch-cpu numpy-cpu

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

from study_project import NO_PLANT, StudyProject


def gate(args: argparse.Namespace, number: int) -> dict[str, Any]:
    """Return the report of one gate, with the seconds that it took."""
    folder = args.folder.resolve() / str(number)
    path = folder / "report.json"
    if not path.exists():
        project = StudyProject(folder, args.devices)
        project.create()
        project.commit("unchanged", NO_PLANT)
        start = time.monotonic()
        report = project.gate("unchanged", "--size=tiny,small", "--policy=f32")
        path.write_text(json.dumps(report | {"seconds": time.monotonic() - start}))
    return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("devices", nargs="+")
    parser.add_argument("--gates", type=int, default=30)
    args = parser.parse_args()
    os.environ["RLX_ALLOW_THROTTLE"] = "1"

    reports = []
    other_program = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        for number in range(1, args.gates + 1):
            reports.append(report := gate(args, number))
            print(f"{number}: {report['outcome']} in {report['seconds']:.0f} s", flush=True)
    finally:
        other_program.kill()
    outcomes = Counter(report["outcome"] for report in reports)
    print(f"{dict(outcomes)}, in {statistics.median(report['seconds'] for report in reports):.0f} s at the median")


if __name__ == "__main__":
    main()
