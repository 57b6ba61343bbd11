"""Turning the ONNX files that a user names into patterns, and vetting them before anything is measured."""

import re
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rlxbench.backends.devices import ORT_DEVICES
from rlxbench.core.catalog import Catalog
from rlxbench.core.errors import UsageError
from rlxbench.core.onnx_model import SUFFIX, OnnxModel
from rlxbench.project.settings.choice import ALL, Choice
from rlxbench.project.settings.profile import Profile

if TYPE_CHECKING:
    from rlxbench.backends.ort.graph_file import GraphFile


def is_a_graph_file(argument: object) -> bool:
    return not isinstance(argument, type) and str(argument).lower().endswith(SUFFIX)


class GraphFiles:
    """The files of one command, which share the inputs that it supplies."""

    def __init__(self, catalog: Catalog, arguments: Sequence[object], inputs_file: Path | None) -> None:
        """Add a pattern for each file to `catalog`. Raises `UsageError` if a file is missing or damaged."""
        if inputs_file and not arguments:
            raise UsageError("Inputs can be supplied only for an .onnx file. A class has its `inputs` method.")
        supplied = _read_inputs(inputs_file.expanduser()) if inputs_file else {}
        self._supplied = supplied
        self._graphs = {}  # by the pattern's name
        # A link is not followed, as weights may lie beside it and not beside its target.
        for path in dict.fromkeys(Path(str(argument)).expanduser().absolute() for argument in arguments):
            graph = _open(path)
            name = _name_for(path, catalog.patterns)
            kind = OnnxModel.of_file(name, path, inputs=lambda self, draw: supplied)
            catalog = catalog.with_pattern(kind, path)
            self._graphs[name] = graph
        self.catalog = catalog
        self.names = list(self._graphs)

    def fitted(self, profile: Profile, choice: Choice) -> Profile:
        """Return the profile with each file's sizes and policies. Raises `UsageError` if a size does not fit a file.

        A profile knows nothing of these files. So unless others are asked for, each runs in the policy that it is in,
        and on every provider if the profile has none.
        """
        has_a_provider = choice.devices or set(profile.choice.device_names) & set(ORT_DEVICES)
        devices = () if has_a_provider else ORT_DEVICES
        for name, graph in self._graphs.items():
            kind = self.catalog.patterns[name]
            assert issubclass(kind, OnnxModel)
            sizes = [size for size in choice.sizes if "=" in size] or [size for size in choice.sizes if size != ALL]
            for size in sizes or kind.sizes:
                try:
                    replace(kind.at(size), signature=tuple(graph.signature())).fitted_dimensions(self._supplied)
                except UsageError as error:
                    raise UsageError(f"{graph.path.name}: {error}") from None
            policies = choice.policies or (graph.own_policy.value,)
            profile = profile.for_pattern(name, Choice(devices=devices, policies=policies, sizes=(*sizes,) or (ALL,)))
        return profile


def _open(path: Path) -> "GraphFile":
    try:
        from rlxbench.backends.ort.graph_file import GraphFile
    except ModuleNotFoundError as error:
        raise UsageError(f"Reading {path.name} needs the onnx package: pip install 'rlxbench[onnx]'") from error
    return GraphFile(path)


def _name_for(path: Path, taken: Collection[str]) -> str:
    """Return the file's stem as a pattern's name. Many files are called model.onnx, so the folder may go first."""
    stem, folder = (re.sub(r"\W+", "_", text.lower()) for text in (path.stem, path.parent.name))
    for name in (stem, f"{folder}_{stem}"):
        if name not in taken:
            return name
    return next(name for number in count(2) if (name := f"{folder}_{stem}_{number}") not in taken)


def _read_inputs(path: Path) -> Mapping[str, np.ndarray]:
    if not path.is_file():
        raise UsageError(f"There is no file at {path}.")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: np.asarray(value) for name, value in archive.items()}
    except (zipfile.BadZipFile, ValueError) as error:
        raise UsageError(f"{path} is no archive of arrays. Write it with np.savez(path, name=array, …).") from error
