"""Removing secrets from text that is about to be stored, published or posted.

An error message may quote a token, a URL with its password, or a path that names the user.
Whatever shortens such a text must call `without_secrets` first, because half of a secret can no longer be recognised.
"""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

_REMOVED = "***"
_SECRET_NAME = re.compile(
    r"TOKEN(?!IZER|S)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|COOKIE|WEBHOOK|(^|_)(KEY|PASS|PAT|AUTH|DSN)(_|$)|_PWD$",
    re.IGNORECASE,
)
_SHORTEST_SECRET = 6  # characters. A shorter value is a switch or a count, and would be found in innocent text.
_SECRET_SHAPES = re.compile(
    r"""
    (?<=://) [^/\s]+ (?=@)                                            # a URL's user and password
    | (?P<kept> [?&] [\w.-]* (?: token | key | secret | password | signature | sig | credential ) = ) [^&\s'"]+
    | (?P<scheme> \b (?: Bearer | Authorization:\ \w+ ) \ ) [\w.~+/=-]{8,}
    | \b (?: gh[opsur]_ | github_pat_ | glpat- | hf_ | pypi- | sk- | xox[abprs]- ) [\w-]{30,}  # well-known tokens
    """,
    re.VERBOSE | re.IGNORECASE,
)
# The keys of stored records that hold free text. Any other value names something, and must be stored as it is.
_FREE_TEXT_KEYS = {"reason", "unanchored", "disturbed", "notes", "code", "file", "name", "detail"}


def without_secrets(text: str) -> str:
    """Return the text without the environment's secrets or credentials in URLs, and with `~` for the home folder."""
    for pattern, replacement in _own_secrets(frozenset(_secret_values()), str(Path.home())):
        text = pattern.sub(replacement, text)
    return _SECRET_SHAPES.sub(rf"\g<kept>\g<scheme>{_REMOVED}", text)


def record_without_secrets(value: Any, *, is_free_text: bool = False) -> Any:
    """Return a record that is to be stored as JSON, with the secrets removed from its free text."""
    if isinstance(value, dict):
        return {key: record_without_secrets(item, is_free_text=key in _FREE_TEXT_KEYS) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [record_without_secrets(item, is_free_text=is_free_text) for item in value]
    return without_secrets(value) if is_free_text and isinstance(value, str) else value


def is_secret(variable: str) -> bool:
    """Return whether an environment variable's name says that it holds a secret."""
    return _SECRET_NAME.search(variable) is not None


def _secret_values() -> Iterator[str]:
    """Yield each secret of the environment. One of several lines, such as a private key, is yielded line by line."""
    for name in filter(is_secret, os.environ):
        for line in map(str.strip, os.environ[name].splitlines()):
            if len(line) >= _SHORTEST_SECRET:
                yield from (line, quote(line, safe="", errors="replace"))


@lru_cache(maxsize=1)
def _own_secrets(values: frozenset[str], home: str) -> list[tuple[re.Pattern[str], str]]:
    """Return what to look for, each with its replacement. A secret goes before any that it contains."""
    found = [(re.compile(re.escape(value)), _REMOVED) for value in sorted(values, key=len, reverse=True)]
    for folder in dict.fromkeys((os.path.realpath(home), home.rstrip(os.sep))):
        if folder.strip(os.sep):
            found.append((re.compile(rf"{re.escape(folder)}(?![\w-])"), "~"))
    return found
