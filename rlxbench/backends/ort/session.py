"""A session of ONNX Runtime whose inputs and outputs stay in its provider's memory."""

import json
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidGraph
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from rlxbench.backends.base import Unsupported, Unusable
from rlxbench.backends.ort.nodes import Node, calls_in
from rlxbench.backends.ort.providers import Provider
from rlxbench.core.errors import UsageError
from rlxbench.core.policy import Policy

Optimization = onnxruntime.GraphOptimizationLevel
# A message of the runtime begins with its codes, and may go on with a line and a function of its C++ source.
_PREAMBLE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : (.*\.(h|cc|cpp):\d+ .*?\)( const)? (\[with .*?\] )?)?")
_FLOAT_TYPES = {"tensor(float16)": np.float16, "tensor(float)": np.float32, "tensor(double)": np.float64}


@dataclass(frozen=True)
class SessionPlan:
    """All that is needed to open a session, apart from its inputs."""

    provider: Provider
    graph: str | bytes  # a path, or a serialised model
    policy: Policy
    dimensions: Mapping[str, int] = field(default_factory=dict)  # the graph's symbolic ones
    optimization: Any = Optimization.ORT_ENABLE_ALL
    packs_weights: bool = True  # A profile lacks the shape of a packed weight.


class BoundSession:
    """A session with its inputs bound. The runtime's profiler is on until `stop_profiling`."""

    def __init__(self, plan: SessionPlan, inputs: Mapping[str, np.ndarray]) -> None:
        """Raises `Unsupported` or `Unusable`."""
        self._memory = plan.provider.memory
        self._profiles = tempfile.TemporaryDirectory()
        settings = _session_options(plan)
        settings.enable_profiling = True
        settings.profile_file_prefix = str(Path(self._profiles.name, "profile"))
        try:
            self._session = plan.provider.open_session(plan.graph, settings, plan.policy)
        except NoKernel as error:
            raise Unsupported(_cause_of(error)) from error
        except (Fail, InvalidGraph) as error:
            raise UsageError(f"ONNX Runtime cannot load the graph: {_cause_of(error)}") from error
        # The runtime only logs a provider that does not start, and goes on with the CPU.
        if plan.provider.name not in self._session.get_providers():
            raise Unusable(f"{plan.provider.name} does not start. Check its driver, and its options in rigs.toml")
        self._binding = self._session.io_binding()
        self._types = {each.name: _FLOAT_TYPES.get(each.type) for each in self._session.get_inputs()}
        self._output_names = [each.name for each in self._session.get_outputs()]
        self._values: dict[str, Any] = {}  # A binding does not keep its inputs alive.
        self.feed(inputs)

    def feed(self, inputs: Mapping[str, np.ndarray]) -> None:
        for name, array in inputs.items():
            copy = np.array(array, self._types[name], order="C")
            self._values[name] = onnxruntime.OrtValue.ortvalue_from_numpy(copy, self._memory, 0)
            self._binding.bind_ortvalue_input(name, self._values[name])
        self._binding.synchronize_inputs()

    def run(self) -> None:
        """Make one call. The runtime waits for the device before it returns."""
        # An output that stayed bound would have to keep its shape, which may depend on the data.
        for name in self._output_names:
            self._binding.bind_output(name, self._memory)
        self._session.run_with_iobinding(self._binding)

    def outputs(self) -> list[np.ndarray]:
        return [np.array(array) for array in self._binding.copy_outputs_to_cpu()]

    def stop_profiling(self) -> list[list[Node]]:
        """Switch the profiler off for good, and return the nodes of each call so far."""
        with self._profiles:
            return calls_in(json.loads(Path(self._session.end_profiling()).read_bytes(), strict=False))


def nodes_of_one_call(plan: SessionPlan, inputs: Mapping[str, np.ndarray]) -> list[Node]:
    """Return the nodes that a new session runs, with the shapes of all their operands."""
    session = BoundSession(replace(plan, packs_weights=False), inputs)
    session.run()
    (nodes,) = session.stop_profiling()
    return nodes


def _cause_of(error: Exception) -> str:
    return _PREAMBLE.sub("", str(error), count=1)


def _session_options(plan: SessionPlan) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = plan.provider.threads or 0
    settings.graph_optimization_level = plan.optimization
    if not plan.packs_weights:
        settings.add_session_config_entry("session.disable_prepacking", "1")
    if plan.provider.compiles:  # An NPU takes only fixed shapes.
        for name, size in plan.dimensions.items():
            settings.add_free_dimension_override_by_name(name, size)
    return settings
