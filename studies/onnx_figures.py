"""Compare rlxbench's times for real ONNX files with those of a plain loop around `session.run`.

    python -m studies.onnx_figures /tmp/models --rounds 7

It fetches all-MiniLM-L6-v2, exports ResNet-50 from torch, and adds the image models that ship in the onnx package.
For that it needs transformers and onnxscript. The two sides alternate, each in a fresh process.
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

from rlxbench.backends.ort.graph_file import GraphFile
from rlxbench.core.files import WORKING_TREE
from rlxbench.core.graph_inputs import make_inputs
from rlxbench.core.pattern import Draw
from rlxbench.measure.runner import Runner
from rlxbench.project.settings.profile import Budget, WhenUnfit
from rlxbench.workflows.working_tree import plan_sweep
from studies.common import absolute, parser_for

SECONDS = 1.0  # of timed calls, on each side in each round
PLAIN_LOOP = f"""
import statistics, sys, time
import numpy as np, onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
inputs = dict(np.load(sys.argv[2]))
for _ in range(3):
    session.run(None, inputs)
times = []
while len(times) < 11 or sum(times) < {SECONDS}:
    start = time.perf_counter()
    session.run(None, inputs)
    times.append(time.perf_counter() - start)
print(statistics.median(times))
"""


def gather(folder: Path) -> dict[Path, dict[str, int]]:
    """Return each model's file, with its symbolic dimensions."""
    from huggingface_hub import hf_hub_download

    minilm = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_dir=folder / "minilm"))
    resnet = folder / "resnet50_from_torch.onnx"
    if not resnet.exists():
        import torch
        from transformers import ResNetForImageClassification

        model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
        torch.onnx.export(model, (torch.randn(1, 3, 224, 224),), resnet)
    shipped = sorted(Path(onnx.__file__).parent.glob("backend/test/data/light/*.onnx"))
    return {minilm: {"batch_size": 1, "sequence_length": 128}, resnet: {}, **{path: {} for path in shipped}}


def compare(path: Path, dimensions: dict[str, int], inputs_file: Path, rounds: int) -> str:
    """Return a row of the table. Both sides get the same inputs."""
    np.savez(inputs_file, allow_pickle=False, **make_inputs(GraphFile(path).signature(), {}, dimensions, Draw("")))
    plan = plan_sweep([str(path)], "ort-cpu", "f32", None, None, "quick", None, inputs_file=inputs_file)
    (cell,) = plan.cells
    budget = Budget(min_seconds=SECONDS, max_seconds=SECONDS, when_unfit=WhenUnfit.WARN)
    command = [sys.executable, "-c", PLAIN_LOOP, str(path), str(inputs_file)]
    variables = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    ours = []
    plain = []
    with Runner(plan.rig, budget, catalog=plan.profile.catalog) as runner:
        for _ in range(rounds):
            outcome = runner.measure(cell)
            runner.use(WORKING_TREE)  # This ends the worker.
            if not outcome.figures:
                return f"| {cell.pattern} | {outcome.status}: {outcome.reason} |"
            ours.append(outcome.figures["p50"])
            plain.append(float(subprocess.check_output(command, env=variables, stderr=subprocess.DEVNULL)))
    changes = [100 * (mine / theirs - 1) for mine, theirs in zip(ours, plain, strict=True)]
    columns = [
        cell.pattern,
        *(f"{1e3 * statistics.median(times):.3g} ms" for times in (ours, plain)),
        f"{statistics.median(changes):+.1f} %",
        f"{min(changes):+.0f} to {max(changes):+.0f} %",
        f"{outcome.error:.1e} against {outcome.reference}",
    ]
    return f"| {' | '.join(columns)} |"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=absolute, help="for the models, which later runs reuse")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the paths of the models to measure")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    models = gather(args.folder)
    print("| Model | rlxbench | Plain loop | Median difference | Range over the rounds | Error |", flush=True)
    for path, dimensions in models.items():
        if any(part in str(path) for part in args.only):
            print(compare(path, dimensions, args.folder / "inputs.npz", args.rounds), flush=True)


if __name__ == "__main__":
    main()
