"""Wrapped code in JAX, MLX, CuPy and NumPy."""

import pytest
from support import cell

from rlxbench.measure.runner import Runner
from rlxbench.project.settings.profile import Budget
from rlxbench.project.settings.rigs import Rig

pytestmark = pytest.mark.slow

TRAINING_DEVICES = ["jax-cpu", "jax-cuda", "mlx-cpu", "mlx-metal", "mlx-cuda"]


def backend_of(device):
    return device.partition("-")[0]


@pytest.mark.parametrize("device", TRAINING_DEVICES)
@pytest.mark.parametrize(("policy", "least_error"), [("f32", 0), ("bf16", 1e-3), ("mixed", 1e-4)])
def test_a_training_step_is_checked_under_its_policy(measure, device, policy, least_error):
    outcome = measure(f"train_{backend_of(device)}", device, policy)
    assert (outcome.status, outcome.reason, outcome.reference) == ("ok", None, "float64")
    assert least_error < outcome.error < max(1e-5, 50 * least_error)
    weights = 3 * 32 * 32 * (2 if policy == "bf16" else 4)
    assert outcome.figures["peak_memory"] > 2 * weights  # The optimizer has as much again.


@pytest.mark.parametrize("device", TRAINING_DEVICES)
@pytest.mark.parametrize(
    ("variant", "words"),
    [("detached", "no gradient reaches first"), ("branch", "not the slope"), ("no_step", "optimizer does not change")],
)
def test_a_faulty_training_step_is_wrong(measure, device, variant, words):
    outcome = measure(f"train_{backend_of(device)}", device, variant=variant)
    assert outcome.status == "wrong" and words in outcome.reason


def test_a_framework_without_gradients_skips_training(measure):
    outcome = measure("train_numpy", "numpy-cpu")
    assert (outcome.status, outcome.reason) == ("skipped", "only torch, JAX and MLX can train a model")


@pytest.mark.parametrize("device", [*TRAINING_DEVICES, "numpy-cpu", "cupy-cuda"])
def test_a_random_model_is_checked_and_its_memory_has_its_weights(measure, device):
    outcome = measure(f"random_{backend_of(device)}", device)
    assert (outcome.status, outcome.reason) == ("ok", None)
    if backend_of(device) == "jax":  # A key of JAX's gives other numbers in float64.
        assert "only in float32" in outcome.unchecked
        assert measure("random_jax", device, "bf16").reference == "float32"
    else:
        assert outcome.reference == "float64"
    weights = 4 * 128 * 128
    assert weights < outcome.figures["peak_memory"]
    if device.endswith("-cpu"):
        assert outcome.figures["peak_memory"] < 1.5 * weights
    if device in ("jax-cuda", "cupy-cuda"):
        assert 0 < outcome.figures["kernel_cold"] < 50e-6  # The flush alone takes longer.


def test_stalls_show_in_the_mean_and_the_throughput(catalog):
    budget = Budget(min_seconds=0, max_seconds=0.03, when_unfit="ignore")
    with Runner(Rig("test"), budget, catalog=catalog) as runner:
        figures = runner.measure(cell(pattern="stalls", size="small")).figures
    assert figures["mean"] > 0.05 / 60 > 10 * figures["p50"]
    assert figures["throughput"] == pytest.approx(2 / figures["mean"])


def test_compile_time_is_cold_though_the_users_cache_is_warm(catalog, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    (tmp_path / "kernel").touch()
    with Runner(Rig("test"), Budget(min_seconds=0, max_seconds=0, when_unfit="ignore"), catalog=catalog) as runner:
        assert 0.29 < runner.measure(cell(pattern="caches", size="small")).figures["compile_time"] < 1.29


@pytest.mark.parametrize("device", TRAINING_DEVICES)
def test_nudged_weights_explain_rounding_but_not_a_fault(measure, device):
    assert measure(f"strict_{backend_of(device)}", device, "bf16").status == "ok"
    outcome = measure(f"strict_{backend_of(device)}", device, "bf16", variant="half_wrong")
    assert outcome.status == "wrong" and "for first" in outcome.reason


@pytest.mark.parametrize("device", ["jax-cpu", "jax-cuda"])
def test_the_body_of_a_loop_is_counted_each_time_that_it_runs(measure, device):
    for variant in ("scan", "unrolled", "nested"):
        figures = measure("loop_jax", device, variant=variant).figures
        assert figures["gflops"] * figures["p50"] * 1e9 == pytest.approx(12 * 2 * 2 * 128 * 128, rel=0.01), variant
    of_unknown_length = measure("loop_jax", device, variant="while")
    assert of_unknown_length.status == "ok" and "gflops" not in of_unknown_length.figures


def test_a_hooks_lazy_work_is_done_before_the_call_though_an_object_holds_it(measure):
    outcome = measure("lazy_state_mlx", "mlx-cpu")
    assert (outcome.status, outcome.reason) == ("ok", None)


@pytest.mark.parametrize("device", ["jax-cpu", "jax-cuda"])
def test_the_slope_is_checked_in_float64_though_a_key_needs_a_float32_reference(measure, device):
    sound = measure("dropout_jax", device)
    assert (sound.status, sound.reference) == ("ok", "float32")
    assert "not the slope" in measure("dropout_jax", device, variant="branch").reason


def test_a_weight_that_is_listed_as_unused_may_have_its_gradient_stopped(measure):
    outcome = measure("frozen_jax", "jax-cpu", variant="detached")
    assert (outcome.status, outcome.reason) == ("ok", None)


@pytest.mark.parametrize("device", TRAINING_DEVICES)
def test_mixed_can_cast_to_bfloat16(measure, device):
    in_float16, in_bfloat16 = (
        measure(f"{name}_{backend_of(device)}", device, "mixed") for name in ("train", "bfloat16")
    )
    assert in_bfloat16.status == "ok" and in_bfloat16.error > 3 * in_float16.error


def test_an_optimizer_may_update_only_on_every_eighth_step(measure):
    outcome = measure("accumulates_jax", "jax-cpu")
    assert (outcome.status, outcome.reason) == ("ok", None)
