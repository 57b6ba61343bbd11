"""A parcel holds all that a host needs, so it works once the caller's folders have gone."""

import io
import json
import shutil
import tarfile
from dataclasses import replace

import pytest
from support import UsersProject, require

from rlxbench.project.build.builds import Builds
from rlxbench.project.project import Project
from rlxbench.project.settings.profile import Budget
from rlxbench.project.settings.profile_file import load_profile
from rlxbench.workflows.pool.parcel import Parcel

pytestmark = pytest.mark.slow


def sent_to(folder, project, commits, profile=lambda profile: profile):
    """Unpack the project's parcel in that folder, and remove the project. Return the copy and its profile."""
    original = Project(project.path)
    parcel = Parcel.of(original, "rig", profile(load_profile("cuda", project.path, original.catalog)), commits)
    with tarfile.open(fileobj=io.BytesIO(parcel.archive)) as archive:
        archive.extractall(folder, filter="tar")
    shutil.rmtree(project.path)
    copy = Project(folder / parcel.layout.project)
    return copy, load_profile(parcel.layout.profile, folder, original.catalog)


def test_it_has_the_working_tree_and_every_commit_with_its_submodules_and_large_files(users_project, tmp_path):
    require(shutil.which("git-lfs"), "Git LFS")
    project = users_project
    (tmp_path / "library").mkdir()
    library = UsersProject(tmp_path / "library")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", library.path, "lib")
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "weights")
    project.write("weights", "the old weights")
    old = project.commit()
    project.git("tag", "--annotate", "--message=One", "v1")
    project.write("weights", "the new weights")
    project.git("rm", "--quiet", "lib")
    aside = project.commit()
    project.git("reset", "--quiet", "--hard", project.first)
    project.write(".gitignore", "*.ignored")
    for name in ("new.py", "secret.ignored", "benchmarks/data.ignored", "results/rig/log/old.jsonl"):
        project.write(name, "")
    (project.path / "rigs.toml").symlink_to("../library/a project/rlxbench.toml")
    (project.path / "data").symlink_to("../library")
    shutil.rmtree(library.path / ".git")

    copy, _ = sent_to(tmp_path / "host", project, [aside])
    files = {path.name for path in copy.folder.rglob("*")}
    assert {"new.py", "data.ignored"} <= files
    assert (copy.folder / "data").resolve() == tmp_path / "library"
    shutil.rmtree(library.path)
    assert (copy.folder / "rigs.toml").is_file()
    assert not {"secret.ignored", "old.jsonl"} & files
    assert (copy.git.resolve("HEAD"), copy.git.resolve("v1")) == (project.first, old)
    code = Builds(copy).code_of(old, "old")
    assert ((code / "weights").read_text(), (code / "lib/mypkg.py").is_file()) == ("the old weights", True)
    assert (Builds(copy).code_of(aside, "aside") / "weights").read_text() == "the new weights"


def test_a_repository_that_is_named_by_its_url_is_sent_too(users_project, tmp_path):
    project = users_project
    project.git("clone", "--quiet", "--bare", ".", tmp_path / "origin.git")
    conf = json.loads((project.path / "asv.conf.json").read_text())
    project.write("asv.conf.json", json.dumps(conf | {"repo": f"file://{tmp_path}/origin.git", "project": "mirror"}))
    copy, _ = sent_to(tmp_path / "host", project, [project.first])
    shutil.rmtree(tmp_path / "origin.git")
    problems = []
    copy.fetch_new_commits(problems.append)  # as asv does at each run
    assert problems == []
    assert (Builds(copy).code_of(project.first, "first") / "mypkg.py").is_file()


def test_its_profile_measures_as_the_callers_does(users_project, tmp_path):
    budget = Budget(min_seconds=1, max_seconds=2, precision=0.5, timeout=3, explain=0, when_unfit="warn")
    settings = {"budget": budget, "anchor": False, "wgpu_adapter": "nvidia"}
    _, profile = sent_to(tmp_path / "host", users_project, [], lambda profile: replace(profile, **settings))
    assert {name: getattr(profile, name) for name in settings} == settings
    assert (profile.name, profile.required) == ("cuda", {"torch-cuda"})


def test_it_has_an_rlxbench_that_lies_inside_a_git_folder_as_under_remote(users_project, tmp_path, monkeypatch):
    harness = tmp_path / ".git/rlxbench/harness"
    (harness / "rlxbench").mkdir(parents=True)
    (harness / "rlxbench/__init__.py").write_text("# from remote")
    monkeypatch.setattr("rlxbench.core.files.WORKING_TREE", harness)
    sent_to(tmp_path / "host", users_project, [])
    assert (tmp_path / "host/harness/rlxbench/__init__.py").read_text() == "# from remote"
