"""Wherever a project keeps its asv.conf.json and its code, the commands find both."""

import json

import pytest
from support import USERS_MODEL, Workspace, paced, stored_values

from rlxbench.core.errors import UsageError
from rlxbench.project.build.builds import Builds
from rlxbench.project.project import Project, project_folder

MODEL_WITH_EARLY_IMPORT = f"import mypkg\n{USERS_MODEL}"


def write_conf(folder, name="asv.conf.json", **keys):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(json.dumps({"version": 1, "repo": ".", "environment_type": "rlxbench"} | keys))


@pytest.fixture
def top(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    return tmp_path


def test_a_config_beside_the_code_is_found_unless_it_measures_other_code(top):
    write_conf(top / "other", repo="..", repo_subdir="other")
    write_conf(top / "vendored")
    (top / "vendored/.git").mkdir()
    assert project_folder() == top / "src"
    write_conf(top / "benchmarks", "asv.conf.jsonc", repo="..")
    assert project_folder() == top / "benchmarks"


def test_two_configs_for_the_same_code_are_named(top):
    for name in ("asv_bench", "benchmarks"):
        write_conf(top / name, repo="..")
    with pytest.raises(UsageError, match="in each of asv_bench and benchmarks"):
        project_folder()
    for name in ("asv.conf.json", "asv.conf.jsonc"):
        write_conf(top, name)
    with pytest.raises(UsageError, match=r"has both asv\.conf\.json and asv\.conf\.jsonc"):
        project_folder()


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"pythons": ["3.7"]}, r'"pythons" in asv.conf.json does not list 3\.\d+.*Remove "pythons"'),
        ({"pythons": [3.7]}, r"asv.conf.json, line \d+: pythons must be a list of names in quotes, not \[3.7\]"),
        ({"build_cache_size": "5"}, 'build_cache_size must be a whole number, 0 or more, not "5"'),
        ({"rlxbench_dependencies": "yes"}, "rlxbench_dependencies must be true, false, or a list of files"),
        ({"exclude": [{"environment_type": "rlxbench"}]}, '"exclude" in asv.conf.json leaves no environment'),
        ({"build_command": [["python", "-m", "build"]]}, "build_command must be a command in quotes"),
        ({"build_command": "python -c 'pass"}, "build_command has a quote or a backslash that is not closed"),
    ],
)
def test_a_config_that_cannot_build_gets_its_own_remedy(tmp_path, keys, remedy):
    write_conf(tmp_path, **keys)
    with pytest.raises(UsageError, match=remedy):
        Builds(Project(tmp_path))


@pytest.fixture
def repository(tmp_path):
    """Has nothing in it. Its commands run in `path`, which a test may move to a subfolder."""
    repository = Workspace(tmp_path)
    repository.profile(patterns="mine", sizes="small")
    repository.git("init", "--quiet", "--initial-branch=main")
    return repository


def tracked_commits(results):
    return {commit for (_, commit, _, _), value in stored_values(results).items() if value}


@pytest.mark.slow
def test_a_package_in_a_subfolder_with_its_config_in_a_folder_below(repository):
    top = repository.path
    before_the_package = repository.commit()
    repository.write("python/pyproject.toml", "")
    repository.write("python/src/mypkg.py", paced(0.001))
    repository.write("python/bench/benchmarks/models.py", MODEL_WITH_EARLY_IMPORT)
    repository.path = top / "python/bench"
    repository.rlxbench("init")
    conf = json.loads((repository.path / "asv.conf.json").read_text())
    assert (conf["repo"], conf["repo_subdir"]) == ("../..", "python")
    (repository.path / "asv.conf.json").rename(repository.path / "asv.conf.jsonc")
    head = repository.commit()
    assert [row["status"] for row in repository.json("run")] == ["ok"]

    repository.path = top / "python"
    assert "wrote" not in repository.rlxbench("init")
    assert f"{before_the_package[:8]} does not build. It has no folder" in repository.rlxbench("track", status=1)
    assert tracked_commits(top / "python/bench/results") == {head}
    assert (top / "python/bench/html/rlxbench/index.html").exists()


@pytest.mark.slow
def test_a_repository_at_a_url_is_mirrored_and_its_results_stay_with_the_benchmarks(repository, tmp_path):
    upstream = repository.path
    repository.write("mypkg.py", paced(0.001))
    first = repository.commit()
    repository.path = benchmarks = tmp_path / "speed"
    benchmarks.mkdir()
    repository.git("init", "--quiet")
    repository.git("init", "--quiet", "--bare", "../speed.git")
    repository.git("remote", "add", "origin", "../speed.git")
    repository.write("benchmarks/models.py", USERS_MODEL)
    repository.rlxbench("init")
    repository.replace("asv.conf.json", '"repo": "."', f'"repo": "{upstream.as_uri()}"')
    repository.rlxbench("track", "--no-publish")

    repository.path = upstream
    second = repository.commit()
    repository.path = benchmarks
    repository.rlxbench("track")
    assert tracked_commits(benchmarks / "results") == {first, second}
    repository.rlxbench("sync")
    assert "rlxbench-results" in repository.git("ls-remote", "origin")
    assert "rlxbench-results" not in repository.git("ls-remote", str(upstream))
