"""`init` and `install` in a project that is a package."""

import os
import subprocess

from external.conftest import CONF
from external.test_dependencies import write_wheels
from support import Workspace

from rlxbench.project.build.layer import make_layer, site_packages
from rlxbench.project.build.requirements import needed_requirements

SETUP = "import helper, setuptools\nsetuptools.setup(name='pkg', version='1', packages=['pkg'])"
PYPROJECT = """
[project]
name = "pkg"
dependencies = ["numpy"]
optional-dependencies = {all = ["pkg[torch]", "jax"], torch = ["torch>=2"], docs = ["sphinx"]}

[dependency-groups]
dev = ["ruff", {include-group = "data"}]
data = ["pandas"]
"""


def test_init_adds_no_folder_that_a_build_takes_for_a_package(project):
    (project.temp / "other").mkdir()
    fresh = Workspace(project.temp / "other")
    fresh.git("init", "--quiet")
    fresh.write("pkg/__init__.py", "")
    fresh.write("pyproject.toml", '[project]\nname = "pkg"\nversion = "1"\n')
    fresh.rlxbench("init")
    assert "Successfully built" in fresh.run("build", "--wheel", "--no-isolation", f"--outdir={fresh.temp}")


def test_the_benchmarks_get_the_smallest_extras_and_groups_that_they_import(tmp_path):
    (tmp_path / "pyproject.toml").write_text(PYPROJECT)
    (tmp_path / "pkg.py").write_text("import torch")
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/b.py").write_text("import pandas, pkg")
    assert needed_requirements(tmp_path, tmp_path / "benchmarks") == ["numpy", "torch>=2", "pandas"]


def test_install_builds_a_setup_script_that_imports_a_requirement(project, tmp_path):
    write_wheels(tmp_path / "wheels", {"1.0": "SIZE = 1"})
    project.write("perf/requirements.txt", "helper")
    project.write("perf/asv.conf.json", CONF.replace('"."', '".."'))
    project.delete("asv.conf.json")
    project.write("setup.py", SETUP)
    project.package(f=1)
    make_layer(tmp_path / "runner")
    variables = project.environment(
        PIP_NO_INDEX="1", PIP_FIND_LINKS=str(tmp_path / "wheels"), PIP_CONFIG_FILE=os.devnull
    )
    subprocess.run(
        [tmp_path / "runner/bin/python", "-m", "rlxbench", "install"], cwd=project.path, env=variables, check=True
    )
    assert {"helper.py", "pkg"} <= {path.name for path in site_packages(tmp_path / "runner").iterdir()}
