"""Models that are deep, keep their own types, write to their inputs, go backward or yield."""

import pytest
from support import cell

import rlxbench
from rlxbench.core.catalog import Catalog
from rlxbench.measure.runner import Runner
from rlxbench.project.settings.choice import Choice
from rlxbench.project.settings.profile import Budget
from rlxbench.project.settings.rigs import Rig

pytestmark = pytest.mark.slow


@pytest.fixture(params=["torch-cpu", "torch-cuda"])
def device(request):
    return request.param


def named(stem, device):
    backend = device.partition("-")[0]
    return stem if backend == "torch" else f"{stem}_{backend}"


def figures_of(outcome):
    assert (outcome.status, outcome.reason) == ("ok", None)
    return outcome.figures


@pytest.mark.parametrize("device", ["torch-cpu", "torch-cuda", "jax-cpu"])
def test_depth_is_no_fault(measure, device):
    outcome = measure(named("deep", device), device, "bf16")
    assert (outcome.status, outcome.check) == ("ok", "rounding") and outcome.error > 0.03


@pytest.mark.parametrize("variant", ["lossy", "noisy"])
def test_a_deep_model_is_wrong_if_it_loses_more_than_rounding_explains(measure, device, variant):
    outcome = measure("deep", device, "bf16", variant=variant)
    assert outcome.status == "wrong" and "the error against float64" in outcome.reason


@pytest.mark.parametrize(
    ("pattern", "variant", "words"),
    [
        ("deep", "chaotic", "rounding alone moves its output"),
        ("tokens", "right", "near tie"),
        ("all_zeros", None, "all zeros"),
        ("casts_itself", None, "casts itself to bfloat16"),
    ],
)
def test_a_model_that_no_reference_can_judge_has_a_figure_and_says_why(measure, device, pattern, variant, words):
    outcome = measure(pattern, device, "bf16", variant=variant)
    assert figures_of(outcome) and (outcome.checked, outcome.check, outcome.error) == (False, "none", None)
    assert words in outcome.unchecked


def test_weights_that_differ_from_build_to_build_are_not_taken_for_rounding(measure):
    outcome = measure("unseeded", "numpy-cpu")
    assert outcome.status == "wrong" and "Each build gives another output" in outcome.reason


def test_the_time_to_restore_inputs_counts_against_the_budget(catalog):
    runner = Runner(Rig("test"), Budget(when_unfit="ignore"), catalog=catalog)
    with runner, runner.loaded(cell("numpy-cpu", "f32", "small", "writes_one_row")) as loaded:
        assert loaded.untimed_factor() > 1  # It is exactly 1 for a model whose calls need no preparing.


def test_tokens_that_no_rounding_explains_are_wrong(measure, device):
    assert measure("tokens", device, "bf16", variant="wrong_in_half").status == "wrong"


@pytest.mark.parametrize(
    ("pattern", "device", "policy"), [("casts_itself", "torch-cpu", "f32"), ("closes_over_weights", "jax-cpu", "bf16")]
)
def test_a_model_in_other_types_than_its_policys_is_pointed_to_native(measure, pattern, device, policy):
    outcome = measure(pattern, device, policy)
    assert outcome.status == "wrong" and f"so this is not {policy}" in outcome.reason and "`native`" in outcome.reason
    assert figures_of(measure(pattern, device, "native"))


def test_native_is_measured_only_where_it_is_named():
    class Plain(rlxbench.Model):
        name = "mine"
        backend = "numpy"
        sizes = {"small": ()}
        build = inputs = print

    class Listed(Plain):
        policies = (rlxbench.Policy.F32, rlxbench.Policy.NATIVE)

    def policies_of(model, *chosen):
        return {cell.policy for cell in Choice(policies=chosen).cells(Catalog({"mine": model}))}

    assert "native" not in policies_of(Plain) and "bf16" in policies_of(Plain)
    assert policies_of(Plain, "native") == {"native"}
    assert policies_of(Listed) == {"f32", "native"}


def test_native_keeps_each_type_and_takes_the_limit_of_the_narrowest(measure, device):
    outcome = measure("keeps_its_types", device, "native")
    assert figures_of(outcome)["p50"] < 0.02  # It sleeps for that long in any other types.
    assert outcome.checked and outcome.error > 1e-3
    failed = measure("keeps_its_types", device, "f16")
    assert failed.reason.startswith("AssertionError (kinds_of_call.py:")
    assert "f16 has cast `weight` from bfloat16" in failed.reason


@pytest.mark.parametrize("device", ["torch-cpu", "torch-cuda", "jax-cpu", "mlx-cpu", "numpy-cpu", "cupy-cuda"])
@pytest.mark.parametrize("variant", ["in_place", "out"])
def test_what_a_call_writes_is_its_output_and_is_restored(measure, device, variant):
    outcome = measure(named("writes", device), device, variant=variant)
    assert figures_of(outcome) and 0 < outcome.error < 1e-6
    if device == "torch-cpu" and variant == "in_place":
        assert outcome.figures["peak_memory"] == pytest.approx(3 * 4 * 64 * 64, abs=1024)
    assert ("kernel_p50" in outcome.figures) == device.endswith("cuda")


@pytest.mark.parametrize("device", ["torch-cpu", "torch-cuda", "jax-cpu", "mlx-cpu"])
def test_backward_times_and_checks_the_gradients_of_both_inputs(measure, device):
    outcome = measure(named("gradients", device), device, "bf16")
    figures = figures_of(outcome)
    assert 1e-3 < outcome.error < 1e-2
    if device != "mlx-cpu":  # It counts no FLOPs.
        assert figures["gflops"] * figures["p50"] * 1e9 == pytest.approx(3 * 2 * 64**3, rel=0.1)


@pytest.mark.parametrize(
    ("pattern", "device", "policy"),
    [
        ("own_gradients", "torch-cpu", "f32"),
        ("two_optimizers", "torch-cpu", "mixed"),
        ("returns_text", "numpy-cpu", "f32"),
        ("uses_our_names", "numpy-cpu", "f32"),
        ("writes_in_float32_only", "torch-cpu", "f32"),
        ("takes_odd_inputs", "numpy-cpu", "f32"),
        ("passes_its_arguments_on", "numpy-cpu", "f32"),
    ],
)
def test_ordinary_code_is_measured_and_checked(measure, pattern, device, policy):
    outcome = measure(pattern, device, policy)
    assert figures_of(outcome) and outcome.checked


@pytest.mark.parametrize("variant", ["generator", "streamer", "callback"])
def test_a_call_that_yields_is_timed_to_its_end_and_by_item(measure, variant):
    figures = figures_of(measure("yields", "numpy-cpu", variant=variant))
    assert figures["p50"] >= 0.045 and 0.005 <= figures["per_item"] < 0.03 <= figures["first_item"]
    assert figures["first_item"] <= figures["p50"] - 0.015


def test_a_failure_names_the_users_line_and_its_traceback_can_be_seen(measure, monkeypatch, capfd):
    monkeypatch.setenv("RLX_TRACEBACK", "1")
    assert "(kinds_of_call.py:" in measure("fails_in_alibrary", "numpy-cpu").reason
    assert "in cholesky" in capfd.readouterr().err
