"""Listing the ops of a call that JAX has traced."""

from collections.abc import Iterator
from typing import Any

from jax.extend import core


def list_ops(jaxpr: Any) -> Iterator[str]:
    """Yield a description of each op in the program, and in the loops and functions that it calls."""
    for equation in jaxpr.eqns:
        operands = [variable.aval.str_short() for variable in (*equation.invars, *equation.outvars)]
        repeats = [str(equation.params["length"])] if equation.primitive.name == "scan" else []
        yield " ".join([equation.primitive.name, *operands, *repeats])
        for inner in core.jaxprs_in_params(equation.params):
            yield from list_ops(inner)
