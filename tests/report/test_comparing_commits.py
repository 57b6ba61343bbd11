"""The view "Compare commits" gives the changes of `rlxbench compare`, for any two commits."""

import json
import math
import re
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import pytest
from browsing import change_text, next_view, texts, visit, watched_page
from histories import NoRepository, commit, noisy, rlxbench, unpack_h100, write
from model_histories import figures, measurement, write_logs

from rlxbench.analysis.compare import standing_comparisons
from rlxbench.analysis.compare.stored_comparison import compare_stored
from rlxbench.core.anchor import AnchorReading
from rlxbench.core.measurement import fingerprint
from rlxbench.core.series import ALL, RELATIVE, RESTATED
from rlxbench.core.verdict import Verdict
from rlxbench.report.comparison import as_json
from rlxbench.store.asv_files.names import parse_name
from rlxbench.store.log.settlements import Settlement, store_settlements
from rlxbench.store.rig_folder import RigFolder
from rlxbench.workflows.publish import publish_pages

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def page(browser):
    with watched_page(browser) as page:
        yield page


def publish(folder):
    """Publish with the verdicts of one pair alone, so that the page must work out the others' changes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(standing_comparisons, "_MOST_PAIRS", 1)
        patch.chdir(folder)
        publish_pages(folder / "results", folder / "pages")
    return (folder / "pages/index.html").as_uri()


@pytest.fixture(scope="module")
def h100(tmp_path_factory):
    folder = tmp_path_factory.mktemp("h100")
    commits = unpack_h100(folder)
    return SimpleNamespace(folder=folder, commits=commits, short=[each[:8] for each in commits], index=publish(folder))


def name_of(row):
    if "benchmark" in row["params"]:
        return f"bench_norm: {row['params']['benchmark']}"
    return "{} {size} {policy} on {device}".format(parse_name(row["benchmark"]).pattern, **row["params"])


def assert_shows(page, index, report):
    """Every series has the report's changes in its order. Return how many were compared."""
    count = 0
    for series in (each for each in ALL if each not in (*RESTATED, RELATIVE)):
        rows = [
            row
            for row in report["cells"]
            if parse_name(row["benchmark"]).series is series and row["change"] is not None
        ]
        if rows:
            main = visit(page, index, view="diff", base=report["base"], head=report["head"], series=series.key)
            lines = main.locator(".pairs tbody tr:has(td .change)")
            shown = list(zip(texts(lines.locator("th > a")), texts(lines.locator("td .change")), strict=True))
            arrows = ["▲ " * (row["change"] > 0) + "▼ " * (row["change"] < 0) for row in rows]
            expected = [
                (name_of(row), arrow + change_text(row["change"], row["unit"]))
                for row, arrow in zip(rows, arrows, strict=True)
            ]
            assert sorted(shown) == sorted(expected), (report["base"], report["head"], series.key)
            # Equal changes, as of memory, may come in any order.
            assert [text for _, text in shown] == [text for _, text in expected]
            count += len(rows)
    return count


@pytest.mark.parametrize(
    "pair", [(0, 8), (3, 8), (0, 1), (1, 2), (3, 4), (2, 7), (4, 6), (6, 7), (1, 5), (7, 8)], ids=str
)
def test_the_changes_are_those_of_the_json_in_sign_size_and_order(page, h100, pair):
    names = [h100.commits[at] for at in pair]
    report = json.loads(rlxbench(h100.folder, "compare", *names, "--results=results", "--json", status=None)[0])
    assert assert_shows(page, h100.index, report) >= 60


def in_environment(version):
    return {"environment": {"torch": version}, "fingerprint": fingerprint({"torch": version})}


def test_they_are_so_across_upgrades_edits_anchors_and_settlements(page, tmp_path):
    code = [1, 1, 1.2, 1.2, 1.2, 1.2, 3, 3, 3]
    rig = noisy([1, 1.5, 1, 1, 1, 1, 1, 0.6, 1], 0.05)
    history = []
    for run, (own, of_rig) in enumerate(zip(code, rig, strict=True)):
        anchor = 0 if run < 8 else 7  # No bridge joins the two.
        ratio = noisy([own / code[anchor]], 0.02, seed=run)
        anchors_own = dict.fromkeys(("p50", "p95", "mean"), 0.01 * code[anchor] * of_rig)
        fields = {
            "figures": figures(0.01 * own * of_rig, relative=ratio[0]),
            **in_environment("2.0" if run < 4 else "2.1"),
        }
        fields["anchor"] = AnchorReading(commit(anchor), anchors_own, ratio, edition="old" if run < 5 else "new")
        history.append(fields)
    del history[2]["anchor"], history[2]["figures"]["relative"]
    results = write_logs(tmp_path / "results", history)
    again = history[3] | in_environment("2.1") | {"figures": figures(0.017, relative=1.3)}
    again["anchor"] = replace(again["anchor"], ratios=[1.3])
    RigFolder(results / "rig").append(commit(3), measurement(commit=commit(3), commit_date=1e9 + 3, **again))
    size = math.log(1.25)
    settlement = Settlement(
        "2026", commit(1), commit(2), "env", measurement().cell, "p50", Verdict.WORSE, size, size - 0.01, size + 0.01, 5
    )
    store_settlements(results / "rig", [settlement])
    index = publish(tmp_path)
    for pair in combinations(map(commit, range(len(code))), 2):
        assert assert_shows(page, index, as_json(compare_stored(results, NoRepository(results), pair))) == 3


def test_a_change_from_or_to_zero_has_a_direction_and_its_place_in_the_order(page, tmp_path):
    series = {
        "track_fixed": (5, 0),
        "track_more": (2, 3),
        "track_gflops": (9, 0),
        "track_new": (0, 5),
        "track_less": (3, 2),
    }
    results = write(tmp_path / "results", {name: [old] * 6 + [new] * 6 for name, (old, new) in series.items()})
    index = json.loads((results / "benchmarks.json").read_text())
    for name in series.keys() - {"track_gflops"}:
        index[name]["unit"] = "errors"
    (results / "benchmarks.json").write_text(json.dumps(index))
    site = publish(tmp_path)
    lines = visit(page, site, view="diff", base=commit(1), head=commit(9)).locator(".pairs tbody tr")
    report = as_json(compare_stored(results, NoRepository(results), [commit(1), commit(9)]))
    assert texts(lines.locator("th > a")) == [row["benchmark"] for row in report["cells"]]
    assert texts(lines.locator("td .change")) == ["▲ higher", "▲ 50.0 % higher", "▼ 33.3 % lower", "▼ lower"]
    assert texts(visit(page, site).locator("h1"))[0].endswith("1 failing cell")
    output, _ = rlxbench(tmp_path, "regressions", "--results=results", "--all", status=1)
    assert " higher in track_new (0 errors → 5" in output and "×" not in output


def test_only_a_change_that_a_finding_bears_out_is_in_colour(page, h100):
    main = visit(page, h100.index, view="diff", base="v1.0", head=h100.short[5])
    (row,) = texts(main.locator(".pairs tbody tr:has(td > .bad)"))
    assert row.startswith("norm medium bf16") and "device clock: 39." in row and f"finding {h100.short[4]}" in row
    with next_view(page):
        main.locator(".also").get_by_role("link", name="device clock").first.click()
    assert texts(main.locator(".pairs td > .bad .change"))[0] == "▲ 2.2× slower"


@pytest.mark.parametrize("head", ["HEAD", "main", "HEAD~2", "origin/main^", 10])
def test_a_commit_that_was_not_measured_gives_way_to_one_within_the_range(page, h100, head):
    head = h100.commits[head] if isinstance(head, int) else head
    main = visit(page, h100.index, view="diff", base="v1.0", head=head)
    assert texts(main.locator("h1")) == ["From v1.0 to v1.1"]
    count = {"HEAD": "3 commits", "main": "3 commits", "HEAD~2": "1 commit"}.get(head, "2 commits")
    assert f"leaves out {count} up to {head}." in texts(main.locator(".notice"))[0]


@pytest.mark.parametrize(("base", "head"), [("v1.0", "other-branch"), ("v1.0", "v1.0"), ("HEAD~1", "HEAD")])
def test_a_pair_that_cannot_be_shown_leads_to_one_that_can(page, h100, base, head):
    main = visit(page, h100.index, view="diff", base=base, head=head)
    assert not main.locator(".pairs").count()
    with next_view(page):
        main.locator(".notice a").click()
    assert main.locator(".pairs tbody tr").count() == 13


def test_a_series_that_a_commit_ended_is_named_with_that_commit_and_the_cause(page, h100):
    (note,) = [text for text in texts(visit(page, h100.index, view="health").locator(".notes li")) if " ends " in text]
    assert f"the device clock of prefill small bf16 on torch-cuda and 3 more ends at {h100.short[7]} (Check the" in note
    assert "waits for the device" in note
    assert "skipped" not in visit(page, h100.index).text_content()
    main = visit(page, h100.index, view="diff", base="v1.0", head="v1.1", series="kernel_p50")
    assert all("waits for the device" in text for text in texts(main.locator(".pairs tbody tr"))[:4])


def test_a_cell_that_has_lost_one_series_is_counted_once(h100):
    output, _ = rlxbench(h100.folder, "compare", "v1.0", "v1.1", "--results=results", status=1)
    assert sum(map(int, re.findall(r"(\d+) (?:lost|worse|different|unsure|same)", output.splitlines()[0]))) == 13


def test_a_finding_shows_the_graph_with_the_step_its_check_and_its_kernel(page, h100):
    main = visit(page, h100.index, view="finding", id=h100.short[4])
    card = main.locator(".member").first
    assert "(derived)" in card.text_content() and all(tick.endswith("×") for tick in texts(card.locator(".tick.y")))
    assert "warps 8 → 32" in main.text_content() and "checked only for rounding" in main.text_content()
    # The level before is that of the one run since the last change, and not of the slower ones before it.
    assert texts(visit(page, h100.index, view="finding", id=h100.short[7]).locator(".levels"))[0].startswith(
        "867 µs → "
    )


def test_the_overview_has_a_cells_total_its_own_unit_and_its_changed_output(page, h100):
    (text,) = texts(visit(page, h100.index).locator("a.figure[href*='prefill'][href*='size=small']"))
    rows = json.loads(rlxbench(h100.folder, "regressions", "--results=results", "--json", status=1)[0])
    own = [
        row
        for name in ("regressions", "improvements")
        for row in rows[name]
        if name_of(row).startswith("prefill small")
    ]
    total = math.prod(1 + row["change"] for row in own if ".time_" in row["benchmark"]) - 1
    assert f"▲ {change_text(total)}since {h100.short[2]}, in 3 steps" in text
    assert "k tokens/s" in text and f"output changed at {h100.short[6]}" in text
    assert (
        visit(page, h100.index, view="commit", commit=h100.short[6])
        .locator("h2:text('output changed') + ul li")
        .count()
        == 5
    )


def test_a_scripts_parameters_are_menus_and_axes(page, h100):
    script = {"pattern": "bench_norm: rms_norm"}
    main = visit(page, h100.index, view="scaling", series="kernel_p50", **script)
    assert texts(main.locator(".tick.x")) == ["256", "1,024", "4,096"]
    assert texts(main.locator(".legend > span")) == ["provider=torch", "provider=triton"]
    main = visit(page, h100.index, view="history", **script, **{"p-rows": "1024", "p-provider": "torch"})
    assert texts(main.locator("h1")) == ["bench_norm: rms_norm rows=1024 provider=torch f=plain_norm"]


def test_on_a_phone_no_table_is_cut_off(browser, h100):
    with watched_page(browser, viewport={"width": 360, "height": 700}, is_mobile=True) as page:
        for address in (
            {"view": "diff", "base": "v1.0", "head": "v1.1"},
            {"view": "finding", "id": h100.short[2]},
            {"view": "history", "pattern": "prefill"},
            {"view": "scaling"},
            {"view": "health"},
        ):
            hidden = visit(page, h100.index, **address).locator(".scroll")
            assert set(hidden.evaluate_all("all => all.map(box => box.scrollWidth - box.clientWidth)")) == {0}
