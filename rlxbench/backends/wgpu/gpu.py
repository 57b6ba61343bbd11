"""An open WebGPU device.

All work reaches wgpu through this module. It is the only one that uses wgpu's private `_api`, so look here first if
a new version of wgpu breaks the backend.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import wgpu
from wgpu.backends.wgpu_native import _api

_USAGE = wgpu.BufferUsage

Copy = tuple[Any, int, int, Any]
"""A buffer, an offset and a size, and then the buffer to copy those bytes to."""
ONE_PASS = (_api.ffi.NULL,)
"""The descriptors of a submission that is not timed."""


@dataclass(frozen=True)
class CompiledDispatch:
    """A dispatch whose kernel is compiled and whose buffers are bound."""

    pipeline: Any
    bind_group: Any
    grid: tuple[int, int]


class Stopwatch:
    """The timestamps of some compute passes. Each pass is submitted with its own one of `descriptors`."""

    def __init__(self, device: Any, passes: int) -> None:
        self._device = device
        self._queries = device.create_query_set(type="timestamp", count=2 * passes)
        indices = [{"beginningOfPassWriteIndex": 2 * n, "endOfPassWriteIndex": 2 * n + 1} for n in range(passes)]
        self._writes = [
            _api.ffi.new("WGPUPassTimestampWrites *", {"querySet": self._queries._internal, **each}) for each in indices
        ]
        self.descriptors = [
            _api.ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes}) for writes in self._writes
        ]

    def read(self) -> np.ndarray:
        """Return a row for each pass, with the ticks at which it last began and ended."""
        passes = len(self.descriptors)
        resolved = self._device.create_buffer(size=16 * passes, usage=_USAGE.QUERY_RESOLVE | _USAGE.COPY_SRC)
        encoder = self._device.create_command_encoder()
        encoder.resolve_query_set(self._queries, 0, 2 * passes, resolved, 0)
        self._device.queue.submit([encoder.finish()])
        return np.frombuffer(self._device.queue.read_buffer(resolved), np.int64).reshape(passes, 2)


def adapters() -> list[Any]:
    """Return every adapter that wgpu can find."""
    return wgpu.gpu.enumerate_adapters_sync()


class WgpuDevice:
    """A WebGPU device and its queue. With `spins`, `wait` polls in a loop and never sleeps."""

    def __init__(self, adapter: Any, *, spins: bool) -> None:
        self.features = {"shader-f16", "shader-f64", "timestamp-query"} & adapter.features
        self._device = adapter.request_device_sync(required_features=list(self.features))
        self._queue = self._device.queue
        self.limits = dict(self._device.limits)
        self._pipelines: dict[str, Any] = {}  # by source
        self._spins = spins
        self._is_done = False
        self._callback = _api.ffi.callback("WGPUQueueWorkDoneCallback", self._on_work_done)
        callback_info = {"mode": _api.lib.WGPUCallbackMode_AllowProcessEvents, "callback": self._callback}
        self._callback_info = _api.ffi.new("WGPUQueueWorkDoneCallbackInfo *", callback_info)

    def buffer(self, size: int) -> Any:
        """Return a new storage buffer of this many bytes."""
        return self._device.create_buffer(size=size, usage=_USAGE.STORAGE | _USAGE.COPY_SRC | _USAGE.COPY_DST)

    def host_buffer(self, size: int) -> Any:
        """Return a new buffer that the device can copy to and the host can map."""
        return self._device.create_buffer(size=size, usage=_USAGE.MAP_READ | _USAGE.COPY_DST)

    def read_host_buffer(self, host_buffer: Any) -> Any:
        """Wait until the submitted work has filled a host buffer, and return a copy of its bytes."""
        mapping = host_buffer.map_async("READ_NOSYNC")
        self.wait()
        mapping.sync_wait()
        try:
            return host_buffer.read_mapped()
        finally:
            host_buffer.unmap()

    def write(self, buffer: Any, offset: int, data: bytes | np.ndarray) -> None:
        self._queue.write_buffer(buffer, offset, data)

    def read(self, buffer: Any, offset: int, size: int) -> Any:
        return self._queue.read_buffer(buffer, offset, size)

    def compile(self, source: str, bindings: Sequence[tuple[Any, int, int]], grid: tuple[int, int]) -> CompiledDispatch:
        """Compile the source unless it is cached, and bind its buffers. A binding is a buffer, an offset and a size."""
        if source not in self._pipelines:
            module = self._compile_shader(source)
            self._pipelines[source] = self._device.create_compute_pipeline(layout="auto", compute={"module": module})
        pipeline = self._pipelines[source]
        entries = [
            {"binding": index, "resource": {"buffer": buffer, "offset": offset, "size": size}}
            for index, (buffer, offset, size) in enumerate(bindings)
        ]
        bind_group = self._device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
        return CompiledDispatch(pipeline, bind_group, grid)

    def _compile_shader(self, source: str) -> Any:
        """Compile WGSL without wgpu's injected bounds checks and loop counters.

        Those cost a fifth of matmul's speed on an H200. The kernels test their own edges, and wgpu still validates the
        source.
        """
        code = _api.new_struct_p("WGPUShaderSourceWGSL *", code=_api.to_c_string_view(source))
        code.chain.sType = _api.lib.WGPUSType_ShaderSourceWGSL
        chain = _api.ffi.cast("WGPUChainedStruct *", code)
        descriptor = _api.new_struct_p("WGPUShaderModuleDescriptor *", nextInChain=chain)
        no_checks = 0
        handle = _api.libf.wgpuDeviceCreateShaderModuleTrusted(self._device._internal, descriptor, no_checks)
        return _api.GPUShaderModule("", handle, self._device)

    def submit(
        self,
        dispatches: Sequence[CompiledDispatch],
        descriptors: Sequence[Any] = ONE_PASS,
        copies: Sequence[Copy] = (),
    ) -> None:
        """Submit the dispatches, and then the copies. They are one compute pass, unless each has a descriptor.

        This calls the native library directly, because wgpu's Python wrappers take longer than a small kernel does.
        """
        lib = _api.lib
        null = _api.ffi.NULL
        encoder = lib.wgpuDeviceCreateCommandEncoder(self._device._internal, null)
        for number, descriptor in enumerate(descriptors):
            compute = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
            for dispatch in dispatches if len(descriptors) == 1 else dispatches[number : number + 1]:
                lib.wgpuComputePassEncoderSetPipeline(compute, dispatch.pipeline._internal)
                lib.wgpuComputePassEncoderSetBindGroup(compute, 0, dispatch.bind_group._internal, 0, null)
                lib.wgpuComputePassEncoderDispatchWorkgroups(compute, *dispatch.grid, 1)
            lib.wgpuComputePassEncoderEnd(compute)
            lib.wgpuComputePassEncoderRelease(compute)
        for source, offset, size, target in copies:
            lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, source._internal, offset, target._internal, 0, size)
        commands = _api.libf.wgpuCommandEncoderFinish(encoder, null)  # Unlike `lib`, `libf` raises on an error.
        lib.wgpuQueueSubmit(self._queue._internal, 1, [commands])
        lib.wgpuCommandBufferRelease(commands)
        lib.wgpuCommandEncoderRelease(encoder)

    def wait(self) -> None:
        """Return when all submitted work is done.

        wgpu's own wait goes through a polling thread, and pays for waking two threads. On a GPU this one spins, as CUDA
        does, because sleeping in the driver would add the time to wake up to every call.
        """
        lib = _api.lib
        device = self._device._internal
        null = _api.ffi.NULL
        if not self._spins:
            lib.wgpuDevicePoll(device, True, null)
            return
        # A poll that does not wait reports an empty queue even while work runs, so only the callback can tell.
        self._is_done = False
        lib.wgpuQueueOnSubmittedWorkDone(self._queue._internal, self._callback_info[0])
        while not self._is_done:
            lib.wgpuDevicePoll(device, False, null)

    def _on_work_done(self, *status: Any) -> None:
        self._is_done = True

    def time(self, dispatches: Sequence[CompiledDispatch], count: int) -> list[float] | None:
        """Run the dispatches `count` times, and return each pass's seconds on the device's clock, if it has one."""
        if not self.has_clock:
            return None
        stopwatch = self.stopwatch(count)
        for descriptor in stopwatch.descriptors:
            self.submit(dispatches, [descriptor])
            self.wait()
        durations = np.diff(stopwatch.read()).ravel()
        # A driver may reset its counter, or give zeros for a pass that it could not time.
        return [int(duration) * self.tick_seconds() for duration in durations if duration > 0] or None

    @property
    def has_clock(self) -> bool:
        return "timestamp-query" in self.features

    def stopwatch(self, passes: int) -> Stopwatch:
        return Stopwatch(self._device, passes)

    def tick_seconds(self) -> float:
        """Return the length of a timestamp tick: 1 ns on NVIDIA's cards, and tens on others. wgpu has no wrapper."""
        return _api.lib.wgpuQueueGetTimestampPeriod(self._queue._internal) * 1e-9

    def forget_pipelines(self) -> None:
        """Drop the compiled kernels, so that the next program compiles its own."""
        self._pipelines.clear()
