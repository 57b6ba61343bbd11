"""Editing the text of asv.conf.json, so that its comments and its layout stay as they are."""

import json
import re
from itertools import dropwhile

_TOKEN = re.compile(r"""//[^\r\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[\w.+-]+|\S""", re.DOTALL)
_DEPTH_CHANGES = {"{": 1, "[": 1, "}": -1, "]": -1}


def with_text(conf: str, key: str, value: str) -> str:
    """Return the file with that text as the value of a top-level key, which is absent or holds a single value."""
    written = _value_tokens(conf, key)
    if not written:
        return _with_new_key(conf, key, value)
    return conf[: written[0].start()] + json.dumps(value) + conf[written[0].end() :]


def with_item(conf: str, key: str, item: str) -> str:
    """Return the file with that text as the first item of a top-level key's list."""
    written = _value_tokens(conf, key)
    if not written:
        return _with_new_key(conf, key, [item])
    separator = "" if written[1][0] == "]" else ", "
    return conf[: written[0].end()] + json.dumps(item) + separator + conf[written[0].end() :]


def _tokens(conf: str) -> list[re.Match[str]]:
    return [token for token in _TOKEN.finditer(conf) if not token[0].startswith(("//", "/*"))]


def _value_tokens(conf: str, key: str) -> list[re.Match[str]]:
    """Return the tokens from the key's value onwards, or none if it is absent. A repeated key's last value counts."""
    tokens = _tokens(conf)
    found = []
    depth = 0
    for number, token in enumerate(tokens):
        depth += _DEPTH_CHANGES.get(token[0], 0)
        if depth == 1 and token[0] == ":" and tokens[number - 1][0].strip("\"'") == key:
            found = tokens[number + 1 :]
    return found


def _with_new_key(conf: str, key: str, value: object) -> str:
    """Return the file with a further key. It goes first, where it needs no change to the commas of the others."""
    brace, first_key, *_ = dropwhile(lambda token: token[0] != "{", _tokens(conf))
    own_line = re.search(r"(\r\n?|\n)[ \t]*\Z", conf[: first_key.start()])
    space = own_line[0] if own_line else " "
    return f"{conf[: brace.end()]}{space}{json.dumps(key)}: {json.dumps(value)},{conf[brace.end() :]}"
