import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from histories import commit, rlxbench, write

from rlxbench.core.errors import UsageError
from rlxbench.project.git.repository import Repository
from rlxbench.store.exchange import is_shared
from rlxbench.store.history.reader import Reader
from rlxbench.workflows.sync import BRANCH, Sync

CONF = {"version": 1, "project": "p", "repo": ".", "branches": ["HEAD"], "plugins": [".rlxbench.asv.plugin"]}


@pytest.fixture
def clones(tmp_path):
    top = Repository(tmp_path)
    top.ask("init", "--bare", "--initial-branch=main", "shared.git")
    top.ask("clone", "shared.git", "a")
    (tmp_path / "a" / "asv.conf.json").write_text(json.dumps(CONF))
    (tmp_path / "a" / ".gitignore").write_text("results\nhtml\n")
    first = Repository(tmp_path / "a")
    first.ask("add", ".")
    for number in range(20):
        first.ask("commit", "--allow-empty", "-m", str(number))
    first.ask("push", "origin", "HEAD:main")
    for name in "bc":
        top.ask("clone", "shared.git", name)
    return [Repository(tmp_path / name) for name in "abc"]


def sync(clone, branch=BRANCH):
    return Sync(clone, clone.folder / "results", "origin", branch).run(clone.folder.name, push=True)


@pytest.mark.slow
def test_three_rigs_syncing_at_once_twenty_times_lose_nothing(clones):
    commits = clones[0].first_parents("HEAD")
    for run in range(20):
        for number, clone in enumerate(clones):
            for rig in (clone.folder.name, "a"):  # All three also write to one rig's file.
                name = "time_x" if rig == clone.folder.name else f"time_{clone.folder.name}"
                write(
                    clone.folder / "results",
                    {name: [1 + number + run / 1000]},
                    rig,
                    runs=[run],
                    commits=commits.__getitem__,
                )
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(sync, clones))
    for number, clone in enumerate(clones):
        assert sync(clone).sent == 0
        histories = Reader(clone.folder / "results").history().histories
        stored = {
            (t.rig, series_id.benchmark): row.tolist()
            for t in histories
            for series_id, row in zip(t.series_ids, t.values, strict=True)
        }
        owners = {("a", "time_x"): 0, ("b", "time_x"): 1, ("c", "time_x"): 2, ("a", "time_b"): 1, ("a", "time_c"): 2}
        assert stored == {key: [1 + owner + run / 1000 for run in range(20)] for key, owner in owners.items()}, number
        assert (clone.ask("status", "--porcelain"), clone.resolve("HEAD")) == ("", commits[-1])
    assert rlxbench(clones[1].folder, "sync")[0] == "Received 0 files and sent 0.\n"
    rlxbench(clones[1].folder, "publish")
    site = clones[1].folder / "html"
    assert json.loads((site / "index.json").read_text())["machines"].keys() == set("abc")
    published = "".join(path.read_text() for path in site.glob("rlxbench/data/rig-*.js"))
    assert all(f'"machine":"{rig}"' in published for rig in "abc")


@pytest.mark.slow
def test_an_older_rig_hides_no_newer_benchmark(clones):
    new, old, _ = clones
    write(new.folder / "results", {"time_a": [1], "time_new": [1]}, "new", runs=[5], version=lambda run: "fresh")
    write(old.folder / "results", {"time_a": [1]}, "old", runs=[2], version=lambda run: "stale")
    for clone in (new, old, new):
        sync(clone)
        index = json.loads((clone.folder / "results/benchmarks.json").read_text())
        assert (index["time_a"]["version"], "time_new" in index) == ("fresh", True)


@pytest.mark.slow
def test_a_branch_of_code_is_refused_and_a_damaged_file_is_replaced(clones):
    one, other, _ = clones
    for clone in (one, other):
        write(clone.folder / "results", {"time_a": [1]})
    with pytest.raises(UsageError, match="something other than results"):
        sync(one, "main")
    sync(one)
    (path,) = other.folder.glob("results/rig/*-env.json")
    path.write_text("{")
    assert "not valid JSON" in sync(other).problems[0]
    assert json.loads(path.read_text())["commit_hash"] == commit(0)
    assert [kept.read_text() for kept in path.parent.glob("*.damaged")] == ["{"]


@pytest.mark.slow
def test_a_remote_that_refuses_is_an_error_and_not_a_loop(clones, tmp_path):
    (hook := tmp_path / "shared.git/hooks/pre-receive").write_text("#!/bin/sh\nexit 1\n")
    subprocess.run(["chmod", "+x", hook], check=True)
    write(clones[0].folder / "results", {"time_a": [1]})
    with pytest.raises(UsageError, match="declined"):
        sync(clones[0])


def test_no_shared_name_leads_out_of_the_folder():
    assert not any(map(is_shared, ["../x.json", "/etc/x.json", "a/../../x.json", ".git/x.json", "a/b.py", "a/.x.json"]))
