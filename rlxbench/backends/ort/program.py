"""A graph as a program, once its first call has shown that it runs where and how it was asked to."""

import time
from collections.abc import Mapping

import numpy as np

from rlxbench.backends.ort.nodes import place_of, require_policy, require_provider
from rlxbench.backends.ort.session import BoundSession, SessionPlan, nodes_of_one_call
from rlxbench.backends.profiling import Event, Recording, Tracer
from rlxbench.core.ops_digest import digest_of_ops


class SessionProgram:
    """The `Program` of every `ort` device."""

    def __init__(self, plan: SessionPlan, inputs: Mapping[str, np.ndarray], modules: Mapping[str, str]) -> None:
        """`modules` is as `GraphFile.modules` returns it. Raises `Unsupported`."""
        self._modules = modules
        self._plan = plan
        self._inputs = dict(inputs)
        self.ready_at = time.perf_counter()
        self._session = BoundSession(plan, inputs)
        self._session.run()
        (self._nodes,) = self._session.stop_profiling()
        require_provider(self._nodes, plan.provider.name)
        if not plan.provider.compiles:
            # Quantised products are weighed by their work, which takes the shapes of their weights.
            require_policy(nodes_of_one_call(plan, inputs) if plan.policy.is_quantized else self._nodes, plan.policy)

    def run(self) -> None:
        self._session.run()

    def feed(self, inputs: Mapping[str, np.ndarray]) -> None:
        self._inputs.update(inputs)
        self._session.feed(inputs)

    def outputs(self) -> list[np.ndarray]:
        return self._session.outputs()

    def device_times(self, count: int) -> None:
        return None

    def launches(self) -> None:
        return None

    def peak_memory(self) -> None:
        return None

    def ops_digest(self) -> str | None:
        if self._plan.provider.compiles:
            return None
        return digest_of_ops(f"{node.op} {node.operands}" for node in self._nodes)

    def profile(self, tracer: Tracer) -> Recording:
        """Profile a new session, as the profiler of an open one cannot be switched on again."""
        if self._plan.provider.compiles:
            tracer.make_calls(self.run)
            problem = f"{self._plan.provider.name} compiles the graph into one node. ort-cpu shows each node's time."
            return Recording(problem=problem)
        session = BoundSession(self._plan, self._inputs)
        session.run()  # The runtime plans its memory from the first call, and allocates that in the second.
        ends: list[int] = []

        def run() -> None:
            session.run()
            ends.append(time.time_ns())

        tracer.make_calls(run)
        ops = []
        for end, nodes in zip(ends, session.stop_profiling()[1:], strict=False):
            # The profile's clock has an origin of its own, so the last node is taken to end as the call does.
            origin = end - max((node.end for node in nodes), default=0)
            for node in nodes:
                span = Event(name=node.op, start=origin + node.start, end=origin + node.end)
                span["module"] = place_of(node.name, self._modules)
                span["operands"] = node.operands
                ops.append(span)
        return Recording(ops=ops)
