"""The rules that give a change its cause, and the order in which they apply."""

import math
from dataclasses import replace

import pytest

from rlxbench.analysis.blame import NOT_THE_COMMIT, RIG_MOVED, SLOWER_ALONE, Blame, Culprit, Evidence, blame
from rlxbench.core.verdict import Estimate

SLOWER = Evidence(size=0.2)
IN_RATIO = Evidence(size=0.2, ratio=0.2, is_in_ratio=True)
CONFIRMING = Estimate(0.15, 0.1, 0.2, is_significant=True)
REFUTING = Estimate(0, -0.05, 0.05, is_significant=False)
UNDECIDED = Estimate(0.05, -0.1, 0.2, is_significant=False)


@pytest.mark.parametrize(
    ("facts", "culprit"),
    [
        ({}, Culprit.COMMIT),
        ({"upgrade": "torch 2.0 → 2.1"}, Culprit.UPGRADE),
        ({"anchor": 0.11}, Culprit.RIG),
        ({"anchor": 0.09}, Culprit.COMMIT),
        ({"anchor": -0.2}, Culprit.COMMIT),
        ({"stall": 0.5}, Culprit.RIG),
        ({"on_same_hosts": 0.09}, Culprit.HOST),
        ({"on_same_hosts": 0.11}, Culprit.COMMIT),
        ({"has_few_hosts": True}, Culprit.UNKNOWN),
        ({"is_disturbed": True}, Culprit.UNKNOWN),
        ({"upgrade": "torch 2.0 → 2.1", "anchor": 0.2, "on_same_hosts": 0}, Culprit.UPGRADE),
        ({"anchor": 0.2, "on_same_hosts": 0, "is_disturbed": True}, Culprit.RIG),
    ],
    ids=str,
)
def test_the_commit_is_blamed_for_a_change_in_the_figures_unless_something_else_may_explain_it(facts, culprit):
    assert blame(replace(SLOWER, **facts)).culprit is culprit


@pytest.mark.parametrize(
    ("factor", "facts"),
    [
        (10, {"anchor": math.log(4)}),
        (93, {"stall": math.log(2)}),
        (1.6, {"on_same_hosts": 0}),
        (1.6, {"has_few_hosts": True}),
    ],
    ids=str,
)
def test_neither_the_rig_nor_a_host_excuses_a_change_far_beyond_its_own(factor, facts):
    assert blame(Evidence(math.log(factor), **facts)).culprit is Culprit.COMMIT


def test_a_change_in_the_ratio_is_not_excused_by_what_a_ratio_cancels():
    assert blame(replace(IN_RATIO, anchor=0.2, on_same_hosts=0, is_disturbed=True)) == Blame(Culprit.COMMIT)
    assert blame(replace(IN_RATIO, upgrade="torch 2.0 → 2.1")).culprit is Culprit.UNKNOWN


@pytest.mark.parametrize(("size", "culprit"), [(0.2, Culprit.COMMIT), (0, Culprit.EDIT), (0.7, Culprit.EDIT)])
def test_across_an_edit_a_ratio_counts_only_if_the_figures_agree(size, culprit):
    assert blame(replace(IN_RATIO, size=size, is_edited=True)).culprit is culprit


def test_a_time_that_neither_the_ratio_nor_the_anchor_follows_is_in_doubt():
    assert blame(replace(SLOWER, ratio=0, anchor=0)) == Blame(Culprit.UNKNOWN, SLOWER_ALONE)
    assert blame(replace(SLOWER, ratio=0, is_edited=True)) == Blame(Culprit.COMMIT)


def test_measuring_the_two_commits_in_turn_overrules_the_stored_figures():
    upgraded = replace(SLOWER, upgrade="torch 2.0 → 2.1")
    assert blame(replace(upgraded, paired=CONFIRMING)) == Blame(Culprit.COMMIT, size=0.15)
    assert blame(replace(IN_RATIO, paired=REFUTING)) == Blame(Culprit.RIG, NOT_THE_COMMIT)
    assert blame(replace(SLOWER, paired=UNDECIDED)) == Blame(Culprit.COMMIT)


def test_a_refuted_change_keeps_the_cause_that_was_shown():
    assert blame(replace(SLOWER, paired=REFUTING, upgrade="torch 2.0 → 2.1")).culprit is Culprit.UPGRADE
    assert blame(replace(SLOWER, paired=REFUTING, anchor=0.2)).reason == RIG_MOVED
