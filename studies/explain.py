"""Plant twelve slowdowns, and see how high `rlxbench explain` ranks each one's cause. It needs transformers.

    python -m studies.explain FOLDER cpu
    python -m studies.explain FOLDER cuda --part unchanged

The second part explains ten commits that only move lines, and counts the rows that are listed all the same.
Other options are passed on to `explain`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlxbench.report.numbers import describe_change, duration
from studies.common import absolute, parser_for
from studies.explain_plants import BENCHMARKS, MODELS, PLANTS, Plant
from studies.project import NO_PLANT, StudyProject, study_device

_DEVICES = {
    "cpu": {"wgpu": "wgpu-cpu", "ndarray": "numpy-cpu", "jax": "jax-cpu"},
    "cuda": {"wgpu": "wgpu-gpu", "ndarray": "cupy-cuda", "jax": "jax-cuda"},
}
_SIZES = {"cpu": "small", "cuda": "medium"}  # of bert_layer
_UNCHANGED = ("bert", "eager", "compiled", "wgpu", "ndarray", "jax", "bert", "eager", "ndarray", "jax")


class Study:
    def __init__(self, folder: Path, hardware: str, options: Sequence[str]) -> None:
        self._hardware = hardware
        self._options = options
        self._project = StudyProject(folder, list(_DEVICES[hardware].values()))
        self._project.create()
        (self._project.repository / "benchmarks" / "study.py").write_text(BENCHMARKS)
        self._project.commit("models", MODELS)

    def explain(self, tag: str, workload: str, plant: Plant | None = None) -> dict[str, Any]:
        """Commit the plant, or else only a comment, and return the explanation of its workload's cell."""
        if workload in _DEVICES[self._hardware]:
            base = "base"
            source = NO_PLANT + (plant.patch if plant else "")
            device = study_device(_DEVICES[self._hardware][workload])
            choice = ["bert_layer", f"--device={device}", f"--size={_SIZES[self._hardware]}"]
        else:
            base = "models"
            source = MODELS.replace(*plant.edit) if plant else MODELS
            choice = ["bert"] if workload == "bert" else ["train", f"--variant={workload}"]
            choice += [f"--device=torch-{self._hardware}", f"--size={self._hardware}"]
        self._project.commit(tag, f"# Every line moves down.\n{source}")
        report = self._project.json("explain", base, tag, *choice, "--policy=f32", *self._options)
        (cell,) = report["cells"]
        change = f"{duration(cell['base'])}, {describe_change(cell['head'] / cell['base'] - 1)}" if cell["base"] else ""
        print(f"{plant.name if plant else workload}: {cell['reason'] or change}, in {report['seconds']:.0f} s")
        for row in cell["ops"][:3]:
            added = 1e6 * (row["head"] - row["base"])
            print(f"  {added:+8.0f} µs {row['clock']:6} {row['name'][:40]} ({row['change']}) {row['where']}")
        for note in cell["notes"]:
            print(f"  {note}")
        return cell


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=absolute)
    parser.add_argument("hardware", choices=list(_DEVICES))
    parser.add_argument("--part", choices=("planted", "unchanged"), help="By default, both.")
    parser.add_argument("--plants", nargs="+", type=int, metavar="NUMBER", help="Only these, counted from 1.")
    arguments, options = parser.parse_known_args()
    study = Study(arguments.folder, arguments.hardware, options)

    if arguments.part != "unchanged":
        ranks = []
        plants = [plant for plant in PLANTS if plant.only_on in (None, arguments.hardware)]
        for number in arguments.plants or range(1, len(plants) + 1):
            plant = plants[number - 1]
            rows = study.explain(f"plant{number}", plant.workload, plant)["ops"]
            causes = [rank for rank, row in enumerate(rows, 1) if row["head"] > row["base"] and plant.is_cause(row)]
            print(f"  The cause is row {causes[0]} of {len(rows)}." if causes else "  The cause is not listed.")
            ranks += causes[:1]
        print(
            f"The cause is first in {ranks.count(1)}, and among the first three in {sum(rank <= 3 for rank in ranks)}."
        )
    if arguments.part != "planted":
        cells = [study.explain(f"same{number}", workload) for number, workload in enumerate(_UNCHANGED)]
        empty = sum(not cell["ops"] and not cell["reason"] for cell in cells)
        print(f"With no change, {empty} of {len(cells)} explanations list no row.")


if __name__ == "__main__":
    main()
