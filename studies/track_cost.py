"""Compare today's rlxbench with release 0.1.0: the size of a result file, and `track ALL` with nothing to do.

    python -m studies.track_cost --commits 1000

Each version gets a repository of its own, and really measures 34 cells of the built-in patterns on one commit, with
NumPy and torch. That commit's files are then copied to all the others, so each version reads what it wrote itself.
`track ALL` is then timed with and without publishing. Today's version publishes only if the results have changed, so
it first runs once untimed. The release always publishes, and would gain nothing from that. It needs plotly.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from studies.common import ROOT, make_repository, parser_for, run_module, unpack_release

PROFILE = """\
patterns = ["matmul", "matmul_gelu", "ffn", "attention", "bert_layer", "layer_norm", "unary"]
devices = ["numpy-cpu", "torch-cpu"]
policies = ["f32", "bf16"]
sizes = ["tiny", "small"]
when_unfit = "ignore"

[pattern.layer_norm]
policies = ["f32"]
sizes = ["small"]

[pattern.unary]
policies = ["f32"]
sizes = ["small"]
variants = ["relu"]

[[exclude]]
reason = "NumPy has no bfloat16"
devices = ["numpy-cpu"]
policies = ["bf16"]
"""


class Project:
    """A repository that one version of rlxbench tracks."""

    def __init__(self, folder: Path, harness: Path, commit_count: int) -> None:
        self.path = folder / "project"
        self.rig_folder = self.path / "results" / "rig"
        self._env = {"HOME": str(folder), "PYTHONPATH": str(harness), "RLXBENCH_LOCK_DIR": str(folder)}
        shutil.copytree(ROOT / "benchmarks", self.path / "benchmarks")
        self.conf = json.loads((ROOT / "asv.conf.json").read_text()) | {"project": "study", "build_command": []}
        (self.path / "asv.conf.json").write_text(json.dumps(self.conf))
        (self.path / "rlxbench.toml").write_text(PROFILE)
        self.commits = make_repository(self.path, commit_count)[::-1]

    def run(self, module: str, *arguments: str) -> tuple[float, str]:
        """Run a command that must succeed, and return its seconds and its output."""
        done = run_module(module, *arguments, "--machine=rig", cwd=self.path, variables=self._env)
        return done.seconds, done.stdout + done.stderr

    def measure_one_commit_and_copy(self) -> Path:
        """Give every commit the results of the newest, and return the newest's result file."""
        newest = self.commits[0]
        self.run("rlxbench", "track", newest, "--no-publish")
        (result,) = self.rig_folder.glob(f"{newest[:8]}-*.json")
        for path in (result, self.rig_folder / "log" / f"{newest}.jsonl"):
            text = path.read_text()
            for commit in self.commits[1:]:
                name = path.name.replace(newest, commit).replace(newest[:8], commit[:8])
                path.with_name(name).write_text(text.replace(newest, commit))
        return result

    def logged_statuses(self) -> list[str]:
        """Return the status of every record in every log."""
        lines = [line for path in self.rig_folder.glob("log/*.jsonl") for line in path.read_text().splitlines()]
        return [json.loads(line)["status"] for line in lines]

    def times_read_by_stock_asv(self) -> int:
        """Return how many wall times `asv compare` shows on both sides when it runs without our plugin."""
        conf = self.path / "stock.conf.json"
        conf.write_text(json.dumps(self.conf | {"plugins": [], "environment_type": "existing"}))
        _, table = self.run("asv", "compare", *self.commits[:2], f"--config={conf}")
        conf.unlink()
        return sum(".time_" in line and "n/a" not in line and "failed" not in line for line in table.splitlines())


def study(name: str, project: Project, *, publishes_first: bool) -> dict[str, float]:
    """Print one version's figures, and return the seconds of each command."""
    size = project.measure_one_commit_and_copy().stat().st_size
    statuses = project.logged_statuses()
    cells = statuses.count("ok") // len(project.commits)
    print(f"{name}: {size / 1e3:.0f} kB for {cells} cells; stock asv reads {project.times_read_by_stock_asv()} of them")
    if publishes_first:
        project.run("rlxbench", "track", "ALL")
    times = {}
    for command in ("track ALL", "track ALL --no-publish"):
        times[command], output = project.run("rlxbench", *command.split())
        print(f"{name}: `{command}` took {times[command]:.1f} s; lines printed: {len(output.splitlines())}", flush=True)
    if len(project.logged_statuses()) != len(statuses):
        sys.exit(f"{name} found something to measure, so its times are not comparable.")
    return times


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--commits", type=int, default=1000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        release = unpack_release(Path(temporary, "harness"))
        today = study("today", Project(Path(temporary, "today"), ROOT, args.commits), publishes_first=True)
        released = study("0.1.0", Project(Path(temporary, "released"), release, args.commits), publishes_first=False)
    for command, seconds in today.items():
        print(f"`{command}` takes {seconds / released[command]:.3f} of the release's time.")


if __name__ == "__main__":
    main()
