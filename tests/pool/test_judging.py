"""Who is blamed in made-up histories whose hosts differ, in the figures that no anchor speaks for."""

import pytest
from histories import commit, noisy
from model_histories import compare_last_two, review_of, verdicts

from rlxbench.analysis.history.findings import FindingState
from rlxbench.core.verdict import Verdict


def history(hosts, code=None, slow=1.3):
    """Return a record per letter of `hosts`. The host `s` is slower, and `code` has what each commit adds."""
    factors = [own * (slow if host == "s" else 1) for host, own in zip(hosts, code or [1] * len(hosts), strict=True)]
    times = noisy([0.01 * factor for factor in factors], 0.005)
    return [{"host": host, "figures": {"kernel_p50": time}} for host, time in zip(hosts, times, strict=True)]


def slowdowns(folder, records):
    found = review_of(folder, records).findings
    return [(finding.state, finding.lead.commit) for finding in found if finding.lead.change > 0]


@pytest.mark.parametrize(
    ("hosts", "state"),
    [
        ("a" * 12 + "s" * 12, FindingState.UNCONFIRMED),
        ("s" + "a" * 11 + "s" * 12, FindingState.ENVIRONMENT),
    ],
    ids=["no host on both sides", "one host on both sides"],
)
def test_a_slow_host_opens_no_finding(tmp_path, hosts, state):
    assert slowdowns(tmp_path / "pool", history(hosts)) == [(state, commit(12))]
    unnamed = [fields | {"host": None} for fields in history(hosts)]
    assert slowdowns(tmp_path / "one machine", unnamed) == [(FindingState.OPEN, commit(12))]


@pytest.mark.parametrize(
    ("hosts", "factor"),
    [("ab" * 12, 1.1), ("abc" * 4 + "def" * 4, 1.1), ("a" * 12 + "b" * 12, 1.6)],
    ids=["on the same hosts", "on several hosts", "more than hosts differ by"],
)
def test_a_commits_slowdown_is_open(tmp_path, hosts, factor):
    assert slowdowns(tmp_path, history(hosts, [1] * 12 + [factor] * 12)) == [(FindingState.OPEN, commit(12))]


def test_a_faster_host_does_not_recover_a_slowdown(tmp_path):
    records = history("s" * 24 + "a" * 12, [1] * 12 + [1.3] * 24)
    assert slowdowns(tmp_path, records) == [(FindingState.OPEN, commit(12))]


@pytest.mark.parametrize(
    ("hosts", "factor", "verdict"),
    [
        ("a" * 12 + "s", 1, Verdict.UNSURE),
        ("s" + "a" * 11 + "s", 1, Verdict.UNSURE),
        ("ab" * 6 + "a", 1.3, Verdict.WORSE),
        ("a" * 12 + "b", 1.6, Verdict.WORSE),
    ],
    ids=["a new host", "a host that was slow before", "hosts that agree", "more than hosts differ by"],
)
def test_compare_calls_a_change_only_if_the_hosts_cannot_explain_it(tmp_path, hosts, factor, verdict):
    comparison = compare_last_two(tmp_path, history(hosts, [1] * 12 + [factor]))
    assert verdicts(comparison) == {"kernel_p50": verdict}


def test_compare_allows_for_the_usual_difference_between_two_hosts(tmp_path):
    hosts = "assaasasssaaasasa"
    assert verdicts(compare_last_two(tmp_path / "slowed", history(hosts, [1] * 16 + [1.1]))) == {"kernel_p50": "worse"}
    assert verdicts(compare_last_two(tmp_path / "unchanged", history(hosts))) == {"kernel_p50": "same"}


def test_a_slow_host_that_takes_every_other_commit_hides_no_slowdown(tmp_path):
    hosts = "assaasasssaaasasaassasas"
    assert slowdowns(tmp_path / "slowed", history(hosts, [1] * 12 + [1.1] * 12)) == [(FindingState.OPEN, commit(12))]
    assert slowdowns(tmp_path / "unchanged", history(hosts)) == []
