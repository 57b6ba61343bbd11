"""Compare the figures of plain asv benchmarks under `rlxbench run` with those of stock asv, which has no plugin.

    python -m studies.plain_figures /tmp/plain

`run` measures a plain benchmark exactly as `track` does. The two tools alternate, and each round gives one ratio.
"""

import json
import statistics

from tabulate import tabulate

from rlxbench.store.asv_files.result_file import read_result_file
from studies.common import absolute, commit_all, init_repository, parser_for, run_module

CONF = {"version": 1, "project": "plain", "repo": ".", "branches": ["main"], "environment_type": "virtualenv"}
SUITE = """\
import numpy


def time_loop():
    sum(range(1000))


def time_allocation():
    numpy.ones(1_000_000)


def timeraw_import():
    return "import decimal"


def peakmem_array():
    numpy.ones(10_000_000)


class Sort:
    def setup(self):
        self.values = numpy.random.default_rng(0).random(100_000)

    def time_in_place(self):
        self.values.sort()
"""


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=absolute)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    folder = args.folder
    init_repository(folder)
    (folder / "benchmarks").mkdir()
    (folder / "benchmarks/__init__.py").touch()
    (folder / "benchmarks/suite.py").write_text(SUITE)
    (folder / "asv.conf.json").write_text(json.dumps(CONF))
    commit = commit_all(folder, "Add a suite")
    home = {"HOME": str(folder), "RLX_ALLOW_THROTTLE": "1"}
    run_module("asv", "machine", "--yes", cwd=folder, variables=home)

    figures: dict[str, list[tuple[float, float]]] = {}
    for _ in range(args.rounds):
        run_module("asv", "run", "--python=same", f"--set-commit-hash={commit}", cwd=folder, variables=home)
        (path,) = folder.glob(f"results/*/{commit[:8]}*.json")
        stock = read_result_file(path).rows
        for row in json.loads(run_module("rlxbench", "run", "--json", cwd=folder, variables=home).stdout):
            figures.setdefault(row["pattern"], []).append((stock[row["pattern"]].values[0], row["value"]))
    rows = []
    for name, pairs in figures.items():
        changes = [ours / stock - 1 for stock, ours in pairs]
        spread = f"{min(changes):+.1%} to {max(changes):+.1%}"
        rows.append(
            [name, statistics.median(stock for stock, _ in pairs), f"{statistics.median(changes):+.1%}", spread]
        )
    print(tabulate(rows, ["benchmark", "stock asv", "median difference", "range"], floatfmt=".3g"))


if __name__ == "__main__":
    main()
