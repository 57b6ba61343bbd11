"""A history that is read from the cache is the one that the files hold now."""

import os
from dataclasses import replace

import pytest
from histories import commit, write
from model_histories import CATALOG, figures, measurement, write_logs

from rlxbench.core.anchor import AnchorReading
from rlxbench.store.asv_files.index import Index
from rlxbench.store.history import run_cache
from rlxbench.store.history.reader import Reader
from rlxbench.store.log.anchors import AnchorEvent, Bridge
from rlxbench.store.rig_folder import RigFolder


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/rlxbench/runs"


@pytest.fixture
def results(tmp_path, cache):
    """Three runs, which have been read once."""
    anchor = AnchorReading(commit(1), {"p50": 1}, [2.0])
    folder = write_logs(
        tmp_path / "r", [{"figures": figures(p50, relative=2.0), "anchor": anchor} for p50 in (1, 2, 3)]
    )
    Reader(folder)
    return folder


def values(folder, benchmark="models.Suite.time_decoder"):
    (history,) = Reader(folder).history().histories
    return history.values[[each.benchmark for each in history.series_ids].index(benchmark)].tolist()


def test_only_a_commit_whose_log_has_grown_is_parsed_again(results, monkeypatch):
    parsed = []
    read = run_cache.read_arrays
    monkeypatch.setattr(run_cache, "read_arrays", lambda *given: parsed.append(given[1].short_hash) or read(*given))
    RigFolder(results / "rig").append(commit(1), measurement(commit_date=1e9 + 1, figures=figures(7)))
    assert values(results) == [1, 7, 3]
    assert parsed == [commit(1)[:8]]


def test_a_file_that_is_rewritten_with_its_old_size_and_time_is_read_again(tmp_path, cache):
    folder = write(tmp_path / "r", {"time_a": [1.5]})
    (path,) = folder.glob("rig/*-env.json")
    before = path.stat()
    assert values(folder, "time_a") == [1.5]
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The file system's clock is coarse.
        write(folder, {"time_a": [2.5]})
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert values(folder, "time_a") == [2.5]


def test_a_new_bridge_rescales_old_ratios(results):
    anchors = RigFolder(results / "rig").anchors()
    event = AnchorEvent(asv_environment="env", cell=measurement().cell, pattern_version=1, commit=commit(0))
    anchors.add(event)
    anchors.add(replace(event, commit=commit(1)))
    anchors.add(replace(event, commit=commit(1), bridge=Bridge(commit(0), 1.5)))
    assert values(results, "models.Suite.track_relative_decoder") == [3, 3, 3]


def test_a_renamed_suite_renames_old_runs(results):
    Index().with_suites_of(replace(CATALOG, suites={"decoder": "other.Name"})).write(results)
    assert values(results, "other.Name.time_decoder") == [1, 2, 3]


def test_an_entry_that_was_cut_short_is_passed_over(results, cache):
    entries = list(cache.glob("*/*"))
    assert len(entries) == 3
    for path in entries:
        path.write_bytes(path.read_bytes()[:-9])
    assert values(results) == [1, 2, 3]


def test_a_cache_that_cannot_be_written_is_done_without(results, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(results / "benchmarks.json"))
    assert values(results) == [1, 2, 3]


def test_the_entries_of_a_folder_that_is_no_longer_read_are_deleted(results, cache, tmp_path):
    (unused,) = cache.iterdir()
    Reader(write(tmp_path / "other", {"time_a": [1]}))
    assert unused.exists()
    os.utime(unused, (0, 0))
    Reader(write(tmp_path / "third", {"time_a": [1]}))
    assert not unused.exists() and len(list(cache.iterdir())) == 2
