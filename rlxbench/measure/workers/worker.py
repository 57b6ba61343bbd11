"""The worker: a process that runs one commit's code on one device, under today's timing loop.

This file is run by path, perhaps by another interpreter. In it `rlxbench` may be the commit's package, so
it imports no harness module, and needs only NumPy. It reads one JSON request per line and answers each.
"""

import contextlib
import ctypes
import faulthandler
import fnmatch
import functools
import gc
import importlib
import importlib.metadata
import importlib.util
import json
import os
import pickle
import platform
import random
import resource
import runpy
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

_PROTOCOLS = (1,)
_GUARD: Any = getattr(sys.modules.get("rlxbench_guard"), "installed", None)  # if a user's commit is measured


class _Unsupported(Exception):
    refusal = "unsupported"


class _NeedsNoParent(Exception):
    refusal = "afresh"


class _Worker:
    """Each public method is a request."""

    def __init__(self) -> None:
        self._session: Any = None
        self._programs: list[Any] = []  # the cell's, and then perhaps its baseline
        self._padding: list[Any] = []
        self._ahead: tuple[dict[str, Any], Iterator[float]] | None = None  # a load that has been begun

    def open(
        self,
        root: str,
        device: str,
        options: dict[str, Any],
        packages: list[str],
        versions: dict[str, str],
        read_ahead: dict[str, str | None],
    ) -> dict[str, str]:
        """Start the device with the commit's code in `root`. Return the environment, with those `versions` in it.

        `read_ahead` has the environment variables that a parent has read, and that a fresh worker would not have yet.
        """
        self._read_ahead = read_ahead
        self._root = root
        self._package = Path(root, "rlxbench").resolve()
        if not self._package.is_dir() and not any(Path(root).glob("rlxbench-*.dist-info")):
            # A user's commit: their package is the code under test, and rlxbench is the harness's.
            self._package = Path(__file__).resolve().parents[2]
            options = options | {"code": root}
            sys.path.insert(0, root)
        self._session = _import_entry(self._package).open_device(device, options)
        self._require_own_modules()
        described = self._session.describe()
        # Only these keys are the commit's to tell. If it could add its own, a commit that did so would
        # change the fingerprint, and could not be blamed for anything.
        allowed = {key: described[key] for key in ("device", "driver", "threads") if key in described}
        return {key: versions.get(key, value) for key, value in _environment(device, packages).items()} | allowed

    def identify_card(self) -> dict[str, int] | None:
        """Return which card a graphics API chose, or None, as a commit need not tell."""
        return getattr(self._session, "identify_card", lambda: None)()

    def signature(self, cell: dict[str, Any]) -> list[Any]:
        """Return the inputs that the cell's ONNX graph takes."""
        return self._session.signature(cell)

    def load(self, **arguments: Any) -> float:
        """Load a program and call it, or do the rest of that after `load_ahead`. `_loading` has the arguments.

        Returns the seconds from loading, or from a built model, to the end of the first call.
        """
        if self._ahead and self._ahead[0] != arguments:
            self.unload()
        stages = self._ahead[1] if self._ahead else self._loading(**arguments)
        self._ahead = None
        try:
            *_, seconds = stages
        finally:
            self._require_variables_in_force()
        return seconds

    def load_ahead(self, calls: bool, **arguments: Any) -> None:
        """Begin a `load` while other workers do too. Unless it `calls` the program, it only builds it."""
        self.drop_ahead()
        stages = self._loading(**arguments)
        try:
            for _ in range(2 if calls else 1):
                next(stages)
        except Exception:
            self._programs.clear()  # `load` begins again, and tells what went wrong.
            raise
        self._ahead = (arguments, stages)

    def drop_ahead(self) -> None:
        """Unload a program whose load was begun and not finished."""
        if self._ahead:
            self.unload()

    def _loading(
        self,
        cell: dict[str, Any],
        inputs: dict[str, str],
        steps: tuple[str, int] | None,
        varied: str | None,
        scrambled: bool,
    ) -> Iterator[float]:
        """Yield once the program is built, once it has been called, and then the seconds that `load` returns.

        With `steps`, it is called that many times, and the named input is rolled on by one each time. Otherwise the
        first call sees other data in the `varied` input, so a program that remembers its first answer is wrong later.
        """
        if scrambled:
            self._scramble()
        arrays = _read(inputs)
        rolled = {varied: np.roll(arrays[varied], 1)} if varied and not steps else {}
        start = time.perf_counter()
        load = functools.partial(self._session.load, cell, arrays | rolled)
        program = _GUARD.forgiving(load) if _GUARD else load()
        self._programs.append(program)
        yield 0
        program.run()
        seconds = time.perf_counter() - getattr(program, "ready_at", start)
        if steps:
            name, count = steps
            for roll in range(1, count):
                program.feed({name: np.roll(arrays[name], roll)})
                program.run()
        elif varied:
            program.feed({varied: arrays[varied]})
        self._require_own_modules()
        yield 0
        yield seconds

    def peak_bytes(self) -> int:
        """Return the most memory of the host's that this process has held."""
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def feed(self, inputs: dict[str, str]) -> None:
        self._programs[0].feed(_read(inputs))

    def sample(self, seconds: float, program: int, drop_first_under: float) -> list[int]:
        """Call a program for about that long, and at least once. Return the nanoseconds of each call.

        A first call that takes under `drop_first_under` seconds only warms up.
        """
        # Local names keep attribute look-ups out of the timed loop.
        run = self._programs[program].run
        prepare = getattr(self._programs[program], "prepare", None)
        clock = time.perf_counter_ns
        times = []
        gc.disable()
        try:
            deadline = clock() + int(seconds * 1e9)
            while True:
                if prepare:
                    prepare()
                start = clock()
                run()
                end = clock()
                if end - start < drop_first_under * 1e9:
                    deadline += end - start
                else:
                    times.append(end - start)
                    if end >= deadline:
                        return times
                drop_first_under = 0
        finally:
            gc.enable()

    def time_after_upload(self, inputs: dict[str, str], roll: int, feeds: bool) -> float | None:
        """Upload rolled inputs, which the program uses only if it `feeds`. Return the seconds of the next call."""
        program = self._programs[0]
        if not hasattr(program, "upload_and_discard"):
            return None
        upload = program.feed if feeds else program.upload_and_discard
        upload({name: np.roll(array, roll) for name, array in _read(inputs).items()})
        return self.sample(seconds=0, program=0, drop_first_under=0)[0] / 1e9

    def optional(self, what: str, arguments: Sequence[Any] = ()) -> Any:
        """Call a method of the cell's program that a commit need not offer. Return None if it does not."""
        method = getattr(self._programs[0], what, None)
        return method(*arguments) if method else None

    def ops_digest(self) -> str | None:
        """Return the digest of the program's ops, or None. Code that cannot be watched must still get its figures."""
        with contextlib.suppress(Exception):
            return self.optional("ops_digest")
        return None

    def profile(self, path: str, seconds: float, with_ops: bool, project_folders: list[str]) -> None:
        """Profile calls for about that long, into that file. Nothing may be timed in this process afterwards."""
        tracer = runpy.run_path(str(Path(__file__).parents[1] / "profiling" / "tracer.py"))
        tracer["record"](self._programs[0], path, seconds, with_ops, self._package, [self._root, *project_folders])

    def reference(
        self, stem: str, inputs: dict[str, str], slicing: dict[str, Any] | None
    ) -> tuple[list[str], int | None]:
        """Run a model that is its own reference, and return the files of its outputs and any count of its FLOPs."""
        arrays, flops = self._programs[0].reference(_read(inputs))
        return _write(stem, arrays, slicing), flops

    def first_outputs(self, stem: str, inputs: dict[str, str], slicing: dict[str, Any] | None) -> list[str]:
        """Write what the first call of a freshly built model produces, and return the files."""
        return _write(stem, self.optional("first_outputs", [_read(inputs)]) or [], slicing)

    def nudged(
        self, what: str, stem: str, inputs: dict[str, str], share: float, seed: int, slicing: dict[str, Any] | None
    ) -> list[str]:
        """Write what that method of the program gives for a nudged reference, and return the files."""
        return _write(stem, self.optional(what, [_read(inputs), share, seed]) or [], slicing)

    def outputs(self, stem: str, program: int, slicing: dict[str, Any] | None) -> list[str]:
        """Write what the last call produced, or a slice of it, and return the files."""
        return _write(stem, self._programs[program].outputs(), slicing)

    def unload(self) -> None:
        """Drop the programs and free their memory, so that the next cell does not depend on this one."""
        self._programs.clear()
        self._ahead = None
        self._session.drain()
        gc.collect()
        self._session.release()
        with contextlib.suppress(AttributeError):  # glibc alone has it
            ctypes.CDLL(None).malloc_trim(0)

    def drain(self) -> None:
        """Wait until the device has finished all its work."""
        self._session.drain()

    def settle(self) -> None:
        """Set the framework's objects aside. Walking them would cost each `unload` a tenth of a second."""
        gc.collect()
        gc.freeze()
        gc.enable()

    def _scramble(self) -> None:
        """Move what is allocated next. Two commits' heaps differ, and alignment alone can be worth several per cent."""
        self._padding = [np.empty(random.randrange(1 << bits), np.uint8) for bits in range(6, 21) for _ in range(3)]
        self._padding = random.sample(self._padding, len(self._padding) // 2)

    def _require_variables_in_force(self) -> None:
        """Raise if the code has set an environment variable too late, as it would not have in a fresh worker."""
        for name, value in self._read_ahead.items():
            if os.environ.get(name) != value:
                raise _NeedsNoParent(f"{name} was set after its library had been imported")

    def _require_own_modules(self) -> None:
        """Raise unless all of rlxbench came from one package. An editable install would fill in what a commit lacks."""
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "rlxbench":
                source = getattr(module, "__file__", None) or next(iter(module.__path__))
                if not Path(source).resolve().is_relative_to(self._package):
                    raise ImportError(f"{name} came from {source}, not from the code under test")


def _import_entry(package: Path) -> Any:
    if not (package / "_entry.py").is_file():
        raise _Unsupported("this commit has no entry point, rlxbench/_entry.py")
    # By location, not through sys.path: the folder above may be a site-packages of another interpreter.
    spec = importlib.util.spec_from_file_location("rlxbench", package / "__init__.py")
    assert spec and spec.loader
    sys.modules["rlxbench"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["rlxbench"])
    entry = importlib.import_module("rlxbench._entry")
    if entry.PROTOCOL not in _PROTOCOLS:
        raise _Unsupported(f"this commit speaks protocol {entry.PROTOCOL}: measure it from a newer checkout")
    return entry


def _write(stem: str, arrays: list[np.ndarray], slicing: dict[str, Any] | None) -> list[str]:
    """Save the arrays. Of those that have the slicing's `shape`, or a size `over` its limit, save only a slice."""
    ends = (f"-input{array.place}" if hasattr(array, "place") else "" for array in arrays)
    paths = [f"{stem}-{index}{end}.npy" for index, end in enumerate(ends)]
    for path, array in zip(paths, arrays, strict=True):
        if slicing and (list(array.shape) == slicing.get("shape") or array.size > slicing.get("over", array.size)):
            array = array.reshape(-1)[:: -slicing["stride"]]
        np.save(path, array, allow_pickle=False)
    return paths


def _read(paths: dict[str, str]) -> dict[str, Any]:
    """Return the inputs in those files. Only a model has any that are not arrays."""
    return {
        name: np.asarray(np.load(path, mmap_mode="r"))
        if path.endswith(".npy")
        else pickle.loads(Path(path).read_bytes())
        for name, path in paths.items()
    }


def _environment(device: str, packages: list[str]) -> dict[str, str]:
    """Return what a figure may depend on besides the commit. `packages` are glob patterns for the names that count."""
    found = host_environment()
    installed = {path.name.partition("-")[0] for entry in sys.path for path in Path(entry).glob("*.dist-info")}
    for name in sorted(name.lower().replace("_", "-") for name in installed):
        if any(fnmatch.fnmatch(name, pattern) for pattern in packages):
            found[name] = importlib.metadata.version(name)
    if device.endswith("-cpu"):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        found |= {"device": found["cpu"], "threads": os.environ.get("OMP_NUM_THREADS", str(cores))}
    if device == "numpy-cpu":
        import threadpoolctl

        pools = threadpoolctl.threadpool_info()
        kernels = {f"{pool['internal_api']} {pool.get('architecture', '')}".strip() for pool in pools}
        found["blas"] = ", ".join(sorted(kernels))
    return found


def host_environment() -> dict[str, str]:
    return {"python": platform.python_version(), "os": platform.platform(terse=True), "cpu": _cpu_name()}


def _cpu_name() -> str:
    if sys.platform == "darwin":
        name = ctypes.create_string_buffer(256)
        size = ctypes.c_size_t(len(name))
        ctypes.CDLL(None).sysctlbyname(b"machdep.cpu.brand_string", name, ctypes.byref(size), None, 0)
        return name.value.decode() or platform.machine()
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def _answer(worker: _Worker, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"value": getattr(worker, request.pop("do"))(**request)}
    except Exception as error:
        lacks_code = getattr(error, "lacks_code", False) or (_GUARD and _GUARD.missing_name(error))
        answer = {"lacking": "code" if lacks_code else None}
        if refusal := getattr(error, "refusal", None):
            return answer | {"refusal": refusal, "reason": str(error)}
        frames = traceback.extract_tb(error.__traceback__)
        place = next((frame for frame in reversed(frames) if _is_the_users(frame.filename)), frames[-1])
        return answer | {
            "error": f"{type(error).__name__}: {error}".removesuffix(": "),
            "at": f"{Path(place.filename).name}:{place.lineno}",
            "notes": getattr(error, "__notes__", []),
            "traceback": "".join(traceback.format_exception(error)),
        }


def _is_the_users(file: str) -> bool:
    """Return whether a frame's file is neither Python's, nor an installed library's, nor the harness's."""
    others = (Path(os.__file__).parent, Path(__file__).parents[2])
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return Path(file).is_file() and not is_installed and not any(map(Path(file).is_relative_to, others))


def _keep_from_children(descriptors: list[int]) -> None:
    """See to it that neither a program that a model starts, nor a child that it forks, has these descriptors."""

    def replace_in_child() -> None:
        # Closing them would free their numbers, which Python's own objects still use.
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in descriptors:
            os.dup2(nothing, descriptor, inheritable=False)
        os.close(nothing)
        descriptors.clear()  # The child may use those numbers for files of its own, and then fork again.

    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=replace_in_child)


def _main(channel: int, *locks: int) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGURG)
    gc.disable()  # Until `settle`. Importing a framework makes many objects and little garbage.
    _keep_from_children([channel, *locks])
    worker = _Worker()
    with socket.socket(fileno=channel) as runner:
        for line in runner.makefile("rb"):
            runner.sendall(json.dumps(_answer(worker, json.loads(line))).encode() + b"\n")


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
