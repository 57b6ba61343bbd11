"""Each side runs its own commit's code and its own pins, or the gate does not pass."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from external.test_dependencies import write_wheels
from trust.conftest import BENCHMARK

from rlxbench.project.layout import import_roots
from rlxbench.project.startup import rlxbench_guard as guard

IMPORTS_HELPER = "def track_size():\n    import helper\n    return helper.SIZE\n"
WHEEL = "python -m build --wheel --no-isolation --skip-dependency-check --outdir {build_cache_dir} {build_dir}"


def give_the_rig_a_helper(project, version, size):
    for old in project.site.glob("helper-*"):
        shutil.rmtree(old)
    (project.site / "helper.py").write_text(f"SIZE = {size}")
    (project.site / f"helper-{version}.dist-info").mkdir()
    (project.site / f"helper-{version}.dist-info/METADATA").write_text(f"Name: helper\nVersion: {version}\n")


def test_pytest_does_not_import_the_working_tree(project, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # pytest-benchmark would switch itself off.
    project.write("pkg/__init__.py", "import time\ndef f(): time.sleep(0.002)")
    project.write("benchmarks/test_speed.py", "import pkg\ndef test_f(benchmark):\n    benchmark(pkg.f)\n")
    options = "--benchmark-max-time=0.05 --benchmark-json={output}"
    project.command(f"python -m pytest -q {{benchmarks}}/test_speed.py {options}", "pytest-benchmark")
    project.commit()
    project.replace("pkg/__init__.py", "0.002", "0.05")
    assert set(project.gate(status=1).verdicts.values()) == {"worse"}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pyproject.toml", '[tool.setuptools.packages.find]\nwhere = ["python"]'),
        ("pyproject.toml", '[tool.setuptools.package-dir]\n"" = "python"'),
        ("pyproject.toml", '[tool.hatch.build.targets.wheel]\npackages = ["python/pkg"]'),
        ("pyproject.toml", '[tool.maturin]\npython-source = "python"'),
        ("pyproject.toml", '[tool.poetry]\npackages = [{include = "pkg", from = "python"}]'),
        ("pyproject.toml", '[project]\nname = "pkg"'),
        ("setup.cfg", "[options]\npackage_dir =\n    = python"),
        ("setup.py", "setup(package_dir={'': 'python'})"),
    ],
)
def test_a_declared_folder_of_packages_is_found(tmp_path, file, text):
    (tmp_path / "python/pkg").mkdir(parents=True)
    (tmp_path / "python/pkg/__init__.py").touch()
    assert import_roots(tmp_path) == [tmp_path]
    (tmp_path / file).write_text(text)
    assert import_roots(tmp_path) == [tmp_path, tmp_path / "python"]


@pytest.mark.parametrize(("declares", "outcome"), [(True, "worse"), (False, "incomplete")])
def test_an_installed_copy_of_head_never_passes_for_base(project, declares, outcome):
    if declares:
        project.write("pyproject.toml", '[tool.setuptools.packages.find]\nwhere = ["python"]')
    project.package("python/pkg", f=1)
    project.write("benchmarks/b.py", BENCHMARK)
    project.commit()
    project.package("python/pkg", f=10)
    shutil.copytree(project.path / "python/pkg", project.site / "pkg")
    assert project.gate(status=1)["outcome"] == outcome


def test_code_and_data_that_are_taken_from_the_working_tree_by_their_path(project):
    top = "import pathlib, runpy, importlib.util as util\nTOP = pathlib.Path(__file__).parents[1]\n"
    load = "spec = util.spec_from_file_location('m', TOP / 'pkg/__init__.py')\n    m = util.module_from_spec(spec)"
    project.write(
        "benchmarks/code.py", f"{top}def track_code():\n    {load}\n    spec.loader.exec_module(m)\n    return m.f()"
    )
    project.write("benchmarks/data.py", f"{top}def track_data(): return float((TOP / 'cost.txt').read_text())")
    project.package(f=1)
    project.write("cost.txt", "1")
    project.commit()
    project.package(f=10)
    project.write("cost.txt", "10")
    report = project.gate(status=1)
    assert report.verdicts["track_code"] == "failed" and "not from the commit that is measured" in report.text
    assert [gap["key"] for gap in report["gaps"]] == ["file cost.txt"]


def test_a_pin_of_an_imported_package_is_installed_or_is_a_gap(project, tmp_path):
    options = write_wheels(tmp_path / "wheels", {"1.0": "SIZE = 1", "2.0": "SIZE = 10"})
    give_the_rig_a_helper(project, "1.0", 1)
    project.write("benchmarks/b.py", IMPORTS_HELPER)
    project.write("requirements/base.txt", "helper==1.0")
    project.write("requirements.txt", f"{options}-r requirements/base.txt")
    project.commit()
    project.rlxbench("track", "HEAD", "--no-publish")
    project.write("requirements/base.txt", "helper==2.0")
    for report in (project.judged("compare", status=1), project.json("gate", "HEAD~1", "HEAD", status=1)):
        assert (report["outcome"], [gap["key"] for gap in report["gaps"]]) == ("incomplete", ["pin of helper"])
    report = project.json("gate", "HEAD~1", "HEAD", "--own-dependencies", status=1)
    assert (report["outcome"], report["gaps"]) == ("worse", [])
    assert "helper 1.0 → 2.0" in str(report["notes"])


def test_a_range_is_not_resolved_anew_for_an_edit_that_leaves_it_alone(project, tmp_path):
    options = write_wheels(tmp_path / "wheels", {"1.0": "SIZE = 1"})
    project.setting('"rlxbench_dependencies": true')
    project.write("benchmarks/b.py", IMPORTS_HELPER)
    project.write("requirements.txt", f"{options}helper>=1\n")
    project.commit()
    project.rlxbench("gate", "HEAD", "HEAD")
    write_wheels(tmp_path / "wheels", {"2.0": "SIZE = 10"})
    project.write("requirements.txt", f"# What we need\n{options}--no-binary other\nhelper>=1\n")
    assert project.gate(status=0).verdicts == {"track_size": "same"}


def test_a_build_with_a_bare_pip_and_two_wheels_changes_nothing_that_is_measured(project, tmp_path):
    write_wheels(tmp_path / "wheels", {"2.0": "SIZE = 10"})
    give_the_rig_a_helper(project, "1.0", 1)
    (wheel,) = (tmp_path / "wheels").iterdir()
    commands = [f"pip install --quiet --no-index {wheel}", f"cp {wheel} {{build_cache_dir}}", WHEEL]
    project.replace("asv.conf.json", '"build_command": []', f'"build_command": {commands}'.replace("'", '"'))
    project.write("pyproject.toml", '[project]\nname = "pkg"\nversion = "1"\n[tool.setuptools]\npackages = ["pkg"]')
    project.package(f=7)
    project.write("benchmarks/b.py", f"{BENCHMARK}{IMPORTS_HELPER}")
    project.commit()
    rows = project.verdicts("gate", "HEAD", "HEAD")
    assert {key: row["head"] for key, row in rows.items()} == {("track_f",): 7, ("track_size",): 1}


def test_both_sides_are_built_under_the_same_compiler_flags(project):
    project.command("cat out.txt", {"ms": r"(?P<name>a) (?P<value>\d+)"}, 'build = "echo a ${CFLAGS#-O} > out.txt"')
    project.commit()
    project.rlxbench("gate", "HEAD", "HEAD", CFLAGS="-O1")
    assert project.gate(status=0, CFLAGS="-O3").verdicts == {"track_ms a": "same"}


def test_an_environment_among_the_benchmarks_is_left_out(project):
    project.setting('"env_dir": "benchmarks/env"')
    project.package(f=1)
    project.write("benchmarks/b.py", BENCHMARK)
    project.commit()
    project.rlxbench("gate", "HEAD", "HEAD")
    (environment,) = project.path.glob("benchmarks/env/*/")
    (environment / "stray.py").write_text("import rlxbench\nclass Stray(rlxbench.Model): 1 / 0\n")
    assert project.gate(status=0).verdicts == {"track_f": "same"}


def test_a_source_file_of_another_language_hides_no_package(project):
    give_the_rig_a_helper(project, "1.0", 1)
    project.write("src/helper.rs", "")
    project.write("benchmarks/b.py", IMPORTS_HELPER)
    project.commit()
    assert project.gate(status=0).verdicts == {"track_size": "same"}


@pytest.mark.slow
def test_a_python_that_lies_in_the_checkout_still_starts(tmp_path):
    settings = {
        guard.COMMIT: str(tmp_path),
        guard.COPIES: sys.base_prefix,
        "PYTHONPATH": str(Path(guard.__file__).parent),
    }
    subprocess.run([sys.executable, "-c", "import json"], env=settings, check=True)
