"""The sensors of a real, otherwise idle NVIDIA card. These run only if RLXBENCH_TEST_DEVICES names a CUDA device."""

import os
import time

import pytest
from support import REQUIRED, cell, hasty_runner, need

from rlxbench.measure.rig.nvidia import cuda_uuid

CUDA_DEVICES = [name for name in REQUIRED if name.endswith("-cuda")]
DEVICES = CUDA_DEVICES + [name for name in REQUIRED if name == "wgpu-gpu"]
# A card reports its use over the last second, and the check then waits 1.3 s for that to fall.
LOAD_SECONDS = 4
SECONDS_UNTIL_LOAD_SHOWS = 1.2

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CUDA_DEVICES, reason="no CUDA device is to be tested")]


@pytest.fixture(scope="module", params=DEVICES or [None])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def runner(device):
    with hasty_runner() as runner:
        need(runner, device)
        yield runner


def states(runner, device):
    checks = runner.workers.gpu_of(device).checks(runner.workers.pids())
    return {check.name: check.state for check in checks}


def test_the_card_that_is_watched_is_busy_only_while_the_worker_computes(runner, device):
    with runner.loaded(cell(device, size="4096x4096x4096")) as loaded:
        loaded.worker.request("sample", seconds=LOAD_SECONDS, program=0, drop_first_under=0)
        time.sleep(SECONDS_UNTIL_LOAD_SHOWS)
        while_computing = states(runner, device)
        loaded.worker.await_answer()
    assert while_computing["gpu contention"] == "unfit"
    assert states(runner, device)["gpu contention"] == "ok"


def test_cuda_and_nvml_give_the_card_the_same_uuid(runner, device):
    if device not in CUDA_DEVICES:
        pytest.skip("a graphics API may choose another card than CUDA")
    uuid = cuda_uuid(os.environ)
    assert uuid is not None
    assert runner.workers.gpu_of(device).uuid() == uuid
    assert cuda_uuid(os.environ | {"CUDA_VISIBLE_DEVICES": uuid[:12]}) == uuid
    assert cuda_uuid(os.environ | {"CUDA_VISIBLE_DEVICES": ""}) is None


def test_watts_clocks_heat_and_throttling_are_read(runner, device):
    readings = runner.measure(cell(device, size="small")).conditions["after"]
    assert 1 < readings["gpu_watts"] < 2000
    assert 100 < readings["gpu_mhz"] < 5000
    assert 100 < readings["gpu_memory_mhz"] < 20000
    assert 5 < readings["gpu_celsius"] < 110
    assert runner.workers.gpu_of(device).free_bytes() > 0
    assert states(runner, device)["gpu throttling"] != "unknown"
