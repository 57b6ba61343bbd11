"""A user's graph as a program, with the methods by which the harness checks a model."""

import contextlib
import importlib
import importlib.util
import random
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rlxbench.backends.base import Backend, NotInCommit, Unsupported
from rlxbench.backends.ort.backend import OrtBackend
from rlxbench.backends.ort.conversion import converted, written_once
from rlxbench.backends.ort.graph_file import GraphFile
from rlxbench.backends.ort.nodes import count_flops
from rlxbench.backends.ort.program import SessionProgram
from rlxbench.backends.ort.providers import Provider
from rlxbench.backends.ort.session import BoundSession, Optimization, SessionPlan, nodes_of_one_call
from rlxbench.core.cell import Precision
from rlxbench.core.graph_inputs import dimensions_of
from rlxbench.core.nudge import Nudge
from rlxbench.core.onnx_model import OnnxModel
from rlxbench.core.policy import Policy

_RANDOM = "the graph draws random numbers, which no reference can repeat"


def open_graph(model: OnnxModel, working_tree: Path, commit: Path | None, folder: Path) -> GraphFile:
    """Return the graph of the code in `commit`, or else of that in `working_tree`. An export is kept in `folder`."""
    if model.export:
        with contextlib.chdir(commit or working_tree):  # It may read files by their relative paths.
            return GraphFile(written_once(folder / "exported", partial(_export, model)))
    file = Path(model.file or "").expanduser()
    if not commit:
        return GraphFile(working_tree / file)
    if file.is_absolute():  # If it leads into the working tree, the commit's copy is meant.
        file = file.parent.resolve() / file.name
        if file.is_relative_to(commit.resolve()) or not file.is_relative_to(working_tree):
            return GraphFile(file)
        file = file.relative_to(working_tree)
    # A build leaves `src` out.
    for path in (commit / file, commit / file.as_posix().removeprefix("src/")):
        if path.exists():
            return GraphFile(path)
    raise NotInCommit(f"this commit has no {file}, or its wheel leaves that file out")


def _export(model: OnnxModel, path: Path) -> None:
    """Export the graph from seeded generators, so that a commit always has the same weights."""
    assert model.export
    random.seed(0)
    np.random.seed(0)
    if importlib.util.find_spec("torch"):
        importlib.import_module("torch").manual_seed(0)
    model.export(path)
    if not path.is_file():
        raise TypeError("export(path) must write the graph to that path")


class GraphProgram(SessionProgram):
    """Times the graph under a policy, and evaluates the original to check it against."""

    def __init__(
        self, backend: Backend, graph: GraphFile, inputs: Mapping[str, np.ndarray], policy: Policy, folder: Path
    ) -> None:
        """Conversions are kept in `folder`. Raises `Unsupported`."""
        if not isinstance(backend, OrtBackend):
            raise Unsupported("this device is another package's, and takes no ONNX file")
        provider = backend.provider
        provider.require(policy)
        self._graph = graph
        self._notes: dict[str, Any] = {}
        path = converted(graph, policy, provider, inputs, folder)
        plan = SessionPlan(provider, str(path), policy, dimensions_of(graph.signature(), inputs, {}))
        super().__init__(plan, inputs, graph.modules())

    def observe(self) -> dict[str, Any]:
        # This level folds the products of constants, which no call computes, and keeps to the standard ops.
        nodes = nodes_of_one_call(self._original_on_cpu(Optimization.ORT_ENABLE_BASIC), self._inputs)
        return {"has_compiled": self._plan.provider.compiles, "flops": count_flops(nodes)}

    def retire(self) -> None:
        del self._session

    def reference(self, inputs: Mapping[str, np.ndarray]) -> tuple[list[np.ndarray], None]:
        """Return the original graph's outputs in float64. If the evaluator lacks an op, the runtime stands in."""
        if self._graph.is_random:
            self._notes = {"doubt": _RANDOM, "is_repeatable": False}
            return [], None
        return self._evaluate(inputs), None

    def nudged_outputs(self, inputs: Mapping[str, np.ndarray], share: float, seed: int) -> list[np.ndarray]:
        """Return the outputs of two calls, which are alike as a graph has no state."""
        nudge = Nudge(share, seed)
        nudged = {name: nudge.applied_to(array).astype(array.dtype) for name, array in inputs.items()}
        return 2 * self._evaluate(nudged, nudge)

    def _evaluate(self, inputs: Mapping[str, np.ndarray], nudge: Nudge | None = None) -> list[np.ndarray]:
        from rlxbench.backends.ort.reference import evaluate_in_float64

        try:
            return evaluate_in_float64(self._graph, inputs, nudge)
        except Exception:
            self._notes = {"precision": Precision.FLOAT32}
        session = BoundSession(self._original_on_cpu(Optimization.ORT_DISABLE_ALL), inputs)
        session.run()
        session.stop_profiling()
        return session.outputs()

    def reference_notes(self) -> dict[str, Any]:
        return self._notes

    def _original_on_cpu(self, optimization: Any) -> SessionPlan:
        cpu = Provider({}, self._plan.provider.threads)
        return SessionPlan(cpu, str(self._graph.path), Policy.F32, optimization=optimization)
