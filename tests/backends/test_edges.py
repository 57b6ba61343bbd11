"""What the patterns' seeded inputs do not reach, on each backend that is here.

Each device gets a process of its own, as JAX can have only one platform in each.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from edges import run
from support import hasty_runner, need

from rlxbench.backends._devices import DEVICES
from rlxbench.backends._gaps import why_lacking

X = np.linspace(-2, 2, 37, dtype="f4")


@pytest.fixture(scope="module", params=DEVICES)
def on_device(request):
    with hasty_runner() as runner:
        need(runner, request.param)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda *arguments, **inputs: process.submit(run, request.param, *arguments, **inputs).result()


def test_the_gates_stay_finite_far_from_zero(on_device):
    x = np.array([-1e4, -100, 100, 1e4], "f4")
    for name in ("gelu_approx", "silu", "gelu"):
        np.testing.assert_allclose(on_device("unary", name, x=x)[0], [0, 0, 100, 1e4], atol=1e-20, rtol=1e-6)
    np.testing.assert_allclose(on_device("unary", "tanh", x=x)[0], [-1, -1, 1, 1], rtol=1e-6)


def test_welch_takes_exact_ties_to_the_lower_bin_and_does_not_double_the_edges(on_device):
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
def test_higher_derivatives(on_device, function, order, expected):
    np.testing.assert_allclose(on_device("derivative", function, order, x=X)[0], expected, atol=1e-5)


def test_the_f64_optimizers_really_work_in_float64(on_device, request):
    """No error limit tells them apart, but the square of this gradient overflows float32."""
    if reason := why_lacking(request.node.callspec.params["on_device"], "optimizer", "adam-f64"):
        pytest.skip(reason)
    (param,) = on_device("adam", True, param=np.zeros(8, "f4"), grad=np.full(8, 1e25, "f4"))
    np.testing.assert_allclose(param, -1e-3, rtol=1e-4)
