"""One suite for every device. Each runs in a real worker, as frameworks fix some settings for a process."""

import time
from functools import cache

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import REQUIRED, cell, hasty_runner, need

from rlxbench.backends.devices import DEVICES, ORT_DEVICES
from rlxbench.backends.unsupported import unsupported_reason
from rlxbench.core.cell import Cause, Status
from rlxbench.core.policy import FLOAT_POLICIES
from rlxbench.measure.conformance import KERNELS, MODELS, judged
from rlxbench.measure.runner import Runner
from rlxbench.patterns.built_in import PATTERNS
from rlxbench.project.settings.profile import Budget
from rlxbench.project.settings.rigs import Rig

pytestmark = pytest.mark.slow

# Every other pair of device and policy must run.
MAY_LACK = {"numpy": {"tf32", "bf16"}, "cpu": {"tf32"}, "mps": {"tf32"}, "metal": {"tf32"}, "rocm": {"tf32"}}
MAY_LACK |= {"wgpu": {"tf32", "bf16"}, "tpu": {"tf32", "f16", "mixed"}}
MAY_LACK |= {"ort": {"tf32", "bf16", "f16", "mixed"}}  # tests/graphs holds these skips to their reasons.


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="module")
def keeper_of_references():
    """A runner that measures nothing. The devices share its inputs and references, so that each is made once."""
    with hasty_runner() as runner:
        yield runner


@pytest.fixture(scope="module")
def runner(device, quick_compiles, keeper_of_references):
    budget = Budget(min_seconds=0, max_seconds=0, when_unfit="ignore")
    with Runner(Rig("test"), budget, beside=keeper_of_references) as runner:
        need(runner, device)
        yield runner


@cache
def measure(runner, device, policy, pattern, size, variant="default"):
    """Return the cell's outcome, or None if it is a documented skip. Tests that ask for the same cell share one."""
    return measure_afresh(runner, device, policy, pattern, size, variant)


def measure_afresh(runner, device, policy, pattern, size, variant="default"):
    outcome = judged(runner.measure(cell(device, policy, size, pattern, variant)))
    may_lack = any(policy in MAY_LACK.get(group, ()) for group in DEVICES[device].groups)
    if unsupported_reason(device, pattern, variant) or (may_lack and outcome.cause):
        assert (outcome.status, outcome.cause) == (Status.SKIPPED, Cause.UNSUPPORTED)
        return None
    assert outcome.status is Status.OK, f"{outcome.cell}: {outcome.reason}"
    return outcome


@pytest.mark.parametrize("policy", FLOAT_POLICIES)
def test_every_model_pattern_is_right_and_really_in_its_policy(runner, device, policy):
    for pattern, size in MODELS.items():
        if outcome := measure(runner, device, policy, pattern, size):
            assert 0 < outcome.error <= policy.error_limit, pattern


@pytest.mark.parametrize("pattern", KERNELS)
def test_every_variant_of_a_kernel_pattern_is_right_or_a_documented_skip(runner, device, pattern):
    assert KERNELS.keys() | MODELS.keys() == PATTERNS.keys()
    kind = PATTERNS[pattern]
    for size in KERNELS[pattern]:
        for variant in kind.variants:
            if outcome := measure(runner, device, "f32", pattern, size, variant):
                optional = {"kernel_p50", "kernel_cold", "launches"}
                assert outcome.figures.keys() | optional == {series.key for series in kind.series} | optional


@pytest.mark.parametrize("policy", ["f16", "bf16"])
def test_the_half_precision_kernels(runner, device, policy):
    for variant in ("gelu", "round", "tan"):
        measure(runner, device, policy, "unary", "4099", variant)
    if outcome := measure(runner, device, policy, "layer_norm", "small"):
        assert outcome.error > 1e-4


def test_fused_means_one_kernel(runner, device):
    def launches(pattern, variant):
        outcome = measure(runner, device, "f32", pattern, KERNELS[pattern][0], variant)
        return outcome and outcome.figures.get("launches")

    counts = [launches("resize_fusion", variant) for variant in PATTERNS["resize_fusion"].variants]
    counts += [launches("batch_region", variant) for variant in ("per_slice", "single")]
    can_tell = DEVICES[device].backend in ("torch", "cupy", "wgpu") or device == "jax-cuda"
    assert counts == ([2, 1, 4, 1, 3, 1] if can_tell else [None] * 6)


def test_peak_memory_holds_the_inputs_and_the_output(runner, device):
    peak = measure(runner, device, "f32", "matmul", "small").figures.get("peak_memory")
    if device in ("numpy-cpu", "torch-cpu", "torch-mps", *ORT_DEVICES):
        assert peak is None
    else:
        assert 3 * 4 * 256**2 <= peak < 2**26


def test_tf32_is_in_force_only_in_its_own_cells(runner, device):
    for pattern in ("matmul", "attention"):
        if outcome := measure_afresh(runner, device, "tf32", pattern, "medium"):
            assert outcome.error > 5e-5
        assert measure_afresh(runner, device, "f32", pattern, "small").error < 2e-6


@settings(max_examples=6)
@given(st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(2, 24), st.integers(2, 3), st.integers(1, 70)))
def test_a_layer_of_any_shape_is_right(runner, device, shape):
    batch, seq, depth, heads, inner = shape
    assert measure(runner, device, "f32", "bert_layer", f"{batch}x{seq}x{depth * heads}x{heads}x{inner}")


def test_the_figures_come_from_one_measurement(runner, device):
    outcome = measure(runner, device, "f32", "matmul", "small")
    figures = outcome.figures
    assert 0 < figures["p50"] <= figures["p95"]
    assert figures["gflops"] == pytest.approx(2 * 256**3 / 1e9 / figures["p50"])
    assert {"device", "python", "os"} <= outcome.environment.keys()
    if device in ("torch-cuda", "torch-rocm", "cupy-cuda", "jax-cuda", "wgpu-gpu"):
        assert 0 < figures["kernel_p50"] < figures["p50"]
        assert outcome.environment["driver"] != "unknown"


def test_an_optimizer_uses_one_thread_and_its_twin_the_rigs(runner, device):
    if unsupported_reason(device, "optimizer", "adam-parallel"):
        pytest.skip("the device has no parallel twins")
    with runner.loaded(cell(device, pattern="optimizer", size="medium", variant="adam")) as loaded:
        worker = psutil.Process(loaded.worker.pid)
        before = sum(worker.cpu_times()[:2])
        start = time.monotonic()
        loaded.time_block(0.4)
        assert sum(worker.cpu_times()[:2]) - before < 1.1 * (time.monotonic() - start)
    (size,) = KERNELS["optimizer"]
    serial, twin = (measure(runner, device, "f32", "optimizer", size, name) for name in ("adam", "adam-parallel"))
    assert serial.environment["threads"] == "1"
    assert twin.environment["threads"] == runner.environment(device)["threads"]


def test_the_first_call_includes_compiling_every_time(runner, device):
    if device != "jax-cpu":
        pytest.skip("only JAX on the CPU is known to compile for much longer than it runs")
    figures = measure(runner, device, "f32", "nth_order", "n64").figures
    assert figures["first_call"] > 10 * figures["p50"]


def test_a_call_lasts_until_the_device_has_finished(runner, device):
    if DEVICES[device].lock == "cpu":
        pytest.skip("a CPU has no steady clock of its own")
    figures = measure(runner, device, "f32", "matmul", "large").figures
    assert figures["p50"] > figures.get("kernel_p50", 0) / 2
    assert figures["gflops"] < 1e6  # No device has a petaflop in float32.


def test_a_device_that_must_be_tested_cannot_be_skipped():
    assert set(REQUIRED) <= DEVICES.keys()
    with hasty_runner() as runner:
        absent = next(name for name in ("cupy-cuda", "jax-tpu") if runner.probe(name))
        with pytest.raises(pytest.fail.Exception, match=absent):
            need(runner, absent, required=[absent])
