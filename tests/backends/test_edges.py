"""What the patterns' seeded inputs do not reach, on each backend that is here.

Each device gets a process of its own, as JAX can have only one platform in each.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from edges import LAYER, run
from support import REQUIRED

from rlxbench.backends.base import Absent, Unsupported, Unusable
from rlxbench.backends.devices import DEVICES
from rlxbench.backends.unsupported import unsupported_reason
from rlxbench.core.ops import UNARY
from rlxbench.core.pattern import Draw
from rlxbench.patterns.unary import Unary

pytestmark = pytest.mark.slow

X = np.linspace(-2, 2, 37, dtype="f4")


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="module")
def on_device(device, quick_compiles):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:

        def call(*arguments, **inputs):
            return process.submit(run, device, *arguments, **inputs).result()

        try:
            call("unary", "neg", x=X)
        except (Absent, Unusable) as refusal:
            (pytest.fail if device in REQUIRED else pytest.skip)(f"{device}: {refusal}")
        yield call


def skip_a_documented_gap(device, pattern, variant="default"):
    if reason := unsupported_reason(device, pattern, variant):
        pytest.skip(reason)


def test_the_gates_stay_finite_far_from_zero(on_device):
    x = np.array([-1e4, -100, 100, 1e4], "f4")
    for name in ("gelu_approx", "silu", "gelu"):
        np.testing.assert_allclose(on_device("unary", name, x=x)[0], [0, 0, 100, 1e4], atol=1e-20, rtol=1e-6)
    np.testing.assert_allclose(on_device("unary", "tanh", x=x)[0], [-1, -1, 1, 1], rtol=1e-6)


def test_welch_takes_exact_ties_to_the_lower_bin_and_does_not_double_the_edges(on_device, device):
    skip_a_documented_gap(device, "welch_peaks")
    spectra = np.zeros((1, 2, 512), "c8")
    spectra[..., [0, 256]] = 4  # 16
    spectra[..., [250, 3, 200]] = 3j  # 18
    spectra[..., [7, 255]] = 2 + 2j  # 16
    spectra[..., 257:] = 100
    bins, powers = on_device("welch_peaks", 9, spectra=spectra)
    assert bins.tolist() == [[3, 200, 250, 0, 7, 255, 256, 1, 2]]
    assert powers.tolist() == [[18, 18, 18, 16, 16, 16, 16, 0, 0]]


@pytest.mark.parametrize(
    ("function", "order", "expected"),
    [("cube", 1, 3 * X**2), ("cube", 2, 6 * X), ("tanh", 3, (6 * np.tanh(X) ** 2 - 2) * (1 - np.tanh(X) ** 2))],
    ids=["cube-1", "cube-2", "tanh-3"],
)
def test_higher_derivatives(on_device, device, function, order, expected):
    skip_a_documented_gap(device, "nth_order")
    np.testing.assert_allclose(on_device("derivative", function, order, x=X)[0], expected, atol=1e-5)


def test_every_unary_op_has_its_slope(on_device, device):
    skip_a_documented_gap(device, "autodiff")
    for name in UNARY:
        x = np.array([0.3, 0.8, 1.2] if name in ("log", "sqrt", "rsqrt") else [-1.1, 0.3, 1.2])
        exact = Unary(3, variant=name).reference
        slope = (exact(x + 1e-6) - exact(x - 1e-6)) / 2e-6
        np.testing.assert_allclose(on_device("derivative", name, 1, x=x.astype("f4"))[0], slope, 1e-4, err_msg=name)


def test_a_whole_layer_has_gradients(on_device, device):
    skip_a_documented_gap(device, "autodiff")
    draw = Draw("layer")
    inputs, g = LAYER.inputs(draw), draw.activation(LAYER.tokens, LAYER.hidden)
    exact = {name: x.astype("f8") for name, x in inputs.items()}
    for name, gradient in zip(sorted(inputs), on_device("layer_gradients", g=g, **inputs), strict=True):
        step = 1e-6 * draw.activation(*gradient.shape).astype("f8")
        up, down = (LAYER.reference(**exact | {name: exact[name] + side * step}) for side in (1, -1))
        assert (gradient * step).sum() == pytest.approx((g * (up - down)).sum() / 2, rel=1e-3, abs=1e-11), name


def test_an_op_with_no_gradient_is_declined():
    with pytest.raises(Unsupported, match="no gradient for upsample"):
        run("numpy-cpu", "derivative", "upsample", 1, x=np.ones((1, 1, 2, 2), "f4"))


def test_the_f64_optimizers_really_work_in_float64(on_device, device):
    """No error limit tells them apart, but the square of this gradient overflows float32."""
    skip_a_documented_gap(device, "optimizer", "adam-f64")
    (param,) = on_device("adam", True, param=np.zeros(8, "f4"), grad=np.full(8, 1e25, "f4"))
    np.testing.assert_allclose(param, -1e-3, rtol=1e-4)
