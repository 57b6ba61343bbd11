"""Compare rlxbench's figures for real models with those of plain loops. It needs torch and transformers.

    python -m studies.model_figures torch-cpu --rounds 5
    python -m studies.model_figures torch-cuda --rounds 1 --only gpt2_step

On the CPU, it measures examples/huggingface.py. On a GPU, it measures examples/gpt2_from_config.py, and needs Triton.
The two sides alternate, each in a fresh process, and each figure is the median of the rounds.
"""

import json
import statistics
import tempfile
import time
from collections.abc import Mapping

from rlxbench.core.cell import Cell
from rlxbench.measure.runner import Runner
from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.patterns.loading import with_files
from rlxbench.project.settings.profile import Budget, WhenUnfit
from rlxbench.project.settings.rigs import Rig
from studies.common import ROOT, parser_for, run_module

CATALOG = with_files(BUILT_IN, [ROOT / "examples" / name for name in ("huggingface.py", "gpt2_from_config.py")])
CELLS = [
    *(
        Cell(f"gpt2_{name}", "default", "small", "f32", "torch-cpu")
        for name in ("train", "prefill", "decode", "generate", "greedy")
    ),
    Cell("matmul", "default", "4096x4096x4096", "bf16", "torch-cuda"),
    Cell("unary", "relu", str(4 << 20), "f32", "torch-cuda"),
    *(
        Cell(pattern, variant, "large", "bf16", "torch-cuda")
        for pattern in ("gpt2_forward", "gpt2_step")
        for variant in ("eager", "compiled")
    ),
]


def ours(cell: Cell) -> Mapping[str, float]:
    start = time.monotonic()
    budget = Budget(timeout=600, when_unfit=WhenUnfit.WARN, sustained=4 if cell.pattern == "matmul" else 0)
    with Runner(Rig("here"), budget, catalog=CATALOG) as runner:
        outcome = runner.measure(cell)
    verdict = outcome.reason or outcome.unchecked or f"error {outcome.error:.2g} against {outcome.reference}"
    median = outcome.figures.get("p50", 0)
    print(f"{cell}: {outcome.status} in {time.monotonic() - start:.0f} s, p50 {median:.4g} s, {verdict}", flush=True)
    return outcome.figures


def plain(cell: Cell) -> Mapping[str, float]:
    with tempfile.TemporaryDirectory() as empty:
        caches = {"TORCHINDUCTOR_CACHE_DIR": empty, "TRITON_CACHE_DIR": empty}
        done = run_module(
            "studies.plain_loops", cell.pattern, cell.variant, cwd=ROOT, variables=caches | {"PYTHONPATH": str(ROOT)}
        )
    return json.loads(done.stdout)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("device", choices=["torch-cpu", "torch-cuda"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[""], help="Measure the cells whose names have one of these.")
    arguments = parser.parse_args()
    for cell in CELLS:
        if cell.device != arguments.device or not any(part in str(cell) for part in arguments.only):
            continue
        rounds = [(ours(cell), plain(cell)) for _ in range(arguments.rounds)]
        for key in rounds[0][1]:
            if all(key in figures for figures, _ in rounds):
                mine, theirs = (
                    statistics.median(figures[key] for figures in side) for side in zip(*rounds, strict=True)
                )
                print(
                    f"    {key:13} rlxbench {mine:10.4g}   plain {theirs:10.4g}   {mine / theirs - 1:+.1%}", flush=True
                )


if __name__ == "__main__":
    main()
