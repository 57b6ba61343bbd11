"""The rules by which a model's outputs and its class are judged, on made-up values."""

import numpy as np
import pytest

import rlxbench
from rlxbench.core.model_check import check_outputs
from rlxbench.core.pattern import Mismatch, Terms
from rlxbench.core.policy import Policy
from rlxbench.core.training import StepSummary
from rlxbench.measure.subjects.pattern.cases import WrongOutput
from rlxbench.measure.subjects.pattern.model import require_policys_products
from rlxbench.patterns.preparing import prepare


def terms(policy):
    return Terms(Policy(policy), Policy(policy).error_limit, "float64")


def test_one_wrong_place_in_a_mask_fails_in_f32_and_a_few_near_ties_pass_in_bf16():
    reference = np.arange(100_000) % 3 == 0
    output = reference.copy()
    output[7] = True
    with pytest.raises(Mismatch, match="in 1 of 100000 places, and f32 allows none"):
        check_outputs([output], [reference], terms("f32"))
    assert check_outputs([output], [reference], terms("bf16")) == 0
    with pytest.raises(Mismatch, match="places"):
        check_outputs([np.zeros_like(reference)], [reference], terms("bf16"))


@pytest.mark.parametrize(
    ("output", "reference", "words"),
    [
        ([1, 0], [1, -np.inf], "lacks an infinity"),
        ([1, np.inf], [1, -np.inf], "lacks an infinity"),
        ([1, np.nan], [1, -np.inf], "lacks an infinity"),
        ([1, -np.inf], [1, 2], "NaN or infinity"),
        ([np.nan, 2], [np.nan, 2], "NaN or infinity"),
        ([1.1, -np.inf], [1, -np.inf], "error against float64 is 0.1"),
        ([1.1, -1e9], [1, -1e9], "error against float64 is 0.1"),
        ([1, -2e9], [1, -1e9], "error against float64 is 1"),
    ],
)
def test_masked_values_must_match_and_hide_no_error_in_the_others(output, reference, words):
    with pytest.raises(Mismatch, match=words):
        check_outputs([np.array(output, np.float32)], [np.array(reference, np.float64)], terms("f32"))


class Step(rlxbench.Training):
    backend = "torch"
    sizes = {"small": ()}
    inputs = build = loss = lambda self: None


@pytest.mark.parametrize(
    ("part", "value", "words"),
    [
        ("loss", [2.1], "the loss's error"),
        ("names", ["a", "c"], "other parameters than in float64, such as b"),
        ("gradients", [[3, 4], [0, 0]], "for b, the gradient's error"),
        ("descents", [-1, 0], "for b, the update's error"),
        ("descents", [-1, np.nan], "NaN"),
    ],
)
def test_each_part_of_a_step_is_held_against_the_reference(part, value, words):
    reference = StepSummary(*map(np.array, ([2.0], ["a", "b"], [[3.0, 4], [0.3, 0.4]], [-1.0, -0.1], [1.0, 1])))
    assert Step().check(reference, reference, terms("f32")) == 0
    with pytest.raises(Mismatch, match=words):
        Step().check(reference._replace(**{part: np.array(value)}), reference, terms("f32"))


def test_flops_that_a_model_states_count_as_the_policys():
    require_policys_products({"float32": 10}, Policy.BF16, stated_flops=1000)
    with pytest.raises(WrongOutput, match="30 % of its FLOPs are in float32"):
        require_policys_products({"float32": 300}, Policy.BF16, stated_flops=1000)


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"policies": ("int8",)}, "needs a method `quantize"),
        ({"throughput_unit": "tokens/s"}, "needs both `items_per_call` and a `throughput_unit`"),
        ({"items_per_call": 1}, "needs both `items_per_call` and a `throughput_unit`"),
        ({"throughput_unit": "tokens/s", "items_per_call": lambda self: 1}, "needs `@property`"),
        ({"mixed_dtype": "bf16"}, 'needs "float16" or "bfloat16" for `mixed_dtype`'),
        ({"optimiser": lambda self, model: 0}, "has `optimiser`, but only a method named `optimizer` is used"),
        ({"unused": "head.*"}, "needs a tuple for `unused`"),
        ({"reference": lambda self: 0}, "cannot have a `timed_call` or a `reference`"),
    ],
)
def test_a_slip_in_a_models_class_is_explained(attributes, words):
    with pytest.raises(rlxbench.UsageError, match=words):
        prepare(type("Slip", (Step,), {"__module__": rlxbench.__name__, **attributes}))


def test_a_class_without_build_is_only_a_base_and_8_bits_are_only_for_those_who_list_them(catalog):
    assert "square" not in catalog.patterns
    in_int8 = [name for name, kind in catalog.patterns.items() if Policy.INT8 in kind.policies]
    assert in_int8 == ["quantized", "quantized_recurrent"]
