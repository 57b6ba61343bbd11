"""Which patterns a command knows, and that loading some changes nothing for the next."""

import subprocess
import sys

import pytest

from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.project.benchmark_files import load_catalog, may_have_plain_benchmarks

MODEL = """
class Mine(Model):
    backend = "numpy"
    sizes = {"small": (4,)}
    n: int
    inputs = lambda self, draw: {"x": draw.activation(self.n)}
    build = lambda self: lambda x: x + x
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    folder = tmp_path / "benchmarks"
    folder.mkdir()
    (folder / "__init__.py").write_text('"""The suite."""')
    (folder / "common.py").write_text("from rlxbench import Model, PatternSuite")
    return folder


@pytest.mark.parametrize("pattern", ["Mine", "'mine'"])
def test_a_suite_file_need_not_mention_rlxbench(folder, pattern):
    suite = f"class Tracked(PatternSuite, pattern={pattern}): ..."
    (folder / "nets.py").write_text(f"from .common import Model, PatternSuite\n{MODEL}\n{suite}")
    catalog = load_catalog(folder)
    assert catalog.default_names == ["mine"]
    assert catalog.suites == {"mine": "nets.Tracked"}
    assert not may_have_plain_benchmarks(folder)


def test_a_pattern_without_a_suite_is_found_too(folder):
    (folder / "nets.py").write_text(f"from .common import Model\n{MODEL}")
    assert load_catalog(folder).default_names == ["mine"]
    assert "mine" not in BUILT_IN.patterns


def test_a_file_of_plain_benchmarks_is_left_to_asv(folder):
    (folder / "plain.py").write_text(
        "# rlxbench gates this.\nimport not_built_yet\nclass Plain(not_built_yet.Base):\n    sizes = [1, 2]"
    )
    assert load_catalog(folder).default_names == []
    assert may_have_plain_benchmarks(folder)


@pytest.mark.slow
def test_running_a_file_does_not_change_the_next_runs_patterns(tmp_path):
    (tmp_path / "mine.py").write_text(f"from rlxbench import Model\n{MODEL}")
    (tmp_path / "rlxbench.toml").write_text('when_unfit = "ignore"\ndevices = "numpy"\npolicies = "f32"')
    script = """
import rlxbench
assert [outcome.cell.pattern for outcome in rlxbench.run("mine.py")] == ["mine"]
assert {outcome.cell.pattern for outcome in rlxbench.run(size="tiny")} >= {"matmul", "ffn"}
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
