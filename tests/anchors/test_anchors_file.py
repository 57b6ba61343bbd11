"""What a rig's anchors.jsonl says of each cell, alone and after a merge."""

import itertools
import json

import pytest
from records import record

from rlxbench.core.anchor import AnchorReading
from rlxbench.store.log.anchors import ANCHORS_FILE, AnchorEvent, AnchorKey, Anchors, Bridge

KEY = AnchorKey.of(record(1.0))


def event(second, commit, **fields):
    return AnchorEvent(time=f"2026-01-01T00:00:{second:02}+00:00", **KEY._asdict(), commit=commit, **fields)


def stored(folder, events):
    for each in events:
        Anchors(folder).add(each)
    return Anchors(folder)


def shown_ratio(anchors, anchor, ratio):
    measurement = record(1.0, figures={"relative": ratio}, anchor=AnchorReading(anchor, {}, [ratio]))
    return anchors.rescaled([measurement])[0].figures["relative"]


def test_ratios_to_a_moved_anchor_are_shown_on_the_first_ones_scale(tmp_path):
    moves = [event(1, "a"), event(2, "b", replaces=("a",)), event(3, "b", bridge=Bridge("a", 2.0))]
    moves += [event(4, "c", replaces=("b",)), event(5, "c", bridge=Bridge("b", 0.25))]
    anchors = stored(tmp_path, moves)
    assert anchors[KEY].usable == ["c"]
    assert [shown_ratio(anchors, anchor, 1.5) for anchor in "abc"] == pytest.approx([1.5, 3.0, 0.75])


def test_clones_agree_in_whatever_order_their_lines_were_merged(tmp_path):
    events = [event(1, "a"), event(2, "b"), event(3, "a", bridge=Bridge("b", 0.5))]
    events.append(event(4, "b", bridge=Bridge("a", 2.2)))  # The other clone measured the same bridge.
    for number, order in enumerate(itertools.permutations(events)):
        anchors = stored(tmp_path / str(number), order)
        assert anchors[KEY].usable == ["a", "b"]
        assert [shown_ratio(anchors, anchor, 1.0) for anchor in "ab"] == pytest.approx([1.0, 2.0])


def test_a_bridge_that_could_not_be_measured_joins_nothing_and_is_not_tried_again(tmp_path):
    assert stored(tmp_path, [event(1, "a"), event(2, "b", replaces=("a",))])[KEY].unbridged("b") == ["a"]
    anchors = stored(tmp_path, [event(3, "b", bridge=Bridge("a", None))])[KEY]
    assert anchors.unbridged("b") == []
    assert anchors.scale("b").origin == "b"


@pytest.mark.parametrize("damage", [{"version": 2}, {"commit": 7}, {"bridge": {"to": "a", "ratio": -1}}])
def test_a_line_that_is_damaged_or_of_a_later_release_is_passed_over(tmp_path, damage):
    stored(tmp_path, [event(1, "a"), event(2, "b", replaces=("a",))])
    first, second = (tmp_path / ANCHORS_FILE).read_text().splitlines()
    (tmp_path / ANCHORS_FILE).write_text(f'{first}\n{json.dumps(json.loads(second) | damage)}\n{{"version": 1, "ti')
    assert Anchors(tmp_path)[KEY].usable == ["a"]


def test_another_version_of_a_pattern_has_no_anchor_yet(tmp_path):
    anchors = stored(tmp_path, [event(1, "a")])
    other_size = AnchorKey.of(record(1.0, size="b"))
    assert anchors.of_sibling(other_size).commit == "a"
    assert anchors.of_sibling(other_size._replace(pattern_version=2)) is None
    assert anchors[KEY._replace(pattern_version=2)].usable == []
