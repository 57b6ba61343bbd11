"""Sharing a recording's time out among lines, ops and kernels. The made-up times are in microseconds."""

import json

import numpy as np
import pytest
from support import cell

from rlxbench.backends.cuda import kernel_name
from rlxbench.backends.jax_hlo import instructions_in
from rlxbench.measure.profiling.recording import read_recording
from rlxbench.report.perfetto import write_trace

ORIGIN = 1_800_000_000 * 10**9  # A float could not tell the nanoseconds of such a time apart.
SITES = [{"file": "net.py", "line": 1, "code": "first"}, {"file": "net.py", "line": 2, "code": "second"}]


def at(microseconds):
    return ORIGIN + microseconds * 1000


def event(name, start, end, asked_at=None, **fields):
    asked = {} if asked_at is None else {"asked_at": at(asked_at)}
    return {"name": name, "start": at(start), "end": at(end), "sites": [], **asked, **fields}


def read(slowdown=1, steps=((0, 0, 0), (40, 50, 1)), library_calls=0, **fields):
    """Read a call of 100 µs. By default, its first line takes 40, the tracer 10, and its second line 50.

    A step has the times at which the last was left and it was entered, and its site.
    """
    rows = [(at(left), site, True, at(entered), library_calls) for left, entered, site in steps]
    calibration = {"traced_step": 1e3, "plain_step": 1e3 / slowdown, "traced_call": 1e3, "plain_call": 500}
    recording = {"calls": [(at(0), at(100))], "sites": SITES, "was_cut_short": False, "calibration": calibration}
    return read_recording(recording | fields, np.array(rows))


def costs(profile):
    """Return the host's and the device's microseconds, by op and line."""
    return {
        (op.name, op.site.code): (round(cost.host * 1e6, 3), round(cost.device * 1e6, 3))
        for op, cost in profile.costs.items()
    }


def test_the_tracers_own_time_counts_for_nothing_and_only_the_start_of_a_step_shrinks():
    assert costs(read(slowdown=4)) == {("Python", "first"): (38.5, 0), ("Python", "second"): (48.5, 0)}


@pytest.mark.parametrize(("usual", "expected"), [(1, 1060 / 4), (5, 5100 - 1010 * 1.5)])
def test_an_interrupt_shrinks_with_a_tight_loop_and_a_loop_of_library_calls_keeps_its_time(usual, expected):
    starts = [*range(0, 1010 * usual, usual)]
    end = starts[-1] + usual + 50  # The last step is interrupted.
    steps = [(start, start, 0) for start in starts]
    profile = read(slowdown=4, steps=steps, calls=[(at(0), at(end))])
    assert costs(profile) == {("Python", "first"): (expected, 0)}


def test_a_line_shrinks_by_as_much_as_its_calls_of_libraries_can_account_for():
    assert costs(read(library_calls=40)) == {("Python", "first"): (21, 0), ("Python", "second"): (30, 0)}


def test_an_op_keeps_only_the_time_that_the_ops_within_it_leave():
    profile = read(ops=[event("inner", 10, 20), event("graph", 5, 35), event("before_call", -20, -10)])
    assert costs(profile) == {
        ("Python", "first"): (10, 0),
        ("Python", "second"): (50, 0),
        ("graph", "first"): (20, 0),
        ("inner", "first"): (10, 0),
    }


def test_a_line_that_an_op_runs_in_turn_keeps_its_own_time():
    steps = [(time, time, site) for time, site in ((0, 0), (20, 1), (30, 0), (35, 1), (60, 0))]
    assert costs(read(steps=steps, ops=[event("hooked", 10, 70)])) == {
        ("Python", "first"): (40, 0),
        ("Python", "second"): (35, 0),
        ("hooked", "first"): (25, 0),
    }


def test_a_kernel_belongs_to_what_launched_it_and_waiting_for_it_is_no_host_time():
    ops = [event("mm", 10, 20), event("item", 55, 95)]
    kernels = [event("gemm", 25, 80, asked_at=15), event("raw", 80, 85, asked_at=30)]
    profile = read(ops=ops, kernels=kernels, waits=[(at(60), at(90))])
    found = costs(profile)
    assert (found["mm", "first"], found["raw", "first"], found["item", "second"]) == ((10, 55), (0, 5), (15, 0))
    assert [(op.name, op.kernels) for op in profile.costs if op.kernels] == [("mm", {"gemm"})]
    assert [op.name for op, cost in profile.costs.items() if cost.waits] == ["item"]


def test_where_a_profiler_tells_no_waits_the_host_waits_whenever_the_device_is_busy():
    assert costs(read(kernels=[event("fusion", 60, 90)]))["Python", "second"] == (20, 0)


def test_a_kernel_whose_launch_is_unknown_is_placed_at_no_line():
    assert costs(read(kernels=[event("gemm", 60, 90)]))["gemm", ""] == (0, 30)


def test_a_backward_op_is_placed_at_its_forward_ops_line():
    assert costs(read(ops=[event("MmBackward0", 60, 70, asked_at=10)]))["MmBackward0", "first"] == (10, 0)


def test_a_trace_has_every_span_and_none_overlaps_another_in_its_row(tmp_path):
    profile = read(kernels=[event("one", 10, 30), event("other", 20, 60)])
    path = write_trace(tmp_path, cell(pattern="../a/b"), "head", profile.trace)
    assert path.parent == tmp_path
    spans = [each for each in json.loads(path.read_text())["traceEvents"] if each["ph"] == "X"]
    by_row = [(each["tid"], each["name"], each["ts"], each["dur"]) for each in spans]
    assert by_row == [(1, "first", 0, 40), (1, "second", 50, 50), (2, "one", 10, 20), (3, "other", 20, 40)]


@pytest.mark.parametrize(
    ("signature", "name"),
    [
        ("void at::native::(anonymous namespace)::fill<4, c10::Half>(int, Array<char*, 1>)", "fill<4, Half>"),
        ("void at::run<at::f(at::Iter&)::{lambda(float)#1}>(int)", "run<f(Iter&)::{lambda(float)#1}>"),
        ("layer_norm(float const*, int)", "layer_norm"),
        ("Memcpy DtoH (Device -> Pinned)", "Memcpy DtoH (Device -> Pinned)"),
    ],
)
def test_a_kernels_name_loses_its_namespaces_and_parameters(signature, name):
    assert kernel_name(signature) == name


HLO = """\
HloModule jit_f

FileNames
1 "/home/zo\\303\\253/net.py"

FunctionNames
1 "f"
2 "g"

FileLocations
1 {{file_name_id=1 function_name_id=1 line=8 column=2}}
2 {{file_name_id=1 function_name_id=2 line=4 column=2}}

StackFrames
1 {{file_location_id=1 parent_frame_id={0}}}
2 {{file_location_id=2 parent_frame_id={1}}}

%fused (p: f32[8]) -> f32[8] {{
  %p = f32[8]{{0}} parameter(0)
  ROOT %tanh.0 = f32[8]{{0}} tanh(%p), metadata={{stack_frame_id=2}}
}}

ENTRY %main (x: f32[8]) -> f32[8] {{
  ROOT %fusion.1 = (f32[8]{{0}}, s8[4]{{0}}) fusion(%x), kind=kLoop, calls=%fused, metadata={{stack_frame_id=1}}
}}
"""


@pytest.mark.parametrize("first_parent", [0, 1])
def test_a_fusion_tells_its_result_its_ops_and_their_lines(first_parent):
    fusion = instructions_in(HLO.format(first_parent, first_parent + 1))["fusion.1"]
    outer = ("/home/zoë/net.py", "f", 8)
    assert fusion == ("fusion", "f32[8] s8[4]", ["tanh"], [(outer,), (("/home/zoë/net.py", "g", 4), outer)])
