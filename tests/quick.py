"""The pytest plugin behind `make test-quick`, which runs only the tests that need no subprocess or framework.

A test is left out if it is marked `slow`, or uses a fixture that makes a repository or starts a browser. Any other
test fails as soon as it starts a process or imports a framework, so that the quick run stays quick.
"""

import platform
import sys

import pytest

FRAMEWORKS = {"torch", "jax", "mlx", "wgpu", "cupy", "onnx", "onnxruntime"}
SLOW_FIXTURES = {"project", "protocol_project", "users_project", "clone", "browser"}
# The audit events of the ways in which Python starts a process.
PROCESS_EVENTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.exec", "os.system"}
# Two of multiprocessing's ways raise no such event, but import one of these just before they start a process.
PROCESS_MODULES = {"multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver"}
REMEDY = "Mark it with @pytest.mark.slow, which leaves it out of `make test-quick`."


def pytest_configure():
    platform.processor()  # Importing asv asks for this, which runs `uname` the first time only.
    sys.addaudithook(fail_if_slow)


def fail_if_slow(event, arguments):
    """Fail the running test. pytest's exception is no `Exception`, so the code under test cannot swallow it."""
    module = arguments[0] if event == "import" else ""
    if event in PROCESS_EVENTS or module in PROCESS_MODULES:
        pytest.fail(f"A quick test started a process. {REMEDY}")
    package = module.partition(".")[0]
    if package in FRAMEWORKS:
        pytest.fail(f"A quick test imported {package}. {REMEDY}")


def is_slow(test):
    return bool(test.get_closest_marker("slow") or SLOW_FIXTURES.intersection(test.fixturenames))


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[test for test in items if is_slow(test)])
    items[:] = [test for test in items if not is_slow(test)]
