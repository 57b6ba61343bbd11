"""NVIDIA cards: their sensors, through NVML, and which of them CUDA uses."""

import contextlib
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pynvml

from rlxbench.measure.rig.check import Check, Fitness
from rlxbench.measure.rig.gpu import Gpu

# NVML's reasons for lowered clocks, by bit. The power cap is left out, because any large matrix product reaches it.
_THROTTLE_REASONS = {0x08: "a hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "the power supply's brake"}
# CUDA 14 removes the second call of each pair, and older drivers lack the first.
_TEMPERATURE_CALLS = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature")
_THROTTLE_CALLS = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
_CUDA_UUID_SCRIPT = Path(__file__).with_name("cuda_uuid.py")
_CUDA_START_SECONDS = 60  # Chosen by hand, to be ample for a driver that has to wake several cards.


class NvidiaGpu(Gpu):
    """An NVIDIA card, read through NVML."""

    def __init__(self, handle: Any) -> None:
        super().__init__()
        self._card = handle

    def uuid(self) -> str | None:
        return self._query("nvmlDeviceGetUUID")

    def name(self) -> str | None:
        uuid = self.uuid()
        return uuid and uuid.removeprefix("GPU-")

    def pci_id(self) -> tuple[int, int] | None:
        info = self._query("nvmlDeviceGetPciInfo")
        if info is None:
            return None
        model, vendor = divmod(info.pciDeviceId, 1 << 16)
        return vendor, model

    def reading(self) -> dict[str, float]:
        milliwatts = self._query("nvmlDeviceGetPowerUsage")
        readings = {
            "gpu_mhz": self._query("nvmlDeviceGetClockInfo", pynvml.NVML_CLOCK_SM),
            "gpu_memory_mhz": self._query("nvmlDeviceGetClockInfo", pynvml.NVML_CLOCK_MEM),
            "gpu_celsius": self._query_first(_TEMPERATURE_CALLS, pynvml.NVML_TEMPERATURE_GPU),
            "gpu_watts": milliwatts and milliwatts / 1000,
        }
        return {name: value for name, value in readings.items() if value is not None}

    def free_bytes(self) -> int | None:
        memory = self._query("nvmlDeviceGetMemoryInfo")
        return None if memory is None else memory.free

    def joules(self) -> float | None:
        millijoules = self._query("nvmlDeviceGetTotalEnergyConsumption")  # Cards have it from Volta on.
        return None if millijoules is None else millijoules / 1000

    def _throttling(self) -> Check:
        reasons = self._query_first(_THROTTLE_CALLS)
        if reasons is None:
            return Check("gpu throttling", Fitness.UNKNOWN, "this card does not report it")
        causes = " and ".join(dict.fromkeys(cause for bit, cause in _THROTTLE_REASONS.items() if reasons & bit))
        if causes:
            remedy = "Let it cool, and check its fans and power cables."
            return Check("gpu throttling", Fitness.UNFIT, f"the GPU's clocks are lowered by {causes}", remedy)
        limit = self._query("nvmlDeviceGetEnforcedPowerLimit")
        default_limit = self._query("nvmlDeviceGetPowerManagementDefaultLimit")
        if limit and default_limit and limit < default_limit:
            detail = f"its power is limited to {limit // 1000} W of {default_limit // 1000} W"
            return Check("gpu throttling", Fitness.WARNING, detail, "Keep that limit the same from run to run.")
        return Check("gpu throttling", Fitness.OK, "none")

    def _percent_busy(self) -> int | None:
        rates = self._query("nvmlDeviceGetUtilizationRates")
        return None if rates is None else rates.gpu

    def _processes(self) -> list[int]:
        queries = ("nvmlDeviceGetComputeRunningProcesses", "nvmlDeviceGetGraphicsRunningProcesses")
        return sorted(process.pid for query in queries for process in self._query(query) or ())

    def _query(self, call: str, *arguments: int) -> Any:
        """Call an NVML function on this card. Return None if the card, the driver or pynvml lacks it."""
        function = getattr(pynvml, call, None)
        try:
            return function(self._card, *arguments) if function else None
        except pynvml.NVMLError:
            return None

    def _query_first(self, calls: Sequence[str], *arguments: int) -> Any:
        """Return the answer of the first of these functions that gives one."""
        answers = (self._query(call, *arguments) for call in calls)
        return next((answer for answer in answers if answer is not None), None)


def nvidia_cards() -> list[NvidiaGpu]:
    """Return the cards that NVML can open, in the order in which `nvidia-smi` lists them."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return []
    cards = []
    for index in range(count):
        with contextlib.suppress(pynvml.NVMLError):  # A scheduler may deny this job some of the cards.
            cards.append(NvidiaGpu(pynvml.nvmlDeviceGetHandleByIndex(index)))
    return cards


def card_of_cuda(cards: Sequence[NvidiaGpu], variables: Mapping[str, str]) -> NvidiaGpu | None:
    """Return the card that CUDA uses under those environment variables, or None if that cannot be told."""
    if len(cards) <= 1:
        return cards[0] if cards else None
    uuid = cuda_uuid(variables)
    return next((card for card in cards if uuid and card.uuid() == uuid), None)


def cuda_uuid(variables: Mapping[str, str]) -> str | None:
    """Return the UUID of CUDA's first device under those environment variables, or None if it has none.

    Only CUDA can tell, because by default it puts the card that it takes for the fastest first, and NVML does not.
    It reads its variables once per process, so a fresh process asks.
    """
    command = [sys.executable, "-I", "-S", str(_CUDA_UUID_SCRIPT)]
    try:
        answer = subprocess.check_output(
            command, env=variables, text=True, stderr=subprocess.DEVNULL, timeout=_CUDA_START_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.strip()
