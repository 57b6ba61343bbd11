"""The files of our pages.

Every file but the page and the index is named after its content. A cached copy is then never out of date, and a tab
that is open across a publish cannot mix two sites.
"""

import hashlib
import json
import re
import shutil
from pathlib import Path
from typing import Any

_STATIC = Path(__file__).with_name("static")
_FIRST_SCRIPT = "main.js"
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w-]+\.js)";', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|const|class) (\w+))", re.MULTILINE)
_DIGEST_LENGTH = 16


class SiteFiles:
    """Writes into a new folder. Data is written as scripts, since a page that is opened from a file may not fetch."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (folder / "data").mkdir(parents=True)

    def add_data(self, kind: str, data: Any) -> str:
        """Write a data file, and return the path by which a page loads it."""
        return self._add(f"data/{kind}", ".js", _as_script(data))

    def finish(self, index: dict[str, Any]) -> None:
        """Write the page, and the index that names every other file."""
        script = "\n".join(['"use strict";', "const modules = {};", *_modules(_FIRST_SCRIPT, set())])
        program = {
            "script": self._add("app", ".js", script),
            "style": self._add("style", ".css", (_STATIC / "style.css").read_text(encoding="utf-8")),
        }
        (self._folder / "data" / "index.js").write_text(_as_script(index | program), encoding="ascii")
        for name in ("index.html", "load.js"):
            shutil.copyfile(_STATIC / name, self._folder / name)

    def _add(self, stem: str, suffix: str, text: str) -> str:
        content = text.encode()
        name = f"{stem}-{hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]}{suffix}"
        (self._folder / name).write_bytes(content)
        return name


def _as_script(data: Any) -> str:
    return f"loaded({json.dumps(data, separators=(',', ':'), allow_nan=False)})\n"


def _modules(name: str, seen: set[str]) -> list[str]:
    """Return a module after all that it imports, as parts of one script. A browser loads no module from a file."""
    if name in seen:
        return []
    seen.add(name)
    text = (_STATIC / name).read_text(encoding="utf-8")
    imported = [part for _, other in _IMPORT.findall(text) for part in _modules(other, seen)]
    exports = ", ".join(exported for _, exported in _EXPORT.findall(text))
    body = _EXPORT.sub(r"\1", _IMPORT.sub(r'const \1 = modules["\2"];', text))
    return [*imported, f'modules["{name}"] = (() => {{\n{body}return {{ {exports} }};\n}})();']
