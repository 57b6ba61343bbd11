"""What a script has asked a timer to time, with that timer's own terms."""

import ast
import math
import sys
import textwrap
import time
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

# timeit's own loop, as a generator, so that one set-up serves many blocks. It is sent None to get a call's value.
_STATEMENT_LOOP = """
def inner(_stmt, _setup):
{setup}
    _value = None
    while True:
        _turns = yield _value
        _value = None
        if _turns is None:
{keeping_value}
        else:
            for _i in _turns:
{statement}
"""
_GRAPH_SECONDS = 0.002  # of calls in one CUDA graph. Chosen by hand, to dwarf its launch and yet be quick to capture.


class Timed:
    """A function that is called over and over with the same arguments."""

    most_in_a_row = math.inf  # calls that may follow one `before`
    calls_per_repeat = 1
    is_one_shot = False  # whether the script asks for one call in all, whose effects a second might depend on
    collects_garbage = True
    clock: Callable[[], int] = time.perf_counter_ns
    has_cold_cache = False  # whether a GPU's L2 cache is emptied before each call
    is_for_the_device = False  # whether its timer reads the device's clock
    gradients_of: Sequence[Any] = ()  # the tensors whose gradients are dropped before each call

    def __init__(self, function: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None) -> None:
        self.function = function
        self.args = args
        self.kwargs = kwargs or {}

    def variables(self) -> Mapping[str, Any]:
        """Return what the call is given, by name."""
        return {**{f"argument {number}": value for number, value in enumerate(self.args, 1)}, **self.kwargs}

    def before(self, count: int) -> None:
        """Do the untimed work that comes before that many calls."""
        for tensor in self.gradients_of:
            tensor.grad = None

    def once(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def repeat(self, count: int) -> None:
        function, args, kwargs = self.function, self.args, self.kwargs
        if args or kwargs:
            for _ in repeat(None, count):
                function(*args, **kwargs)
        else:
            for _ in repeat(None, count):
                function()

    def settle(self, time_repeat: Callable[[], float]) -> None:
        """Get ready to be timed on a GPU, given the function that times one repeat."""

    def finish(self) -> None:
        """Do the untimed work that follows the last call."""


class ColdKernel(Timed):
    """The terms of Triton's `do_bench`."""

    most_in_a_row = 1
    has_cold_cache = True
    is_for_the_device = True

    def __init__(self, function: Any, gradients_of: Iterable[Any] | None) -> None:
        super().__init__(function)
        self.gradients_of = [] if gradients_of is None else list(gradients_of)


class GraphedKernel(ColdKernel):
    """The terms of `do_bench_cudagraph`: many calls are captured in a CUDA graph, which is replayed."""

    has_cold_cache = False
    _graph: Any = None

    def settle(self, time_repeat: Callable[[], float]) -> None:
        """A small kernel takes far less in a graph than alone, so the first graph may only size the next one."""
        torch = sys.modules["torch"]
        for _ in range(2):
            calls = math.ceil(self.calls_per_repeat * _GRAPH_SECONDS / min(time_repeat(), time_repeat()))
            if self._graph and calls < 2 * self.calls_per_repeat:
                return
            self.calls_per_repeat = calls
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=torch.cuda.current_stream()):
                for _ in range(calls):
                    self.before(1)
                    self.function()

    def repeat(self, count: int) -> None:
        if self._graph:
            self._graph.replay()
        else:
            self.function()


class WithSetUp(Timed):
    """The terms of `benchmark.pedantic`: `setup` comes before each round, and may give the arguments."""

    def __init__(
        self,
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        setup: Callable[[], Any] | None,
        teardown: Callable[..., Any] | None,
        iterations: int,
        rounds: int,
        warmup_rounds: int,
    ) -> None:
        super().__init__(function, args, kwargs)
        self.is_one_shot = iterations == rounds + warmup_rounds == 1 and not setup
        self.most_in_a_row = iterations if setup or teardown else math.inf
        self._setup = setup
        self._teardown = teardown
        self._is_set_up = False

    def before(self, count: int) -> None:
        self.finish()
        if self._setup and (arguments := self._setup()):
            self.args, self.kwargs = arguments
        self._is_set_up = True

    def finish(self) -> None:
        if self._teardown and self._is_set_up:
            self._teardown(*self.args, **self.kwargs)
        self._is_set_up = False


class Statement(Timed):
    """The terms of `timeit`: `setup` comes before every `number` calls, and garbage is not collected."""

    collects_garbage = False

    def __init__(self, stmt: Any, setup: Any, namespace: dict[str, Any], number: float) -> None:
        super().__init__(stmt)
        self.setup = setup
        self.most_in_a_row = math.inf if setup == "pass" else number
        self.namespace = namespace
        self._statement = ast.parse(stmt if isinstance(stmt, str) else "_stmt()")
        *first, last = self._statement.body or [ast.Pass()]
        last_line = f"_value = ({ast.unparse(last)})" if isinstance(last, ast.Expr) else ast.unparse(last)
        source = _STATEMENT_LOOP.format(
            setup=textwrap.indent(setup if isinstance(setup, str) else "_setup()", " " * 4),
            keeping_value=textwrap.indent("\n".join([*map(ast.unparse, first), last_line]), " " * 12),
            statement=textwrap.indent(ast.unparse(self._statement) or "pass", " " * 16),
        )
        defined: dict[str, Any] = {}
        exec(compile(source, "<timeit-src>", "exec"), namespace, defined)
        self._start: Callable[[Any, Any], Generator[Any, Any, None]] = defined["inner"]
        self._loop: Any = None
        self._calls_left = 0.0

    def variables(self) -> Mapping[str, Any]:
        known = {**self.namespace, **self._loop.gi_frame.f_locals}
        names = (node.id for node in ast.walk(self._statement) if isinstance(node, ast.Name))
        return {name: known[name] for name in names if name in known and name != "_stmt"}

    def before(self, count: int) -> None:
        if count > self._calls_left:
            self._loop = self._start(self.function, self.setup)
            next(self._loop)
            self._calls_left = self.most_in_a_row
        self._calls_left -= count

    def once(self) -> Any:
        return self._loop.send(None)

    def repeat(self, count: int) -> None:
        self._loop.send(repeat(None, count))
