"""Settings and fixtures for every test. support.py describes the projects."""

import gc
import os
import shutil
from importlib.util import find_spec

import pytest
import quick
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright
from support import Project, ProtocolProject, UsersProject, require

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime themselves.

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=25)
settings.load_profile("seeded")

# The files that import a framework as they load. A rig that tests its own device need not have every framework.
NEEDED_FRAMEWORKS = {
    "backends/test_fusion.py": ["jax", "mlx"],
    "backends/test_operands.py": ["jax", "mlx", "torch"],
    "backends/test_wgpu.py": ["wgpu"],
    "graphs/test_files.py": ["onnx", "onnxruntime"],
    "graphs/test_providers.py": ["onnx", "onnxruntime"],
    "graphs/test_reference.py": ["onnx", "onnxruntime"],
    "graphs/test_tracking.py": ["onnx", "onnxruntime"],
    "patterns/test_kernels.py": ["torch"],
    "patterns/test_models.py": ["torch"],
}
collect_ignore = [path for path, needs in NEEDED_FRAMEWORKS.items() if not all(map(find_spec, needs))]


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Run only the tests that need no subprocess or framework.")
    parser.addoption("--slow", action="store_true", help="Run only the tests that --quick leaves out.")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: starts a process, imports a framework or simulates for many seconds")
    if config.getoption("quick"):
        collect_ignore[:] = NEEDED_FRAMEWORKS
        # With several processes, the first only starts the others.
        if hasattr(config, "workerinput") or not config.getoption("numprocesses", None):
            config.pluginmanager.register(quick)


def pytest_collection_modifyitems(config, items):
    if config.getoption("slow"):
        items[:] = [test for test in items if quick.is_slow(test) or is_left_uncollected_by_quick(test)]


def is_left_uncollected_by_quick(test):
    return test.path.as_posix().endswith(tuple(NEEDED_FRAMEWORKS))


def pytest_collection_finish():
    gc.freeze()  # Collecting the tests imports the frameworks, whose objects would slow every later collection.


def pytest_report_header():
    return [f"{path} is left out, as it needs {' and '.join(NEEDED_FRAMEWORKS[path])}" for path in collect_ignore]


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_users_settings(tmp_path_factory):
    """Tests have their own asv machine file, git identity, cache and locks, and see none of the user's flags."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("RLX_", "FK_", "GIT_")) or name == "RLXBENCH_PROFILE":
                patch.delenv(name)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Hundreds of processes would compile the package.
        # By default, OpenBLAS's idle threads spin for a tenth of a second in every process that imports NumPy.
        patch.setenv("OPENBLAS_THREAD_TIMEOUT", "16")
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("RLXBENCH_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "test")
            patch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def protocol_project(tmp_path):
    return ProtocolProject(tmp_path)


@pytest.fixture
def users_project(tmp_path):
    return UsersProject(tmp_path)


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "Chromium")
    expect.set_options(timeout=30_000)  # On a slow, busy machine, the chart library alone takes over five seconds.
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])
