"""Measure how soon the gate decides, among the five models at two sizes in two policies.

    python -m studies.gate_speed /tmp/speed torch-cuda

One gate has no change. In each of the others, one cell waits on the host after every call, for a share of that call's
time. Only the wall time shows that, and it is the noisiest series. The waiting has a cost of its own, so a factor of
1.03 slows the default cell by about 5 %. The times are of the whole command.
"""

import json
from typing import Any

from studies.common import absolute, parser_for
from studies.project import NO_PLANT, StudyProject, pattern_of, waiting_plant


def plant_source(cell: list[str], factor: float) -> str:
    """Return the code that makes each call of the cell take `factor` times as long."""
    return NO_PLANT if factor == 1 else waiting_plant([cell], factor)


def cell_of(row: dict[str, Any]) -> list[str]:
    return [pattern_of(row), row["params"]["size"], row["params"]["policy"]]


def summary(report: dict[str, Any], slowed: list[str] | None) -> str:
    """Return a line on what the gate said of the slowed cell and of the others."""
    times = [row for row in report["cells"] if ".time_" in row["benchmark"]]
    same = [row for row in times if row["verdict"] == "same"]
    called = [row for row in report["cells"] if row["verdict"] in ("worse", "better")]
    false_alarms = [row for row in called if cell_of(row) != slowed]
    parts = [
        f"{report['outcome']} in {report['seconds']:.0f} s",
        f"{len(same)} of {len(times)} wall times same",
        f"{len(false_alarms)} called wrongly",
    ]
    for row in times:
        if cell_of(row) == slowed:
            name = " ".join(cell_of(row))
            parts.append(f"{name} is {row['verdict']}, {row['change'] or 0:+.1%} in {row['pairs']} pairs")
    return "; ".join(parts)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=absolute)
    parser.add_argument("device")
    parser.add_argument("--sizes", default="small,medium")
    parser.add_argument("--policies", default="f32,bf16")
    parser.add_argument("--cell", nargs=3, default=["bert_layer", "small", "bf16"], help="pattern, size and policy")
    parser.add_argument("--gates", nargs="+", default=["1:112", "2:25", "1.03:112"], metavar="FACTOR:BUDGET")
    args = parser.parse_args()
    project = StudyProject(args.folder, [args.device])
    project.create()
    for number, gate in enumerate(args.gates):
        factor, budget = map(float, gate.split(":"))
        tag = f"gate-{number}"
        project.commit(tag, plant_source(args.cell, factor))
        report = project.gate(tag, f"--size={args.sizes}", f"--policy={args.policies}", f"--budget={budget}")
        (args.folder / f"{tag}.json").write_text(json.dumps(report))
        slowed = None if factor == 1 else args.cell
        print(f"{factor:g}×, budget {budget:g}: {summary(report, slowed)}", flush=True)


if __name__ == "__main__":
    main()
