"""Compare the wall time per measured cell of a whole `asv run` with that of plain asv classes.

    python -m studies.overhead torch-cpu --profile quick
    python -m studies.overhead torch-cuda --profile cuda

rlxbench's time covers everything: asv's environment, building HEAD, references, checks and skips.
The plain classes get every advantage: no build, the fork server, and only the cheapest cells.
"""

import json
import tempfile
from pathlib import Path

from studies.common import ROOT, git, parser_for, run_module
from studies.project import MODEL_NAMES

PLAIN = """
import statistics, time

class Matmul:
    params = [{sides}]

    def setup(self, n):
        import torch
        self.torch, self.x, self.w = torch, *torch.randn(2, n, n, device={device!r})
        self.time_matmul(n)

    def time_matmul(self, n):
        self.x @ self.w
        getattr(self.torch, {device!r}).synchronize()

    def _times(self, n):
        for _ in range(20):
            start = time.perf_counter()
            self.time_matmul(n)
            yield time.perf_counter() - start

    def track_gflops(self, n):
        return 2 * n**3 / 1e9 / statistics.median(self._times(n))

    def track_p95(self, n):
        return statistics.quantiles(self._times(n), n=20)[-1]

    def track_kernel_time(self, n):
        if {device!r} == "cpu":
            return float("nan")
        start, end = (self.torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record(), self.x @ self.w, end.record(), end.synchronize()
        return start.elapsed_time(end) / 1e3
"""


def timed_asv_run(project: Path, home: Path, *options: str) -> float:
    variables = {"HOME": str(home), "RLXBENCH_PROFILE": str(home / "profile.toml")}
    return run_module("asv", "run", *options, cwd=project, variables=variables).seconds


def ours(home: Path, device: str, profile: str) -> tuple[float, int]:
    keys = {"extends": profile, "patterns": MODEL_NAMES, "devices": device, "require": device}
    (home / "profile.toml").write_text("".join(f"{key} = {value!r}\n" for key, value in keys.items()))
    git(home, "clone", "--quiet", str(ROOT), "ours")
    seconds = timed_asv_run(home / "ours", home)
    (log,) = home.glob("ours/results/rig/log/*.jsonl")
    return seconds, sum(json.loads(line)["status"] == "ok" for line in log.read_text().splitlines())


def plain(home: Path, device: str, cells: int) -> tuple[float, int]:
    project = home / "plain"
    (project / "benchmarks").mkdir(parents=True)
    source = PLAIN.format(sides=[64 + 16 * i for i in range(cells)], device=device.removeprefix("torch-"))
    (project / "benchmarks" / "__init__.py").write_text(source)
    (project / "asv.conf.json").write_text('{"version": 1, "repo": ".", "environment_type": "existing"}')
    return timed_asv_run(project, home, "--launch-method=forkserver"), cells


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("device", choices=["torch-cpu", "torch-cuda"])
    parser.add_argument("--profile", default="quick")
    parser.add_argument("--plain-cells", type=int, default=4)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / ".asv-machine.json").write_text('{"version": 1, "rig": {"machine": "rig"}}')
        runs = {
            "rlxbench": ours(home, args.device, args.profile),
            "plain asv": plain(home, args.device, args.plain_cells),
        }
    for name, (seconds, cells) in runs.items():
        print(f"{name:10} {seconds:6.1f} s for {cells:3} cells: {seconds / cells:6.3f} s a cell")
    our_cost, plain_cost = (seconds / cells for seconds, cells in runs.values())
    print(f"{args.device}, {args.profile} profile: {plain_cost / our_cost:.1f}x lower")


if __name__ == "__main__":
    main()
