"""`asv publish`: the last site stays until the new one is whole, and a rate regresses when it falls."""

import copy
import inspect
import json
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

from asv import feed, util
from asv.benchmarks import Benchmarks
from asv.commands.publish import Publish
from asv.plugins import regressions
from asv.results import iter_results

from rlxbench._files import locked_folder
from rlxbench._series import is_rate
from rlxbench.asv._grid import is_ours
from rlxbench.asv._patch import wrap
from rlxbench.history._merge import is_number

_TRACKED = ("README.md", ".gitignore")


class _RateSteps(list[Any]):
    """asv's detector is not told the benchmark, so the steps carry their own direction."""


def install() -> None:
    wrap(Publish, "run", _publish)
    wrap(Benchmarks, "load", _load_benchmarks)
    wrap(regressions._GraphDataFilter, "get_graph_data", _get_graph_data)
    wrap(regressions, "detect_regressions", _detect_regressions)
    wrap(feed, "write_atom", _write_atom)


def _publish(stock: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    given = inspect.signature(stock).bind(*args, **kwargs).arguments
    conf = copy.copy(given["conf"])
    site = Path(conf.html_dir).resolve()
    if Path.cwd().is_relative_to(site) or Path(conf.results_dir).resolve().is_relative_to(site):
        raise util.UserError(f"Publishing replaces {site}, which holds the project or its results.")
    with (
        locked_folder(site.parent),
        tempfile.TemporaryDirectory(prefix=".publishing-", dir=site.parent) as work,
    ):
        draft = Path(work, "new")
        conf.html_dir, conf.is_publishing = str(draft), True
        stock(**given | {"conf": conf})
        _teach_pages_direction(draft, Benchmarks.load(given["conf"]))
        for name in _TRACKED:
            if (site / name).is_file():
                shutil.copy2(site / name, draft)
        if site.exists():
            site.rename(Path(work, "old"))
        draft.rename(site)


def _load_benchmarks(stock: Callable[..., Any], conf: Any, **kwargs: Any) -> Any:
    """For the site, keep only the axis values that have a figure. Most of the grid is empty on any fleet."""
    benchmarks = stock(conf, **kwargs)
    if not getattr(conf, "is_publishing", False):
        return benchmarks
    used: dict[str, set[tuple[int, str]]] = defaultdict(set)
    for results in iter_results(conf.results_dir):
        for name in results.get_result_keys(benchmarks):
            params = results.get_result_params(name)
            for cell, value in zip(product(*params), results.get_result_value(name, params), strict=True):
                if is_number(value):
                    used[name].update(enumerate(cell))
    for name, benchmark in list(benchmarks.items()):
        if is_ours(benchmark):
            axes = enumerate(benchmark["params"])
            benchmark["params"] = [[value for value in axis if (i, value) in used[name]] for i, axis in axes]
            if not all(benchmark["params"]):
                del benchmarks[name]
    return benchmarks


def _get_graph_data(stock: Callable[..., Any], data_filter: Any, graph: Any, benchmark: Any) -> Iterator[Any]:
    for index, name, steps, threshold in stock(data_filter, graph, benchmark):
        yield index, name, _RateSteps(steps) if is_rate(benchmark.get("unit")) else steps, threshold


def _detect_regressions(stock: Callable[..., Any], steps: list[Any], threshold: float) -> Any:
    if not isinstance(steps, _RateSteps):
        return stock(steps, threshold)
    as_times = [(a, b, 1 / rate, 1 / rate, err / rate**2) for a, b, rate, _, err in steps if rate > 0]
    last, best, jumps = stock(as_times, threshold)
    if last is None:
        return None, None, None
    return 1 / last, 1 / best, [(a, b, 1 / before, 1 / after) for a, b, before, after in jumps]


def _write_atom(stock: Callable[..., None], path: str, entries: list[Any], **kwargs: Any) -> None:
    """Left alone, a fall in a rate reads "-50.00% worse"."""
    for entry in entries:
        entry.title = entry.title.removeprefix("-")
        entry.content = re.sub(r"([>(])-(\d+\.\d\d%)", r"\1\2", entry.content)
    stock(path, entries, **kwargs)


def _teach_pages_direction(site: Path, benchmarks: Any) -> None:
    """The regressions page ranks by new / old, and the list view paints every rise red."""
    rates = json.dumps(sorted({b["unit"] for b in benchmarks.values() if is_rate(b.get("unit"))}))
    worse = f"({rates}.includes(unit) ? -change : change)"
    edits = [
        ("regressions.js", "new_value / old_value", "Math.max(new_value / old_value, old_value / new_value)"),
        (
            "regressions.js",
            "last_value / best_value",
            "Math.max(last_value / best_value, best_value / last_value)",
        ),
        ("summarylist.js", "if (change > 5)", f"if ({worse} > 5)"),
        ("summarylist.js", "if (change < -5)", f"if ({worse} < -5)"),
    ]
    for name, old, new in edits:
        text = (site / name).read_text(encoding="utf-8")
        if old not in text:
            raise util.UserError(f"This asv's {name} is not the one that rlxbench knows. Install asv 0.6.6.")
        (site / name).write_text(text.replace(old, new), encoding="utf-8")
