"""Edits to asv's own pages: a link to ours, the direction of a rate, and names that stay text."""

import json
from collections.abc import Mapping
from pathlib import Path

from asv import util

from rlxbench.core.units import is_rate
from rlxbench.report.site.writing import FOLDER
from rlxbench.store.asv_files.index import Benchmark

DERIVED = "Where an anchor has cancelled the rig's noise, a later value is derived from the earlier one and the change."

_AS_TEXT = """
function as_text(value) {
    return String(value).replace(/[&<>"']/g, function (mark) { return '&#' + mark.charCodeAt(0) + ';'; });
}
"""
# Where asv puts a name into HTML unescaped. By file: what goes before the value, the value, and what comes after it.
_PUT_INTO_HTML = {
    "asv_ui.js": [("' + ", "heading", " + '")],
    "graphdisplay.js": [
        ("' + ", "parts[j]", " +"),
        ("' + ", "bm_name", " + '"),
        ("' + ", "name", " + '</li>"),
        ("title: ", "bm.code", ","),
        ("title: ", "contents", ","),
        ("details.push(", "key + ': ' + val", ")"),
        ('" + ', "tag", ' + "'),
    ],
    "summarylist.js": [("details.push(", "key + ': ' + val", ")")],
    "summarygrid.js": [
        ("""#' + """, "bm.name", " +"),
        ("""id="summarygrid-' + """, "bm.name", " +"),
        ("' + ", "display_name", " + '"),
        ("title: ", "bm.name", ","),
        ("title: ", "bm.code", ","),
        ("<h1>' + ", "group", " + '"),
    ],
}


def edit_pages(site: Path, benchmarks: Mapping[str, Benchmark]) -> None:
    """Edit the files of asv's site in place. Each edit names a file, a text in it, and what replaces that text."""
    units = {benchmark.get("unit") for benchmark in benchmarks.values()}
    rates = json.dumps(sorted(str(unit) for unit in units if is_rate(unit)))
    quotient = "row.last_value / row.prev_value"
    link = f'<li><a href="{FOLDER}/index.html">rlxbench overview</a></li>'
    edits = [
        ("index.html", '<li id="nav-li-graphdisplay">', f'{link}<li id="nav-li-graphdisplay">'),
        (
            "index.html",
            '<div id="regressions-body">',
            f'<p class="text-center">{DERIVED}</p><div id="regressions-body">',
        ),
        ("asv.js", "'use strict';", f"'use strict';\n{_AS_TEXT}"),
        ("summarygrid.js", "'graphs/summary/' + bm.name + '.json'", "$.asv.graph_to_path(bm.name, {summary: ''})"),
        # The regressions page ranks by new / old, and the list view takes every rise for a slowdown.
        ("regressions.js", "new_value / old_value", "Math.max(new_value / old_value, old_value / new_value)"),
        ("regressions.js", "last_value / best_value", "Math.max(last_value / best_value, best_value / last_value)"),
        ("summarylist.js", "if (err == err)", "if (err)"),  # It lists one run's figure, which has no deviation.
        ("summarylist.js", quotient, f"Math.pow({quotient}, {rates}.includes(unit) ? -1 : 1)"),
    ]
    for name, places in _PUT_INTO_HTML.items():
        edits += [(name, f"{start}{value}{end}", f"{start}as_text({value}){end}") for start, value, end in places]
    for name, old, new in edits:
        text = (site / name).read_text(encoding="utf-8")
        if old not in text:
            raise util.UserError(f"This asv's {name} is not the one that rlxbench knows. Install asv 0.6.6.")
        (site / name).write_text(text.replace(old, new), encoding="utf-8")
