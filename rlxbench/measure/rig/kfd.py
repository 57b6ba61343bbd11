"""What KFD, the part of amdgpu that serves ROCm, lists in sysfs, and how ROCm chooses among its GPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlxbench.measure.rig.check import read_sensor_number, read_sensor_text


@dataclass(frozen=True)
class ComputeNode:
    """A GPU as ROCm sees it."""

    address: str  # on the PCI bus
    uuid: str
    gpu_id: int | None  # by which KFD's list of processes names it
    generation: int  # such as 11 for gfx1100


def compute_nodes(sysfs: Path) -> list[ComputeNode]:
    """Return the GPUs in ROCm's order, which need not be that of the PCI bus."""
    nodes = []
    for folder in sorted(sysfs.glob("class/kfd/kfd/topology/nodes/[0-9]*"), key=lambda folder: int(folder.name)):
        properties = _read_properties(folder / "properties")
        # A CPU has no SIMD units. A card that a container is denied cannot be read, and ROCm does not count it.
        if properties.get("simd_count"):
            node = ComputeNode(
                address=_pci_address(properties),
                uuid=f"GPU-{properties.get('unique_id', 0):016x}",
                gpu_id=read_sensor_number(folder / "gpu_id"),
                generation=properties.get("gfx_target_version", 0) // 10_000,
            )
            nodes.append(node)
    return nodes


def processes_on(node: ComputeNode, sysfs: Path) -> set[int]:
    """Return the processes that have a queue on the node. The ids are the host's, even inside a container."""
    queues = sysfs / "class/kfd/kfd/proc"
    try:
        files = list(queues.glob("[0-9]*/queues/*/gpuid"))
    except OSError:  # A process ended as it was listed.
        return set()
    return {int(file.relative_to(queues).parts[0]) for file in files if read_sensor_number(file) == node.gpu_id}


def hip_nodes(nodes: Sequence[ComputeNode], variables: Mapping[str, str]) -> Sequence[ComputeNode]:
    """Return HIP's devices under those environment variables, in its order.

    ROCm's runtime filters the GPUs first, and HIP's own variable then counts among those that are left.
    """
    if "ROCR_VISIBLE_DEVICES" in variables:
        nodes = _selected(nodes, variables["ROCR_VISIBLE_DEVICES"])
    if selection := variables.get("HIP_VISIBLE_DEVICES") or variables.get("CUDA_VISIBLE_DEVICES"):
        nodes = _selected(nodes, selection)
    return nodes


def _selected(nodes: Sequence[ComputeNode], selection: str) -> list[ComputeNode]:
    """Return the nodes that a list of indices and UUIDs names. The list ends at its first invalid entry."""
    selected = []
    for entry in map(str.strip, selection.lower().split(",")):
        if entry.startswith("gpu-"):
            matches = [node for node in nodes if node.uuid.lower().startswith(entry)]
        else:
            matches = [node for index, node in enumerate(nodes) if str(index) == entry]
        if len(matches) != 1:
            break
        selected += matches
    return selected


def _read_properties(path: Path) -> dict[str, int]:
    """Return the numbers in a file that has a name and a number on each line."""
    lines = [line.partition(" ") for line in (read_sensor_text(path) or "").splitlines()]
    return {name: int(value) for name, _, value in lines if value.isdecimal()}


def _pci_address(properties: Mapping[str, int]) -> str:
    """Return a node's address as sysfs writes it. Its location has 8 bits of bus, 5 of device and 3 of function."""
    bus, slot = divmod(properties.get("location_id", 0), 1 << 8)
    device, function = divmod(slot, 1 << 3)
    return f"{properties.get('domain', 0):04x}:{bus:02x}:{device:02x}.{function}"
