"""Finding the card that a device's workers use, so that it is the one that is locked and whose sensors are read."""

import platform
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from rlxbench.measure.rig.amd import AmdGpu, amd_cards, card_of_hip
from rlxbench.measure.rig.check import read_sensor_text
from rlxbench.measure.rig.gpu import Gpu
from rlxbench.measure.rig.kfd import compute_nodes, hip_nodes
from rlxbench.measure.rig.nvidia import NvidiaGpu, card_of_cuda, nvidia_cards

# The prefixes of the environment variables by which CUDA and ROCm choose a card.
_CHOOSING_PREFIXES = ("CUDA_", "HIP_", "ROCR_")
# The PCI ids by which JAX knows a TPU.
_GOOGLE = "0x1ae0"
_TPUS = ("0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076")


class Adapter(NamedTuple):
    """The card that a graphics API chose, which tells neither its address nor its UUID."""

    vendor_id: int
    device_id: int
    position: int  # among the cards of that model


class Cards:
    """The rig's cards. They are opened on first use, so a run on the CPU never loads NVML."""

    def __init__(self, sysfs: Path = Path("/sys")) -> None:
        self._sysfs = sysfs
        self._unknown = Gpu()
        self._found: dict[object, Gpu] = {}

    def in_use(self, hardware: str, variables: Mapping[str, str], adapter: Adapter | None = None) -> Gpu:
        """Return the card of a worker on that kind of hardware, with those environment variables.

        If it cannot be told, the answer is a card whose checks are all `unknown`, and never another card.
        """
        choosing = frozenset(item for item in variables.items() if item[0].startswith(_CHOOSING_PREFIXES))
        key = (hardware, choosing, adapter)
        if key not in self._found:
            self._found[key] = self._find(hardware, variables, adapter) or self._unknown
        return self._found[key]

    def only_visible(self, hardware: str, variables: Mapping[str, str]) -> str | None:
        """Return the name of such a worker's card, or None if it could use others too, or if that cannot be told.

        A graphics API sees every card, and a model may spread itself over all those that its framework sees.
        """
        match hardware:
            case "cuda":
                visible = variables.get("CUDA_VISIBLE_DEVICES")
                sees_one = len(self._nvidia) == 1 or (visible is not None and "," not in visible)
            case "rocm":
                sees_one = len(hip_nodes(compute_nodes(self._sysfs), variables)) == 1
            case _:
                sees_one = False
        return self.in_use(hardware, variables).name() if sees_one else None

    def has(self, hardware: str, variables: Mapping[str, str]) -> bool:
        """Return whether the rig has that kind of hardware for such a worker, whichever frameworks are installed."""
        match hardware:
            case "cpu":
                return True
            case "cuda":
                return bool(self._nvidia) and variables.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
            case "rocm":
                return bool(hip_nodes(compute_nodes(self._sysfs), variables))
            case "mps" | "metal" | "coreml":
                return (sys.platform, platform.machine()) == ("darwin", "arm64")
            case "gpu":
                return any(self.has(kind, variables) for kind in ("cuda", "rocm", "metal"))
            case "tpu":
                folders = self._sysfs.glob("bus/pci/devices/*")
                ids = ((read_sensor_text(each / "vendor"), read_sensor_text(each / "device")) for each in folders)
                return any(vendor == _GOOGLE and device in _TPUS for vendor, device in ids)
        return False

    def _find(self, hardware: str, variables: Mapping[str, str], adapter: Adapter | None) -> Gpu | None:
        match hardware:
            case "cuda":
                return card_of_cuda(self._nvidia, variables)
            case "rocm":
                return card_of_hip(self._amd, variables, self._sysfs)
            case "gpu":
                return self._card_of(adapter)
        return None

    def _card_of(self, adapter: Adapter | None) -> Gpu | None:
        """Return the adapter's card. Cards of one model are taken to be in the order of the PCI bus."""
        cards: list[Gpu] = [*self._nvidia, *self._amd]
        if adapter:
            # A sandbox may hide a card's ids, which does not rule the card out.
            cards = [card for card in cards if card.pci_id() in (None, (adapter.vendor_id, adapter.device_id))]
        if len(cards) == 1:
            return cards[0]
        return cards[adapter.position] if adapter and adapter.position < len(cards) else None

    @cached_property
    def _nvidia(self) -> list[NvidiaGpu]:
        return nvidia_cards()

    @cached_property
    def _amd(self) -> list[AmdGpu]:
        return amd_cards(self._sysfs)
