"""A command's figures keep their cells, and their meaning, as its output changes."""

import json
import tracemalloc

import pytest
from support import wait_for

from rlxbench.measure.subjects.command.formats import read_reports
from rlxbench.measure.subjects.command.reports import Unreadable

UNITS = {unit: rf"^(?P<name>\w+) (?P<value>[\d,.]+) {unit}$" for unit in ("ns", "us", "usec", "msec", "req/min", "kB")}


def read(tmp_path, output, text, heading=""):
    (tmp_path / "out").write_text(text)
    return {report.name: report.value for report in read_reports(output, tmp_path / "out", heading)}


@pytest.mark.parametrize("command", ["gate", "compare"])
def test_a_rate_per_minute_a_change_of_unit_and_a_further_line_of_one_name(project, command):
    project.command(output=UNITS)
    project.write("out.txt", "parse 1.10 us\nloop 2 msec\nencode 400 ns\nencode 100 ns\nserve 1000 req/min")
    project.commit()
    if command == "compare":
        assert "No line of c.Program fits its unit kB" in project.rlxbench("track", "--no-publish")
    project.write(
        "out.txt", "parse 110 ns\nloop 200 usec\nencode 9,000 ns\nencode 400 ns\nencode 100 ns\nserve 100 req/min"
    )
    report = project.judged(command, status=1)
    assert {name: verdict for name, verdict in report.verdicts.items() if "#3" not in name} == {
        "track_us parse": "better",
        "track_msec loop": "better",
        "track_req_per_min serve": "worse",
        "track_ns encode": "incomparable",
        "track_ns encode #2": "incomparable",
    }
    assert "lines with its name 2 → 3" in report.text
    assert command == "compare" or "No line of c.Program fits its unit kB" in report.text


def test_a_heading_tells_lines_of_one_name_apart(tmp_path):
    text = "pkg: a\nencode 400 ns\npkg: b\nencode 100 ns"
    assert read(tmp_path, UNITS, text, r"^pkg: (?P<name>\S+)") == {"a: encode": 400, "b: encode": 100}


def test_thousands_are_read_whole_or_refused(tmp_path):
    assert read(tmp_path, UNITS, "cut 1,002 ns") == {"cut": 1002}
    assert read(tmp_path, {"GB/s": r"^(?P<name>\w+) (?P<value>[\d. ]+) GB/s"}, "a 1 064.5 GB/s") == {"a": 1064.5}
    with pytest.raises(Unreadable, match="may be only the end of a number"):
        read(tmp_path, {"GB/s": r"^(?P<name>\w+) .* (?P<value>[\d.]+) GB/s"}, "a 2 us 1 064.5 GB/s")


def test_google_benchmarks_of_one_name_are_told_apart_and_a_counter_may_be_called_skipped(tmp_path):
    run = {"name": "BM", "run_name": "BM", "run_type": "iteration", "time_unit": "s", "per_family_instance_index": 0}
    runs = [run | {"family_index": family, "real_time": time, "skipped": 3.0} for family, time in enumerate([1, 2, 30])]
    assert read(tmp_path, "google-benchmark", json.dumps({"benchmarks": runs})) == {"BM": 1, "BM #2": 2, "BM #3": 30}


def test_long_output_is_not_held_in_memory(tmp_path):
    (tmp_path / "out").write_text(f"{'x' * 999}\n" * 60_000 + "a 1 ns")
    tracemalloc.start()
    try:
        (report,) = read_reports({"ns": UNITS["ns"]}, tmp_path / "out", "")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert report.value == 1 and peak < (tmp_path / "out").stat().st_size / 4


def test_a_run_that_is_killed_during_a_command_leaves_no_temporary_folder(project):
    project.command(f"touch '{project.home}/begun'; sleep 999")
    project.commit()
    process = project.start("asv", "run", "HEAD^!")
    wait_for((project.home / "begun").exists)
    assert list(project.temp.glob("rlxbench-*/*/stdout"))
    process.kill()
    process.communicate()
    wait_for(lambda: not list(project.temp.glob("rlxbench-*")))
