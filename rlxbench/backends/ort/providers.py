"""What differs between ONNX Runtime's execution providers: their names, their options and their policies."""

import importlib
import importlib.util
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import onnxruntime

from rlxbench.backends import cuda
from rlxbench.backends.base import Absent, Unsupported, Unusable
from rlxbench.core.policy import Policy
from rlxbench.core.secrets import without_secrets

CPU = "CPUExecutionProvider"
_FIRST_TF32_CAPABILITY = 8.0


class Provider:
    """An execution provider with a rig's options. This base class is the CPU's."""

    name: ClassVar[str] = CPU
    package: ClassVar[str] = "onnxruntime"  # what to install for it
    memory: ClassVar[str] = "cpu"  # where its inputs and outputs are kept
    # Whether it compiles many nodes into one, whose types no profile shows. `policies` is then all that is known.
    compiles: ClassVar[bool] = False
    # Whether its hardware needs every op to be quantised, and not only the products.
    is_integer_only: ClassVar[bool] = False
    defaults: ClassVar[Mapping[str, str]] = {}  # options that a rig may override

    def __init__(self, options: Mapping[str, str], threads: int | None) -> None:
        self.options = {**self.defaults, **options}
        self.threads = threads

    def start(self) -> None:
        """Get ready for a first session, or raise `Absent` or `Unusable`."""
        if self.name not in onnxruntime.get_available_providers():
            raise Absent(f"onnxruntime {onnxruntime.__version__} has no {self.name}, which comes with {self.package}")

    def describe(self) -> dict[str, str]:
        """Return what `Backend.describe` does. A change of the options splits a history, as another device would."""
        options = without_secrets(", ".join(f"{key}={value}" for key, value in sorted(self.options.items())))
        if self.name == CPU:
            return {"driver": options} if options else {}
        return {"device": f"{self.hardware_name()} ({options})" if options else self.hardware_name()}

    def hardware_name(self) -> str:
        return self.name.removesuffix("ExecutionProvider")

    def policies(self) -> Collection[Policy]:
        """Return the policies that are worth trying."""
        return (Policy.F32, Policy.F16, Policy.MIXED, Policy.INT8)

    def require(self, policy: Policy) -> None:
        if policy is Policy.BF16:
            raise Unsupported("the ort backend has no bf16 policy")
        if policy not in self.policies():
            raise Unsupported(f"{self.name} would compute it in another type on this hardware")

    def options_for(self, policy: Policy) -> dict[str, str]:
        """Return the rig's options, with those that the policy sets in place of any that the rig has."""
        return self.options

    def open_session(self, graph: str | bytes, settings: Any, policy: Policy) -> Any:
        """Return an `InferenceSession` with those `SessionOptions`. It may lack this provider."""
        providers = [(self.name, self.options_for(policy))]
        return onnxruntime.InferenceSession(graph, settings, providers=providers, enable_fallback=False)


class Cuda(Provider):
    name = "CUDAExecutionProvider"
    package = "onnxruntime-gpu"
    memory = "cuda"

    def start(self) -> None:
        super().start()
        if "device_id" in self.options:
            raise Unusable("choose the card by the rig's `gpu`, so that its sensors are read, and not by `device_id`")
        onnxruntime.preload_dlls()  # It finds the CUDA libraries that pip has installed.
        self._card, self._capability = cuda.first_card()

    def describe(self) -> dict[str, str]:
        return super().describe() | {"driver": cuda.driver_version()}

    def hardware_name(self) -> str:
        return self._card

    def policies(self) -> Collection[Policy]:
        has_tf32 = self._capability >= _FIRST_TF32_CAPABILITY
        return (*super().policies(), Policy.TF32) if has_tf32 else super().policies()

    def options_for(self, policy: Policy) -> dict[str, str]:
        return self.options | {"use_tf32": "1" if policy is Policy.TF32 else "0"}


class OpenVino(Provider):
    name = "OpenVINOExecutionProvider"
    package = "onnxruntime-openvino"
    compiles = True
    defaults: ClassVar[Mapping[str, str]] = {"device_type": "CPU"}
    # On a CPU, it takes a float16 graph and computes it in float32.
    _POLICIES: ClassVar[Mapping[str, Collection[Policy]]] = {
        "CPU": (Policy.F32, Policy.INT8),
        "GPU": (Policy.F32, Policy.F16, Policy.INT8),
        "NPU": (Policy.F16, Policy.INT8),
    }

    @property
    def _kind(self) -> str:
        """The kind of hardware, such as GPU for GPU.1."""
        return self.options["device_type"].partition(".")[0]

    def start(self) -> None:
        super().start()
        if self._kind not in self._POLICIES:  # AUTO, HETERO and MULTI move the work from one device to another.
            raise Unusable(f"device_type must be CPU, GPU or NPU, not {self.options['device_type']}")

    def describe(self) -> dict[str, str]:
        return super().describe() | ({"threads": str(self.threads)} if self.threads else {})

    def policies(self) -> Collection[Policy]:
        return self._POLICIES[self._kind]

    def options_for(self, policy: Policy) -> dict[str, str]:
        # An NPU refuses FP32, even for the float32 graph that shows whether the device works.
        is_float32 = self._kind == "CPU" or (self._kind == "GPU" and policy is Policy.F32)
        threads = {"num_of_threads": str(self.threads)} if self.threads else {}
        return threads | self.options | {"precision": "FP32" if is_float32 else "FP16"}


class CoreMl(Provider):
    name = "CoreMLExecutionProvider"
    package = "onnxruntime for macOS"
    compiles = True

    def policies(self) -> Collection[Policy]:
        return (Policy.F32, Policy.F16)

    def options_for(self, policy: Policy) -> dict[str, str]:
        return self.options | {"ModelFormat": "MLProgram"}  # In the older format, Core ML chooses the types itself.


class VitisAi(Provider):
    name = "VitisAIExecutionProvider"
    package = "AMD's Vitis AI or Ryzen AI software"
    compiles = True
    is_integer_only = True

    def policies(self) -> Collection[Policy]:
        return (Policy.INT8,)


class Qnn(Provider):
    """Qualcomm's NPU. Its package is a plugin, which is registered with the runtime and then names its hardware."""

    name = "QNNExecutionProvider"
    package = "onnxruntime-qnn"
    compiles = True
    is_integer_only = True

    def start(self) -> None:
        if not importlib.util.find_spec("onnxruntime_qnn"):
            raise Absent(f"{self.package} is not installed")
        plugin = importlib.import_module("onnxruntime_qnn")
        onnxruntime.register_execution_provider_library(self.name, plugin.get_library_path())
        self._library = plugin.get_qnn_htp_path()
        # Without an NPU, the plugin offers the CPU, on which it would emulate one.
        offered = [each for each in onnxruntime.get_ep_devices() if each.ep_name == self.name]
        self._npus = [each for each in offered if each.device.type == onnxruntime.OrtHardwareDeviceType.NPU]
        if not self._npus:
            raise Unusable("QNN finds no Qualcomm NPU")

    def policies(self) -> Collection[Policy]:
        return (Policy.F16, Policy.INT8)

    def options_for(self, policy: Policy) -> dict[str, str]:
        # By default, it leaves quantising the inputs and the outputs to the CPU.
        return self.options | {"backend_path": self._library, "offload_graph_io_quantization": "0"}

    def open_session(self, graph: str | bytes, settings: Any, policy: Policy) -> Any:
        settings.add_provider_for_devices(self._npus[:1], self.options_for(policy))
        return onnxruntime.InferenceSession(graph, settings, enable_fallback=False)


PROVIDERS: Mapping[str, type[Provider]] = {
    "cpu": Provider,
    "cuda": Cuda,
    "openvino": OpenVino,
    "coreml": CoreMl,
    "vitisai": VitisAi,
    "qnn": Qnn,
}
"""By the second half of the device's name."""
