"""Rewrite the table of skipped variants in docs/devices.md, from rlxbench/backends/unsupported.py."""

import re
from collections.abc import Iterable
from pathlib import Path

from rlxbench.backends.devices import DEVICES, ORT_DEVICES
from rlxbench.backends.unsupported import unsupported_reason
from rlxbench.patterns.built_in import PATTERNS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "devices.md"


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table() -> str:
    """Return the table in Markdown."""
    lines = ["| Pattern | Variants | Skipped on | Because |", "|---|---|---|---|"]
    for name, kind in PATTERNS.items():
        rows: dict[tuple[str, str], list[str]] = {}  # the variants that share the same devices and reason
        for variant in kind.variants:
            reasons = {device: unsupported_reason(device, name, variant) for device in DEVICES}
            for reason in dict.fromkeys(filter(None, reasons.values())):
                devices = listed(device for device in DEVICES if reasons[device] == reason)
                rows.setdefault((devices.replace(listed(ORT_DEVICES), "`ort-*`"), reason), []).append(variant)
        for (where, why), variants in rows.items():
            which = "all" if len(variants) == len(kind.variants) else listed(variants)
            lines.append(f"| `{name}` | {which} | {where} | {why} |")
        if not rows:
            lines.append(f"| `{name}` | all | no device | |")
    return "\n".join(lines)


def page() -> str:
    """Return the page's text, with the table between its two marker comments replaced."""
    marks = r"(?s)(<!-- scripts/support_table.py -->\n).*?(<!-- end -->)"
    return re.sub(marks, lambda found: f"{found[1]}{table()}\n{found[2]}", PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
