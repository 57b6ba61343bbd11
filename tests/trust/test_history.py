"""What `regressions` and `compare` make of real runs, and how `track` settles its doubts."""

import json
import shlex

from trust.conftest import BENCHMARK
from trust.test_own_code import IMPORTS_HELPER, give_the_rig_a_helper

from rlxbench.store.log.settlements import read_settlements

RATE = 'import pkg\ndef track_rate(): return pkg.f()\ntrack_rate.unit = "items/s"\n'
ONE_SPIKE = """
import os

def track_noisy():
    if not os.path.exists(os.environ["SPIKE"]):
        return 1
    os.remove(os.environ["SPIKE"])
    return 9
"""


def track(project, *arguments, **variables):
    return project.rlxbench("track", *arguments, "--no-publish", status={0, 1}, **variables)


def states(project, status):
    """Return the state of each series that has a finding, by the last part of its name and its parameters."""
    report = project.json("regressions", status=status)
    rows = [row for key in ("regressions", "failures", "environment_changes") for row in report[key]]
    return {" ".join([row["benchmark"].rpartition(".")[2], *row["params"].values()]): row["state"] for row in rows}


def test_a_jump_two_zeros_and_a_vanished_benchmark_on_the_newest_run_are_four_open_findings(project):
    project.package(f=100)
    project.write("benchmarks/b.py", RATE)
    project.command()
    project.write("out.txt", "a 10 ms\nb 10 ms\nz 10 ms")
    project.commit()
    project.package(f=0)
    project.write("out.txt", "a 100 ms\nz 0 ms")
    head = project.commit()
    track(project, "ALL")

    assert states(project, 1) == dict.fromkeys(["track_rate", "track_ms a", "track_ms b", "track_ms z"], "open")
    output = project.rlxbench("regressions", status=1)
    assert "4 open" in output and "50.0 %" not in output
    verdicts = {key[-1]: row["verdict"] for key, row in project.verdicts("compare", "HEAD~1", "HEAD", status=1).items()}
    assert verdicts == {"track_rate": "failed", "a": "worse", "b": "lost", "z": "failed"}
    for suffix in ("", "-2", "-3", "-4"):
        project.rlxbench("ack", head[:8] + suffix, "--reason=Intended")
    project.rlxbench("regressions")


def test_compare_accounts_for_deleted_renamed_and_mended_benchmarks(project):
    names = ("gone", "unwatched", "renamed", "mended")
    project.package(**dict.fromkeys(names, 1) | {"mended": "1 / 0"})
    project.write("benchmarks/b.py", "import pkg\n" + "".join(f"def track_{f}(): return pkg.{f}()\n" for f in names))
    project.write("benchmarks/lines.txt", "first 1 ms\nsecond 1 ms")
    project.write("benchmarks/idle.py", 'def track_pause(): return 0\ntrack_pause.unit = "seconds"')
    project.write("README.md", "It will return to setup")
    project.command("cat {benchmarks}/lines.txt")
    project.commit()
    track(project, "HEAD")
    project.package(unwatched=1, renamed=1, mended=1, added=1)
    functions = {"other_name": "renamed", "mended": "mended", "added": "added"}
    project.write(
        "benchmarks/b.py",
        "import pkg\n" + "".join(f"def track_{b}(): return pkg.{f}()\n" for b, f in functions.items()),
    )
    project.write("benchmarks/lines.txt", "first 1 ms")
    project.delete("README.md")

    report = project.judged("compare", status=1)
    assert report["outcome"] == "incomplete" and "HEAD has renamed b.track_renamed" in report.text
    assert {
        name: verdict for name, verdict in report.verdicts.items() if "first" not in name and "pause" not in name
    } == {
        "track_gone": "removed",
        "track_unwatched": "incomparable",
        "track_mended": "incomparable",
        "track_ms second": "incomparable",
        "track_added": "new",
        "track_other_name": "new",
    }
    assert report.verdicts["track_pause"] in ("same", "unsure")
    assert "deleted from the benchmarks" in project.rlxbench("regressions")


def test_an_upgrade_of_an_imported_package_is_the_environments_unless_measuring_blames_the_commit(project):
    project.profile(settle=60)
    project.write("benchmarks/b.py", f"{IMPORTS_HELPER}import pkg\ndef track_f(): return track_size() * pkg.f()")
    project.package(f=1)
    give_the_rig_a_helper(project, "1.0", 10)
    project.commit()
    track(project)
    give_the_rig_a_helper(project, "2.0", 100)
    project.package(f=5)
    project.commit()
    assert "so it is measured in turn" in track(project)

    assert states(project, 1) == {"track_size": "environment", "track_f": "open"}
    output = project.rlxbench("regressions", status=1)
    assert "helper 1.0 → 2.0" in output and "5.0× higher in b.track_f (10.0 unit → 50.0 unit, derived)" in output
    rows = project.verdicts("compare", "HEAD~1", "HEAD", status=1)
    assert {key: row["verdict"] for key, row in rows.items()} == {("track_size",): "same", ("track_f",): "worse"}
    lines = (project.results / "rig/settlements.jsonl").read_text().splitlines()
    assert [json.loads(line)["version"] for line in lines] == [1, 1]


def test_track_confirms_a_real_jump_and_dismisses_one_that_was_the_rigs(project):
    project.profile(settle=60)
    project.write("benchmarks/b.py", BENCHMARK + ONE_SPIKE)
    project.package(f=1)
    project.commit()
    spike = project.temp / "spike"
    track(project, SPIKE=str(spike))
    spike.touch()
    project.package(f=5)
    project.commit()
    track(project, SPIKE=str(spike))
    assert states(project, 1) == {"track_f": "open"}
    assert {each.verdict for each in read_settlements(project.results / "rig")} == {"worse", "same"}


def test_a_pull_requests_entry_covers_its_finding_in_the_history_and_no_later_one(project):
    project.write("benchmarks/b.py", BENCHMARK)
    project.package(f=1)
    project.commit()
    project.package(f=5)
    project.rlxbench(*shlex.split(project.json("gate", "HEAD", status=1)["accept"])[1:])
    project.commit()
    track(project)
    assert states(project, 0) == {"track_f": "acknowledged"}
    assert project.json("compare", "HEAD~1", "HEAD")["cells"][0]["accepted"]
    project.package(f=50)
    assert project.judged("compare", status=1)["outcome"] == "worse"
    assert "1 open" in project.rlxbench("regressions", status=1)
