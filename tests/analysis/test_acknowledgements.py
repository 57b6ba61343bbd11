"""Editing acknowledged.toml, and which series an entry covers."""

import codecs
import json

import pytest
from histories import NoRepository, commit, noisy, write
from support import LINE_ENDINGS, MARKS_AND_ENCODINGS

from rlxbench.analysis.acknowledged_file import AcceptedEntry, append_entry, read_entries
from rlxbench.analysis.history.review import review
from rlxbench.core.cell import AXES
from rlxbench.core.errors import UsageError

OLD = AcceptedEntry(commit="aa", reason="old", changes={"rig: time_a()": 0.5})
NEW = AcceptedEntry(after="bb", commit="cc", reason='é "\\ \x1b\x7f\n.', changes={"rig: m.C.time_b(1, x)": 0.25})
FAILURE = AcceptedEntry(commit="dd", reason="gone", failures=("rig: time_a()", "rig: time_b()"))
OLD_BODY = 'commit = "aa"  # Why\nreason = "old"\n[accepted.changes]\n"rig: time_a()" = 0.5\n'
OLD_INLINE = '{commit = "aa", reason = "old", changes = {"rig: time_a()" = 0.5}}'
OLD_FILE = f"# Ours, née theirs\nversion = 1\n\n[[accepted]]\n{OLD_BODY}# The end\n"


@pytest.mark.parametrize("ending", LINE_ENDINGS)
@pytest.mark.parametrize(("mark", "encoding"), MARKS_AND_ENCODINGS)
def test_adding_an_entry_keeps_the_text_and_windows_line_endings(tmp_path, mark, encoding, ending):
    path = tmp_path / "acknowledged.toml"
    path.write_bytes(mark + OLD_FILE.replace("\n", ending).encode(encoding))
    append_entry(path, NEW)
    saved = path.read_bytes().decode()
    saved_ending = "\n" if ending == "\r" else ending  # TOML allows no other.
    assert saved.startswith(OLD_FILE.replace("\n", saved_ending))
    assert {line[len(line.rstrip()) :] for line in saved.splitlines(keepends=True)} == {saved_ending}
    assert read_entries(path) == [OLD, NEW]


def test_a_file_in_another_encoding_is_left_alone(tmp_path):
    path = tmp_path / "acknowledged.toml"
    path.write_bytes(before := OLD_FILE.encode("cp1252"))
    with pytest.raises(UsageError, match="line 1: this is not UTF-8"):
        append_entry(path, NEW)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "text",
    [
        f"[[Accepted]]\n{OLD_BODY.replace('accepted', 'Accepted')}",
        f"[accepted]\n{OLD_BODY}",
        f"accepted = [{OLD_INLINE}]  # Why\nversion = 1",
        f"accepted = {OLD_INLINE}  # Why\nversion = 1",
    ],
    ids=["upper-case", "lone-table", "inline-list", "lone-inline-table"],
)
def test_entries_can_be_added_to_every_form_that_is_read(tmp_path, text):
    path = tmp_path / "acknowledged.toml"
    path.write_text(text)
    append_entry(path, NEW)
    append_entry(path, FAILURE)
    assert read_entries(path) == [OLD, NEW, FAILURE]
    assert "# Why" in path.read_text()


def test_a_file_that_cannot_be_added_to_without_loss_is_left_alone(tmp_path):
    path = tmp_path / "acknowledged.toml"
    text = 'accepted.commit = "aa"  # Why\naccepted.reason = "old"\naccepted.changes."rig: time_a()" = 0.5'
    path.write_text(text)
    assert read_entries(path) == [OLD]
    with pytest.raises(UsageError, match=r"under one \[\[accepted\]\]"):
        append_entry(path, NEW)
    assert path.read_text() == text


@pytest.mark.parametrize("before", [None, b"", codecs.BOM_UTF16_LE])
def test_the_first_entry_starts_the_file(tmp_path, before):
    path = tmp_path / "acknowledged.toml"
    if before is not None:
        path.write_bytes(before)
    append_entry(path, FAILURE)
    append_entry(path, OLD)
    assert path.read_text() == (
        'version = 1\n\n[[accepted]]\ncommit = "dd"\nreason = "gone"\n'
        'failures = [\n    "rig: time_a()",\n    "rig: time_b()",\n]\n\n'
        '[[accepted]]\ncommit = "aa"\nreason = "old"\n\n[accepted.changes]\n"rig: time_a()" = 0.5\n'
    )


def slow_down(folder, benchmark, axes):
    """Store a history in which the benchmark becomes 20 % slower at run 15, at one value of each axis."""
    results = write(folder / "results", {benchmark: noisy([1] * 15 + [1.2] * 15)})
    params = [[repr(value)] for value in ("torch-cuda", "f32", "large", "default")]
    index = json.loads((results / "benchmarks.json").read_text())
    index[benchmark].update(params=params, param_names=axes)
    (results / "benchmarks.json").write_text(json.dumps(index))
    for path in results.glob("rig/*-env.json"):
        run = json.loads(path.read_text())
        run["results"][benchmark][1] = params
        path.write_text(json.dumps(run))
    return results


@pytest.mark.parametrize(
    ("axes", "accepted", "state"),
    [
        (AXES, {"rig: models.Matmul.time_matmul(torch-cuda, f32, large, default)": 0.2}, "acknowledged"),
        (AXES, {"box: models.Matmul.time_matmul(torch-cuda, f32, large, default)": 0.2}, "acknowledged"),
        (AXES, {"rig: models.Matmul.time_ffn(torch-cuda, f32, large, default)": 0.2}, "open"),
        (AXES, {"rig: models.Matmul.time_matmul(torch-cuda, f32, small, default)": 0.2}, "open"),
        (
            AXES,
            {
                "rig: models.Matmul.time_matmul(torch-cuda, f32, large, default)": 0.05,
                "box: models.Matmul.time_matmul(torch-cuda, f32, large, default)": 0.2,
            },
            "open",
        ),
        ("abcd", {"rig: models.Matmul.time_matmul(torch-cuda, f32, large, default)": 0.2}, "open"),
        ("abcd", {"rig: moved.Renamed.time_matmul(torch-cuda, f32, large, default)": 0.2}, "acknowledged"),
    ],
    ids=["renamed", "another-rig", "another-pattern", "another-size", "own-rig-first", "plain-renamed", "plain"],
)
def test_an_entry_follows_a_patterns_series_to_a_renamed_suite(tmp_path, axes, accepted, state):
    results = slow_down(tmp_path, "moved.Renamed.time_matmul", list(axes))
    append_entry(tmp_path / "acknowledged.toml", AcceptedEntry(commit=commit(15), reason="x", changes=accepted))
    assert [finding.state for finding in review(results, NoRepository(tmp_path), tmp_path).findings] == [state]
