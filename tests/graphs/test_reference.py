"""The float64 evaluation of a graph, and the count of its FLOPs."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_graphs import write_graph
from scipy.special import erf

from rlxbench.backends.ort.backend import OrtBackend
from rlxbench.backends.ort.graph_file import GraphFile
from rlxbench.backends.ort.graph_program import GraphProgram
from rlxbench.backends.ort.reference import evaluate_in_float64
from rlxbench.core.pattern import Draw, relative_error
from rlxbench.core.policy import Policy


def assert_agrees_with_the_runtime(path, **inputs):
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    (actual,) = evaluate_in_float64(GraphFile(path), inputs)
    assert (actual.shape, actual.dtype) == (expected.shape, np.float64)
    assert relative_error(expected, actual) < 1e-6


def test_nothing_is_rounded_to_float32_on_the_way(tmp_path):
    text = """
    g (float[4, 16] x) => (float[4, 16] y) {
        product = MatMul(x, w)
        narrow = Cast<to = 1>(product)
        normal = LayerNormalization<epsilon = 0.25>(narrow, scale)
        yes = Constant<value = bool {1}>()
        y = If(yes) <
            then_branch = a () => (float[4, 16] gelu) { gelu = Gelu(normal) },
            else_branch = b () => (float[4, 16] same) { same = Identity(normal) }
        >
    }"""
    draw = Draw("")
    x, w, scale = draw.activation(4, 16), draw.weight(16, 16), draw.scale(16)
    (actual,) = evaluate_in_float64(GraphFile(write_graph(tmp_path / "g.onnx", text, w=w, scale=scale)), {"x": x})
    product = x.astype(float) @ w
    normal = (product - product.mean(1, keepdims=True)) / np.sqrt(product.var(1, keepdims=True) + 0.25) * scale
    assert relative_error(actual, normal * (1 + erf(normal / np.sqrt(2))) / 2) < 1e-14


def test_an_old_opsets_softmax_and_batch_norm_keep_their_meaning(tmp_path):
    text = """
    g (float[2, 3, 4, 4] x) => (float[2, 3, 4, 4] y) {
        normal = BatchNormalization(x, scale, shift, mean, variance)
        y = Softmax(normal)
    }"""
    vectors = dict.fromkeys(("scale", "shift", "mean"), (3,))
    path = write_graph(tmp_path / "g.onnx", text, opset=9, variance=np.ones(3, np.float32), **vectors)
    assert_agrees_with_the_runtime(path, x=Draw("").activation(2, 3, 4, 4))


def pair(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


@settings(max_examples=150)
@given(
    op=st.sampled_from(["MaxPool<", "AveragePool<count_include_pad = 0,", "AveragePool<count_include_pad = 1,"]),
    size=pair(7, 10),
    kernel=pair(2, 3),
    strides=pair(1, 3),
    explicit=st.tuples(pair(0, 1), pair(0, 1), pair(1, 2), st.integers(0, 1)),
    auto_pad=st.sampled_from([None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER"]),
)
def test_pooling_agrees_with_the_runtime(tmp_path_factory, op, size, kernel, strides, explicit, auto_pad):
    before, after, dilations, ceil_mode = explicit
    padding = f"pads = {before + after}, dilations = {dilations}, ceil_mode = {ceil_mode}"
    if auto_pad:
        padding = f'auto_pad = "{auto_pad}"'
        strides = list(map(min, strides, kernel))  # Otherwise the runtime computes a negative pad.
    node = f"{op} kernel_shape = {kernel}, strides = {strides}, {padding}>(x)"
    text = f"g (float[1, 2, h, w] x) => (float[1, 2, ?, ?] y) {{ y = {node} }}"
    path = write_graph(tmp_path_factory.getbasetemp() / "pool.onnx", text)
    assert_agrees_with_the_runtime(path, x=Draw("").activation(1, 2, *size))


@pytest.mark.parametrize(
    ("node", "x", "w", "flops"),
    [
        ("MatMul(x, w)", (2, 3, 5), (5, 7), 2 * 2 * 3 * 5 * 7),
        ("Gemm<transA = 1, transB = 1>(x, w)", (5, 3), (7, 5), 2 * 3 * 5 * 7),
        ("Conv<group = 2, strides = [2, 2]>(x, w)", (1, 4, 9, 9), (6, 2, 3, 3), 2 * (6 * 4 * 4) * (2 * 3 * 3)),
        ("ConvTranspose(x, w)", (1, 4, 5, 5), (4, 6, 3, 3), 2 * (4 * 5 * 5) * (6 * 3 * 3)),
        ("MatMul(w, w)\n z = MatMul(x, y)", (3, 5), (5, 5), 2 * 3 * 5 * 5),  # The runtime folds the first.
        ("Add(x, w)", (3,), (3,), None),
        ('MatMul(x, w)\n z = Einsum<equation = "ij,jk->ik">(y, w)', (3, 3), (3, 3), None),
    ],
)
def test_the_flops_are_those_of_products_and_convolutions_or_else_unknown(tmp_path, node, x, w, flops):
    output = "z" if "z =" in node else "y"
    path = write_graph(tmp_path / "g.onnx", f"g (float{list(x)} x) => (float[] {output}) {{ y = {node} }}", w=w)
    backend = OrtBackend("cpu", {})
    backend.start()
    program = GraphProgram(backend, GraphFile(path), {"x": np.ones(x, np.float32)}, Policy.F32, tmp_path)
    assert program.observe()["flops"] == flops
