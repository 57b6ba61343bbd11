"""AMD cards: their sensors, through amdgpu's files in sysfs, and which of them HIP uses."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from rlxbench.measure.rig.check import Check, Fitness, read_sensor_number, read_sensor_text
from rlxbench.measure.rig.gpu import Gpu
from rlxbench.measure.rig.kfd import ComputeNode, compute_nodes, hip_nodes, processes_on
from rlxbench.measure.rig.processes import ROCM_DEVICE_FILE, has_open, workers_of_any_run

# For each of amdgpu's hwmon files: the name of the reading, and the divisor that converts to its unit.
# A card has either file for its power, or both. The average comes last, so that it wins.
_AMD_SENSORS = {
    "freq1_input": ("gpu_mhz", 1e6),
    "temp1_input": ("gpu_celsius", 1e3),
    "power1_input": ("gpu_watts", 1e6),
    "power1_average": ("gpu_watts", 1e6),
}
# RDNA3 and RDNA4 can report 100 % for as long as a HIP process lives, even an idle one.
# See https://github.com/ROCm/amdgpu/issues/153.
_GENERATIONS_BUSY_WHEN_IDLE = (11, 12)


class AmdGpu(Gpu):
    """An AMD card, read from its folder in sysfs."""

    def __init__(self, folder: Path, sysfs: Path) -> None:
        super().__init__()
        self._folder = folder
        self._sysfs = sysfs

    def address(self) -> str:
        """Return the card's PCI address, such as `0000:03:00.0`."""
        return self._folder.name

    def name(self) -> str:
        return self.address()

    def pci_id(self) -> tuple[int, int] | None:
        vendor = read_sensor_text(self._folder / "vendor")
        model = read_sensor_text(self._folder / "device")
        return (int(vendor, 16), int(model, 16)) if vendor and model else None

    def reading(self) -> dict[str, float]:
        readings = {}
        for file, (name, divisor) in _AMD_SENSORS.items():
            for path in self._folder.glob(f"hwmon/*/{file}"):
                value = read_sensor_number(path)
                if value:
                    readings[name] = value / divisor
        return readings

    def _percent_busy(self) -> int | None:
        return read_sensor_number(self._folder / "gpu_busy_percent")

    def _contention(self, worker_pids: Collection[int]) -> Check:
        if self._percent_busy() and self._is_kept_busy_by_workers_alone(worker_pids):
            detail = "no other program computes on it, but this card reports itself busy while our idle worker lives"
            return Check("gpu contention", Fitness.UNKNOWN, detail)
        return super()._contention(worker_pids)

    def _is_kept_busy_by_workers_alone(self, worker_pids: Collection[int]) -> bool:
        """Return whether the card misreports idle HIP processes, and all those that it has are workers."""
        if self._node is None or self._node.generation not in _GENERATIONS_BUSY_WHEN_IDLE:
            return False
        on_card = processes_on(self._node, self._sysfs)
        workers = {*worker_pids, *workers_of_any_run()}
        # Inside a container the ids do not match KFD's, so the processes are counted.
        hip_workers = [pid for pid in workers if pid in on_card or has_open(pid, ROCM_DEVICE_FILE)]
        return bool(hip_workers) and len(on_card) <= len(hip_workers)

    @cached_property
    def _node(self) -> ComputeNode | None:
        return next((node for node in compute_nodes(self._sysfs) if node.address == self.address()), None)


def amd_cards(sysfs: Path) -> list[AmdGpu]:
    """Return the cards that report their use, by PCI address."""
    folders = {path.parent.resolve() for path in sysfs.glob("class/drm/card*/device/gpu_busy_percent")}
    return [AmdGpu(folder, sysfs) for folder in sorted(folders, key=lambda folder: folder.name)]


def card_of_hip(cards: Sequence[AmdGpu], variables: Mapping[str, str], sysfs: Path) -> AmdGpu | None:
    """Return the card that HIP uses under those environment variables, or None if that cannot be told."""
    nodes = hip_nodes(compute_nodes(sysfs), variables)
    return next((card for card in cards if nodes and card.address() == nodes[0].address), None)
