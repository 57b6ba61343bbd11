"""Requests to GitHub's REST API from a job of GitHub Actions.

urllib3 repeats a read that fails. A write may have had its effect in spite of an error, so it is never simply sent
again: `with_retries` starts the caller's whole update anew, under the same policy.
"""

import itertools
import os
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any, TypeVar

import urllib3
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError, LocationValueError, MaxRetryError

from rlxbench.core.errors import UsageError

T = TypeVar("T")

ITEMS_PER_PAGE = 100  # the most that GitHub allows
_RATE_LIMIT_WAIT_SECONDS = 60  # what GitHub's manual asks for when an answer names no time
# These two were chosen by hand, to end within the job's time limit.
_LONGEST_WAIT_SECONDS = 180
_TIMEOUT_SECONDS = 30
_LONGEST_MESSAGE = 300  # characters, chosen by hand, as a proxy may answer with a whole page


class Refusal(UsageError):
    """GitHub has refused the request, and would refuse it again."""


class _TemporaryFailure(UsageError):
    """A server error, a rate limit or a broken connection, after which urllib3 has not repeated the request."""

    def __init__(self, message: str, response: BaseHTTPResponse | None = None) -> None:
        super().__init__(message)
        self.response = response


class _GitHubRetry(urllib3.Retry):
    def get_retry_after(self, response: BaseHTTPResponse) -> float | None:
        """Return the seconds that GitHub wants us to wait, or None. It has three ways to announce a rate limit."""
        reset_time = response.headers.get("x-ratelimit-reset", "")
        if response.headers.get("retry-after", "").isdecimal():
            seconds = float(response.headers["retry-after"])
        elif response.headers.get("x-ratelimit-remaining") == "0" and reset_time.isdecimal():
            seconds = max(float(reset_time) - time.time(), 0)
        elif response.status == HTTPStatus.TOO_MANY_REQUESTS or "rate limit" in _message_in(response).lower():
            seconds = _RATE_LIMIT_WAIT_SECONDS
        else:
            return None
        if seconds > _LONGEST_WAIT_SECONDS:
            remedy = f"Run the job again in {seconds / 60:.0f} minutes."
            raise UsageError(f"GitHub answered {response.status}: {_message_in(response)}. {remedy}")
        return seconds


# The waits are 0, 2, 4, 8 and 16 seconds, which outlast an outage of half a minute.
_RETRY = _GitHubRetry(total=5, backoff_factor=1, status_forcelist=[429, *range(500, 600)], raise_on_status=False)


def with_retries(update: Callable[[], T]) -> T:
    """Return the result of a function that reads and then writes. It is called again if its write fails for now."""
    retry = _RETRY
    while True:
        try:
            return update()
        except _TemporaryFailure as failure:
            try:
                retry = retry.increment()
            except MaxRetryError:
                raise failure from None
            retry.sleep(failure.response)


def request(method: str, path: str, content: dict[str, str] | None = None) -> Any:
    """Return GitHub's JSON answer to a request, or raise a `UsageError` that has GitHub's message."""
    url = f"{job_variable('GITHUB_API_URL').rstrip('/')}/{path}"
    token = job_variable("GITHUB_TOKEN")
    if not (url.startswith(("https://", "http://")) and token.isascii() and token.isprintable()):
        raise UsageError("GITHUB_API_URL must be a URL, and GITHUB_TOKEN one line of ASCII.")
    # urllib3 drops the token from a request that is redirected to another host.
    headers = {"Accept": "application/vnd.github+json", "Authorization": f"Bearer {token}"}
    try:
        with _connections_to(url) as connections:
            response = connections.request(
                method, url, json=content, headers=headers, retries=_RETRY, timeout=_TIMEOUT_SECONDS
            )
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise _error_for(response, method, url)
        return response.json()
    except MaxRetryError as error:
        raise UsageError(f"There was no complete answer to {method} {url}: {error.reason}.") from None
    except LocationValueError:  # Its message may quote a proxy's password.
        raise UsageError("GITHUB_API_URL, and any proxy in the environment, must be an HTTP or HTTPS URL.") from None
    except (HTTPError, ValueError) as error:
        raise _TemporaryFailure(f"There was no complete answer to {method} {url}: {error}.") from None


def each_item(path: str, **query: str) -> Iterator[dict[str, Any]]:
    """Yield the items of a list that GitHub gives page by page."""
    for page in itertools.count(1):
        parameters = urllib.parse.urlencode({**query, "per_page": ITEMS_PER_PAGE, "page": page})
        items = request("GET", f"{path}?{parameters}")
        yield from items
        if len(items) < ITEMS_PER_PAGE:
            return


def repository_path() -> str:
    """Return the API's path for the repository that the job runs in."""
    return f"repos/{job_variable('GITHUB_REPOSITORY')}"


def job_variable(name: str) -> str:
    """Return an environment variable that a GitHub Actions job has, or raise `UsageError`."""
    value = os.environ.get(name, "").strip()
    if not value:
        raise UsageError(f"{name} is not set. `rlxbench comment` is for a GitHub Actions job that passes on its token.")
    return value


def _connections_to(url: str) -> urllib3.PoolManager:
    """Return connections that follow `https_proxy` and `no_proxy`, which urllib3 does not read by itself."""
    target = urllib3.util.parse_url(url)
    proxy = urllib.request.getproxies().get(target.scheme or "")
    if not proxy or urllib.request.proxy_bypass(target.netloc or ""):
        return urllib3.PoolManager()
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = urllib3.util.parse_url(proxy).auth
    return urllib3.ProxyManager(
        proxy, proxy_headers=urllib3.make_headers(proxy_basic_auth=login and urllib.parse.unquote(login))
    )


def _error_for(response: BaseHTTPResponse, method: str, url: str) -> UsageError:
    """Return the kind of error that says whether to try again, and whether the token is at fault."""
    text = f"GitHub answered {response.status} to {method} {url}: {_message_in(response)}."
    if _RETRY.is_retry(method, response.status):  # urllib3 has used up the retries.
        return UsageError(text)
    is_rate_limit = response.status == HTTPStatus.FORBIDDEN and _RETRY.get_retry_after(response) is not None
    if is_rate_limit or response.status in _RETRY.status_forcelist:
        return _TemporaryFailure(text, response)
    if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        needs = "`pull-requests: write`, and `actions: read` unless --pull-request is given"
        return Refusal(f"{text} The token needs {needs}.")
    return Refusal(text)


def _message_in(response: BaseHTTPResponse) -> str:
    """Return GitHub's message as one printable line or, if the answer has none, the reason in its status line."""
    try:
        message = str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        message = response.reason or ""
    one_line = " ".join(message[:_LONGEST_MESSAGE].split())
    return "".join(filter(str.isprintable, one_line)).rstrip(".")
