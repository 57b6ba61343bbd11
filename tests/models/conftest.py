"""Measures the models in tests/data/models, with one worker per device for all of a file's tests."""

import pytest
from support import REQUIRED, ROOT, cell, need

from rlxbench.core.series import ALL, COMPILE_TIME
from rlxbench.measure.runner import Runner
from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.patterns.loading import with_files
from rlxbench.project.settings.profile import Budget
from rlxbench.project.settings.rigs import Rig


@pytest.fixture(scope="session")
def catalog():
    return with_files(BUILT_IN, sorted((ROOT / "tests/data/models").glob("*.py")))


@pytest.fixture(scope="module")
def measure(catalog):
    """Return a function that measures a cell. It times a compile, which takes a fresh worker, only if asked."""
    budget = Budget(min_seconds=0, max_seconds=0, when_unfit="ignore")
    with pytest.MonkeyPatch.context() as patch, Runner(Rig("test"), budget, catalog=catalog) as runner:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # Compiling is most of the time of JAX's tests.

        def measure(pattern, device, policy="f32", size="small", variant=None, *, compiling=False):
            if device not in REQUIRED:
                pytest.skip(f"{device} is not to be tested")
            need(runner, device)
            wanted = [series for series in ALL if compiling or series != COMPILE_TIME]
            variant = variant or catalog.patterns[pattern].variants[0]
            return runner.measure(cell(device, policy, size, pattern, variant), wanted)

        yield measure
