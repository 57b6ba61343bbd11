"""`rlxbench run` on an ONNX file."""

import platform

import numpy as np
import pytest
from onnx_graphs import write_encoder, write_graph, write_product
from support import Workspace

import rlxbench
from rlxbench.backends.base import Unsupported
from rlxbench.backends.ort.backend import OrtBackend
from rlxbench.backends.ort.conversion import converted
from rlxbench.backends.ort.graph_file import GraphFile
from rlxbench.backends.ort.graph_program import GraphProgram
from rlxbench.backends.ort.providers import Provider
from rlxbench.backends.ort.session import BoundSession, SessionPlan
from rlxbench.core.cell import Cause, Status
from rlxbench.core.graph_inputs import make_inputs
from rlxbench.core.pattern import Draw, relative_error
from rlxbench.core.policy import Policy
from rlxbench.measure.runner import Runner
from rlxbench.project.settings.profile import Budget
from rlxbench.workflows.working_tree import plan_sweep


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def plan(*files, size=None, policy=None, inputs=None):
    return plan_sweep(list(map(str, files)), "ort-cpu", policy, size, None, None, None, inputs_file=inputs)


def measure(*files, **options):
    """Return the outcomes of `rlxbench run`, from the fewest samples and without the rig's ceilings."""
    planned = plan(*files, **options)
    budget = Budget(min_seconds=0, max_seconds=0, when_unfit="ignore")
    with Runner(planned.rig, budget, catalog=planned.profile.catalog) as runner:
        return [runner.measure(cell) for cell in planned.cells]


def test_a_file_runs_checked_and_counted_at_each_size_with_its_weights_in_another_file(tmp_path):
    workspace = Workspace(tmp_path)
    write_encoder(workspace.path / "My Encoder.ONNX", external=True)
    sizes = ["--size", "batch=2, length=5", "--size", "length=9,batch=1"]
    rows = workspace.json("run", "My Encoder.ONNX", *sizes, "--device", "ort-cpu,ort-cuda", "--explain")
    small, large, *on_cuda = rows
    assert (small["pattern"], small["size"], small["policy"]) == ("my_encoder", "batch=2,length=5", "f32")
    for row, tokens in ((small, 10), (large, 9)):
        assert (row["status"], row["checked"], row["reference"]) == ("ok", True, "float64")
        assert 0 < row["error"] < 1e-6
        assert row["gflops"] * row["p50"] * 1e9 == pytest.approx(2 * 64 * 32 * tokens)
    assert ("MatMul", "/product") in [(op["name"], op["where"]) for op in small["ops"]]
    # The runtime itself would give a session on the CPU.
    assert [(row["status"], row["p50"]) for row in on_cuda] == [("skipped", None)] * 2
    assert "no CUDAExecutionProvider" in on_cuda[0]["reason"]


def test_drawn_inputs_are_seeded_and_valid(folder):
    signature = GraphFile(write_encoder(folder / "g.onnx")).signature()
    first, second = (make_inputs(signature, {}, {"batch": 9, "length": 99}, Draw("")) for _ in range(2))
    assert set(first["ids"].flat) == set(range(50))
    assert np.array_equal(first["ids"], second["ids"])
    assert (first["attention_mask"] == 1).all()
    assert {(array.shape, array.dtype.name) for array in first.values()} == {((9, 99), "int64")}


def test_an_input_that_is_a_length_gets_the_true_one_or_is_asked_for(folder):
    def lengths_of(shape, dimensions):
        text = f"g (float[{shape}] x, int64[batch] input_lengths) => (float[{shape}] y) {{ y = Relu(x) }}"
        signature = GraphFile(write_graph(folder / "g.onnx", text)).signature()
        return make_inputs(signature, {}, dimensions, Draw(""))["input_lengths"].tolist()

    assert lengths_of("batch, phonemes", {"batch": 2, "phonemes": 128}) == [128, 128]
    with pytest.raises(rlxbench.UsageError, match="input_lengths seems to be a length"):
        lengths_of("batch, rows, columns", {"batch": 2, "rows": 3, "columns": 4})


def test_a_graph_that_amplifies_rounding_is_checked_by_its_sensitivity(folder):
    text = "g (float[64, 64] x) => (float[64, 64] y) { product = MatMul(x, w)\n y = Sin(product) }"
    weights = (100 * np.random.default_rng(0).standard_normal((64, 64))).astype(np.float32)
    (outcome,) = measure(write_graph(folder / "g.onnx", text, w=weights))
    assert (outcome.status, outcome.check) == (Status.OK, "rounding")
    assert outcome.error > Policy.F32.error_limit


def test_supplied_inputs_are_used_and_set_their_dimensions(folder):
    np.savez("zeros.npz", x=np.zeros((3, 64)))
    (outcome,) = measure(write_product(folder / "g.onnx"), inputs=folder / "zeros.npz")
    assert outcome.status is Status.OK and "all zeros" in outcome.unchecked
    assert outcome.figures["gflops"] * outcome.figures["p50"] * 1e9 == pytest.approx(2 * 3 * 64 * 64)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="ARM processors have float16 products")
def test_each_policy_is_really_computed_in_its_type_or_has_no_figure(folder):
    text = "g (float[1, 8, 9, 9] x) => (float[1, 8, 7, 7] y) { y = Conv(x, w) }"
    files = [write_product(folder / "product.onnx", rows=8, external=True)]
    files.append(write_graph(folder / "conv.onnx", text, opset=11, w=(8, 8, 3, 3)))
    before = set(folder.iterdir())
    outcomes = measure(*files, policy="f16,int8")
    for half, quantized in (outcomes[:2], outcomes[2:]):
        assert (half.status, half.cause, half.figures) == (Status.SKIPPED, Cause.UNSUPPORTED, {})
        assert half.reason == "ONNX Runtime would compute it in float32, and not in float16"
        assert quantized.status is Status.OK, quantized.reason
        assert 1e-3 < quantized.error < 0.05
    assert set(folder.iterdir()) == before


def test_converting_to_f16_rounds_the_weights_and_the_output(folder):
    graph = GraphFile(write_product(folder / "g.onnx", external=True))
    inputs = {"x": Draw("").activation(4, 64)}
    outputs = []
    for policy in (Policy.F32, Policy.F16):
        path = converted(graph, policy, Provider({}, 1), inputs, folder / "conversions")
        assert GraphFile(path).own_policy is policy
        session = BoundSession(SessionPlan(Provider({}, 1), str(path), policy), inputs)
        session.run()
        outputs += session.outputs()
    assert outputs[1].dtype == np.float16
    assert 1e-4 < relative_error(outputs[1], outputs[0]) < 1e-3


def test_a_quantised_file_runs_as_int8_and_never_as_f32(folder):
    graph = GraphFile(write_product(folder / "g.onnx", rows=8))
    path = converted(graph, Policy.INT8, Provider({}, 1), {}, folder / "conversions")
    assert [cell.policy for cell in plan(path).cells] == ["int8"]
    as_f32, as_int8 = measure(path, policy="f32,int8")
    assert as_f32.status is Status.SKIPPED
    assert "in int8 already" in as_f32.reason
    assert as_int8.status is Status.OK, as_int8.reason


def program_of(path, policy):
    backend = OrtBackend("cpu", {})
    backend.start()
    graph = GraphFile(path)
    return GraphProgram(backend, graph, make_inputs(graph.signature(), {}, {}, Draw("")), policy, path.parent / "made")


@pytest.mark.parametrize(
    ("text", "policy", "reason"),
    [
        ("(float[8, 8] x) => (float[8, 8] y) { y = Tanh(x) }", Policy.INT8, "nothing that int8 would change"),
        ("(int32[8, 8] x) => (int32[8, 8] y) { y = MatMul(x, x) }", Policy.F16, "nothing that f16 would change"),
        (
            "(float[8, 64] x, float[64, 999] z) => (float[8, 999] y) "
            "{ a = MatMul(x, w)\n b = MatMul(a, w)\n y = MatMul(b, z) }",
            Policy.INT8,
            "in float32, and not in int8",
        ),
    ],
)
def test_a_conversion_that_leaves_most_of_the_work_alone_is_a_skip(folder, text, policy, reason):
    weights = {"w": (64, 64)} if ", w)" in text else {}
    with pytest.raises(Unsupported, match=reason):
        program_of(write_graph(folder / "g.onnx", f"g {text}", **weights), policy)


@pytest.mark.parametrize(("level", "policy"), [(0, Policy.F32), (4, Policy.INT8)])
def test_a_graph_with_4_bit_weights_is_in_the_policy_that_it_computes_in(folder, level, policy):
    node = f"com.microsoft.MatMulNBits<K = 32, N = 8, bits = 4, block_size = 32, accuracy_level = {level}>(x, w, s)"
    weights = {"w": np.ones((8, 1, 16), np.uint8), "s": (8,)}
    path = write_graph(folder / "g.onnx", f"g (float[4, 32] x) => (float[4, 8] y) {{ y = {node} }}", **weights)
    assert GraphFile(path).own_policy is policy
    assert program_of(path, policy).observe()["flops"] == 2 * 4 * 32 * 8


def test_weights_behind_links_are_checked_and_converted(folder):
    write_product(folder / "blobs/g.onnx", rows=8, external=True)
    (folder / "snapshot").mkdir()
    for name, blob in (("g.onnx", "a"), ("g.onnx.data", "b")):
        (folder / "snapshot" / name).symlink_to((folder / "blobs" / name).rename(folder / "blobs" / blob))
    program = program_of(folder / "snapshot/g.onnx", Policy.INT8)
    (reference,), _ = program.reference({"x": np.ones((8, 64), np.float32)})
    assert reference.dtype == np.float64


def test_how_far_a_graph_can_be_checked_is_told(folder):
    def write(name, nodes, **weights):
        text = f"g (float[4, 4] x) => (float[4, 4] y) {{ {nodes} }}"
        return write_graph(folder / name / "model.onnx", text, **weights)

    cancelling, contrib, random = measure(
        write("a", "big = Add(x, c)\n y = Sub(big, c)", c=np.array(1e6, np.float32)),
        write("b", "y = com.microsoft.QuickGelu(x)"),
        write("c", "noise = RandomNormalLike(x)\n y = Add(x, noise)"),
    )
    assert [each.cell.pattern for each in (cancelling, contrib, random)] == ["model", "b_model", "c_model"]
    assert (cancelling.status, cancelling.figures) == (Status.WRONG, {})
    assert contrib.status is Status.OK and "only in float32" in contrib.unchecked
    assert random.status is Status.OK and "draws random numbers" in random.unchecked


def test_a_graph_that_the_runtime_refuses_fails_with_the_cause_alone(folder):
    (outcome,) = measure(write_product(folder / "g.onnx", rows=8, opset=99))
    assert outcome.status is Status.FAILED
    assert outcome.reason.startswith("ONNX Runtime cannot load the graph: ONNX Runtime only *guarantees* support")


def cut(path, length):
    path.write_bytes(path.read_bytes()[:length])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "There is no file at"),
        (lambda path: cut(path, 0), "is damaged, or is no ONNX model"),
        (lambda path: cut(path, 200), "is damaged, or is no ONNX model"),
        (lambda path: write_graph(path, "g (float[1] x) => (float[1] y) { y = Gather(w) }", w=(2,)), "is damaged"),
        (lambda path: path.write_text("<html>Not found</html>"), "is damaged, or is no ONNX model"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda path: path.with_suffix(".onnx.data").unlink(), r"g\.onnx\.data, which is missing"),
        (lambda path: cut(path.with_suffix(".onnx.data"), 100), "which is cut short"),
    ],
)
def test_a_damaged_file_is_refused_before_anything_runs(folder, damage, message):
    path = write_encoder(folder / "g.onnx", external=True)
    damage(path)
    with pytest.raises(rlxbench.UsageError, match=message):
        rlxbench.run(str(path), size="batch=1,length=1")


@pytest.mark.parametrize(
    ("size", "arrays", "message"),
    [
        (None, None, "needs a value for batch and length, as in --size batch=1,length=1"),
        ("batch=4", None, "needs a value for length, as in --size batch=4,length=1"),
        ("batch=1,lenght=4", None, "no dimension called 'lenght'. Its symbolic dimensions are: batch, length"),
        ("batch=one", None, "Name each dimension once"),
        ("1x4", None, "Name each dimension once"),
        ("batch=1,length=4", {"idz": [[1]]}, "no input called 'idz'"),
        ("batch=1,length=4", {"ids": [[1]]}, r"has the shape \[1, 1\], and the graph needs \[1, 4\]"),
        (None, {"ids": [[0.5]]}, "ids is float64, and the graph needs int64"),
        (None, {"ids": np.array([None])}, "is no archive of arrays"),
    ],
)
def test_a_size_or_an_input_that_does_not_fit_is_refused_before_anything_runs(folder, size, arrays, message):
    if arrays:
        np.savez("inputs.npz", **arrays)
    with pytest.raises(rlxbench.UsageError, match=message):
        rlxbench.run(str(write_encoder(folder / "g.onnx")), size=size, inputs=arrays and "inputs.npz")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (string[1] x) => (int64[1] y) { y = Shape(x) }", "The input x of g.onnx is a tensor of string"),
        (
            "g (float[1] x) => (bfloat16[1] y) { y = Cast<to = 16>(x) }",
            "The output y of g.onnx is a tensor of bfloat16",
        ),
        ("g (float[1] x) => (seq(float[1]) y) { y = SequenceConstruct(x) }", "The output y of g.onnx is no tensor"),
    ],
)
def test_a_graph_that_takes_or_returns_no_numbers_is_refused(folder, text, message):
    with pytest.raises(rlxbench.UsageError, match=message):
        plan(write_graph(folder / "g.onnx", text))


def test_a_file_runs_on_the_providers_of_a_rig_whose_profile_has_none(folder):
    path = str(write_product(folder / "g.onnx", rows=8))

    def devices(group):
        (folder / "mine.toml").write_text(f'devices = ["{group}"]')
        return [cell.device for cell in plan_sweep([path], None, None, None, None, "mine.toml", None).cells]

    assert devices("cuda") == ["ort-cuda"]
    assert devices("torch")[:2] == ["ort-cpu", "ort-cuda"]


def test_an_unnamed_dimension_is_set_by_its_input_and_axis(folder):
    path = write_product(folder / "g.onnx", rows="?")
    with pytest.raises(rlxbench.UsageError, match=r"--size x\.0=1"):
        plan(path)
    assert [cell.size for cell in plan(path, size="x.0=3").cells] == ["x.0=3"]
