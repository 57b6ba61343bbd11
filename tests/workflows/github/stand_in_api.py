"""A stand-in for the parts of GitHub's REST API that `rlxbench comment` uses, served on loopback."""

import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

UPSTREAM = {"id": 1, "full_name": "team/model", "owner": {"login": "team"}}
FORK = {"id": 2, "full_name": "guest/model", "owner": {"login": "guest"}}
BOT = {"login": "github-actions[bot]"}
TOKEN = "the-jobs-token"


@dataclass
class Failure:
    """The answer to the next request with that method."""

    method: str
    status: int | None  # None closes the connection without an answer.
    message: str = "Server Error"
    headers: dict = field(default_factory=dict)
    has_effect: bool = False  # whether GitHub does what was asked all the same


class StandInApi(HTTPServer):
    """One repository's pull requests, comments and jobs, which a test reads and changes directly."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pull_requests = []
        self.comments = []
        self.jobs = {}  # by the id of their run
        self.failures = []
        self.variables = {
            "GITHUB_API_URL": f"http://127.0.0.1:{self.server_port}",
            "GITHUB_REPOSITORY": UPSTREAM["full_name"],
            "no_proxy": "*",
        }

    def open_pull_request(self, number, commit, repository=UPSTREAM, title="A change"):
        head = {"sha": commit, "ref": "change", "repo": repository}
        self.pull_requests.append({"number": number, "title": title, "head": head})
        return self.pull_requests[-1]

    def add_comment(self, number, body, user=BOT):
        self.comments.append({"id": len(self.comments), "on": number, "user": user, "body": body, "html_url": "there"})
        return self.comments[-1]

    def bodies(self, number):
        return [comment["body"] for comment in self.comments if comment["on"] == number]

    def answer(self, method, path, query, content):
        """Do what the request asks, and return the status and the JSON of the answer."""
        request = f"{method} {path.removeprefix('/repos/' + UPSTREAM['full_name'])}"
        if request == "GET /user":
            return 403, {"message": "Resource not accessible by integration"}
        if request == "GET /pulls":
            return 200, _page([pull for pull in self.pull_requests if _label(pull["head"]) == query["head"]], query)
        if found := re.fullmatch(r"GET /actions/runs/(\d+)/jobs", request):
            return 200, {"jobs": self.jobs.get(int(found[1]), [])}
        if found := re.fullmatch(r"GET /issues/(\d+)/comments", request):
            return 200, _page([comment for comment in self.comments if comment["on"] == int(found[1])], query)
        if found := re.fullmatch(r"POST /issues/(\d+)/comments", request):
            return 201, self.add_comment(int(found[1]), content["body"])
        if found := re.fullmatch(r"PATCH /issues/comments/(\d+)", request):
            self.comments[int(found[1])].update(content)
            return 200, self.comments[int(found[1])]
        return 404, {"message": "Not Found"}


def run_event(pull_request, run_id=1, action="completed", conclusion="success"):
    """Return the `workflow_run` event for the gate's run on the pull request's newest commit."""
    run = {
        "id": run_id,
        "event": "pull_request",
        "conclusion": conclusion,
        "display_title": pull_request["title"],
        "head_sha": pull_request["head"]["sha"],
        "head_branch": pull_request["head"]["ref"],
        "head_repository": pull_request["head"]["repo"],
        "pull_requests": [],  # as it is for a fork
    }
    return {"action": action, "workflow_run": run}


def _label(head):
    return f"{head['repo']['owner']['login']}:{head['ref']}"


def _page(items, query):
    size = int(query["per_page"])
    start = size * (int(query["page"]) - 1)
    return items[start : start + size]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        content = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        request = (self.command, url.path, dict(parse_qsl(url.query)), content)
        failures = self.server.failures
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            self._send(401, {"message": "Bad credentials"})
        elif failures and failures[0].method == self.command:
            failure = failures.pop(0)
            if failure.has_effect:
                self.server.answer(*request)
            if failure.status:
                self._send(failure.status, {"message": failure.message}, failure.headers)
        else:
            self._send(*self.server.answer(*request))

    do_POST = do_GET
    do_PATCH = do_GET

    def _send(self, status, content, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        """Keep the requests out of the tests' output."""
