"""Recording CUDA kernels with CUPTI, NVIDIA's profiling library, for CuPy, which has no profiler of its own.

The records' layouts are those of `cupti_activity.h`. Each version of a record only adds fields at its end.
"""

import ctypes
import struct
from collections.abc import Callable
from functools import cache

from rlxbench.backends.cuda import is_waiting_call, kernel_name
from rlxbench.backends.profiling import Event, Recording, Tracer

# Values of CUpti_ActivityKind
_MEMCPY = 1
_MEMSET = 2
_DRIVER_CALL = 4
_RUNTIME_CALL = 5
_KERNEL = 10
_KINDS = (_MEMCPY, _MEMSET, _DRIVER_CALL, _RUNTIME_CALL, _KERNEL)
_CALLBACK_DOMAINS = {_DRIVER_CALL: 1, _RUNTIME_CALL: 2}
_DIRECTIONS = {1: "HtoD", 2: "DtoH", 8: "DtoD"}  # by CUpti_ActivityMemcpyKind
_CALL_RECORD = struct.Struct("=4x I 2Q 8x I")  # the function's id, the start, the end and the correlation id
_COPY_RECORD = struct.Struct("=4x B 11x 2Q 12x I")  # the direction, the start, the end and the correlation id
_KERNEL_RECORD = struct.Struct("=16x 2Q 60x I 8x Q")  # the start, the end, the correlation id and the name's address
_BUFFER_BYTES = 4 << 20  # within the 1 to 10 MB that CUPTI's manual suggests

_SIZE = ctypes.c_size_t
_ADDRESS = ctypes.c_void_p
_BufferRequest = ctypes.CFUNCTYPE(None, ctypes.POINTER(_ADDRESS), ctypes.POINTER(_SIZE), ctypes.POINTER(_SIZE))
_BufferReturn = ctypes.CFUNCTYPE(None, _ADDRESS, ctypes.c_uint32, _ADDRESS, _SIZE, _SIZE)


def profile(tracer: Tracer, run: Callable[[], object]) -> Recording:
    """Make the tracer's calls while CUPTI records, and return what it saw."""
    try:
        recorder = _recorder()
        recorder.start()
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        tracer.make_calls(run)
        reason = str(error).partition("\n")[0]
        return Recording(problem=f"CuPy's kernels need CUPTI, from the CUDA toolkit or nvidia-cuda-cupti: {reason}")
    tracer.make_calls(run)
    return recorder.stop()


@cache
def _recorder() -> "_Recorder":
    """Return the process's one recorder, whose callbacks CUPTI keeps for good."""
    from cuda.pathfinder import load_nvidia_dynamic_lib  # CuPy finds its own libraries with this.

    return _Recorder(ctypes.CDLL(load_nvidia_dynamic_lib("cupti").abs_path))


class _Recorder:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._lent: dict[int, ctypes.Array[ctypes.c_char]] = {}  # the buffers that CUPTI has, by address
        self._filled: list[tuple[ctypes.Array[ctypes.c_char], int]] = []  # each with the bytes that it holds
        self._callbacks = (_BufferRequest(self._lend), _BufferReturn(self._take_back))
        self._call("cuptiActivityRegisterCallbacks", *self._callbacks)

    def start(self) -> None:
        for kind in _KINDS:
            self._call("cuptiActivityEnable", kind)

    def stop(self) -> Recording:
        for kind in _KINDS:
            self._call("cuptiActivityDisable", kind)
        self._call("cuptiActivityFlushAll", 1)  # The flag asks for the buffers that are not full, too.
        kernels: list[tuple[Event, int]] = []
        launches: dict[int, int] = {}  # by correlation id
        waits = []
        for address in self._records():
            kind = ctypes.c_uint32.from_address(address).value
            if kind in _CALLBACK_DOMAINS:
                function, start, end, correlation = _read(_CALL_RECORD, address)
                launches[correlation] = start
                if is_waiting_call(self._function_name(kind, function)):
                    waits.append((start, end))
            elif kind == _KERNEL:
                start, end, correlation, name = _read(_KERNEL_RECORD, address)
                kernels.append((Event(name=kernel_name(_demangled(name)), start=start, end=end), correlation))
            elif kind in (_MEMCPY, _MEMSET):
                direction, start, end, correlation = _read(_COPY_RECORD, address)
                label = "Memset" if kind == _MEMSET else f"Memcpy {_DIRECTIONS.get(direction, '')}".strip()
                kernels.append((Event(name=label, start=start, end=end), correlation))
        self._filled.clear()
        for kernel, correlation in kernels:
            kernel["asked_at"] = launches.get(correlation, kernel["start"])
        return Recording(kernels=[kernel for kernel, _ in kernels], waits=waits)

    def _records(self) -> list[int]:
        """Return the address of each record in the filled buffers."""
        addresses = []
        for buffer, size in self._filled:
            record = _ADDRESS()
            while self._library.cuptiActivityGetNextRecord(buffer, _SIZE(size), ctypes.byref(record)) == 0:
                addresses.append(record.value or 0)
        return addresses

    def _function_name(self, kind: int, function: int) -> str:
        name = ctypes.c_char_p()
        self._library.cuptiGetCallbackName(_CALLBACK_DOMAINS[kind], function, ctypes.byref(name))
        return (name.value or b"").decode()

    def _lend(
        self, address: "ctypes.Array[_ADDRESS]", size: "ctypes.Array[_SIZE]", most: "ctypes.Array[_SIZE]"
    ) -> None:
        buffer = ctypes.create_string_buffer(_BUFFER_BYTES)
        self._lent[ctypes.addressof(buffer)] = buffer
        address[0] = ctypes.addressof(buffer)
        size[0] = _BUFFER_BYTES
        most[0] = 0  # Any number of records

    def _take_back(self, context: int, stream: int, address: int, size: int, used: int) -> None:
        self._filled.append((self._lent.pop(address), used))

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise RuntimeError(f"{function} failed with status {status}")


def _read(layout: struct.Struct, address: int) -> tuple[int, ...]:
    return layout.unpack(ctypes.string_at(address, layout.size))


@cache
def _demangled(address: int) -> str:
    """Return the name at that address, which CUPTI shares among a kernel's records, as C++ spells it."""
    name = ctypes.string_at(address)
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    is_mangled = name.startswith(b"_Z")
    return ((is_mangled and demangle(name, None, None, None)) or name).decode(errors="replace")
