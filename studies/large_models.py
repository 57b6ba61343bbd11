"""Measure two large Llamas in bf16 beside a plain script, and gate a slowdown of about 5 % in the larger.

    python -m studies.large_models FOLDER torch-cuda

It needs transformers, and a card with 80 GB. Each time is that of the whole command. The plant computes the MLP twice
in two of the 32 layers, which leaves the output as it is.
"""

import json
from pathlib import Path

from studies.common import ROOT, absolute, commit_all, init_repository, parser_for, run_module

_SUITE = """

class Planted(Llama8b):
    def build(self):
        import plant

        return plant.slowed(super().build())


class PlantedSuite(rlxbench.PatternSuite, pattern=Planted): ...
"""
_PLANT = """
def slowed(model):
    for layer in model.model.layers[:{layers}]:
        layer.mlp.register_forward_hook(lambda mlp, arguments, _: mlp.forward(*arguments))
    return model
"""


def plain(file: Path, name: str, device: str) -> tuple[float, float]:
    """Return the median of a plain loop, and the seconds of its whole script."""
    hardware = device.partition("-")[2]
    done = run_module("studies.plain_loops", name, f"{file}:{hardware}", cwd=ROOT, variables={"PYTHONPATH": str(ROOT)})
    return json.loads(done.stdout)["p50"], done.seconds


def compare(folder: Path, file: Path, name: str, device: str) -> None:
    median, seconds = plain(file, name, device)
    options = [f"--device={device}", "--policy=bf16", f"--bench={name}", "--json"]
    done = run_module("rlxbench", "run", str(file), *options, cwd=folder, statuses=(0, 1))
    (row,) = json.loads(done.stdout)
    print(f"{name}: {row['status']}, {row['reason'] or row['unchecked'] or row['reference']}, error {row['error']}")
    print(f"  the whole run took {done.seconds:.1f} s, and the plain script {seconds:.1f} s", flush=True)
    if row["p50"]:
        print(
            f"  p50 {row['p50'] * 1e3:.2f} ms, plain {median * 1e3:.2f} ms, {row['p50'] / median - 1:+.1%}", flush=True
        )


def gate(project: Path, file: Path, device: str) -> None:
    init_repository(project)
    (project / "plant.py").write_text(_PLANT.format(layers=0))
    run_module("rlxbench", "init", cwd=project)
    (project / "benchmarks" / "models.py").write_text(file.read_text() + _SUITE)
    (project / "rlxbench.toml").write_text(f'devices = ["{device}"]\npolicies = ["bf16"]\n[budget]\nexplain = 0\n')
    commit_all(project, "Base")
    (project / "plant.py").write_text(_PLANT.format(layers=2))
    commit_all(project, "Slower")
    done = run_module("rlxbench", "gate", "HEAD~1", "HEAD", "--machine=rig", cwd=project, statuses=(0, 1))
    print(f"The gate took {done.seconds:.1f} s.\n{done.stderr}{done.stdout}", flush=True)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=absolute)
    parser.add_argument("device")
    parser.add_argument("--file", type=absolute, default=ROOT / "examples" / "llama_from_config.py")
    parser.add_argument("--steps", nargs="+", default=["llama1b", "llama8b", "gate"])
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for step in args.steps:
        if step == "gate":
            gate(args.folder / "project", args.file, args.device)
        else:
            compare(args.folder, args.file, step, args.device)


if __name__ == "__main__":
    main()
