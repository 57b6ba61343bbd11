"""Taking over the timers of `timeit`, torch and Triton. Each gives the script what the real one would."""

import contextlib
import functools
import inspect
import itertools
import math
import statistics
import sys
import timeit
import weakref
from collections.abc import Callable
from time import process_time_ns, thread_time_ns
from types import FunctionType
from typing import Any

from rlxbench.backends.after_import import after_import
from rlxbench.backends.scripts import own_timer
from rlxbench.backends.scripts.course import Course, seed
from rlxbench.backends.scripts.naming import loop_variables, users_frames, with_parameters
from rlxbench.backends.scripts.terms import ColdKernel, GraphedKernel, Statement, Timed
from rlxbench.backends.triton_tuning import steady_the_autotuner
from rlxbench.core.names import Line

_AUTORANGE_SECONDS = 0.2  # as in timeit
_CPU_CLOCKS = {"process_time": process_time_ns, "thread_time": thread_time_ns}


def take_over(course: Course) -> None:
    """Have each timer report to the course, and seed each library as it is imported."""
    _take_over_timeit(course)
    after_import("torch.utils.benchmark.utils.timer", functools.partial(_take_over_torch, course))
    after_import("triton.testing", functools.partial(_take_over_triton, course))
    steady_the_autotuner()

    def time(timed: Timed, name: str | None, parameters: dict[str, Any]) -> list[float] | None:
        if not course.takes_over():
            return None
        return course.time(timed, with_parameters([name], {}), with_parameters((), parameters)).seconds

    own_timer.in_a_worker = time
    seed("")
    after_import("numpy.random", _seed_numpy)
    after_import("torch", lambda torch: torch.manual_seed(0))
    after_import("mlx.core", lambda mlx: mlx.random.seed(0))


def _seed_numpy(module: Any) -> None:
    stock = module.default_rng
    module.seed(0)

    @functools.wraps(stock)
    def default_rng(seed: Any = None) -> Any:
        return stock(module.randint(2**31) if seed is None else seed)

    module.default_rng = default_rng


def _replace(course: Course, owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Replace a timer, unless a tuner calls it. The replacement gets each of its arguments by name.

    It returns `NotImplemented` for a call that times nothing of the script's.
    """
    stock = getattr(owner, name)
    signature = inspect.signature(stock)

    @functools.wraps(stock)
    def timer(*args: Any, **kwargs: Any) -> Any:
        if not course.takes_over():
            return stock(*args, **kwargs)
        arguments = signature.bind(*args, **kwargs)
        arguments.apply_defaults()
        figure = replacement(**arguments.arguments)
        return stock(*args, **kwargs) if figure is NotImplemented else figure

    setattr(owner, name, timer)


def _statement_of(timer: Any, number: float) -> Statement:
    stmt, setup, namespace = timer._terms
    statement = Statement(stmt, setup, namespace, number)
    statement.clock = _CPU_CLOCKS.get(getattr(timer.timer, "__name__", "").removesuffix("_ns"), statement.clock)
    return statement


def _without_holding(function: Any) -> object:
    """Return what stands for a statement or a function, and does not keep the arrays that it closes over alive."""
    return weakref.ref(function) if isinstance(function, FunctionType | functools.partial) else function


def _take_over_timeit(course: Course) -> None:
    stock_init = timeit.Timer.__init__

    @functools.wraps(stock_init)
    def remember(self: Any, *args: Any, **kwargs: Any) -> None:
        stock_init(self, *args, **kwargs)
        given = inspect.signature(stock_init).bind(self, *args, **kwargs)
        given.apply_defaults()
        self._terms = (given.arguments["stmt"], given.arguments["setup"], self.inner.__globals__)

    last: dict[str, Any] = {}  # of the last call

    def per_call(timer: Any, number: float, repeats: int = 1) -> float:
        """Time the statement, unless the script is only looking for the number of calls that takes long enough."""
        frames = users_frames(sys._getframe())
        place = [*map(_without_holding, timer._terms[:2]), *((each.f_code, each.f_lineno) for each in frames)]
        names = loop_variables(frames)
        follows_autorange = last.get("timer") == weakref.ref(timer) and last["number"] == math.inf != number
        is_calibrating = last.get("place") == place and number > last["number"] > 1
        if not ((follows_autorange or is_calibrating) and names == last["names"]):
            statement = _statement_of(timer, number)
            statement.is_one_shot = number == repeats == 1 and statement.setup == "pass"
            last["seconds"] = statistics.median(course.time(statement).seconds)
        last.update(timer=weakref.ref(timer), place=place, number=number, names=names)
        return last["seconds"] * (1e9 if getattr(timer.timer, "__name__", "").endswith("_ns") else 1)

    def time(self: Any, number: int) -> Any:
        return per_call(self, number) * number if number > 0 and self._terms[0] != "pass" else NotImplemented

    def time_again(self: Any, repeat: int, number: int) -> Any:
        is_timing = repeat > 0 and number > 0 and self._terms[0] != "pass"
        return [per_call(self, number, repeat) * number] * repeat if is_timing else NotImplemented

    def autorange(self: Any, callback: Any, **_: Any) -> tuple[int, float]:
        seconds = per_call(self, math.inf)
        numbers = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
        number = next(each for each in numbers if each * seconds >= _AUTORANGE_SECONDS)
        if callback:
            callback(number, number * seconds)
        return number, number * seconds

    timeit.Timer.__init__ = remember  # type: ignore[method-assign]
    _replace(course, timeit.Timer, "timeit", time)
    _replace(course, timeit.Timer, "repeat", time_again)
    _replace(course, timeit.Timer, "autorange", autorange)


def _take_over_torch(course: Course, module: Any) -> None:
    def measure(self: Any, number: float = math.inf, **_: Any) -> Any:
        if not hasattr(self._timer, "_terms"):  # The statement is C++.
            return NotImplemented
        task = self._task_spec
        labels = with_parameters([task.label, task.sub_label, task.description, task.env], {})
        threads = with_parameters((), {"threads": task.num_threads} if task.num_threads != 1 else {})
        with module.common.set_torch_threads(task.num_threads):
            seconds = course.time(_statement_of(self._timer, number), labels, threads).seconds
        if number == math.inf:
            return module.common.Measurement(number_per_run=1, raw_times=seconds, task_spec=task)
        total = statistics.median(seconds) * number
        return module.common.Measurement(number_per_run=number, raw_times=[total], task_spec=task)

    for name in ("timeit", "blocked_autorange", "adaptive_autorange"):
        _replace(course, module.Timer, name, measure)


def _take_over_triton(course: Course, module: Any) -> None:
    def bench(kind: type[ColdKernel], fn: Any, grad_to_none: Any, quantiles: Any, return_mode: str, **_: Any) -> Any:
        milliseconds = [1e3 * each for each in course.time(kind(fn, grad_to_none)).seconds]
        return module._summarize_statistics(milliseconds, quantiles, return_mode)

    def bench_graph(**arguments: Any) -> Any:
        torch = sys.modules.get("torch")
        with contextlib.ExitStack() as stack:
            if torch and torch.cuda.is_initialized():  # The default stream cannot be captured.
                stack.enter_context(torch.cuda.stream(torch.cuda.Stream()))
            return bench(GraphedKernel, **arguments)

    stock_run = module.Mark._run

    @functools.wraps(stock_run)
    def run_report(mark: Any, report: Any, *args: Any, **kwargs: Any) -> Any:
        function = mark.fn

        def point(**arguments: Any) -> Any:
            given = dict(arguments)
            value = given[report.line_arg]
            is_the_line = (each is value for each in report.line_vals)
            label = next(itertools.compress(getattr(report, "line_names", None) or (), is_the_line), None)
            if label is not None and not with_parameters((), {"": value}):
                given[report.line_arg] = label
            title = [report.plot_name or function.__name__]
            others = {name: each for name, each in given.items() if name != report.line_arg}
            text = " ".join(with_parameters((), {"": given[report.line_arg]})).removeprefix("=")
            line = Line(text, str(label or text), " ".join(with_parameters(title, others)))
            with course.scope(with_parameters(title, given), line) as is_needed:
                return function(**arguments) if is_needed else math.nan

        mark.fn = point
        try:
            return stock_run(mark, report, *args, **kwargs)
        finally:
            mark.fn = function

    _replace(course, module, "do_bench", functools.partial(bench, ColdKernel))
    _replace(course, module, "do_bench_cudagraph", bench_graph)
    module.Mark._run = run_report
