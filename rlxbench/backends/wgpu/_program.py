"""A planned program: every buffer, pipeline and bind group is made before the first call ends."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from rlxbench.backends._base import Workload
from rlxbench.backends.wgpu._arena import plan_arena
from rlxbench.backends.wgpu._dispatch import Target
from rlxbench.backends.wgpu._gpu import Gpu, Step
from rlxbench.backends.wgpu._graph import GraphOps, Node
from rlxbench.backends.wgpu._lowering import Lowering
from rlxbench.backends.wgpu._views import Block, View


class PlannedProgram:
    def __init__(self, gpu: Gpu, target: Target, workload: Workload, inputs: Mapping[str, np.ndarray]) -> None:
        self._gpu = gpu
        self._inputs = {name: View.new(array.shape, target.policy.storage) for name, array in inputs.items()}
        nodes = {name: Node("input", view.shape, setting=name) for name, view in self._inputs.items()}
        result = workload.forward(GraphOps(), **nodes)
        views = {nodes[name]: view for name, view in self._inputs.items()}
        plan = Lowering(target, views, result if isinstance(result, tuple | list) else [result])
        self.dispatches, self._outputs = plan.dispatches, plan.outputs
        kept = dict.fromkeys(view.block for view in (*self._inputs.values(), *self._outputs))
        self.arena = plan_arena(target, self.dispatches, kept)
        self.buffers = [gpu.buffer(size) for size in self.arena.sizes]
        self.feed(inputs)

    @cached_property
    def steps(self) -> list[Step]:
        """Compiled by the first call, as in the other backends."""
        return [
            self._gpu.step(
                dispatch.source, [self._place(b) for b in (*dispatch.reads, *dispatch.writes)], dispatch.grid
            )
            for dispatch in self.dispatches
        ]

    def run(self) -> None:
        self._gpu.submit(self.steps)
        self._gpu.wait()

    def feed(self, inputs: Mapping[str, np.ndarray]) -> None:
        for name, array in inputs.items():
            block = self._inputs[name].block
            buffer, offset, size = self._place(block)
            padded = np.zeros(size, np.uint8)
            padded.view(block.dtype)[: block.count] = array.reshape(-1)
            self._gpu.write(buffer, offset, padded)
        self._gpu.submit([])  # Writes wait for a submission, and must not be timed with the next call.
        self._gpu.wait()

    def outputs(self) -> list[np.ndarray]:
        return [
            np.frombuffer(self._gpu.read(*self._place(view.block)), view.block.dtype, view.block.count).reshape(
                view.shape
            )
            for view in self._outputs
        ]

    def device_times(self, count: int) -> list[float] | None:
        return self._gpu.time(self.steps, count)

    def _place(self, block: Block) -> tuple[Any, int, int]:
        buffer, offset = self.arena.places[block]
        return self.buffers[buffer], offset, block.nbytes
