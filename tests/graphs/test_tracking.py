"""A project that tracks an ONNX file, which each commit holds or exports."""

import math
import shutil

import onnx
import pytest
from onnx_graphs import write_graph, write_product
from support import ROOT, UsersProject, Workspace

import rlxbench
from rlxbench.backends.ort.graph_program import open_graph
from rlxbench.patterns.preparing import prepare

HOLDS = """
import rlxbench


class Mine(rlxbench.OnnxModel):
    file = "models/mine.onnx"
    sizes = {"small": {"rows": 256}}


class MineSuite(rlxbench.PatternSuite, pattern=Mine): ...
"""
EXPORTS = HOLDS.replace(
    'file = "models/mine.onnx"',
    """def export(self, path):
        import mypkg

        mypkg.export(path, self.shape["rows"])
""",
)
EXPORTER = """
import os, numpy as np, onnx_graphs

def export(path, rows):
    with open(os.path.expanduser("~/exports"), "a") as log:
        print(np.random.rand(), file=log)
    onnx_graphs.write_product(path, rows=rows)
"""


@pytest.fixture
def project(tmp_path):
    project = UsersProject(tmp_path)
    project.device = "ort-cpu"
    project.profile()
    project.write("benchmarks/models.py", HOLDS)
    project.env["OMP_NUM_THREADS"] = "1"
    project.graph = project.path / "models/mine.onnx"
    return project


def test_the_gate_catches_a_slower_graph_and_names_the_node(project):
    write_product(project.graph)
    base = project.commit()
    nodes = "product = MatMul(renamed, w)\n wide = MatMul(product, up)\n y = MatMul(wide, down)"
    text = f"g (float[rows, 64] renamed) => (float[rows, 64] y) {{ {nodes} }}"
    write_graph(project.graph, text, w=(64, 64), up=(64, 2048), down=(2048, 64))
    project.profile(explain=60)
    report = project.json("gate", base, status=1)
    assert report["outcome"] == "worse"
    (explanation,) = report["explanations"]
    leading = {(op["name"], op["where"], op["base_calls"], op["head_calls"]) for op in explanation["ops"][:2]}
    assert leading == {("MatMul", "/wide", 0, 1), ("MatMul", "/y", 0, 1)}


def test_a_graph_that_gains_an_input_or_that_git_ignores_is_a_gap(project):
    write_product(project.graph)
    project.commit()
    write_graph(project.graph, "g (float[rows, 64] x, float[64, 64] w) => (float[rows, 64] y) { y = MatMul(x, w) }")
    assert project.json("gate", "HEAD", status=1)["outcome"] == "incomplete"

    project.git("rm", "--quiet", "--cached", "models/mine.onnx")
    project.write(".gitignore", "*.onnx\n")
    project.commit()
    assert project.json("gate", "HEAD", status=1)["outcome"] == "incomplete"


def test_a_node_that_torch_exported_is_shown_at_its_module_even_when_fused(tmp_path):
    text = "g (float[2, 8, 64] x) => (float[2, 8, 64] y) { p = MatMul(x, w)\n q = Add(p, b)\n y = Erf(q) }"
    path = write_graph(tmp_path / "g.onnx", text, w=(64, 64), b=(64,))
    model = onnx.load(path)
    for number, node in enumerate(model.graph.node[:2]):
        node.name = f"node_{node.op_type}_{number}"
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(["", "ffn", "ffn.up", "linear"]))
    onnx.save(model, path)
    (row,) = Workspace(tmp_path).json("run", str(path), "--device=ort-cpu", "--explain")
    assert {(op["name"], op["where"]) for op in row["ops"]} >= {("Gemm", "ffn.up"), ("Erf", "/y")}


def test_each_commit_is_measured_on_its_own_file_and_other_inputs_are_other_work(project):
    lacking = project.commit()
    write_product(project.graph)
    narrow = project.commit()
    write_graph(project.graph, "g (float[rows, 512] x) => (float[rows, 512] y) { y = MatMul(x, w) }", w=(512, 512))
    wide = project.commit()
    project.graph.write_text("damaged")
    damaged = project.commit()
    project.rlxbench("track", f"{project.first}..", "--no-publish", status={0, 1})

    records = {commit: project.log(commit)[-1] for commit in (lacking, narrow, wide, damaged)}
    assert [record["status"] for record in records.values()] == ["skipped", "ok", "ok", "failed"]
    assert "has no models/mine.onnx" in records[lacking]["reason"]
    assert "is damaged" in records[damaged]["reason"]
    for commit, width in ((narrow, 64), (wide, 512)):
        flops = 1e9 * project.stored(commit) * project.stored(commit, "models.MineSuite.track_gflops_mine")
        assert math.isclose(flops, 2 * 256 * width**2, rel_tol=0.01)
    for command in ("compare", "gate"):
        assert {row["verdict"] for row in project.json(command, narrow, wide, status=1)["cells"]} == {"incomparable"}


def test_no_path_into_the_project_reads_the_working_trees_file_for_a_commit(tmp_path):
    tree, commit, elsewhere = tmp_path / "tree", tmp_path / "tree/.asv/commit", tmp_path / "elsewhere"
    for folder in (tree, commit, elsewhere):
        write_product(folder / "models/g.onnx", rows=folder.name)

    def whose(**attributes):
        model = type("Mine", (rlxbench.OnnxModel,), attributes)()
        return open_graph(model, tree, commit, tmp_path / "exports").signature()[0].shape[0]

    for file in ("models/g.onnx", tree / "models/../models/g.onnx", commit / "models/g.onnx"):
        assert whose(file=file) == "commit"
    assert whose(file=elsewhere / "models/g.onnx") == "elsewhere"
    assert whose(export=lambda self, path: shutil.copy("models/g.onnx", path)) == "commit"


def test_a_commit_exports_its_graph_once_from_seeded_generators(project):
    project.write("benchmarks/models.py", EXPORTS)
    project.write("mypkg.py", EXPORTER)
    base = project.commit()
    project.write("mypkg.py", EXPORTER + "# A change\n")
    # This stands in for torch, which takes seconds to import.
    (project.site / "torch.py").write_text("def manual_seed(seed): open(__file__ + '.seeded', 'w')")
    report = project.json("gate", base, "--least=50", PYTHONPATH=str(ROOT / "tests"))
    assert report["cells"][0]["pairs"] > 1
    first, second = (project.home / "exports").read_text().split()
    assert first == second
    assert (project.site / "torch.py.seeded").exists()


class _Both(rlxbench.OnnxModel):
    file = "a.onnx"

    def export(self, path): ...


class _ByPosition(rlxbench.OnnxModel):
    file = "a.onnx"
    sizes = {"small": (1, 128)}  # noqa: RUF012


class _WithALimit(rlxbench.OnnxModel):
    file = "a.onnx"
    error_limit = 0.5


class _InBfloat16(rlxbench.OnnxModel):
    file = "a.onnx"
    policies = ("bf16",)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (_Both, "either a `file` or"),
        (_ByPosition, "name the graph's dimensions"),
        (_InBfloat16, "only the policies"),
        (_WithALimit, "needs a method `error_limit"),
    ],
)
def test_a_mistake_in_the_class_is_named(kind, message):
    kind.name = "mine"
    with pytest.raises(rlxbench.UsageError, match=message):
        prepare(kind)
