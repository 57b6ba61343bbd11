"""Wrapped torch code: what is checked, what is counted, and what must never get a figure."""

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(params=["torch-cpu", "torch-cuda"])
def device(request):
    return request.param


def assert_ok(outcome):
    assert (outcome.status, outcome.reason) == ("ok", None)
    return outcome


@pytest.mark.parametrize("pattern", ["mask", "masked_logits", "random", "options", "method"])
@pytest.mark.parametrize("policy", ["f32", "f16"])
def test_an_ordinary_model_is_checked_against_float64(measure, device, pattern, policy):
    outcome = assert_ok(measure(pattern, device, policy))
    assert outcome.checked and outcome.reference == "float64"
    assert (outcome.error > 1e-5) == (policy == "f16")


def test_inference_does_not_freeze_the_weights_which_would_change_torchs_kernels(measure, device):
    assert_ok(measure("as_built", device))


def test_an_empty_output_fails(measure, device):
    outcome = measure("empty", device)
    assert outcome.status == "failed" and "nothing to check" in outcome.reason


@pytest.mark.parametrize("variant", ["value", "identity"])
def test_a_remembered_answer_gets_no_figure(measure, device, variant):
    outcome = measure("remembers", device, variant=variant)
    assert outcome.status == "wrong" and "remembers its answer" in outcome.reason


def test_float32_cannot_pose_as_half_but_a_small_product_may_use_it(measure, device):
    posing = measure("poses_as_half", device, "bf16")
    assert posing.status == "wrong" and "100 % of its FLOPs are in float32, so this is not bf16" in posing.reason
    assert_ok(measure("mostly_half", device, "bf16"))


def test_a_model_without_float64_is_checked_against_float32_and_says_so(measure, device):
    outcome = assert_ok(measure("only_float32", device, "f16"))
    assert outcome.reference == "float32" and outcome.error > 1e-5


def test_the_check_can_be_switched_off(measure, device):
    outcome = assert_ok(measure("unchecked", device))
    assert not outcome.checked and outcome.error is None and outcome.figures["p50"] > 0


def test_a_decode_step_is_timed_and_counted_without_its_hooks(measure, device):
    figures = assert_ok(measure("decode", device, "bf16")).figures
    assert figures["p50"] < 0.02  # `before_call` sleeps for that long.
    assert figures["gflops"] * figures["p50"] * 1e9 == pytest.approx(2 * 3 * 64 * 64)
    assert figures["throughput"] == pytest.approx(3 / figures["mean"])
    assert ("kernel_p50" in figures) == ("kernel_cold" in figures) == (device == "torch-cuda")


@pytest.mark.parametrize("pattern", ["decode_without_reset", "grows_unseen"])
def test_state_that_grows_is_wrong_and_the_cure_is_named(measure, device, pattern):
    outcome = measure(pattern, device)
    assert outcome.status == "wrong" and "before_call" in outcome.reason


def test_peak_memory_has_the_weights_and_the_temporaries(measure, device):
    matrix = 4 * 512 * 512
    workspace = 64 << 20 if device == "torch-cuda" else 0  # cuBLAS's
    for pattern, expected in (("weights", matrix), ("temporary", 11 * matrix)):
        peak = assert_ok(measure(pattern, device, size="large")).figures["peak_memory"]
        assert expected <= peak <= 1.02 * expected + workspace, pattern


def test_a_tensor_without_storage_does_not_stop_the_count_of_memory(measure, device):
    assert assert_ok(measure("keeps_batched_tensor", device)).figures["peak_memory"] >= 2 * 4 * 64 * 64


def test_the_products_inside_a_fused_recurrent_layer_are_counted(measure, device):
    figures = assert_ok(measure("recurrent", device)).figures
    weights = 2 * 8 * 32 * 32  # Each of two layers has four gates, on its input and on its state.
    assert figures["gflops"] * figures["p50"] * 1e9 == pytest.approx(3 * 2 * 15 * weights)


def test_work_on_another_stream_has_no_device_time(measure):
    for size in ("small", "huge"):
        assert not {"kernel_p50", "kernel_cold"} & set(
            assert_ok(measure("side_stream", "torch-cuda", size=size)).figures
        )


def test_an_8_bit_policy_needs_8_bit_products(measure, device):
    assert assert_ok(measure("quantized", device, "int8")).error > 1e-3
    assert "this is not int8" in measure("quantized", device, "int8", variant="not").reason
    fp8 = measure("quantized", device, "fp8")
    if device == "torch-cuda" and fp8.status != "skipped":
        assert assert_ok(fp8).error > 1e-2
    else:
        assert (fp8.status, fp8.reason) == ("skipped", "this device has no fp8 units")


def test_only_a_model_that_compiles_has_a_compile_time(measure, device):
    figures = assert_ok(measure("compiled", device, compiling=True)).figures
    assert figures["compile_time"] > 0
    assert figures["gflops"] * figures["p50"] * 1e9 == pytest.approx(2 * 64**3)
    assert "compile_time" not in assert_ok(measure("mask", device, compiling=True)).figures


@pytest.mark.parametrize(("policy", "least_error"), [("f32", 0), ("bf16", 1e-3), ("mixed", 1e-4)])
def test_a_training_step_with_dropout_is_checked_under_its_policy(measure, device, policy, least_error):
    assert least_error < assert_ok(measure("train", device, policy)).error < max(1e-5, 50 * least_error)


def test_a_training_step_counts_the_backward_pass_the_gradients_and_the_optimizers_state(measure, device):
    figures = assert_ok(measure("train", device, size="large")).figures
    products = 3 + 3 + 2  # forward, for the weights' gradients, and for the inputs' of all layers but the first
    assert figures["gflops"] * figures["p50"] * 1e9 == pytest.approx(products * 2 * 8 * 512 * 512)
    weights = 3 * 4 * 512 * 512
    assert 4 * weights < figures["peak_memory"] < 6 * weights + (128 << 20 if device == "torch-cuda" else 0)


@pytest.mark.parametrize(
    ("variant", "policy", "words"),
    [
        ("detached", "f32", "no gradient reaches first.weight and 1 more"),
        ("branch", "f32", "the gradient is not the slope of the loss"),
        ("no_step", "bf16", "the optimizer does not change first.weight and 5 more"),
        ("half_wrong", "bf16", "for first.weight, the gradient's error against float64 is"),
        ("diverges", "f32", "the loss became NaN"),
    ],
)
def test_a_faulty_training_step_is_wrong(measure, device, variant, policy, words):
    outcome = measure("train", device, policy, variant=variant)
    assert outcome.status == "wrong" and words in outcome.reason


@pytest.mark.parametrize(
    ("pattern", "variant"), [("train", "frozen"), ("train_as_meant", "detached"), ("train_as_meant", "branch")]
)
def test_a_gradient_may_be_left_out_on_purpose(measure, device, pattern, variant):
    assert_ok(measure(pattern, device, variant=variant))


def test_a_step_that_amplifies_rounding_is_allowed_that_much_and_no_more(measure, device):
    assert assert_ok(measure("sensitive", device, "bf16")).error > 0.6  # A stable model is allowed 0.52.
    faulty = measure("sensitive", device, "bf16", variant="half_wrong")
    assert faulty.status == "wrong" and "the gradient's error" in faulty.reason


def test_the_gradients_of_a_grouped_convolution_cost_what_its_forward_pass_does(measure, device):
    figures = assert_ok(measure("depthwise", device)).figures
    passes = 2 + 2 + 1  # forward, for the weights' gradients, and for that of the second layer's input
    assert figures["gflops"] * figures["p50"] * 1e9 == pytest.approx(passes * 2 * (2 * 32 * 8 * 8) * 3 * 3)


@pytest.mark.parametrize(("variant", "gates"), [("LSTM", 4), ("GRU", 3), ("LSTMCell", 4)])
def test_the_products_of_a_quantized_recurrent_layer_are_counted_as_int8(measure, variant, gates):
    figures = assert_ok(measure("quantized_recurrent", "torch-cpu", "int8", variant=variant)).figures
    assert figures["gflops"] * figures["p50"] * 1e9 == pytest.approx(2 * 64 * (2 * gates * 64 * 64))


def test_converting_a_module_spares_complex_buffers_and_rotary_frequencies(measure, device):
    assert assert_ok(measure("buffers", device, "bf16")).reference == "float64"


def test_what_an_earlier_cell_left_behind_is_not_in_the_peak_memory(measure, device):
    before, keeping, after = (measure(name, device).figures["peak_memory"] for name in ("mask", "keeps", "mask"))
    assert before == after < keeping - (4 << 20) * 0.99


def test_a_step_that_the_loss_scaler_drops_is_taken_again(measure, device):
    assert 1e-5 < assert_ok(measure("regression", device, "mixed")).error < 5e-3


def test_an_optimizers_products_are_counted_and_need_not_be_in_the_policys_type(measure, device):
    figures = assert_ok(measure("preconditioned", device, "mixed")).figures
    assert figures["gflops"] * figures["p50"] * 1e9 == pytest.approx(2 * 32 * 32 * (2 + 2 + 32))


def test_mixed_can_be_autocast_to_bfloat16(measure, device):
    in_float16 = assert_ok(measure("train", device, "mixed")).error
    assert 3 * in_float16 < assert_ok(measure("train_in_bfloat16", device, "mixed")).error < 3e-2


@pytest.mark.parametrize(
    ("variant", "policy", "words"),
    [
        ("no_return", "f32", "optimizer() must return the optimizer, and it returned None"),
        ("with_scheduler", "f32", "optimizer() must return only optimizers, not str"),
        ("misnamed_input", "f32", "`inputs` was given the model, as it is none of the inputs: x, y"),
        ("adam", "f16", "In f16, Adam's epsilon rounds to zero"),
    ],
)
def test_a_slip_in_a_training_step_is_explained(measure, variant, policy, words):
    assert words in measure("slips", "torch-cpu", policy, variant=variant).reason
