"""The workflows' steps, run in order against a local remote and stand-ins for GitHub."""

import json
import re

import pytest
from support import USERS_MODEL, Workspace, paced
from workflows.github.forked_python import forked_python
from workflows.github.stand_in_actions import StandInActions
from workflows.github.stand_in_api import FORK, UPSTREAM, run_event

from rlxbench.project.settings.conf import PLUGIN
from rlxbench.workflows.github import files

pytestmark = pytest.mark.slow

FOLDER = "the model"
SOURCE = "./vendor/rlxbench.whl"
HOSTED = "ubuntu-latest"
CONF = {
    "version": 1,
    "project": "model",
    "repo": "..",
    "repo_subdir": FOLDER,
    "branches": ["HEAD"],
    "plugins": [PLUGIN],
    "environment_type": "rlxbench",
    "build_command": [],
    "env_dir": ".asv/env",
}
PYPROJECT = '[build-system]\nrequires = ["setuptools"]\n[project]\nname = "model"\ndependencies = ["numpy>=2"]\n'


class ProjectInAFolder(Workspace):
    """A user's project in a folder of its repository, with our workflows, pushed to a remote."""

    pattern = "mine"
    size = "small"

    def __init__(self, parent):
        super().__init__(parent)
        self.git("init", "--quiet", "--initial-branch=main")
        self.write("pyproject.toml", PYPROJECT)
        self.write(f"{FOLDER}/asv.conf.json", json.dumps(CONF))
        self.write(f"{FOLDER}/benchmarks/__init__.py", "")
        self.write(f"{FOLDER}/benchmarks/models.py", USERS_MODEL)
        self.write(f"{FOLDER}/mypkg.py", paced(0.001))
        for path, text in files.workflow_files(self.path, self.path / FOLDER, "html").items():
            self.write(path, text)
        self.first = self.commit()
        self.git("clone", "--quiet", "--bare", ".", parent / "remote.git")
        self.git("remote", "add", "origin", parent / "remote.git")

    def push_model(self, seconds, ref):
        """Commit a model whose calls take that long, push it to the ref, and return the commit."""
        self.write(f"{FOLDER}/mypkg.py", paced(seconds))
        commit = self.commit("Tell @everyone")
        self.git("push", "--quiet", "origin", f"HEAD:{ref}")
        return commit


@pytest.fixture
def actions(tmp_path, api, monkeypatch):
    monkeypatch.setattr(files, "install_source", lambda top: SOURCE)
    with forked_python(tmp_path) as python:
        yield StandInActions(ProjectInAFolder(tmp_path), api, python)


def start_gate(actions, pull_request, action="opened", base="main", label=None):
    event = {"action": action, "label": {"name": label}, "pull_request": {**pull_request, "base": {"ref": base}}}
    return actions.start("label" if label else "gate", "pull_request", event)


def test_a_forks_pull_request_is_gated_on_a_busy_hosted_runner_and_gets_a_comment(actions, api):
    project = actions.project
    project.profile(when_unfit="wait", budget="rig_wait = 0")
    project.pretend_cpu_is_busy()
    pull_request = api.open_pull_request(7, project.push_model(0.004, "refs/pull/7/head"), FORK)

    gate = start_gate(actions, pull_request)
    (job,) = gate.jobs["gate"]
    assert (job.runs_on, job.result) == (HOSTED, "failure")
    assert job.summary.startswith("### rlxbench: Worse.")
    assert f"pip install {SOURCE}\n" in job.log
    assert "-m rlxbench install\n" in job.log

    (project.site / "sitecustomize.py").unlink()  # The next job has a machine of its own.
    event = run_event(pull_request, gate.id, conclusion="failure")
    (commenting,) = actions.start("comment", "workflow_run", event).jobs["comment"]
    assert (commenting.result, commenting.commit) == ("success", project.first)
    assert "sleep" not in commenting.log
    (body,) = api.bodies(7)
    assert body.startswith(job.summary.partition("<!--")[0]) and "@everyone" not in re.sub(r"(?s)```.*?```", "", body)


def test_a_branch_is_gated_against_its_own_base_and_an_offline_rig_does_not_hold_up_the_comment(actions, api):
    project = actions.project
    actions.variables["RLXBENCH_RIGS"] = '["box", "mac"]'
    actions.offline.add("mac")
    base = project.push_model(0.004, "refs/heads/release")
    pull_request = api.open_pull_request(7, project.push_model(0.002, "refs/heads/change"))
    project.git("checkout", "--quiet", base)
    project.push_model(0.001, "refs/heads/release")  # The base branch has moved on since.

    gate = start_gate(actions, pull_request, base="release")
    box, mac = gate.jobs["gate"]
    assert (box.runs_on, box.result, mac.result) == (["self-hosted", "box"], "success", "queued")
    assert "pip" not in box.log

    event = run_event(pull_request, gate.id, action="requested", conclusion=None)
    (commenting,) = actions.start("comment", "workflow_run", event).jobs["comment"]
    assert commenting.runs_on == HOSTED and commenting.log.startswith("sleep")
    (body,) = api.bodies(7)
    assert "Better." in body and "on box" in body and f"Base: {base[:8]}" in body
    assert "no report from mac" in body


def test_where_a_pull_request_is_measured(actions, api):
    actions.offline.add("self-hosted")
    actions.add_program("python", "")

    def runners(repository, **event):
        gate = start_gate(actions, api.open_pull_request(7, actions.project.first, repository), **event)
        return [job.runs_on for job in gate.jobs["gate"] if job.result != "skipped"]

    assert runners(UPSTREAM) == [HOSTED]
    actions.variables["RLXBENCH_RIGS"] = '["box"]'
    assert runners(UPSTREAM, action="synchronize") == [["self-hosted", "box"]]
    assert runners(FORK, action="labeled", label="rlxbench") == [["self-hosted", "rlxbench"]]
    assert runners(FORK, action="synchronize") == [HOSTED]
    assert runners(FORK, action="labeled", label="bug") == []
    # A skipped run of the gate's own workflow would leave a required check waiting.
    assert "labeled" not in actions.runs[0].workflow[True]["pull_request"]["types"]


def test_the_dashboard_is_deployed_while_a_rig_is_offline(actions):
    actions.variables["RLXBENCH_RIGS"] = '["box", "mac"]'
    actions.offline.add("mac")
    assert [job.result for job in actions.start("nightly", "schedule", {}).jobs["track"]] == ["success", "queued"]

    actions.offline.add("self-hosted")
    assert actions.start("publish", "schedule", {}).result_of("publish") == "success"
    (site,) = actions.deployed
    (rig,) = [content for name, content in site.items() if name.startswith("rlxbench/data/rig-")]
    assert b'"pattern":"mine","axes":["numpy-cpu"' in rig


def test_without_rigs_the_night_does_nothing_and_does_not_fail(actions):
    for name in ("nightly", "publish"):
        run = actions.start(name, "schedule", {})
        assert {run.result_of(key) for key in run.jobs} == {"skipped"}


@pytest.mark.parametrize(
    ("failing_command", "offline", "first_deploy"),
    [("regressions", set(), "success"), ("sync", set(), "skipped"), ("none", {"pages"}, "failure")],
)
def test_rerunning_the_failed_jobs_deploys(actions, failing_command, offline, first_deploy):
    """An open regression fails the run, and is published all the same. The other failures publish nothing."""
    actions.variables["RLXBENCH_RIGS"] = '["box"]'
    actions.offline = offline
    actions.add_program("python", f'[ "$3" != {failing_command} ]')
    event = {"action": "completed", "workflow_run": {"id": actions.start("nightly", "schedule", {}).id}}
    run = actions.start("publish", "workflow_run", event)
    assert "failure" in map(run.result_of, run.jobs)
    assert run.result_of("deploy") == first_deploy

    actions.deployed.clear()
    actions.offline = set()
    actions.add_program("python", "")
    actions.rerun_failed_jobs(run)
    assert run.result_of("deploy") == "success" and len(actions.deployed) == 1
