"""The FLOPs of a traced JAX call. XLA counts the body of a loop once, however often it runs."""

import math
from collections import Counter
from typing import Any

import jax
import numpy as np
from jax.extend import core


def count_flops(traced: Any) -> int | None:
    """Return the FLOPs of a call, or None if they cannot be known."""
    try:
        flops = _counted_by_xla(traced.jaxpr) + _missed_by_xla(traced.jaxpr.jaxpr)
    except Exception:  # A kernel that only a GPU can run may refuse the CPU in any way.
        return None
    return int(flops) if flops > 0 else None


def products_by_type(jaxpr: Any) -> Counter[str]:
    """Return the FLOPs of a program's matrix products and convolutions, by the wider of their operands' types."""
    flops: Counter[str] = Counter()
    for equation in jaxpr.eqns:
        if terms := _terms_of_each_sum(equation):
            name = max((np.dtype(each.aval.dtype) for each in equation.invars), key=lambda dtype: dtype.itemsize).name
            name = "float8" if name.startswith("float8") else name.removeprefix("u")
            flops[name] += 2 * terms * math.prod(equation.outvars[0].aval.shape)
        repeats = equation.params["length"] if equation.primitive.name == "scan" else 1
        for inner in core.jaxprs_in_params(equation.params):
            flops.update({name: repeats * count for name, count in products_by_type(inner).items()})
    return flops


def _terms_of_each_sum(equation: Any) -> int:
    """Return how many products make one element of an op's output, or 0 if it is no matrix product."""
    if equation.primitive.name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        return math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
    if equation.primitive.name == "conv_general_dilated":
        return math.prod(equation.invars[1].aval.shape[axis] for axis in equation.params["dimension_numbers"][1][1:])
    return 0


def _counted_by_xla(program: Any) -> float:
    """Return the count for the CPU. For a GPU, XLA would count only what it has compiled and optimised."""
    arguments = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in program.in_avals]
    with jax.default_device(jax.devices("cpu")[0]):
        return dict(jax.jit(core.jaxpr_as_fun(program)).lower(*arguments).cost_analysis()).get("flops", 0)


def _missed_by_xla(jaxpr: Any) -> float:
    """Return the FLOPs of the further runs of every loop in a program."""
    missed = 0.0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "while":
            raise ValueError("a while loop runs for as long as its data says")
        within = sum(map(_missed_by_xla, core.jaxprs_in_params(equation.params)))
        if equation.primitive.name != "scan":
            missed += within
            continue
        length = equation.params["length"]
        unroll = equation.params["unroll"] or max(length, 1)
        copies = min(length, unroll + length % unroll)  # An unrolled loop is followed by the runs that are left over.
        missed += (length - copies) * _counted_by_xla(equation.params["jaxpr"]) + length * within
    return missed
