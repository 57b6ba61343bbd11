"""Every device, known without importing its framework."""

from dataclasses import dataclass

from rlxbench._errors import choose


@dataclass(frozen=True)
class Device:
    backend: str
    hardware: str
    framework: str  # the module whose import tells whether the backend is installed
    module: str  # ours, with a `BACKEND` class
    packages: tuple[str, ...]  # distributions whose versions move the figures; `*` is a wildcard

    @property
    def name(self) -> str:
        return f"{self.backend}-{self.hardware}"

    @property
    def lock(self) -> str:
        return "cpu" if self.hardware == "cpu" else "gpu"

    @property
    def groups(self) -> tuple[str, ...]:
        """The shorter names that also choose this device."""
        return (self.backend, self.hardware, *(["metal"] if self.hardware == "mps" else []))


_CUDA_LIBRARIES = ("nvidia-cublas*", "nvidia-cudnn*", "nvidia-cufft*")
_BACKENDS = {
    # backend: (framework, kinds of hardware, packages)
    "numpy": ("numpy", ["cpu"], ["numpy", "scipy"]),
    "torch": ("torch", ["cpu", "cuda", "rocm", "mps"], ["torch", "triton"]),
    "mlx": ("mlx.core", ["cpu", "metal", "cuda"], ["mlx"]),
    "cupy": ("cupy", ["cuda"], ["cupy", "cupy-cuda*"]),
    "jax": ("jax", ["cpu", "cuda", "tpu"], ["jax", "jaxlib", "libtpu"]),
}
_ALL = [
    Device(
        backend,
        hardware,
        framework,
        f"rlxbench.backends._{backend}",
        (*packages, *(_CUDA_LIBRARIES if hardware == "cuda" else ())),
    )
    for backend, (framework, kinds, packages) in _BACKENDS.items()
    for hardware in kinds
]
DEVICES = {device.name: device for device in _ALL}


def devices_called(name: str) -> list[str]:
    """The devices that a device's name, a backend or a kind of hardware stands for."""
    name = choose("device", name, [*DEVICES, *(group for device in _ALL for group in device.groups)])
    return [device.name for device in _ALL if name == device.name or name in device.groups]
