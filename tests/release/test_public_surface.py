"""The last release's names, signatures, flags, keys and page addresses all remain. More may be added."""

import json
import subprocess
import sys

import pytest
from histories import write
from playwright.sync_api import expect
from support import ROOT


@pytest.mark.parametrize("version", ["0.2.0"])
def test_nothing_public_is_gone(released):
    # The keys of a quiet rig show only if one has not run for a week.
    write(released.results, {"time_old": [1]}, "retired", commits=released.commits.__getitem__)
    command = [sys.executable, ROOT / "scripts" / "public_surface.py", released.path, ROOT / "benchmarks"]
    done = subprocess.run(command, env=released.environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    today = json.loads(done.stdout)
    release = json.loads((ROOT / "tests/data/release/surface.json").read_text())
    gone = [fact for section, facts in release.items() for fact in facts if fact not in today[section]]
    assert not gone, "\n".join(gone)


def test_the_dashboards_addresses_open_the_same_pages(released, browser):
    released.rlxbench("publish")
    index = (released.path / "html/rlxbench/index.html").as_uri()
    cell = "pattern=net&device=numpy-cpu&policy=f32&size=medium&variant=default"
    addresses = {
        "view=overview&rig=laptop": ("Overview", {"rig": "laptop"}),
        f"view=history&rig=rig&{cell}&series=p95": ("History", {"size": "medium", "series": "p95"}),
        "view=compare&pattern=swish": ("Side by side", {"pattern": "swish"}),
        "view=scaling&pattern=net": ("Scaling", {"pattern": "net"}),
        "view=health&rig=rig": ("Rig health", {}),
    }
    with browser.new_page() as page:
        for address, (title, choices) in addresses.items():
            page.goto(f"{index}#{address}")
            expect(page.locator("nav [aria-current]")).to_have_text(title)
            for name, value in choices.items():
                expect(page.locator(f"select[name={name}]")).to_have_value(value)
        page.goto(f"{index}#view=commit&commit={released.commits[4]}")
        expect(page.locator("h1")).to_have_text("Commit 4")
