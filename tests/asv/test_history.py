"""Stock asv on a history in which one commit slows one device's matmul and a later one breaks its result."""

import json
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from histories import unpack_h200
from support import GFLOPS, PACE, TIME, Project

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("history"))
    project.profile(devices=["toy-cpu", "twin-cpu"])
    # Both devices work to the clock, so that only the planted change is a change, however noisy the machine.
    # The calls are long, as the unpaced work around each varies by a quarter of a millisecond, and asv reports 5 %.
    project.plant(PACE.format(0.008))
    project.plant(PACE.format(0.016), "src/twin.py")
    before = [project.commit() for _ in range(3)]
    project.plant(PACE.format(0.024))
    slow = [project.commit() for _ in range(3)]
    project.plant("out = out * 1.01")
    broken = project.commit()
    output = project.asv("run", f"{project.first}..HEAD", status=2)
    project.asv("publish")
    return SimpleNamespace(project=project, good=before[-1], slow=slow, broken=broken, output=output)


def marks(table):
    """The mark of each row of asv's table, by benchmark and device."""
    rows = re.findall(r"^\| (.) .*\| (models\.\S+)\('([\w-]+)'", table, re.MULTILINE)
    return {(name, device): mark for mark, name, device in rows if name in (TIME, GFLOPS)}


def test_compare_shows_the_slowdown_as_worse_in_both_series_on_that_device(history):
    expected = {(name, device): " " for name in (TIME, GFLOPS) for device in ("toy-cpu", "twin-cpu")}
    for base, head, mark in ((history.good, history.slow[0], "+"), (history.slow[0], history.good, "-")):
        table = history.project.asv("compare", base, head)
        assert marks(table) == expected | {(TIME, "toy-cpu"): mark, (GFLOPS, "toy-cpu"): mark}
        assert "n/a" not in table


def test_compare_marks_the_attention_that_slowed_on_an_h200(tmp_path):
    project = Project(tmp_path)
    unpack_h200(project.path)
    table = project.asv("compare", "5fb027f4", "54f09aee", "--machine=h200")
    rows = re.findall(r"^\| (.) .*\.time_attention\('torch-cuda', '(\w+)', '(\w+)'", table, re.MULTILINE)
    assert len(rows) == 4
    assert {(policy, size) for mark, policy, size in rows if mark == "+"} == {("bf16", "small"), ("bf16", "medium")}


def test_the_wrong_result_has_no_number_and_a_logged_reason(history):
    project = history.project
    for name in (TIME, GFLOPS, "models.Matmul.track_p95_matmul"):
        assert project.stored(history.broken, name) is None
        assert project.stored(history.broken, name, device="twin-cpu") > 0
    record = project.log(history.broken)[0]
    assert (record["status"], record["figures"], record["error"]) == ("wrong", {}, pytest.approx(0.01, rel=0.01))
    assert record["reason"] in history.output
    assert marks(project.asv("compare", history.slow[-1], history.broken))[TIME, "toy-cpu"] == "!"


def test_the_regressions_page_and_the_feed_name_the_commit(history):
    site = history.project.path / "html"
    hashes = json.loads((site / "index.json").read_text())["revision_to_hash"]
    found = {
        (name.partition("(")[0], name.split("'")[1]): [
            (hashes[str(at)], after / before) for _, at, before, after in jumps
        ]
        for name, *_, jumps in json.loads((site / "regressions.json").read_text())["regressions"]
        if name.startswith((TIME, GFLOPS))
    }
    assert found == {
        (TIME, "toy-cpu"): [(history.slow[0], pytest.approx(4, rel=0.1))],
        (GFLOPS, "toy-cpu"): [(history.slow[0], pytest.approx(0.25, rel=0.1))],
    }
    entries = ElementTree.parse(site / "regressions.xml").findall("{*}entry")
    (entry,) = [entry for entry in entries if GFLOPS in entry.findtext("{*}title")]
    assert float(entry.findtext("{*}title").partition("%")[0]) == pytest.approx(300, abs=40)
    assert history.slow[0] in entry.findtext("{*}content")
    assert re.search(r"New value: [\d.]+ GFLOP/s", entry.findtext("{*}content"))
    assert not re.search(r"-[\d.]+%", entry.findtext("{*}content"))


def test_the_site_lists_only_what_was_measured_and_keeps_the_tracked_files(history):
    benchmarks = json.loads((history.project.path / "html" / "index.json").read_text())["benchmarks"]
    devices, *others = benchmarks[TIME]["params"]
    assert sorted(devices) == ["'toy-cpu'", "'twin-cpu'"]
    assert others == [["'f32'"], ["'tiny'"], ["'default'"]]
    assert "models.Ffn.time_ffn" not in benchmarks
    assert history.project.git("status", "--porcelain") == ""


def test_a_failed_publish_leaves_the_last_site(history):
    index = history.project.path / "results" / "benchmarks.json"
    index.rename(index.with_suffix(".away"))
    try:
        history.project.asv("publish", status=1)
    finally:
        index.with_suffix(".away").rename(index)
    assert (history.project.path / "html" / "index.json").exists()


def test_one_logged_measurement_feeds_every_series(history):
    project = history.project
    record, _ = project.log(history.good)
    assert project.stored(history.good) == record["figures"]["p50"]
    assert project.stored(history.good, GFLOPS) == record["figures"]["gflops"]
    assert project.stored(history.good, "models.Matmul.track_p95_matmul") == record["figures"]["p95"]
    assert project.stored(history.good, column="stats_repeat") >= 10
    assert record["environment"]["toy"] == "1.0"
    assert record["fingerprint"] == project.log(history.slow[0])[0]["fingerprint"]


def test_continuous_judges_a_rate_the_right_way_round(history):
    def continuous(base, head, status):
        return history.project.asv("continuous", "--bench=track_gflops.*toy", base, head, status=status)

    assert "PERFORMANCE DECREASED" in continuous("HEAD~5", "HEAD~2", status=1)
    assert "PERFORMANCE INCREASED" in continuous("HEAD~2", "HEAD~5", status=0)


def test_find_looks_for_a_fall_in_a_rate(history):
    output = history.project.asv("find", "--skip-save", "HEAD~6..HEAD~1", "track_gflops_matmul.*toy")
    assert f"found: {history.slow[0][:8]}" in output
