"""Decoding the text files that users write."""

import re
from itertools import chain

import pytest
from support import LINE_ENDINGS, MARKS_AND_ENCODINGS, ROOT

from rlxbench.core.errors import UsageError
from rlxbench.project.text import read_lines_in_batches, read_text


@pytest.mark.parametrize("ending", LINE_ENDINGS)
@pytest.mark.parametrize(("mark", "encoding"), MARKS_AND_ENCODINGS)
def test_every_encoding_and_line_ending_gives_the_same_text(tmp_path, mark, encoding, ending):
    (tmp_path / "file").write_bytes(mark + f"# 5 µs{ending}a = 1{ending}".encode(encoding))
    assert read_text(tmp_path / "file") == "# 5 µs\na = 1\n"


def test_another_encoding_is_refused_with_its_line(tmp_path):
    (tmp_path / "file").write_bytes("a = 1\n# 5 µs\n".encode("cp1252"))
    with pytest.raises(UsageError, match="line 2: this is not UTF-8"):
        read_text(tmp_path / "file")


@pytest.mark.parametrize("ending", LINE_ENDINGS)
@pytest.mark.parametrize(("mark", "encoding"), MARKS_AND_ENCODINGS)
def test_no_line_is_split_or_lost_between_batches(tmp_path, mark, encoding, ending):
    lines = [f"{number} µs" for number in range(300_000)]
    (tmp_path / "output").write_bytes(mark + ending.join(lines).encode(encoding))
    batches = list(read_lines_in_batches(tmp_path / "output"))
    assert list(chain.from_iterable(batches)) == lines
    assert max(map(len, batches)) < len(lines) / 2


def test_no_module_tells_encodings_apart_by_itself():
    telltale = re.compile(r"detect_encoding|codecs\.BOM|[\"']utf[-_](8[-_]sig|16|32)|\\ufeff")
    assert not [path for path in (ROOT / "rlxbench").rglob("*.py") if telltale.search(path.read_text(encoding="utf-8"))]
