"""A real Dask scheduler and workers on loopback. Each worker has its own home, locks and folder, like a host."""

import contextlib
import json
import os

import psutil
from forked import start_module
from support import wait_for

_LOOPBACK = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")


class DaskCluster:
    def __init__(self, folder):
        self.folder = folder
        self.started = {}  # the scheduler and the workers, by name
        self._scheduler_file = folder / "scheduler.json"
        self._start("scheduler", "dask_scheduler", ["--port=0", f"--scheduler-file={self._scheduler_file}"], {})

    @property
    def address(self):
        def read():
            with contextlib.suppress(OSError, ValueError):
                return json.loads(self._scheduler_file.read_text())["address"]

        return wait_for(read)

    def add_worker(self, name, *, nanny=False, **variables):
        options = [f"--scheduler-file={self._scheduler_file}", f"--name={name}", "--nthreads=1", "--local-directory=."]
        self._start(name, "dask_worker", [*options, "--nanny" if nanny else "--no-nanny"], variables)

    def await_workers(self):
        for name in self.started.keys() - {"scheduler"}:
            wait_for(lambda name=name: "Registered to" in (self.folder / name / "log").read_text())

    def processes_of(self, name):
        """Return every living process that the worker has started, even one that has lost its parent."""
        found = psutil.process_iter(["environ", "cmdline", "status"])
        ours = [each for each in found if (each.info["environ"] or {}).get("HOME") == str(self.folder / name)]
        alive = [each for each in ours if each.info["status"] != psutil.STATUS_ZOMBIE]
        return [each for each in alive if each.pid != self.started[name].pid]

    def is_measuring(self, name):
        return any(
            "measure/workers/worker.py" in " ".join(each.info["cmdline"] or ()) for each in self.processes_of(name)
        )

    def leftovers(self):
        """Return the commands of rlxbench's processes, and its folders, on all workers."""
        commands = [" ".join(each.info["cmdline"] or ()) for name in self.started for each in self.processes_of(name)]
        return [command for command in commands if "rlxbench" in command] + list(self.folder.glob("*/tmp/rlxbench-*"))

    def close(self):
        for name, process in self.started.items():
            for each in (process, *self.processes_of(name)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
            process.join()

    def _start(self, name, module, options, variables):
        home = self.folder / name
        (home / "tmp").mkdir(parents=True)
        own = {"HOME": home, "TMPDIR": home / "tmp", "RLXBENCH_LOCK_DIR": home, "OPENBLAS_NUM_THREADS": 1}
        own["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = False
        env = os.environ | {key: str(value) for key, value in (own | variables).items()}
        log = home / "log"
        log.touch()
        arguments = [*_LOOPBACK, *options]
        self.started[name] = start_module(
            f"distributed.cli.{module}", arguments, cwd=home, env=env, stdout=log, stderr=log
        )
