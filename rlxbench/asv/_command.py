"""An asv project, and running stock asv in it."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from asv import util
from asv.config import Config

from rlxbench._errors import UsageError
from rlxbench.history._git import Repository
from rlxbench.measure._reaper import Reaper


class Project:
    def __init__(self, folder: Path) -> None:
        path = folder / "asv.conf.json"
        if not path.is_file():
            raise UsageError(f"There is no asv.conf.json in {folder} or above it. Run this in the project.")
        try:
            conf = Config.load(str(path))
        except (util.UserError, ValueError) as error:
            raise UsageError(f"Cannot read {path}: {error}") from None
        self.folder = folder
        self.conf = conf
        self.git = Repository(folder / conf.repo)
        self.benchmarks: Path = folder / conf.benchmark_dir
        self.results: Path = folder / conf.results_dir
        self.site: Path = folder / conf.html_dir

    def run_missing(self, commits: Sequence[str], rig: str, profile: Path) -> int:
        arguments = ["run", "HASHFILE:-", f"--machine={rig}", "--skip-existing-successful"]
        return self._asv(arguments, "\n".join(commits), {"RLXBENCH_PROFILE": str(profile)})

    def publish(self) -> int:
        return self._asv(["publish"], "", {})

    def _asv(self, arguments: Sequence[str], stdin: str, env: Mapping[str, str]) -> int:
        # A group of its own lets the reaper end asv, and so the whole run, if this process is killed.
        command = [sys.executable, "-P", "-m", "asv", *arguments]
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env={**os.environ, **env},
            stdin=subprocess.PIPE,
            text=True,
            process_group=0,
        )
        reaper = Reaper(group=process.pid)
        try:
            process.communicate(stdin)
        except KeyboardInterrupt:
            process.send_signal(signal.SIGINT)
            process.wait()
            raise
        finally:
            reaper.reap()
        return process.returncode
