"""The workflow files that `rlxbench init --workflows` writes, and its advice on them."""

import json
import shutil
import subprocess
from pathlib import PurePosixPath

import pytest
import yaml
from support import ROOT, Workspace
from workflows.github.expressions import expand

from rlxbench.core.errors import UsageError
from rlxbench.workflows.github.files import WorkflowSettings, render_workflows, workflow_files
from rlxbench.workflows.github.install_source import NoSource, install_source

COMMIT = "0123abcd" * 5
FROM_GITHUB = f"git+https://github.com/team/rlxbench.git@{COMMIT}"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """An empty repository. `pretend_installed` decides where this process and its commands got rlxbench from."""
    workspace = Workspace(tmp_path)
    workspace.git("init", "--quiet", "--initial-branch=main")
    monkeypatch.syspath_prepend(workspace.site)
    return workspace


def pretend_installed(site, url, **record):
    """Write the record that pip keeps of a package's source."""
    metadata = site / "rlxbench-1.0.dist-info"
    metadata.mkdir(exist_ok=True)
    (metadata / "METADATA").write_text("Name: rlxbench\nVersion: 1.0\n")
    (metadata / "direct_url.json").write_text(json.dumps({"url": url, **record}))


def test_this_project_uses_the_workflows_that_init_writes():
    top = PurePosixPath()
    settings = WorkflowSettings(project=top, site=top / "html", source=".", python="3.12", uses_lfs=False)
    written = render_workflows(settings)
    assert written == {path.name: path.read_text() for path in ROOT.glob(".github/workflows/rlxbench-*.yml")}


@pytest.mark.parametrize(
    "url",
    [
        "https://github.com/team/rlxbench.git",
        "https://me:secret@github.com/team/rlxbench.git",
        "ssh://git@github.com:22/team/rlxbench.git",
        "git@github.com:team/rlxbench.git",
    ],
)
def test_a_git_source_is_pinned_and_has_no_credentials(tmp_path, monkeypatch, url):
    pretend_installed(tmp_path, url, vcs_info={"vcs": "git", "commit_id": COMMIT})
    monkeypatch.syspath_prepend(tmp_path)
    assert install_source(tmp_path) == FROM_GITHUB


@pytest.mark.parametrize(
    "url", ["https://example.invalid/a.whl?signature=secret", "http://me:secret@example.invalid/a.whl", "work:secret"]
)
def test_a_source_that_a_hosted_runner_cannot_use_is_not_quoted(tmp_path, monkeypatch, url):
    pretend_installed(tmp_path, url)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(NoSource) as raised:
        install_source(tmp_path)
    assert "secret" not in str(raised.value)


@pytest.mark.slow
def test_a_local_clone_stands_for_its_origin_once_its_commit_is_pushed(repository):
    commit = repository.commit()
    repository.git("remote", "add", "origin", "https://me:secret@github.com/team/rlxbench.git")
    pretend_installed(repository.site, repository.path.as_uri(), dir_info={"editable": True})
    with pytest.raises(NoSource, match="has not been pushed"):
        install_source(repository.temp)
    repository.git("update-ref", "refs/remotes/origin/main", commit)
    assert install_source(repository.temp) == f"git+https://github.com/team/rlxbench.git@{commit}"
    assert install_source(repository.path) == "."


@pytest.mark.slow
def test_a_wheel_is_a_source_once_the_repository_tracks_it(repository):
    repository.write("vendor/rlxbench.whl", "")
    pretend_installed(repository.site, (repository.path / "vendor/rlxbench.whl").as_uri())
    with pytest.raises(NoSource):
        install_source(repository.path)
    repository.commit()
    assert install_source(repository.path) == "./vendor/rlxbench.whl"


@pytest.mark.slow
def test_a_site_outside_the_repository_is_refused(repository):
    with pytest.raises(UsageError, match="outside the repository"):
        workflow_files(repository.path, repository.path, "../html")


@pytest.mark.slow
def test_an_awkward_folder_and_lfs_give_valid_workflows(repository):
    folder = 'it\'s #1: "a" ${{ b }}'
    repository.write(".gitattributes", "*.bin filter=lfs\n")
    repository.write("weights.bin", "")
    repository.git("add", "--all")
    for path, text in workflow_files(repository.path, repository.path / folder, "html").items():
        repository.write(path, text)

    nightly = yaml.safe_load((repository.path / ".github/workflows/rlxbench-nightly.yml").read_text())["jobs"]["track"]
    assert expand(nightly["defaults"]["run"]["working-directory"], {}) == folder
    assert nightly["steps"][0]["with"]["lfs"]
    if shutil.which("actionlint"):  # .ci/run installs it where it can.
        subprocess.run(["actionlint"], cwd=repository.path, check=True)


@pytest.mark.slow
def test_init_names_the_source_in_its_workflows(repository):
    pretend_installed(repository.site, "https://me:secret@github.com/team/rlxbench.git", vcs_info={"commit_id": COMMIT})
    output = repository.rlxbench("init", "--workflows")
    assert f"Hosted runners install rlxbench from {FROM_GITHUB}." in output
    gate = yaml.safe_load((repository.path / ".github/workflows/rlxbench-gate.yml").read_text())
    assert gate["env"]["RLXBENCH_SOURCE"] == FROM_GITHUB


@pytest.mark.slow
def test_init_points_out_a_source_that_is_missing_and_overwrites_no_workflow(repository):
    repository.write(".github/workflows/rlxbench-nightly.yml", "# Our own\n")
    pretend_installed(repository.site, (repository.temp / "rlxbench.whl").as_uri())
    output = repository.rlxbench("init", "--workflows")
    assert "RLXBENCH_SOURCE in rlxbench-gate.yml, rlxbench-label.yml, rlxbench-comment.yml, rlxbench-publish" in output
    assert (repository.path / ".github/workflows/rlxbench-nightly.yml").read_text() == "# Our own\n"
