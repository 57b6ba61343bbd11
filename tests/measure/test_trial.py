import pytest
from support import PACE, cell, hasty_runner

from rlxbench.core.cell import Status
from rlxbench.measure.subjects.pattern import cases


def run(project, pattern, size, variant, status=0):
    """Measure the project's own device, and return a row per variant."""
    return project.json("run", pattern, f"--size={size}", f"--variant={variant}", status=status)


def test_the_overhead_is_forward_and_backward_over_forward(project):
    project.plant(PACE.format(0.02))
    (row,) = run(project, "autodiff", "small", "matmul")
    assert row["overhead"] == pytest.approx(3, rel=0.2)  # One product goes forward, and two go back.


def test_the_baseline_is_checked_too(project):
    project.extend(
        """
        def compile(self, workload, ops, real=Backend.compile):
            return (lambda tensors: tensors["x"]) if workload.is_baseline else real(self, workload, ops)
        Backend.compile = compile
        """
    )
    (row,) = run(project, "autodiff", "small", "relu", status=1)
    assert row["status"] == "wrong"


def test_an_fft_that_overwrites_its_input_is_wrong(project):
    project.extend("import scipy.fft\nOps.fft = lambda self, x: scipy.fft.fft(x, overwrite_x=True)")
    (row,) = run(project, "fft", "b4-n64", "dispatch", status=1)
    assert row["status"] == "wrong"


def test_only_the_readback_variant_times_the_copy(project):
    project.extend("import time\nBackend.download = lambda self, tensor: time.sleep(0.02) or tensor")
    times = {row["variant"]: row["p50"] for row in run(project, "fft", "b4-n64", "readback,dispatch")}
    assert times["dispatch"] < 0.02 < times["readback"]


@pytest.mark.parametrize(
    ("pattern", "variant", "size"), [("unary", "relu", "9999"), ("resize_fusion", "relu-primitives", "1x2x30x40")]
)
@pytest.mark.parametrize(("fault", "status"), [("0", Status.OK), ("1", Status.WRONG)])
def test_a_large_output_is_checked_on_a_slice_that_has_its_last_element(
    protocol_project, monkeypatch, pattern, variant, size, fault, status
):
    monkeypatch.setattr(cases, "_CHECKED_WHOLE", 1000)
    protocol_project.extend(f"def outputs(self):\n    self.result.flat[-1] += {fault}\n    return [self.result]")
    protocol_project.extend("Program.outputs = outputs")
    with hasty_runner(protocol_project.code) as runner:
        assert runner.measure(cell(pattern=pattern, size=size, variant=variant)).status is status
