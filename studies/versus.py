"""Measure both errors of `rlxbench.versus`, beside a timer that measures one function after the other.

    python -m studies.versus cpu
    python -m studies.versus cuda

Each row builds one function twice, each copy with its own weights and compiled code, and is a call of `versus` by
itself. False alarms are likeliest so, since a call with several rows asks more evidence of each. In a planted row, the
second copy spins for a share of its own time. The peer is `torch.utils.benchmark` on the CPU and `do_bench` on a GPU.
It has no verdict, so it is taken to call two functions different if their medians differ by half of the plant.
"""

import itertools
import json
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.benchmark import Timer

import rlxbench
from studies.common import ROOT, parser_for, run_module

Function = Callable[..., Any]
Workload = tuple[Callable[[], Function], tuple[Any, ...]]  # what builds a copy, and its arguments

_PLANTS = {"cpu": 0.10, "cuda": 0.03}
_ROWS_PER_PROCESS = 20
_QUEUED_CALLS = 10
_CYCLES_TO_QUEUE = 20_000_000  # about 10 ms, in which the host launches them all
_TRIAL_CYCLES = 100_000


def _seeded(build: Callable[[], Function]) -> Callable[[], Function]:
    def build_alike() -> Function:
        torch.manual_seed(0)
        return build()

    return build_alike


def _torch_workloads(device: str, scale: int) -> Iterator[tuple[str, Workload]]:
    like: dict[str, Any] = {"device": device, "dtype": torch.bfloat16 if device == "cuda" else torch.float32}
    width = 128 * scale * (8 if device == "cuda" else 1)
    x = torch.randn(width, width, **like)

    def mlp() -> Function:
        layers = torch.nn.Linear(width, 2 * width), torch.nn.GELU(), torch.nn.Linear(2 * width, width)
        return torch.nn.Sequential(*layers).to(**like).requires_grad_(False)

    def encoder() -> Function:
        return torch.nn.TransformerEncoderLayer(width, 8, width, batch_first=True, **like).eval().requires_grad_(False)

    attention = torch.nn.functional.scaled_dot_product_attention
    heads = torch.randn(1, 32 if device == "cuda" else 4, width, 64, **like)
    yield "torch mlp", (_seeded(mlp), (x,))
    yield "torch encoder", (_seeded(encoder), (x[None],))
    yield "torch attention", (lambda: lambda q: attention(q, q, q), (heads,))
    yield "torch norm", (_seeded(lambda: torch.nn.LayerNorm(width, **like).requires_grad_(False)), (x.repeat(8, 1),))
    yield "torch softmax", (lambda: lambda x: (x * 2).softmax(-1), (x.repeat(8, 1),))


def _host_workloads(scale: int) -> Iterator[tuple[str, Workload]]:
    import jax

    x = np.random.default_rng(0).standard_normal((128 * scale, 128 * scale), np.float32)

    def with_own_weight() -> Function:
        weight = x.copy()
        return lambda x: x @ weight

    def jitted() -> Function:
        compiled = jax.jit(lambda x: jax.nn.softmax(x @ x))
        return lambda x: compiled(x).block_until_ready()

    yield "numpy matmul", (with_own_weight, (x,))
    yield "numpy chain", (lambda: lambda x: np.tanh(x) * x + 1, (x,))
    yield "jax jit", (jitted, (jax.numpy.asarray(x),))
    yield "python", (lambda: eval("lambda words: sorted(w.upper() for w in words)"), (tuple(map(str, x[0])),))


def _workloads(device: str) -> Iterator[tuple[str, Workload]]:
    for scale in itertools.cycle((2, 3, 4) if device == "cuda" else (1, 2, 3)):
        for name, workload in itertools.chain(
            _torch_workloads(device, scale), _host_workloads(scale) if device == "cpu" else ()
        ):
            yield f"{name} {scale}", workload


def _slowed_on_host(function: Function, share: float) -> Function:
    def slowed(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        end = start + (time.perf_counter() - start) * (1 + share)
        while time.perf_counter() < end:
            pass
        return result

    return slowed


def _slowed_on_gpu(function: Function, arguments: tuple[Any, ...], share: float) -> Function:
    """Add a spinning kernel. A queue of calls between two events gives its length, so neither of the timers does."""

    def with_cycles(cycles: int) -> Function:
        return lambda *arguments: (function(*arguments), torch.cuda._sleep(cycles))[0]

    def seconds(call: Function) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(_CYCLES_TO_QUEUE)
        start.record()
        for _ in range(_QUEUED_CALLS):
            call(*arguments)
        end.record()
        end.synchronize()
        return start.elapsed_time(end)

    calls = function, with_cycles(0), with_cycles(_TRIAL_CYCLES)
    rounds = [[seconds(call) for call in calls] for _ in range(15)]
    empty, long = (statistics.median(each[which] / each[0] - 1 for each in rounds) for which in (1, 2))
    return with_cycles(max(round((share - empty) / (long - empty) * _TRIAL_CYCLES), 0))


def _by_peer(function: Function, arguments: tuple[Any, ...], device: str) -> float:
    if device == "cuda":
        from triton.testing import do_bench

        return do_bench(lambda: function(*arguments), return_mode="median")
    timer = Timer("f(*a)", globals={"f": function, "a": arguments}, num_threads=torch.get_num_threads())
    return timer.blocked_autorange().median


def _measure_rows(device: str, first: int, count: int, share: float) -> None:
    for name, (build, arguments) in itertools.islice(_workloads(device), first, first + count):
        one, other = build(), build()
        if share and device == "cpu":
            one, other = _slowed_on_host(one, 0), _slowed_on_host(other, share)
        elif share:
            other = _slowed_on_gpu(other, arguments, share)
        began_at = time.monotonic()
        _, row = rlxbench.versus({"one": one, "other": other}, lambda given=arguments: given).to_dicts()
        seconds = time.monotonic() - began_at
        before, after = (_by_peer(each, arguments, device) for each in (one, other))
        print(json.dumps({**row, "name": name, "seconds": seconds, "peer": after / before - 1}), flush=True)


def _rows(device: str, count: int, share: float) -> Iterator[dict[str, Any]]:
    for first in range(0, count, _ROWS_PER_PROCESS):
        part = [first, min(_ROWS_PER_PROCESS, count - first), share]
        done = run_module(
            "studies.versus", device, "--part", *map(str, part), cwd=ROOT, variables={"PYTHONPATH": str(ROOT)}
        )
        output = done.stdout
        yield from (json.loads(line) for line in output.splitlines() if line.startswith("{"))


def _report(title: str, rows: list[dict[str, Any]], plant: float, *, is_planted: bool, verbose: bool) -> None:
    for row in rows if verbose else ():
        change = f"{100 * (1 / row['speedup'] - 1):+.1f} %" if row["speedup"] else row["reason"]
        print(f"  {row['name']:20} {row['verdict']:7} {change}, {row['pairs']} pairs; peer {100 * row['peer']:+.1f} %")
    ours = sum(row["verdict"] in (("worse",) if is_planted else ("worse", "better")) for row in rows)
    peers = sum((row["peer"] if is_planted else abs(row["peer"])) >= plant / 2 for row in rows)
    change = statistics.median(1 / row["speedup"] - 1 for row in rows if row["speedup"])
    print(f"{title}: versus {ours} of {len(rows)}, the peer {peers} of {len(rows)}.")
    print(f"  Rows by verdict and clock: {dict(Counter((row['verdict'], row['clock']) for row in rows))}.")
    print(
        f"  Median change {100 * change:+.1f} %, in a median of {statistics.median(r['seconds'] for r in rows):.1f} s."
    )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("device", choices=_PLANTS)
    parser.add_argument("--alike", type=int, default=100, help="rows of two copies")
    parser.add_argument("--planted", type=int, default=30, help="rows with a planted slowdown")
    parser.add_argument("--verbose", action="store_true", help="print each row")
    parser.add_argument("--part", nargs=3, type=float, help="for its own processes: the first row, a count and a plant")
    options = parser.parse_args()
    if options.part:
        first, count, share = options.part
        return _measure_rows(options.device, int(first), int(count), share)
    plant = _PLANTS[options.device]
    for title, count, share in (
        ("Copies called different", options.alike, 0),
        ("Plants found", options.planted, plant),
    ):
        if count:
            rows = list(_rows(options.device, count, share))
            _report(title, rows, plant, is_planted=bool(share), verbose=options.verbose)
            sys.stdout.flush()
    return None


if __name__ == "__main__":
    main()
