from records import record

from rlxbench.core.cell import Status
from rlxbench.core.measurement import fingerprint
from rlxbench.store.log import measurements as log


def test_a_line_cut_short_by_a_crash_costs_only_itself(tmp_path):
    path = tmp_path / "log.jsonl"
    first = record(Status.FAILED, reason="first\nline")
    second = record(2.0)
    log.append(path, first)
    with path.open("a") as file:
        file.write('{"version":2}\n{"version":1,"ti')
    log.append(path, second)
    assert log.read(path) == [first, second]


def test_lines_that_a_merge_repeated_or_reordered_are_read_once_and_in_order(tmp_path):
    path = tmp_path / "log.jsonl"
    first = record(1.0)
    second = record(2.0)
    log.append(path, second, first, second)
    assert log.read(path) == [first, second]


def test_a_reason_that_is_not_valid_unicode_does_not_lose_its_record(tmp_path):
    log.append(tmp_path / "log.jsonl", record(Status.FAILED, reason="no file caf\udce9"))
    assert [each.reason for each in log.read(tmp_path / "log.jsonl")] == ["no file caf?"]


def test_the_fingerprint_follows_the_environment_and_not_its_order():
    assert fingerprint({"a": "1", "b": "2"}) == fingerprint({"b": "2", "a": "1"})
    assert fingerprint({"torch": "2.11"}) != fingerprint({"torch": "2.12"})
