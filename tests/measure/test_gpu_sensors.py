"""Reading a card's sensors. Stand-ins play NVML and amdgpu's files."""

from types import SimpleNamespace

import pynvml
import pytest

from rlxbench.measure.rig import amd
from rlxbench.measure.rig import gpu as gpu_module
from rlxbench.measure.rig.amd import AmdGpu
from rlxbench.measure.rig.nvidia import NvidiaGpu

OLD_CALLS = ("nvmlDeviceGetTemperature", "nvmlDeviceGetCurrentClocksThrottleReasons")
NEW_CALLS = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetCurrentClocksEventReasons")
HEAT = 0x20
IDLE_AND_POWER_CAP = 0x5


@pytest.fixture
def nvml(monkeypatch):
    """Return a function that sets an NVML call's answers, of which the last repeats. Other calls are not supported."""

    def unsupported(*arguments):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    def answer(call, *answers):
        left = list(answers)
        monkeypatch.setattr(pynvml, call, lambda *_: left.pop(0) if left[1:] else left[0], raising=False)

    for call in dir(pynvml):
        if call.startswith("nvmlDeviceGet"):
            monkeypatch.setattr(pynvml, call, unsupported)
    return answer


def states(gpu, worker_pids=()):
    return [check.state for check in gpu.checks(worker_pids)]


@pytest.mark.parametrize(
    ("reasons", "percents", "state"), [(IDLE_AND_POWER_CAP, [100, 100, 0], "ok"), (HEAT, [100], "unfit")]
)
def test_nvidia_and_our_own_last_call_is_no_contention(nvml, reasons, percents, state):
    nvml(NEW_CALLS[1], reasons)
    nvml("nvmlDeviceGetUtilizationRates", *(SimpleNamespace(gpu=percent) for percent in percents))
    checks = NvidiaGpu("a handle").checks([])
    assert [(check.state, bool(check.remedy)) for check in checks] == [(state, state == "unfit")] * 2


@pytest.mark.parametrize(
    ("offered", "removed"),
    [(NEW_CALLS, OLD_CALLS), (OLD_CALLS, NEW_CALLS), (OLD_CALLS, ())],
    ids=["cuda-14", "old-pynvml", "old-driver"],
)
def test_heat_is_read_through_whichever_calls_nvml_has(nvml, monkeypatch, offered, removed):
    nvml(offered[0], 91)
    nvml(offered[1], HEAT)
    for call in removed:
        monkeypatch.delattr(pynvml, call, raising=False)
    gpu = NvidiaGpu("a handle")
    assert (gpu.reading(), states(gpu)[0]) == ({"gpu_celsius": 91}, "unfit")


@pytest.mark.usefixtures("nvml")
def test_what_pynvml_no_longer_has_is_unknown(monkeypatch):
    gpu = NvidiaGpu("a handle")
    for call in dir(pynvml):
        if call.startswith("nvmlDeviceGet"):
            monkeypatch.delattr(pynvml, call)
    assert (gpu.reading(), gpu.free_bytes(), states(gpu)) == ({}, None, ["unknown", "unknown"])


@pytest.mark.parametrize(
    ("microwatts", "watts"),
    [({"input": 31_000_000}, 31), ({"average": 45_000_000}, 45), ({"input": 31_000_000, "average": 45_000_000}, 45)],
)
def test_an_amd_cards_power_is_read_from_either_file(tmp_path, microwatts, watts):
    hwmon = tmp_path / "hwmon/hwmon3"
    hwmon.mkdir(parents=True)
    for kind, value in microwatts.items():
        (hwmon / f"power1_{kind}").write_text(f"{value}\n")
    assert AmdGpu(tmp_path, tmp_path).reading() == {"gpu_watts": watts}


RDNA2 = 100300
RDNA3 = 110000
RDNA4 = 120001
# No system has process ids as high as these.
WORKER = 5_000_001
STRANGER = 5_000_002
WORKER_ON_THE_HOST = 5_000_003


def busy_amd_card(sysfs, generation, queues):
    """Return a card that reports 100 %. `queues` gives the id of the card that each process computes on; ours is 7."""
    texts = {
        "devices/0000:03:00.0/gpu_busy_percent": 100,
        "class/kfd/kfd/topology/nodes/1/gpu_id": 7,
        "class/kfd/kfd/topology/nodes/1/properties": f"simd_count 9\nlocation_id 768\ngfx_target_version {generation}",
    }
    texts |= {f"class/kfd/kfd/proc/{pid}/queues/0/gpuid": card for pid, card in queues.items()}
    for name, text in texts.items():
        (sysfs / name).parent.mkdir(parents=True, exist_ok=True)
        (sysfs / name).write_text(f"{text}\n")
    return AmdGpu(sysfs / "devices/0000:03:00.0", sysfs)


@pytest.mark.parametrize(
    ("generation", "queues", "state"),
    [
        (RDNA3, {WORKER: 7}, "unknown"),
        (RDNA4, {WORKER: 7, STRANGER: 8}, "unknown"),
        (RDNA3, {WORKER: 7, STRANGER: 7}, "unfit"),
        (RDNA3, {STRANGER: 7}, "unfit"),
        (RDNA3, {}, "unfit"),
        (RDNA2, {WORKER: 7}, "unfit"),
    ],
    ids=["ours-alone", "stranger-on-another-card", "stranger-too", "stranger-alone", "graphics", "truthful-card"],
)
def test_our_idle_worker_is_no_contention_on_cards_that_then_report_busy(
    tmp_path, monkeypatch, generation, queues, state
):
    monkeypatch.setattr(gpu_module, "_SETTLE_SECONDS", 0)
    assert states(busy_amd_card(tmp_path, generation, queues), [WORKER])[1] == state


@pytest.mark.parametrize(("others", "state"), [({}, "unknown"), ({STRANGER: 7}, "unfit")])
def test_in_a_container_our_idle_worker_is_known_by_count(tmp_path, monkeypatch, others, state):
    monkeypatch.setattr(gpu_module, "_SETTLE_SECONDS", 0)
    monkeypatch.setattr(amd, "has_open", lambda pid, *devices: pid == WORKER)
    assert states(busy_amd_card(tmp_path, RDNA3, {WORKER_ON_THE_HOST: 7} | others), [WORKER])[1] == state
