"""The public names for writing a backend in another package. docs/backends.md explains how."""

from rlxbench.backends.base import Absent, ArrayBackend, Backend, PartialOps, Program, Unsupported, Unusable, Workload
from rlxbench.core.cell import Outcome
from rlxbench.core.ops import Execution, Rule

__all__ = [
    "Absent", "ArrayBackend", "Backend", "Execution", "PartialOps", "Program", "Rule", "Unsupported", "Unusable",
    "Workload", "conformance",
]  # fmt: skip


def conformance(device: str) -> list[Outcome]:
    """Run every pattern, variant and policy on the device at irregular shapes, and return the outcomes.

    The device conforms if no outcome is `failed` or `wrong`.
    """
    from rlxbench.measure.conformance import conform

    return conform(device)
