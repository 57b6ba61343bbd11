"""Reading the text of a program that XLA has compiled, to learn which source lines each of its ops came from."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rlxbench.backends.profiling import Frame

_COMPUTATION = re.compile(r"(?:ENTRY )?%(?P<name>\S+) \(.*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(?P<name>\S+) = (?P<result>.*?) (?P<opcode>[a-z][\w-]*)\(")
_TENSOR = re.compile(r"\w+\[[\d,]*\]")
_CALLED = re.compile(r"calls=%([^\s,]+)")
_FRAME = re.compile(r"stack_frame_id=(\d+)")
_TABLE_ROW = re.compile(r'(?P<id>\d+) (?:"(?P<text>.*)"|\{(?P<fields>.*)\})$')
_TABLES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")
_COMPUTES_NOTHING = ("bitcast", "broadcast", "constant", "get-tuple-element", "parameter", "reshape", "tuple")


class Instruction(NamedTuple):
    opcode: str
    result: str  # its type and shape
    fused: Sequence[str]  # the opcodes within it, if it is a fusion
    stacks: Sequence[Sequence[Frame]]  # its own first, and then those of the ops within it


def instructions_in(text: str) -> dict[str, Instruction]:
    """Return the program's instructions by name."""
    lines = text.splitlines()
    stacks = _stacks(lines)
    instructions = {}
    by_computation: dict[str, list[Instruction]] = defaultdict(list)
    computation = ""
    for line in lines:  # A computation is printed before any that calls it.
        if heading := _COMPUTATION.match(line):
            computation = heading["name"]
        elif found := _INSTRUCTION.match(line):
            called = [inner for name in _CALLED.findall(line) for inner in by_computation[name]]
            computing = [inner for inner in called if inner.opcode not in _COMPUTES_NOTHING]
            own_stacks = [stacks[int(frame)] for frame in _FRAME.findall(line) if int(frame) in stacks]
            instruction = Instruction(
                opcode=found["opcode"],
                result=" ".join(_TENSOR.findall(found["result"])),
                fused=sorted({inner.opcode for inner in computing}),
                stacks=list(dict.fromkeys([*own_stacks, *(stack for inner in computing for stack in inner.stacks)])),
            )
            instructions[found["name"]] = instruction
            by_computation[computation].append(instruction)
    return instructions


def _stacks(lines: Sequence[str]) -> dict[int, tuple[Frame, ...]]:
    """Return the stack that each frame's id stands for, from the tables at the top of the text."""
    texts: dict[str, dict[int, str]] = defaultdict(dict)
    fields: dict[str, dict[int, dict[str, int]]] = defaultdict(dict)
    table = ""
    for line in lines:
        if line in _TABLES:
            table = line
        elif row := _TABLE_ROW.match(line):
            if row["text"] is None:
                pairs = (field.split("=") for field in row["fields"].split())
                fields[table][int(row["id"])] = {name: int(value) for name, value in pairs}
            else:  # XLA writes other characters than ASCII as C does, a byte at a time.
                unescaped = row["text"].encode().decode("unicode_escape")
                texts[table][int(row["id"])] = unescaped.encode("latin-1").decode(errors="replace")

    frames = fields["StackFrames"]
    stacks: dict[int, tuple[Frame, ...]] = {}
    for frame_id, frame in frames.items():
        location = fields["FileLocations"][frame["file_location_id"]]
        file = texts["FileNames"][location["file_name_id"]]
        function = texts["FunctionNames"][location["function_name_id"]]
        # The first frame has no parent, which should be 0. XLA prints every parent's id too high by that much.
        parent_id = frame["parent_frame_id"] - frames[1]["parent_frame_id"]
        stacks[frame_id] = (Frame(file, function, location["line"]), *stacks.get(parent_id, ()))
    return stacks
