"""`rlxbench comment`, against a stand-in for GitHub's API."""

import json
import socket
import time

import pytest
from histories import rlxbench
from workflows.github.stand_in_api import FORK, TOKEN, UPSTREAM, Failure, run_event

from rlxbench.core.errors import UsageError
from rlxbench.report.comment import MARKER
from rlxbench.workflows.github.comment import post_reports, post_reports_of_run

WORSE = "### rlxbench: Worse."


@pytest.fixture
def reports(tmp_path, api, monkeypatch):
    """A folder with one rig's report, in a job that has GitHub's variables and its token."""
    for name, value in {**api.variables, "GITHUB_TOKEN": TOKEN}.items():
        monkeypatch.setenv(name, value)
    folder = tmp_path / "reports"
    folder.mkdir()
    (folder / "box.md").write_text(WORSE)
    return folder


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait before a retry. No time passes."""
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


@pytest.fixture
def post_for(reports, tmp_path, monkeypatch):
    """A function that posts the reports as the job for a `workflow_run` event does."""
    monkeypatch.setenv("GITHUB_EVENT_NAME", "workflow_run")
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))

    def post(event):
        (tmp_path / "event.json").write_text(json.dumps(event))
        return post_reports_of_run(reports)

    return post


@pytest.mark.slow
def test_one_comment_is_updated_in_place(api, reports):
    quotation = f"Quoting it: {MARKER}"
    for _ in range(100):  # Ours then lands on the second page.
        api.add_comment(7, quotation, user={"login": "a-reviewer"})
    api.add_comment(7, quotation, user=None)
    for report, start in (("", "### rlxbench: The gate did not finish."), (WORSE, WORSE)):
        (reports / "box.md").write_text(report)
        assert rlxbench(reports, "comment", ".", "--pull-request=7")[0] == "there\n"
        *others, ours = api.bodies(7)
        assert others == [quotation] * 101 and ours.startswith(start)


@pytest.mark.parametrize("failure", [Failure("GET", 502), Failure("POST", 502), Failure("POST", 502, has_effect=True)])
def test_a_server_error_is_retried_and_leaves_one_comment(api, reports, waits, failure):
    api.failures = [failure]
    post_reports(reports, 7)
    assert api.bodies(7) == [f"{WORSE}\n\n{MARKER}"] and not api.failures


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_lasting_server_error_gives_githubs_message_and_does_not_blame_the_token(api, reports, waits, method):
    api.failures = [Failure(method, 502, "The upstream\nis down.\x1b")] * 100
    with pytest.raises(UsageError, match=rf"answered 502 to {method} \S+: The upstream is down\.$"):
        post_reports(reports, 7)
    assert waits == [2, 4, 8, 16] and len(api.failures) == 100 - 6


@pytest.mark.parametrize("failure", [Failure("GET", None), Failure("POST", None, has_effect=True)])
def test_a_broken_connection_is_retried_and_leaves_one_comment(api, reports, waits, failure):
    api.failures = [failure]
    post_reports(reports, 7)
    assert len(api.bodies(7)) == 1 and not api.failures


def test_requests_go_through_the_environments_proxy(api, reports, monkeypatch, waits):
    with socket.socket() as closed:  # The stand-in is the proxy, and nothing listens at the API's own address.
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("http_proxy", api.variables["GITHUB_API_URL"])
        with pytest.raises(UsageError, match=r"no complete answer to GET .*refused"):
            post_reports(reports, 7)
        monkeypatch.setenv("no_proxy", "example.invalid")
        post_reports(reports, 7)
    assert len(api.bodies(7)) == 1 and waits == [2, 4, 8, 16]


def test_a_token_that_cannot_be_sent_is_not_quoted(reports, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "first-half\nsecond-half")
    with pytest.raises(UsageError, match="GITHUB_TOKEN one line") as raised:
        post_reports(reports, 7)
    assert "half" not in str(raised.value)


@pytest.mark.parametrize(
    ("failure", "seconds"),
    [
        (Failure("POST", 429, headers={"Retry-After": "45"}), 45),
        (Failure("POST", 429), 60),
        (Failure("GET", 429), 60),
        (Failure("GET", 403, headers={"Retry-After": "45"}), 45),
        (Failure("POST", 403, "You have exceeded a secondary rate limit."), 60),
    ],
)
def test_a_rate_limit_is_waited_out(api, reports, waits, failure, seconds):
    api.failures = [failure]
    post_reports(reports, 7)
    assert waits == [seconds] and len(api.bodies(7)) == 1


def test_a_rate_limit_that_would_outlast_the_job_says_when_to_come_back(api, reports, waits):
    headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(round(time.time()) + 3000)}
    api.failures = [Failure("POST", 403, headers=headers)]
    with pytest.raises(UsageError, match="Run the job again in 50 minutes"):
        post_reports(reports, 7)
    assert not waits


@pytest.mark.parametrize(("status", "blames_token"), [(403, True), (422, False)])
def test_a_refusal_is_not_retried(api, reports, waits, status, blames_token):
    api.failures = [Failure("POST", status, "Not today")]
    with pytest.raises(UsageError, match="Not today") as raised:
        post_reports(reports, 7)
    assert ("pull-requests: write" in str(raised.value)) == blames_token
    assert not waits


def test_no_symbolic_link_among_the_reports_is_followed(api, reports, tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/notes.md").write_text("### rlxbench: A secret")
    (reports / "file.md").symlink_to(tmp_path / "private/notes.md")
    (reports / "folder").symlink_to(tmp_path / "private")
    post_reports(reports, 7)
    assert api.bodies(7) == [f"{WORSE}\n\n{MARKER}"]


def test_only_the_start_of_a_huge_report_is_read(api, reports):
    (reports / "box.md").write_bytes(WORSE.encode() + b"\xff" + b" " * 1_000_000 + b"the end")
    post_reports(reports, 7)
    assert api.bodies(7) == [f"{WORSE}\N{REPLACEMENT CHARACTER}\n\n{MARKER}"]


def test_a_flood_of_reports_is_refused(api, reports):
    for number in range(100):
        (reports / f"{number}.md").touch()
    with pytest.raises(UsageError, match="more than 100"):
        post_reports(reports, 7)
    assert not api.comments


def test_the_pull_request_is_the_one_with_the_runs_commit_and_repository(api, post_for):
    api.open_pull_request(1, "abc", UPSTREAM)
    api.open_pull_request(2, "abc", FORK | {"id": 3})  # another repository of the same owner
    api.open_pull_request(3, "def", FORK)
    post_for(run_event(api.open_pull_request(4, "abc", FORK)))
    assert [comment["on"] for comment in api.comments] == [4]


def test_two_pull_requests_from_one_branch_are_told_apart_by_title(api, post_for):
    api.open_pull_request(1, "abc", title="A fix")
    post_for(run_event(api.open_pull_request(2, "abc", title="A fix, backported")))
    with pytest.raises(UsageError, match="Several pull requests"):
        post_for(run_event(api.open_pull_request(3, "abc", title="A fix")))
    assert [comment["on"] for comment in api.comments] == [2]


def test_a_run_of_an_earlier_commit_posts_nothing(api, post_for):
    pull_request = api.open_pull_request(7, "abc")
    event = run_event(pull_request)
    pull_request["head"]["sha"] = "def"
    assert "no longer the newest commit" in post_for(event)
    assert not api.comments


def test_an_earlier_run_of_the_same_commit_leaves_the_comment_and_a_rerun_replaces_it(api, reports, post_for):
    pull_request = api.open_pull_request(7, "abc")
    (reports / "box.md").write_text(f"{WORSE}\n<!-- rlxbench run 999 -->\n{MARKER}")
    post_for(run_event(pull_request, run_id=10))
    (reports / "box.md").write_text("### rlxbench: No change.")
    for run_id, start in ((9, WORSE), (10, "### rlxbench: No change.")):
        post_for(run_event(pull_request, run_id))
        (body,) = api.bodies(7)
        assert body.startswith(start)


def test_a_skipped_run_posts_nothing(api, post_for):
    api.jobs[1] = [{"name": "gate on ${{ matrix.rig }}", "conclusion": "skipped"}]
    assert "skipped" in post_for(run_event(api.open_pull_request(7, "abc")))
    assert not api.comments


def test_the_comment_names_each_rig_that_has_not_reported(api, post_for):
    api.jobs[1] = [{"name": name, "conclusion": None} for name in ("gate on box", "gate on mac", "lint")]
    post_for(run_event(api.open_pull_request(7, "abc")))
    (body,) = api.bodies(7)
    assert WORSE in body and "no report from mac" in body and body.count("no report") == 1


def test_a_run_that_failed_before_any_job_says_so(api, reports, post_for):
    (reports / "box.md").unlink()
    post_for(run_event(api.open_pull_request(7, "abc")))
    assert "no report from any rig" in api.bodies(7)[0]


@pytest.mark.parametrize("event", [{}, {"workflow_run": {"event": "push"}}])
def test_any_other_event_needs_the_pull_requests_number(post_for, event):
    with pytest.raises(UsageError, match="Give --pull-request"):
        post_for(event)
