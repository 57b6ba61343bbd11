"""Kill `track` and `sync` at random moments, fill the disk, and check that nothing is lost or left behind.

    python scripts/crash_study.py --kills 100 --small-disk /mnt/a-small-tmpfs

Each kill is a SIGKILL at a random time within the command's usual length. The small disk is a folder on a file
system of up to 256 MB, which this fills.
"""

import argparse
import contextlib
import fcntl
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import psutil

PROFILE = 'devices = "numpy"\npolicies = "f32"\nsizes = "small"\nwhen_unfit = "ignore"\n'
TRACK, SYNC = ("track", "ALL", "--machine=rig", "--no-publish"), ("sync",)


class Rig:
    def __init__(self, folder: Path) -> None:
        self.folder, self.project = folder, folder / "project"
        (folder / "tmp").mkdir()
        self.env = os.environ | {"HOME": str(folder), "RLXBENCH_LOCK_DIR": str(folder), "TMPDIR": str(folder / "tmp")}
        self.values: dict[tuple[object, ...], float] = {}
        subprocess.run(["git", "init", "--quiet", "--bare", folder / "shared.git"], check=True)
        subprocess.run(
            ["git", "clone", "--quiet", folder / "shared.git", self.project], check=True, capture_output=True
        )
        self.run("init")
        (self.project / "rlxbench.toml").write_text(PROFILE)
        self.git("add", "--all")

    def git(self, *arguments: str) -> str:
        command = ["git", "-c", "user.name=study", "-c", "user.email=study@localhost", *arguments]
        return subprocess.check_output(command, cwd=self.project, text=True)

    def commit(self) -> None:
        self.git("commit", "--quiet", "--allow-empty", "--message=More")

    def run(self, *arguments: str, kill_after: float | None = None) -> tuple[int, str, float]:
        start = time.monotonic()
        with tempfile.TemporaryFile("w+") as output:
            command = [sys.executable, "-m", "rlxbench", *arguments]
            process = subprocess.Popen(command, cwd=self.project, env=self.env, stdout=output, stderr=output)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(kill_after)
            process.kill()
            status = process.wait()
            output.seek(0)
            return status, output.read(), time.monotonic() - start

    def stored(self) -> dict[tuple[object, ...], float]:
        found: dict[tuple[object, ...], float] = {}
        for path in self.project.glob("results/rig/*-*.json"):
            for name, (values, params, *_) in json.loads(path.read_text())["results"].items():
                for cell, value in zip(product(*params), values or (), strict=False):
                    if value is not None and value == value:
                        found[path.name, name, cell] = value
        return found

    def check(self) -> None:
        deadline = time.monotonic() + 10
        while left := [
            p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("HOME") == str(self.folder)
        ]:
            expect(time.monotonic() < deadline, f"processes are left: {left}")
            time.sleep(0.05)
        expect(
            not (locks := [p for p in self.folder.rglob("*.lock") if p.parent != self.folder]),
            f"locks are left: {locks}",
        )
        for path in self.folder.glob("*.lock"):
            with path.open() as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        now = self.stored()
        expect(self.values.items() <= now.items(), "a stored value was lost")
        self.values = now

    def finish(self) -> list[float]:
        """Returns how long each command took."""
        runs = [self.run(*command) for command in (TRACK, SYNC)]
        for status, output, _ in runs:
            expect(status == 0, output)
        self.check()
        times = sum(".time_" in str(name) for _, name, _ in self.values)
        expect(times == 2 * int(self.git("rev-list", "--count", "HEAD")), "some cells were never measured")
        return [seconds for *_, seconds in runs]


def expect(condition: bool, fault: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {fault}")


def kill_often(rig: Rig, kills: int) -> None:
    rng, landed, lengths = random.Random(0), 0, [0.0, 0.0]
    for _ in range(2):
        rig.commit()
        lengths = rig.finish()
    while landed < kills:
        rig.commit()
        for command, length in [*zip((TRACK, SYNC), lengths, strict=True)] * 5:
            status, output, _ = rig.run(*command, kill_after=rng.uniform(0.05, 1) * length)
            expect(status in (0, -9), output)
            landed += status == -9
            rig.check()
        rig.finish()
    print(f"{landed} kills: no value lost, no process or lock left, and the next run finished.")


def fill_the_disk(rig: Rig, disk: Path) -> None:
    expect(shutil.disk_usage(disk).total <= 256 << 20, f"{disk} is too large to fill")
    with tempfile.TemporaryDirectory(dir=disk) as folder:
        results = rig.project / "results"
        results.symlink_to(shutil.move(results, folder))
        rig.commit()
        with contextlib.suppress(OSError), Path(folder, "filler").open("wb", buffering=0) as filler:
            while filler.write(bytes(4096)):
                pass
        status, output, _ = rig.run(*TRACK)
        expect(status == 2 and "No space left" in output and "Traceback" not in output, output)
        expect("Traceback" not in rig.run(*SYNC)[1], "sync crashed")
        rig.check()
        Path(folder, "filler").unlink()
        rig.finish()
        # All that was ever stored must be on the branch.
        results.unlink()
        expect(rig.run(*SYNC)[0] == 0 and rig.stored() == rig.values, "the branch lacks a value")
    print(f"A full disk: a clear error, and the next run finished. The branch has all {len(rig.values)} values.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--small-disk", type=Path, required=True)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        kill_often(rig := Rig(Path(folder)), args.kills)
        fill_the_disk(rig, args.small_disk)


if __name__ == "__main__":
    main()
