"""How an explanation reads."""

import io
from dataclasses import replace

from support import cell

from rlxbench.core.explanation import Explanation, OpChange, OpRow
from rlxbench.core.op_profile import Cost, Site
from rlxbench.report.explanation import markdown_blocks, show_explanation
from rlxbench.report.terminal import TextConsole
from rlxbench.store.log.explanations import StoredExplanation, read_explanations, store_explanation

SITE = Site("layer.*.up", "net.py", "forward", 12, "y = \x1b[31m[b]x.item()")
ROWS = [
    OpRow("item", SITE, OpChange.NEW, Cost(), Cost(2, 3e-3, 1e-6, waits=2)),
    OpRow("mm", Site(), OpChange.KERNEL, Cost(1, 0, 1e-3), Cost(1, 0, 1.5e-3), True, f"{'a' * 200} → b"),
    OpRow("add", Site(), OpChange.SLOWER, Cost(0.5, 1e-3), Cost(0.5, 1.1e-3)),
    OpRow("fused", Site(), OpChange.GONE, Cost(1, 1e-3), Cost()),
]
EXPLANATION = Explanation(cell=cell(), base=0.01, head=0.014, rows=ROWS, work_changed=True, checked=False)


def shown(most):
    text = io.StringIO()
    show_explanation(TextConsole(file=text, color_system=None), EXPLANATION, most)
    return [" ".join(line.split()) for line in text.getvalue().splitlines()]


def test_it_gives_the_change_both_clocks_the_place_and_what_is_unexplained():
    lines = shown(None)
    assert lines[0] == "matmul tiny f32 on numpy-cpu [unchecked]: 10.0 ms → 14.0 ms, +40.0 %, and the work changed."
    assert lines[2] == "added calls host device op"
    assert lines[4:8] == [
        "+3.00 ms 0 → 2 0 → 3.00 ms 0 → 1.00 µs item (new)",
        "layer.*.up at net.py:12",
        "y = [b]x.item()",
        "it waits for the device",
    ]
    assert lines[9:11] == [f"was {'a' * 75}…", "now b"]
    assert lines[-2] == "The rows add up to +2.60 ms, which leaves +1.40 ms of the change unexplained."


def test_a_short_report_keeps_a_large_saving_and_counts_the_rows_that_it_leaves_out():
    _, table, closing, _ = markdown_blocks(EXPLANATION, 2)
    assert [line.split(" | ")[1] for line in table.splitlines()[2:]] == ["item (new)", "fused (gone)"]
    assert closing.startswith("These and 2 smaller rows add up to +2.60 ms")


def test_a_stored_explanation_comes_back_whole_beside_lines_that_cannot_be_read(tmp_path):
    good = StoredExplanation("2026", "a", "b", EXPLANATION, budget=60)
    store_explanation(tmp_path, good)
    line = (tmp_path / "explanations.jsonl").read_text()
    edits = [
        ("0.014", "NaN"),
        ("0.014", "1e999"),
        ("net.py", "\\ud800"),
        ('"version": 1', '"version": 2'),
        ("cell", "x"),
    ]
    (tmp_path / "explanations.jsonl").write_text("".join(line.replace(*edit) for edit in edits) + line[:20])
    store_explanation(tmp_path, good)
    (stored,) = read_explanations(tmp_path)
    assert list(stored.explanation.rows) == ROWS
    assert (stored.since, stored.until, stored.explanation.checked) == ("a", "b", False)


def test_the_same_ops_are_not_claimed_above_a_new_row():
    def headline(rows):
        return next(markdown_blocks(replace(EXPLANATION, work_changed=False, rows=rows), None))

    assert headline(ROWS[2:3]).endswith("+40.0 %, and the same ops ran.")
    assert headline(ROWS).endswith("+40.0 %.")
