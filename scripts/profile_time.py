"""How long stock `asv run` takes over one commit with a profile, in a fresh clone of HEAD.

    python scripts/profile_time.py cpu

Run it twice for a figure with the frameworks' compile caches warm.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("profile")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
        env = {**os.environ, "RLXBENCH_PROFILE": parser.parse_args().profile}
        start = time.time()
        status = subprocess.run([sys.executable, "-m", "asv", "run"], cwd=folder, env=env, stdout=sys.stderr).returncode
        total = time.time() - start
        records = [
            json.loads(line) for log in Path(folder).glob("results/*/log/*") for line in log.read_text().splitlines()
        ]
    # A cell is charged the time since the record before it, which includes the other series' processes.
    ends = [datetime.fromisoformat(record["time"]).timestamp() for record in records]
    for key in ("device", "pattern"):
        seconds: Counter[str] = Counter()
        for record, before, end in zip(records, [start, *ends], ends, strict=False):
            seconds[record[key]] += round(1000 * (end - before))
        print(", ".join(f"{name} {milliseconds / 1000:.0f} s" for name, milliseconds in seconds.most_common()))
    print(f"{total:.0f} s in all, exit status {status}:", dict(Counter(record["status"] for record in records)))


if __name__ == "__main__":
    main()
