"""The names that a script or a command gives to its benchmarks."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Line(NamedTuple):
    """Where a call lies in the plot of a `perf_report`."""

    value: str  # of the parameter that tells the lines apart
    label: str  # in the legend
    point: str  # the call's name without that parameter


def is_chosen(call: str, benchmark: str, expressions: Sequence[str]) -> bool:
    """Return whether `--bench` chooses a script's call. An expression may fit its name alone, or as asv spells it."""
    texts = (call, f"{benchmark}({call!r})")
    return not expressions or any(re.search(expression, text) for expression in expressions for text in texts)


def parts_of_call(call: str) -> tuple[str, dict[str, str]]:
    """Return a call's label and its parameters, such as "softmax" and N=4096. One that repeats a name has none."""
    plain = without_number(call)
    label, *parts = re.split(r"(?:^| )(\w+)=", plain)
    parameters = dict(zip(parts[::2], parts[1::2], strict=True))
    return ((label + call.removeprefix(plain)).strip(), parameters) if 2 * len(parameters) == len(parts) else (call, {})


def is_within(name: str, scope: str) -> bool:
    """Return whether a script's call belongs to that test, or to that point of a report."""
    return f"{name} ".startswith(f"{scope} ")


def numbered_name(name: str, number: int) -> str:
    """Return the name of one of several benchmarks that share one. The first has no number."""
    return name if number == 1 else f"{name} #{number}"


def without_number(name: str) -> str:
    return re.sub(r" #\d+$", "", name)
