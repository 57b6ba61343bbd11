"""The gate accounts for each of BASE's benchmarks, whatever a pull request does to their files."""

import shlex
from pathlib import Path

from support import USERS_MODEL, paced
from trust.conftest import BENCHMARK
from trust.test_random_edits import KINDS, Tree

ONLY_NUMPY_AND_JAX = """
policies = ["f32"]
when_unfit = "ignore"
exclude = [{devices = ["torch", "mlx", "wgpu", "cupy", "ort", "jax-cuda", "jax-tpu"], reason = "they take time"}]
"""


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


def test_parameters_that_look_alike_are_all_judged_even_under_a_new_name(project):
    params = '[{"rows": 10, "cols": 100}, {"rows": 100, "cols": 10}'
    source = "import pkg\ndef track_{0}(shape): return max(pkg.{0}(), shape['rows'])\ntrack_{0}.params = {1}]"
    project.package(old=1)
    project.write("benchmarks/b.py", source.format("old", params))
    project.commit()
    project.package(new=100)
    project.write("benchmarks/b.py", source.format("new", params + ', {"rows": 1}'))
    assert sorted(project.gate(status=1).verdicts.values()) == ["new", "same", "worse"]


def test_a_command_that_is_deleted_with_its_script_is_still_run(project):
    project.write("cost.txt", "1")
    project.write("benchmarks/bench.sh", "echo a $(cat cost.txt) ms")
    project.command("sh benchmarks/bench.sh")
    project.commit()
    project.write("cost.txt", "10")
    project.delete("benchmarks/bench.sh")
    project.delete("benchmarks/c.py")
    assert project.gate(status=1).verdicts == {"track_ms a": "worse"}


def test_a_programs_benchmark_is_removed_only_together_with_its_function(project):
    def write(functions, benchmarks):
        project.write("library.sh", "".join(f"{name}() {{ echo 1; }}\n" for name in functions))
        project.write("bench.sh", ". ./library.sh\n" + "".join(f"echo BM_{name} $({name}) ms\n" for name in benchmarks))

    project.command("sh bench.sh")
    write(["kept", "gone", "unwatched"], ["kept", "gone", "unwatched"])
    project.commit()
    write(["kept", "unwatched"], ["kept", "unwatched"])
    assert project.gate(status=0).verdicts["track_ms BM_gone"] == "removed"
    write(["kept", "unwatched"], ["kept"])
    assert project.gate(status=1).verdicts["track_ms BM_unwatched"] == "lost"


def test_a_new_pattern_for_every_backend_needs_only_one_of_them(project):
    (project.site / "jax.py").write_text("raise ModuleNotFoundError(\"No module named 'jax'\", name='jax')")
    Path(project.env["RLXBENCH_PROFILE"]).write_text(ONLY_NUMPY_AND_JAX)
    project.package(f=1)
    project.commit()
    project.package(f=1, g=1)
    project.write("benchmarks/b.py", KINDS["pattern"].format(**vars(Tree(function="g"))))
    assert set(project.gate(status=0).verdicts.values()) == {"new"}
