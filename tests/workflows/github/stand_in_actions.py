"""A stand-in for GitHub Actions, which runs a repository's workflows on this machine.

Shell steps run as they are written, except that an installation only records its arguments and `sleep` does not wait.
Each `uses` step has a stand-in that keeps the rules of the real action on which our workflows depend.
"""

import fnmatch
import json
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from workflows.github.expressions import expand, should_run
from workflows.github.stand_in_api import TOKEN, UPSTREAM

_SHELLS = {None: ["bash", "-e", "-c"], "bash": ["bash", "-e", "-o", "pipefail", "-c"]}
# Only a fresh interpreter runs the code that `Workspace.at_startup` writes.
_PYTHON = """
if [ "$2" = pip ] || [ "$3" = install ]; then
    echo "$*"
elif [ "$1" = -m ] && [ ! -e {startup} ]; then
    exec {forked} "$@"
else
    exec {real} "$@"
fi
"""


class ActionFailed(Exception):
    """The real action would fail its step."""


@dataclass
class Run:
    id: int
    workflow: dict
    event_name: str
    event: dict
    attempt: int = 1
    jobs: dict = field(default_factory=dict)  # for each key of the workflow's `jobs`, a list with one per rig
    artifacts: list = field(default_factory=list)  # pairs of a name and the files' contents by their names

    @property
    def is_for_a_fork(self):
        return "pull_request" in self.event and self.event["pull_request"]["head"]["repo"] != UPSTREAM

    def result_of(self, key):
        results = {job.result for job in self.jobs[key]}
        return next(result for result in ("queued", "failure", "success", "skipped") if result in results)


@dataclass
class Job:
    name: str
    result: str
    runs_on: object = None
    log: str = ""
    summary: str = ""
    commit: str | None = None  # the one that it checked out
    outputs: dict = field(default_factory=dict)


class StandInActions:
    """The workflows of `project`, whose `origin` stands for the repository on GitHub."""

    def __init__(self, project, api, forked_python):
        self.project = project
        self.api = api
        self.remote = project.git("remote", "get-url", "origin")
        self.variables = {}
        self.offline = set()  # the labels of runners that take no job
        self.runs = []
        self.deployed = []  # the files of each deployment to Pages
        self.programs = project.home / "bin"
        self.programs.mkdir()
        self.add_program("sleep", 'echo "sleep $1"')
        startup = shlex.quote(str(project.site / "sitecustomize.py"))
        self.add_program(
            "python", _PYTHON.format(real=shlex.quote(sys.executable), forked=forked_python, startup=startup)
        )

    def add_program(self, name, script):
        (self.programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.programs / name).chmod(0o755)

    def start(self, name, event_name, event):
        """Run the workflow of that name as far as it can go, once it has proved to listen for the event."""
        workflow = self._workflow(name)
        listener = workflow[True][event_name]  # YAML 1.1 reads the key `on` as true.
        if "action" in event:
            assert event["action"] in listener["types"]
        if event_name == "workflow_run":
            assert self.runs[event["workflow_run"]["id"] - 1].workflow["name"] in listener["workflows"]
        run = Run(len(self.runs) + 1, workflow, event_name, event)
        self.runs.append(run)
        self._run_jobs(run, workflow["jobs"])
        return run

    def rerun_failed_jobs(self, run):
        """Run the failed jobs again, and those that need them. The other jobs' outputs and all artifacts remain."""
        run.attempt += 1
        failed = [key for key in run.jobs if run.result_of(key) == "failure"]
        jobs = run.workflow["jobs"]
        self._run_jobs(run, [key for key in jobs if key in failed or jobs[key].get("needs") in failed])

    def _workflow(self, name):
        return yaml.safe_load((self.project.path / f".github/workflows/rlxbench-{name}.yml").read_text())

    def _run_jobs(self, run, keys):
        for key in keys:
            run.jobs[key] = list(self._run_matrix(run, key))
        jobs = [job for matrix in run.jobs.values() for job in matrix]
        self.api.jobs[run.id] = [{"name": job.name, "conclusion": job.result} for job in jobs]

    def _run_matrix(self, run, key):
        definition = run.workflow["jobs"][key]
        contexts = self._contexts(run, definition)
        need = definition.get("needs")
        result_of_need = run.result_of(need) if need else "success"
        if result_of_need == "queued":
            yield Job(key, "queued")
        elif not should_run(definition, contexts, all_succeeded=result_of_need == "success"):
            yield Job(definition.get("name", key), "skipped")
        else:
            matrix = expand(definition.get("strategy", {}).get("matrix", {"rig": [None]}), contexts)
            for rig in matrix["rig"]:
                yield self._run_job(run, key, contexts | {"matrix": {"rig": rig}})

    def _contexts(self, run, definition):
        may_comment = definition["permissions"].get("pull-requests") == "write" and not run.is_for_a_fork
        github = {
            "event": run.event,
            "ref": "refs/heads/main",
            "repository": UPSTREAM["full_name"],
            "run_attempt": run.attempt,
            "token": TOKEN if may_comment else "a-token-that-cannot-comment",
        }
        return {
            "github": github,
            "vars": {} if run.is_for_a_fork else self.variables,
            "needs": {key: {"outputs": jobs[0].outputs} for key, jobs in run.jobs.items()},
        }

    def _run_job(self, run, key, contexts):
        definition = run.workflow["jobs"][key]
        job = Job(expand(definition.get("name", key), contexts), "queued", expand(definition["runs-on"], contexts))
        if not self.offline.intersection(job.runs_on):
            _Runner(self, run, job, definition, contexts).run_steps()
        return job


class _Runner:
    """A fresh machine that runs one job."""

    def __init__(self, actions, run, job, definition, contexts):
        self.actions = actions
        self.run = run
        self.job = job
        self.definition = definition
        self.folder = Path(tempfile.mkdtemp(dir=actions.project.home))
        self.workspace = self.folder / "workspace"
        self.workspace.mkdir()
        (self.folder / "temp").mkdir()
        (self.folder / "event.json").write_text(json.dumps(run.event))
        env = expand(run.workflow.get("env", {}) | definition.get("env", {}), contexts)
        self.contexts = contexts | {"env": env, "steps": {}, "runner": {"temp": str(self.folder / "temp")}}

    def run_steps(self):
        self.job.result = "success"
        for step in self.definition["steps"]:
            outcome = "skipped"
            if should_run(step, self.contexts, all_succeeded=self.job.result == "success"):
                step = expand(step, self.contexts)
                outcome = "success" if self._run_step(step) else "failure"
            if outcome == "failure":
                self.job.result = "failure"
            self.contexts["steps"][step.get("id")] = {"outcome": outcome}
        self.job.outputs = expand(self.definition.get("outputs", {}), self.contexts)
        print(self.job.log)  # pytest shows it if the test fails.

    def _run_step(self, step):
        """Return whether the step succeeds."""
        if "run" in step:
            return self._run_script(self.definition.get("defaults", {}).get("run", {}) | step)
        action = step["uses"].removeprefix("actions/").partition("@")[0]
        try:
            getattr(self, f"_{action.replace('-', '_')}")(step.get("with", {}))
        except ActionFailed as failure:
            self.job.log += f"{failure}\n"
            return False
        return True

    def _run_script(self, step):
        summary = self.folder / "summary"
        new_variables = self.folder / "variables"
        for path in (summary, new_variables):
            path.write_text("")
        env = self.actions.project.environment(**self.actions.api.variables, **self.contexts["env"])
        env |= {
            "PATH": f"{self.actions.programs}:{env['PATH']}",
            "GITHUB_BASE_REF": self.run.event.get("pull_request", {}).get("base", {}).get("ref", ""),
            "GITHUB_ENV": str(new_variables),
            "GITHUB_EVENT_NAME": self.run.event_name,
            "GITHUB_EVENT_PATH": str(self.folder / "event.json"),
            "GITHUB_STEP_SUMMARY": str(summary),
            "GITHUB_TOKEN": "",  # A step has it only if the workflow passes it on.
            "RUNNER_TEMP": self.contexts["runner"]["temp"],
        }
        done = subprocess.run(
            [*_SHELLS[step.get("shell")], step["run"]],
            cwd=self.workspace / step.get("working-directory", "."),
            env=env | step.get("env", {}),
            capture_output=True,
            text=True,
            timeout=300,
        )
        self.job.log += done.stdout + done.stderr
        self.job.summary += summary.read_text()
        self.contexts["env"].update(line.split("=", 1) for line in new_variables.read_text().splitlines())
        return done.returncode == 0

    def _checkout(self, inputs):
        assert "allow-unsafe-pr-checkout" not in inputs
        ref = inputs.get("ref", "refs/heads/main")
        heads = [pull["head"] for pull in self.actions.api.pull_requests]
        is_forks_code = any(head["sha"] == ref and head["repo"] != UPSTREAM for head in heads)
        if is_forks_code and self.run.event_name in ("pull_request_target", "workflow_run"):
            raise ActionFailed("actions/checkout refuses a fork's code under this event.")

        def git(*arguments):
            return subprocess.check_output(["git", "-C", folder, *arguments], text=True).strip()

        folder = self.workspace / inputs.get("path", ".")
        folder.mkdir(exist_ok=True)
        git("init", "--quiet")
        git("remote", "add", "origin", self.actions.remote)
        history = "+refs/heads/*:refs/remotes/origin/*" if inputs.get("fetch-depth") == 0 else "--depth=1"
        git("fetch", "--quiet", "origin", ref, history)
        git("checkout", "--quiet", *(["-B", "main"] if ref == "refs/heads/main" else []), "FETCH_HEAD")
        self.job.commit = git("rev-parse", "HEAD")

    def _setup_python(self, inputs):
        assert inputs["python-version"] == f"{sys.version_info.major}.{sys.version_info.minor}"

    def _upload_artifact(self, inputs):
        path = self.workspace / inputs["path"]
        if inputs.get("overwrite"):
            self.run.artifacts = [(name, files) for name, files in self.run.artifacts if name != inputs["name"]]
        if path.exists():
            self.run.artifacts.append((inputs["name"], {path.name: path.read_bytes()}))

    def _download_artifact(self, inputs):
        assert inputs["github-token"] and self.definition["permissions"]["actions"] == "read"
        for name, files in self.actions.runs[inputs["run-id"] - 1].artifacts:
            if fnmatch.fnmatch(name, inputs["pattern"]):
                folder = self.workspace / inputs["path"] / name
                folder.mkdir(parents=True)
                for file, content in files.items():
                    (folder / file).write_bytes(content)

    def _upload_pages_artifact(self, inputs):
        site = self.workspace / inputs["path"]
        files = {str(path.relative_to(site)): path.read_bytes() for path in site.rglob("*") if path.is_file()}
        self.run.artifacts.append((inputs.get("name", "github-pages"), files))

    def _deploy_pages(self, inputs):
        wanted = inputs.get("artifact_name", "github-pages")
        matching = [files for name, files in self.run.artifacts if name == wanted]
        if len(matching) != 1:
            raise ActionFailed(f"The run has {len(matching)} artifacts named {wanted}.")
        if "pages" in self.actions.offline:
            raise ActionFailed("Pages is down.")
        self.actions.deployed += matching
