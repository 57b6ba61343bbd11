"""The entry point of the `ort` devices, which starts a provider and loads programs on it."""

import os
from collections.abc import Mapping

import numpy as np
import onnxruntime

from rlxbench.backends.base import Backend, Workload, check_probe
from rlxbench.backends.ort.ops import graph_of, probe_graph
from rlxbench.backends.ort.program import SessionProgram
from rlxbench.backends.ort.providers import PROVIDERS
from rlxbench.backends.ort.session import BoundSession, SessionPlan
from rlxbench.core.policy import Policy


class OrtBackend(Backend):
    """ONNX Runtime on one execution provider."""

    def start(self) -> None:
        onnxruntime.disable_telemetry_events()
        # The runtime ignores this variable, by which a worker reports its threads.
        threads = os.environ.get("OMP_NUM_THREADS", "")
        options = self.options.get("provider_options") or {}
        self.provider = PROVIDERS[self.hardware](options, int(threads) if threads.isdecimal() else None)
        self.provider.start()
        inputs = {"ones": np.ones((8, 8), np.float32)}
        probe = BoundSession(SessionPlan(self.provider, probe_graph(), Policy.F32), inputs)
        probe.run()
        probe.stop_profiling()
        check_probe(float(probe.outputs()[0].sum()))

    def describe(self) -> dict[str, str]:
        return self.provider.describe()

    def load(self, workload: Workload, inputs: Mapping[str, np.ndarray], policy: Policy) -> SessionProgram:
        self.provider.require(policy)
        graph = graph_of(workload.forward, inputs, policy)
        return SessionProgram(SessionPlan(self.provider, graph, policy), inputs, modules={})

    def drain(self) -> None:
        """Do nothing, as every call has waited for the device."""

    def release(self) -> None:
        """Do nothing, as a session's memory goes with it."""


BACKEND = OrtBackend
