"""The gate accounts for each of BASE's benchmarks, whatever a pull request does to their files."""

import shlex

from support import USERS_MODEL, paced
from trust.conftest import BENCHMARK


def benchmarks_of(*functions):
    """Return a file that imports those functions, and has a benchmark for each."""
    return f"from pkg import {', '.join(functions)}\n" + "".join(f"def track_{f}(): return {f}()\n" for f in functions)


def test_a_slowdown_is_found_behind_a_new_import_a_rename_and_a_deletion(project):
    project.package(kept=1, old=1, unwatched=1, moved=1)
    for name in ("kept", "old", "unwatched", "moved"):
        project.write(f"benchmarks/{name}.py", benchmarks_of(name))
    project.commit()
    project.package(kept=10, added=50, new=10, unwatched=10, arrived=10)
    project.write("benchmarks/kept.py", benchmarks_of("kept", "added"))
    project.replace("benchmarks/old.py", "import old", "import new as old")
    project.delete("benchmarks/unwatched.py")
    project.delete("benchmarks/moved.py")
    project.write("benchmarks/arrived.py", benchmarks_of("arrived"))

    report = project.gate(status=1)
    files = {name: row["files"] for name, row in report.rows.items() if row["verdict"] == "worse"}
    assert files == {"track_kept": "base", "track_old": "own", "track_unwatched": "base", "track_arrived": "own"}
    assert report.verdicts["track_added"] == "new"
    assert "Each side ran its own file for old.track_old" in report.text
    assert "cannot import name 'new' from 'pkg' (old.py:1)" in report.text


def test_ordinary_pull_requests_pass(project):
    project.package(kept=1, old=1, dropped=1)
    project.write("benchmarks/b.py", benchmarks_of("kept", "dropped"))
    project.write("benchmarks/old.py", benchmarks_of("old"))
    project.write("requirements-dev.txt", "ruff==0.1\n")
    project.commit()
    project.package(kept=1, new=1, added=50)
    project.write("benchmarks/b.py", benchmarks_of("kept") + "from pkg import added\ndef time_added(): added()\n")
    project.replace("benchmarks/old.py", "import old", "import new as old")
    project.write("requirements-dev.txt", "ruff==0.2\n")
    project.write("README.md", "Words")

    report = project.gate("--strict", status=0)
    assert report.verdicts == {
        "track_kept": "same",
        "track_old": "same",
        "track_dropped": "removed",
        "time_added": "new",
    }


def test_a_model_with_a_new_argument_runs_from_each_sides_own_file(users_project):
    project = users_project
    project.write("mypkg.py", paced(0.01).replace("f(x)", "f(x, scale)"))
    project.write("benchmarks/models.py", USERS_MODEL.replace("return mypkg.f", "return lambda x: mypkg.f(x, 2)"))
    report = project.json("gate", status=1)
    assert {(row["verdict"], row["files"]) for row in report["cells"] if ".time_" in row["benchmark"]} == {
        ("worse", "own")
    }
    assert "takes 1 positional argument" in str(report["notes"])


def test_a_file_that_cannot_be_imported_fails_alone(project):
    project.package(f=1)
    project.write("benchmarks/b.py", BENCHMARK)
    project.commit()
    project.package(f=10)
    project.write("benchmarks/a.py", "import absent\ndef time_x(): pass\n")
    report = project.gate(status=1)
    assert report.verdicts == {"track_f": "worse", "py": "failed"}
    assert "No module named 'absent'" in report.text


def test_what_base_had_and_was_not_judged_is_incomplete_until_it_is_accepted(project):
    project.package(f=1, slow=1)
    project.write("benchmarks/b.py", benchmarks_of("f", "slow") + "def track_mended(): return 1 / 0\n")
    project.write("benchmarks/idle.py", "def setup(): raise NotImplementedError\ndef time_idle(): pass\n")
    project.commit()
    project.replace("benchmarks/b.py", "1 / 0", "f() / (f() - 1)")
    project.package(f=5, slow=1)
    report = project.gate("track_mended", "time_idle", status=1)
    assert (report["outcome"], report.verdicts) == ("incomplete", {"track_mended": "incomparable"})

    project.git("reset", "--quiet", "HEAD~1")
    project.rlxbench(*shlex.split(project.json("gate", "HEAD", "track_f", "track_mended", status=1)["accept"])[1:])
    report = project.gate("track_f", "track_mended", status=0)
    assert (report.verdicts["track_f"], report.rows["track_f"]["accepted"]) == ("worse", "Intended")

    # The entry covers neither another series in this change, nor the same one in the next.
    project.package(f=5, slow=5)
    assert project.json("gate", "HEAD~1", "track_slow", status=1)["outcome"] == "worse"
    project.package(f=25, slow=1)
    assert project.json("gate", "HEAD", "track_f", status=1)["outcome"] == "worse"


def test_a_model_whose_framework_is_missing_is_a_gap_unless_the_hardware_is_too(users_project):
    project = users_project
    torch_model = USERS_MODEL.replace("Mine", "Other").replace('"numpy"', '"torch"')
    project.write("benchmarks/other.py", torch_model)
    project.commit()
    (project.site / "torch.py").write_text("raise ModuleNotFoundError(\"No module named 'torch'\", name='torch')")
    project.profile(patterns=["mine", "other"], devices=["numpy-cpu", "torch-cpu"])
    report = project.json("gate", "HEAD", "other", status=1)
    assert report["outcome"] == "incomplete" and "this rig has the hardware" in str(report["cells"])
    project.profile(patterns=["mine", "other"], devices=["numpy-cpu", "torch-mps"])
    assert project.json("gate", "HEAD", "--budget=5", status=0)["outcome"] != "incomplete"
