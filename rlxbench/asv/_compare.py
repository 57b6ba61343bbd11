"""`asv compare` and `asv continuous`: a rate is better when higher, and cells never measured are left out."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any

from asv.benchmarks import Benchmarks
from asv.commands import compare
from asv.results import iter_results_for_machine_and_hash

from rlxbench._series import is_rate
from rlxbench.asv._grid import is_ours
from rlxbench.asv._patch import wrap
from rlxbench.history._merge import is_number
from rlxbench.report._numbers import significant

# (name, params, values, stats, samples, version, machine, environment), as `print_table` takes them
Row = tuple[Any, ...]


class _Rate(float):
    """asv's test of two values is not told their benchmark, so a value carries its own direction."""


def install() -> None:
    wrap(compare.Compare, "print_table", _print_table)
    wrap(compare, "_is_result_better", _is_result_better)
    wrap(compare, "human_value", _human_value)


def _print_table(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(stock).bind(*args, **kwargs).arguments
    benchmarks = Benchmarks.load(given["conf"])
    sides = [given.get(f"resultset_{side}") or _stored(given, given[f"hash_{side}"]) for side in "12"]
    base, head = (list(_by_cell(rows, benchmarks)) for rows in sides)
    tried = {(name, str(params)) for name, params, (value,), *_ in base + head if value is None or is_number(value)}
    for side, rows in (("1", base), ("2", head)):
        shown = [row for row in rows if (row[0], str(row[1])) in tried or not is_ours(benchmarks.get(row[0], {}))]
        given[f"resultset_{side}"] = shown or rows[:1]
    return stock(**given)


def _stored(given: dict[str, Any], commit: str) -> Iterator[Row]:
    for result in iter_results_for_machine_and_hash(given["conf"].results_dir, given["machine"], commit):
        if given.get("env_names") is None or result.env_name in given["env_names"]:
            getters = (result.get_result_value, result.get_result_stats, result.get_result_samples)
            for name in result.get_all_result_keys():
                params = result.get_result_params(name)
                origin = (result.benchmark_version.get(name), result.params["machine"], result.env_name)
                yield (name, params, *(get(name, params) for get in getters), *origin)


def _by_cell(rows: Iterable[Row], benchmarks: Any) -> Iterator[Row]:
    for name, params, values, stats, samples, *origin in rows:
        benchmark = benchmarks.get(name, {})
        for cell, value, stat, sample in zip(product(*params), values, stats, samples, strict=True):
            if isinstance(value, int | float) and is_rate(benchmark.get("unit")):
                value = _Rate(value)
            yield (name, [[param] for param in cell], [value], [stat], [sample], *origin)


def _is_result_better(
    stock: Callable[..., bool], a: Any, b: Any, a_ss: Any, b_ss: Any, *args: Any, **kwargs: Any
) -> bool:
    if isinstance(a, _Rate):
        a, b, a_ss, b_ss = b, a, b_ss, a_ss
    return stock(a, b, a_ss, b_ss, *args, **kwargs)


def _human_value(stock: Callable[..., str], value: Any, unit: str, err: float | None = None) -> str:
    if not isinstance(value, _Rate) or not math.isfinite(value):
        return stock(value, unit, err=err)
    return significant(value) + ("" if err is None else f"±{significant(err, 2)}") + unit.replace(" ", "")
