"""Which figure counts. A rerun, a merge of two copies and a reader of the log must all agree."""

import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import BENCHMARK, COMMIT, by_size, record, result_file

from rlxbench.core.cell import Cause, Status
from rlxbench.store.asv_files.from_log import with_log
from rlxbench.store.asv_files.index import Index
from rlxbench.store.asv_files.merge import merge_files
from rlxbench.store.asv_files.result_file import encode, read_result_file
from rlxbench.store.exchange import Exchange
from rlxbench.store.results_folder import ResultsFolder
from rlxbench.store.rig_folder import RigFolder

NAN = math.nan
NAME = f"rig/{result_file().name}"


def store(results, *records):
    """Log the records and write the result file, as a run does. Return the file's values."""
    folder = RigFolder(results / "rig")
    folder.append(COMMIT, *records)
    folder.write(result_file(), Index(), print)
    return by_size(read_result_file(results / NAME))


def read(results):
    """Return the values that a reader of the folder sees."""
    (file,) = ResultsFolder(results).files(RigFolder(results / "rig"))
    return by_size(file)


@pytest.mark.parametrize(
    ("first", "second", "counts"),
    [
        (1.0, 2.0, 2.0),
        (1.0, Status.SKIPPED, 1.0),
        (1.0, Status.FAILED, 1.0),
        (1.0, Status.WRONG, None),
        (Status.SKIPPED, Status.FAILED, None),
        (Status.FAILED, 2.0, 2.0),
        (Status.WRONG, 2.0, 2.0),
        (Status.WRONG, Status.SKIPPED, None),
    ],
)
def test_which_reruns_replace_a_stored_value(tmp_path, first, second, counts):
    store(tmp_path, record(first), record(5.0, "b"))
    assert store(tmp_path, record(second)) == {"a": counts, "b": 5.0}


def test_a_rig_that_refuses_to_measure_does_not_turn_a_skip_into_a_failure(tmp_path):
    store(tmp_path, record(Status.SKIPPED), record(5.0, "b"))
    assert store(tmp_path, record(Status.FAILED, cause=Cause.UNFIT)) == {"b": 5.0}


@pytest.mark.parametrize(
    ("later", "counts"),
    [
        ({"result": Status.FAILED}, {"a": None}),
        ({"result": Status.FAILED, "cause": Cause.UNFIT}, {}),
        ({"result": 2.0}, {"a": 2.0}),
    ],
)
def test_after_a_removal_only_later_attempts_count_even_against_an_old_copy_of_the_file(later, counts):
    log = [record(1.0), record(Status.SKIPPED, cause=Cause.REMOVED), record(**later)]
    assert by_size(with_log(result_file({"a": 1.0}), log, Index())) == counts


def test_a_figure_that_the_first_release_pooled_from_several_rounds_is_kept():
    rounds = [record(1.0, suite=None), record(3.0, suite=None)]
    pooled = result_file({"a": 2.0}, samples=[[1.0, 2.0, 3.0]])
    assert with_log(pooled, rounds, Index()).rows[BENCHMARK].entries() == pooled.rows[BENCHMARK].entries()
    # A file that is merely behind its log is no such case, and neither is one that has been measured again since.
    assert by_size(with_log(result_file({"a": 1.0}), rounds, Index())) == {"a": 3.0}
    assert by_size(with_log(pooled, [*rounds, record(4.0)], Index())) == {"a": 4.0}


@pytest.mark.parametrize(
    ("edited", "expected"),
    [({"a": None}, {"a": 1.0}), ({"a": None, "b": 2.0}, {"a": 1.0}), ({"a": 2.0, "b": None}, {"a": 2.0, "b": None})],
)
def test_an_edited_plain_benchmark_replaces_a_figure_of_its_earlier_version_only_by_another(edited, expected):
    name = "plain.peakmem_it"
    before = result_file({"a": 1.0}, version="abc", name=name)
    after = result_file(edited, version="def", name=name, started=2)
    assert by_size(merge_files(after, before), name) == expected


_RESULTS = st.sampled_from([1.0, 2.0, 3.0, Status.SKIPPED, Status.FAILED, Status.WRONG])


@given(st.lists(st.tuples(_RESULTS, st.sampled_from("ab"), st.booleans()), max_size=6))
def test_two_copies_merge_to_what_one_rig_would_have_stored(tmp_path_factory, attempts):
    one, other, single = (tmp_path_factory.mktemp(name) for name in ("one", "other", "single"))
    shared = record(9.0, "c")
    for results in (one, other, single):
        expected = store(results, shared)
    for result, size, is_on_one in attempts:
        attempt = record(result, size)
        store(one if is_on_one else other, attempt)
        expected = store(single, attempt)
    for name in (f"rig/log/{COMMIT}.jsonl", NAME):
        Exchange(one).merge(name, (other / name).read_bytes())
    assert by_size(read_result_file(one / NAME)) == read(one) == expected


def test_a_reader_sees_what_was_logged_by_a_run_that_died_before_writing_its_file(tmp_path):
    folder = RigFolder(tmp_path / "rig")
    folder.append(COMMIT, record(1.0))
    assert read(tmp_path) == {"a": 1.0}
    store(tmp_path, record(5.0, "b"))
    folder.append(COMMIT, record(2.0))
    assert read(tmp_path) == {"a": 2.0, "b": 5.0}


def test_a_figure_without_a_log_survives_a_rerun_that_skips_it():
    assert by_size(with_log(result_file({"a": 1.0}), [record(Status.SKIPPED)], Index())) == {"a": 1.0}


def test_statistics_stay_with_their_value():
    stored = result_file({"a": 1.0, "b": 5.0}, stats_q_25=[0.9, 4.9])
    rerun = record(2.0, statistics={"p50": {"q_25": 1.9}})
    assert with_log(stored, [rerun], Index()).rows[BENCHMARK].columns == {"stats_q_25": [1.9, 4.9]}


def test_an_axis_may_gain_and_lose_values():
    merged = merge_files(result_file({"a": 1.0, "b": 5.0}), result_file({"c": NAN, "a": 2.0}, started=2))
    assert by_size(merged) == {"a": 2.0, "b": 5.0}


def test_a_new_version_replaces_a_row_only_when_it_has_a_figure(tmp_path):
    store(tmp_path, record(1.0), record(5.0, "b"))
    assert store(tmp_path, record(Status.SKIPPED, pattern_version=2)) == {"a": 1.0, "b": 5.0}
    assert store(tmp_path, record(2.0, pattern_version=2)) == {"a": 2.0}


def test_a_file_lists_only_the_axis_values_that_are_used(tmp_path):
    store(tmp_path, record(1.0), record(Status.SKIPPED, "b", device="torch-cuda"))
    (row,) = read_result_file(tmp_path / NAME).rows.values()
    assert row.axes == (("'numpy-cpu'",), ("'f32'",), ("'a'",), ("'default'",))


def test_cells_merge_one_by_one_and_the_log_settles_a_dispute(tmp_path):
    RigFolder(tmp_path / "rig").append(COMMIT, record(4, "rerun"), record(Status.WRONG, "wrong"))
    ours = result_file({"mine": 1, "theirs": NAN, "both": 9, "rerun": 4, "wrong": None}, started=100)
    theirs = result_file({"mine": None, "theirs": 2, "both": 3, "rerun": 9, "wrong": 9}, started=200)
    (tmp_path / NAME).write_bytes(encode(ours))
    merged = Exchange(tmp_path).merge(NAME, encode(theirs))
    assert by_size(read_result_file(tmp_path / NAME)) == {"mine": 1, "theirs": 2, "both": 3, "rerun": 4, "wrong": None}
    assert (tmp_path / NAME).read_bytes() == merged


def test_a_row_that_cannot_be_read_is_written_back_as_it_was(tmp_path):
    (tmp_path / "rig").mkdir()
    (tmp_path / NAME).write_bytes(encode(replace(result_file(), unreadable={"odd": "row"})))
    assert store(tmp_path, record(1.0)) == {"a": 1.0}
    assert read_result_file(tmp_path / NAME).unreadable == {"odd": "row"}
