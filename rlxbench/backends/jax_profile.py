"""Profiling a JAX call with JAX's own profiler. Each op that XLA ran counts as a kernel, on a CPU too."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.extend.backend import get_backend

from rlxbench.backends.cuda import kernel_name
from rlxbench.backends.jax_hlo import Instruction, instructions_in
from rlxbench.backends.profiling import Event, Recording, Tracer

_HOLDS_OTHER_OPS = ("call", "conditional", "while")
_NUMBER = re.compile(r"([._]+\d+|[._]clone)+$")  # XLA numbers its ops, and any edit renumbers them.
_LAST_NUMBER = re.compile(r"_+\d+$")

_Programs = Mapping[str, Sequence[Mapping[str, Instruction]]]
"""The instructions of each compiled program, by the program's name, which several may share."""


def profile(tracer: Tracer, run: Callable[[], object]) -> Recording:
    """Make the tracer's calls under the profiler, and return what it saw."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    options.enable_hlo_proto = False
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            tracer.make_calls(run)
        (path,) = Path(folder).rglob("*.xplane.pb")
        data = jax.profiler.ProfileData.from_file(str(path))

    programs = defaultdict(list)
    for executable in get_backend().live_executables():
        for module in executable.hlo_modules():
            instructions = instructions_in(module.to_string())
            programs[module.name].append({_as_kernel_name(name): each for name, each in instructions.items()})
    kernels = list(_kernels(list(data.planes), programs))
    if not kernels:
        return Recording(problem="JAX's profiler saw no op, so XLA's time lies where the host waits for it.")
    return Recording(kernels=kernels)


def _kernels(planes: list[Any], programs: _Programs) -> Iterator[Event]:
    origin = next(value for plane in planes for name, value in plane.stats if name == "profile_start_time")
    # Where there is a device, the host's plane holds the launches of the same ops.
    device_planes = [plane for plane in planes if plane.name.startswith("/device:")]
    for plane in device_planes or planes:
        for event in (event for line in plane.lines for event in line.events):
            stats = dict(event.stats)
            if "hlo_op" not in stats:
                continue
            # In a CUDA graph, the profiler does not tell the op. XLA names its own kernels after their ops.
            op = kernel_name(event.name) if stats["hlo_op"].startswith("command_buffer") else stats["hlo_op"]
            instruction = _instruction(programs, stats.get("hlo_module", ""), op)
            if instruction and instruction.opcode in _HOLDS_OTHER_OPS:
                continue
            start = origin + int(event.start_ns)
            kernel = Event(name=_NUMBER.sub("", op), start=start, end=start + int(event.duration_ns))
            parts = [_NUMBER.sub("", kernel_name(event.name))]
            if instruction:
                kernel["operands"] = instruction.result
                kernel["stacks"] = instruction.stacks
                parts += instruction.fused
            kernel["kernel"] = "; ".join(part for part in parts if part != kernel["name"])
            yield kernel


def _instruction(programs: _Programs, program: str, name: str) -> Instruction | None:
    """Return the instruction that ran, unless programs of the same name disagree about it."""
    name = _as_kernel_name(name)
    candidates = [instructions[name] for instructions in programs.get(program, ()) if name in instructions]
    if not candidates and _LAST_NUMBER.search(name):  # An op with several kernels, such as a sort, numbers them.
        return _instruction(programs, program, _LAST_NUMBER.sub("", name))
    # A function that was compiled twice has stacks that differ further out, where the harness called it.
    meanings = {(each.result, *(stack[0] for stack in each.stacks)) for each in candidates}
    return candidates[0] if len(meanings) == 1 else None


def _as_kernel_name(op: str) -> str:
    """Return an op's name as its kernel spells it, such as `fusion_2` for `fusion.2`."""
    return re.sub(r"\W", "_", op)
