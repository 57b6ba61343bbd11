"""Track the speed of ML workloads across git commits, devices and precision policies."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlxbench._api import run
    from rlxbench._cell import Cell, Outcome, Status
    from rlxbench._errors import UsageError
    from rlxbench._ops import Ops, Tensor
    from rlxbench._policy import Policy
    from rlxbench.asv._suite import PatternSuite
    from rlxbench.patterns._base import Draw, Pattern
    from rlxbench.patterns._model import Model

__version__ = "0.1.0"
__all__ = [
    "Cell", "Draw", "Model", "Ops", "Outcome", "Pattern", "PatternSuite", "Policy", "Status", "Tensor", "UsageError",
    "run",
]  # fmt: skip

# Each is imported when first used, as a worker's interpreter may have only NumPy and its framework.
_HOMES = {
    "_api": ["run"],
    "_cell": ["Cell", "Outcome", "Status"],
    "_errors": ["UsageError"],
    "_ops": ["Ops", "Tensor"],
    "_policy": ["Policy"],
    "asv._suite": ["PatternSuite"],
    "patterns._base": ["Draw", "Pattern"],
    "patterns._model": ["Model"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"rlxbench.{module}"), name)
        raise AttributeError(f"module 'rlxbench' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
