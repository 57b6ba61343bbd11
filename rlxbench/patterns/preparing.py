"""Completing and checking a user's subclass of `Pattern`, so that it needs no decorator, name or version."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from rlxbench.core.errors import UsageError, choose
from rlxbench.core.model import Model
from rlxbench.core.onnx_model import GRAPH_POLICIES, OnnxModel
from rlxbench.core.pattern import Pattern
from rlxbench.core.policy import FLOAT_POLICIES, Policy
from rlxbench.core.series import GBPS, THROUGHPUT
from rlxbench.core.training import Training
from rlxbench.core.units import is_rate


def patterns_defined_in(module: ModuleType) -> list[type[Pattern]]:
    """Return the module's own public patterns, prepared. A class without `sizes` or `build` is only a base."""
    return [prepare(kind) for kind in classes_with_sizes(module) if not _is_unfinished(kind)]


def classes_with_sizes(module: ModuleType) -> list[type[Pattern]]:
    """Return the module's own public subclasses of `Pattern` that have sizes."""
    kinds = []
    for name, value in list(vars(module).items()):
        is_a_pattern = isinstance(value, type) and issubclass(value, Pattern) and hasattr(value, "sizes")
        if is_a_pattern and value.__module__ == module.__name__ and not name.startswith("_"):
            kinds.append(value)
    return kinds


def prepare(kind: type[Pattern]) -> type[Pattern]:
    """Make the class a dataclass, give it its defaults, and check it. Doing so again changes nothing."""
    if not issubclass(kind, Pattern):
        raise UsageError(f"{kind.__name__} is not a subclass of rlxbench.Pattern or rlxbench.Model.")
    source = source_of(kind)
    kind.name = vars(kind).get("name") or _snake_case(kind.__name__)
    for base in reversed(kind.__mro__):
        if issubclass(base, Pattern) and "__dataclass_fields__" not in vars(base):
            if taken := [name for name in inspect.get_annotations(base) if _is_computed(base, name)]:
                raise UsageError(f"{source}: {base.__name__} needs another name for its field `{taken[0]}`.")
            dataclasses.dataclass(frozen=True)(base)
    kind.version = getattr(kind, "version", 1)
    policy_names = [policy.value for policy in Policy]
    kind.policies = tuple(Policy(choose("policy", name, policy_names)) for name in kind.policies)
    if kind.bytes_moved is not Pattern.bytes_moved and GBPS not in kind.series:
        kind.series = (*kind.series, GBPS)
    if fault := _fault(kind):
        raise UsageError(f"{source}: {kind.__name__} {fault}.")
    if issubclass(kind, Model):
        _set_throughput_series(kind)
    return kind


def source_of(kind: type[Pattern]) -> Path:
    """Return the file from which a worker can import the class."""
    source = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if source is None or not Path(source).is_file() or "." in kind.__qualname__:
        raise UsageError(f"Workers import {kind.__name__} by its file, so define it at the top level of a .py file.")
    return Path(source).resolve()


def _is_computed(kind: type[Pattern], name: str) -> bool:
    """Return whether a name that the class gives no value is that of a method or a property which it inherits."""
    inherited = None if name in vars(kind) else inspect.getattr_static(kind, name, None)
    return isinstance(inherited, property | classmethod) or inspect.isfunction(inherited)


def _is_unfinished(kind: type[Pattern]) -> bool:
    if issubclass(kind, OnnxModel):
        return not (kind.file or kind.export)
    return bool(kind.__abstractmethods__) or not (issubclass(kind, Model) or hasattr(kind, "forward"))


def _set_throughput_series(kind: type[Model]) -> None:
    """Give the model a throughput series in its own unit, in place of any that it has inherited."""
    kind.series = tuple(series for series in kind.series if series != THROUGHPUT)
    if kind.throughput_unit:
        unit = kind.throughput_unit.strip()
        kind.series += (dataclasses.replace(THROUGHPUT, unit=unit if is_rate(unit) else f"{unit}/s"),)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def _fault(kind: type[Pattern]) -> str | None:
    """Return what the class lacks, as the rest of a sentence about it."""
    needed = ["sizes", "backend"] if issubclass(kind, Model) else ["sizes", "forward", "reference"]
    missing = sorted(kind.__abstractmethods__) + [name for name in needed if not getattr(kind, name, None)]
    if missing:
        return f"needs `{'` and `'.join(missing)}`"
    if not re.fullmatch(r"[a-z][a-z0-9_]*", kind.name) or type(kind.version) is not int:
        return "needs a name of small letters, digits and underscores, and a whole number as its version"
    if not isinstance(kind.sizes, Mapping) or isinstance(kind.variants, str):
        return 'needs sizes such as {"small": (64, 256)}, and variants such as ("a", "b")'
    if not callable(kind.error_limit):
        return "needs a method `error_limit(self, policy)`, and not a number"
    if issubclass(kind, OnnxModel):
        return _fault_of_graph(kind) or _fault_of_model(kind)
    for size, shape in kind.sizes.items():
        if not isinstance(shape, tuple | list) or len(shape) != len(kind.dimensions()):
            return f"needs a tuple for the size {size!r}, with a number for each field: {', '.join(kind.dimensions())}"
    if issubclass(kind, Model):
        return _fault_of_model(kind)
    if not set(kind.policies) <= set(FLOAT_POLICIES) or not kind.checked:
        return "must be an rlxbench.Model to have an 8-bit policy or `native`, or to go unchecked"
    return None


def _fault_of_graph(kind: type[OnnxModel]) -> str | None:
    if bool(kind.file) == bool(kind.export):
        return "needs either a `file` or a method `export(self, path)`"
    shapes = kind.sizes.values()
    are_by_name = all(isinstance(shape, Mapping) and all(type(n) is int for n in shape.values()) for shape in shapes)
    if kind.dimensions() or not are_by_name:
        return 'needs no fields, and sizes that name the graph\'s dimensions, such as {"small": {"batch": 1}}'
    if not set(kind.policies) <= set(GRAPH_POLICIES):
        return f"can have only the policies {', '.join(GRAPH_POLICIES)}"
    hooks = [name for name in ("on_device", "before_call", "timed_call", "quantize") if getattr(kind, name)]
    return f"is run by ONNX Runtime alone, and so cannot have `{hooks[0]}`" if hooks else None


def _fault_of_model(kind: type[Model]) -> str | None:
    if any(policy.is_quantized for policy in kind.policies) and not (kind.quantize or issubclass(kind, OnnxModel)):
        return "lists an 8-bit policy, and so needs a method `quantize(self, model, policy)`"
    if kind.mixed_dtype not in ("float16", "bfloat16"):
        return 'needs "float16" or "bfloat16" for `mixed_dtype`'
    counts_items = inspect.getattr_static(kind, "items_per_call") is not Pattern.items_per_call
    if counts_items != bool(kind.throughput_unit) or not isinstance(kind.throughput_unit, str | None):
        return 'needs both `items_per_call` and a `throughput_unit` such as "tokens/s", or neither'
    if callable(kind.items_per_call):
        return "needs `@property` on `items_per_call`"
    if kind.backward is True and (issubclass(kind, Training | OnnxModel) or hasattr(kind, "reference")):
        return "has `backward`, which only an rlxbench.Model without a `reference` can have"
    if issubclass(kind, Training):
        if kind.timed_call or hasattr(kind, "reference"):
            return "is timed and checked through its `loss`, and so cannot have a `timed_call` or a `reference`"
        makers = [name for name in dir(kind) if "optimi" in name and callable(getattr(kind, name))]
        if makers and not kind.optimizer:
            return f"has `{makers[0]}`, but only a method named `optimizer` is used"
        if isinstance(kind.unused, str):
            return f'needs a tuple for `unused`, such as ("{kind.unused}",)'
    return None
