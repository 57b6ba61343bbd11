"""A call's trace in the Trace Event Format, which Perfetto and chrome://tracing open."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlxbench.core.cell import Cell
from rlxbench.core.files import write_atomically
from rlxbench.core.op_profile import PYTHON, Lane, Span
from rlxbench.project.user_cache import cache_folder

_VERSION = 1
_NOT_FOR_A_FILE_NAME = re.compile(r"[^\w.-]+")


def traces_folder(chosen: Path | None) -> Path:
    """Make the folder for traces, which by default is in the user's cache, and return it. Raises `OSError`.

    Call this before measuring, so that a bad path costs no time.
    """
    folder = chosen or cache_folder() / "traces"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_trace(folder: Path, cell: Cell, side: str, trace: Sequence[Span]) -> Path:
    """Write a trace with a row for each lane, and return its path. `side` names the code that ran."""
    title = f"{cell} {side}"
    events = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": title}}]
    for row, (lane, spans) in enumerate(_rows(trace), 1):
        events.append({"ph": "M", "pid": 1, "tid": row, "name": "thread_name", "args": {"name": lane}})
        events += [_event(span, row) for span in spans]
    path = folder / f"{_NOT_FOR_A_FILE_NAME.sub('-', title)}.json"
    write_atomically(path, json.dumps({"version": _VERSION, "traceEvents": events}))
    return path


def _rows(trace: Sequence[Span]) -> list[tuple[Lane, list[Span]]]:
    """Return each lane's spans in as few rows as keep them apart. Perfetto drops a span that overlaps another."""
    rows: list[tuple[Lane, list[Span]]] = []
    for span in trace:
        row = next((spans for lane, spans in rows if lane is span.lane and spans[-1].end <= span.start), None)
        if row is None:
            rows.append((span.lane, [span]))
        else:
            row.append(span)
    return sorted(rows, key=lambda row: list(Lane).index(row[0]))


def _event(span: Span, row: int) -> dict[str, Any]:
    op = span.op
    site = op.site
    details = {"module": site.module, "source": site.source, "code": site.code, "operands": op.operands}
    return {
        "ph": "X",
        "pid": 1,
        "tid": row,
        "name": (site.code or site.module or PYTHON) if op.name == PYTHON else op.name,
        "ts": round(span.start * 1e6, 3),  # in microseconds
        "dur": round((span.end - span.start) * 1e6, 3),
        "args": {name: text for name, text in details.items() if text},
    }
