"""asv's own pages list our findings, and keep every change when a long history is thinned for them."""

import json

import pytest
from fleet import COMMITS, DRIVER_CHANGES, TAGS, TOKENS_FALL, make_fleet
from forked import run_module

from rlxbench.store.asv_files.thinning import LEAST_COMMITS, MOST_FIGURES, commits_to_keep

THINNED = "from rlxbench.store.asv_files import thinning\nthinning.MOST_FIGURES = 0\nthinning.LEAST_COMMITS = 6\n"


def run(folder, module, *arguments, status=0):
    done = run_module(module, arguments, cwd=folder, joins_streams=True)
    assert done.returncode == status, done.stdout
    return done.stdout


def publish(folder, *arguments, plugins=(), **settings):
    """Return asv's regressions, each as a benchmark with its parameters and a commit, and the commits that it draws."""
    conf = {"version": 1, "repo": ".", "branches": ["main"], "plugins": [".rlxbench.asv.plugin", *plugins]}
    (folder / "asv.conf.json").write_text(json.dumps(conf | settings))
    run(folder, "asv", "publish", *arguments)
    commits = json.loads((folder / "html/index.json").read_text())["revision_to_hash"]
    rows = json.loads((folder / "html/regressions.json").read_text())["regressions"]
    listed = {(name, commits[str(at)], old, new) for name, *_, jumps in rows for _, at, old, new in jumps}
    return listed, set(commits.values())


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """The project's folder, its commits, and the open rows of `rlxbench regressions`."""
    folder = tmp_path_factory.mktemp("fleet")
    commits = make_fleet(folder)
    (folder / "benchmarks").mkdir()
    rows = json.loads(run(folder, "rlxbench", "regressions", "--results=results", "--json", status=1))["regressions"]
    names = [f"{row['benchmark']}({', '.join(map(repr, row['params'].values()))})" for row in rows]
    return (
        folder,
        commits,
        {(name, row["commit"], row["before"], row["after"]) for name, row in zip(names, rows, strict=True)},
    )


@pytest.mark.slow
def test_a_thinned_history_keeps_our_open_regressions_its_changes_and_its_tags(fleet):
    folder, commits, ours = fleet
    (folder / "thinned.py").write_text(THINNED)
    listed, drawn = publish(folder, plugins=[".thinned"])
    assert listed == ours and len(ours) > 20
    assert len(drawn) <= 2 * 6 + 2 * 5 + len(TAGS)  # Two rigs keep six commits each, and five changes both their ends.
    assert {*commits[-3:], *commits[DRIVER_CHANGES - 1 : DRIVER_CHANGES + 1], commits[TAGS["v1.0"]]} <= drawn
    (summary,) = folder.glob("html/graphs/**/machine-gpu/**/summary.json")
    changed = {row["pretty_name"] for row in json.loads(summary.read_text()) if row["change_rev"]}
    # The driver moved a time and its rate. Three slowed cells now have no figure, and so no time and no rate.
    assert len(changed) == len(ours) + 2 - 3 * 2


@pytest.mark.slow
def test_asvs_settings_still_leave_regressions_out(fleet):
    folder, _, ours = fleet
    settings = {
        "regressions_first_commits": {".*gflops": None, ".*time_": "v1.1"},
        "regressions_thresholds": {".*relative": 0.3},
    }
    listed, drawn = publish(folder, **settings)
    assert len(drawn) == COMMITS - 1  # One is neither measured nor tagged.
    assert listed == {
        row
        for row in ours
        if "gflops" not in row[0] and "relative" not in row[0] and not ("time_" in row[0] and "small" in row[0])
    }


@pytest.mark.slow
def test_a_change_whose_range_begins_before_the_published_commits_is_not_blamed_on_one(fleet):
    folder, commits, _ = fleet
    listed, _ = publish(folder, "v1.1..main")
    assert {commit for _, commit, *_ in listed} == {commits[TOKENS_FALL]}


def test_each_branch_keeps_its_newest_commits_and_a_spread_of_the_rest():
    main = [f"{number:08}" for number in range(1000)]
    release = [*main[:300], *(f"f{number:07}" for number in range(100))]
    stored = {*main, *release}
    assert commits_to_keep(stored, MOST_FIGURES // len(stored), [main, release], []) == stored
    kept = commits_to_keep(stored, MOST_FIGURES, [main, release], [main[501], "unmeasured"])
    half = LEAST_COMMITS // 2
    assert {*main[-half:], *release[-half:], main[0], main[501]} <= kept <= stored
    assert len(kept) <= 2 * LEAST_COMMITS + 1
    assert all(kept & set(main[start : start + 50]) for start in range(0, 1000, 50))
