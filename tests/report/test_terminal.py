import pytest
from support import cell

from rlxbench._cell import Outcome, Status
from rlxbench.report._numbers import duration, significant
from rlxbench.report._terminal import as_text, notes, tables


def ok(device, seconds):
    return Outcome(cell(device), Status.OK, error=3e-7, figures={"p50": seconds, "gflops": 1e-3 / seconds})


@pytest.mark.parametrize(
    ("seconds", "text"), [(1.5, "1.50 s"), (0.0009999, "1.00 ms"), (2.341e-5, "23.4 µs"), (4e-8, "40.0 ns")]
)
def test_durations(seconds, text):
    assert duration(seconds) == text


def test_large_figures_have_no_exponent():
    assert [significant(value) for value in (52012.3, 99.96, 0.5)] == ["52012", "100", "0.500"]


def test_devices_stand_side_by_side_with_their_ratio_to_the_fastest():
    outcomes = [ok("numpy-cpu", 3e-5), ok("torch-cpu", 1e-5), Outcome(cell("jax-cpu"), Status.WRONG, "off")]
    lines = [line.split() for line in as_text(tables(outcomes)).splitlines()]
    assert lines[-2:] == [["tiny", "f32", "30.0", "µs", "10.0", "µs", "wrong"], ["33.3", "3.0×", "100", "1.0×"]]


def test_a_reason_is_shown_once_and_as_it_is():
    outcomes = [Outcome(cell(size=size), Status.FAILED, "[/bold] :smile:") for size in ("tiny", "small")]
    assert as_text(notes(outcomes)) == "failed 2 cells in f32 on numpy-cpu: [/bold] :smile:"
