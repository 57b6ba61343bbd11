"""The guard of `make test-quick`, on a small suite with one test of each kind."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support import ROOT

SUITE = """
import contextlib, multiprocessing, subprocess
import pytest

def test_plain():
    pass

@pytest.mark.slow
def test_marked():
    subprocess.run(["true"])

def test_with_a_slow_fixture(project):
    pass

def test_subprocess():
    with contextlib.suppress(Exception):
        subprocess.run(["true"])

def test_multiprocessing():
    multiprocessing.get_context("spawn").Process(target=print).start()

def test_framework():
    with contextlib.suppress(ImportError):
        import cupy
"""


@pytest.mark.slow
def test_slow_tests_are_left_out_and_unmarked_ones_fail_with_the_remedy(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "-p", "quick", "-p", "no:benchmark", "--junit-xml=report.xml"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT / "tests")}, check=False)

    cases = ElementTree.parse(tmp_path / "report.xml").iter("testcase")
    failures = {case.get("name"): [failure.get("message") for failure in case] for case in cases}
    remedy = "Mark it with @pytest.mark.slow, which leaves it out of `make test-quick`."
    assert failures == {
        "test_plain": [],
        "test_subprocess": [f"Failed: A quick test started a process. {remedy}"],
        "test_multiprocessing": [f"Failed: A quick test started a process. {remedy}"],
        "test_framework": [f"Failed: A quick test imported cupy. {remedy}"],
    }
