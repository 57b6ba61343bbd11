"""Every view of a made-up fleet, whose cells are in every state. The figures must be those of the JSON commands."""

import json
import re
from types import SimpleNamespace

import fleet
import pytest
from browsing import MARKUP, change_text, drawn, next_view, texts, visit, watched_page
from fleet import STATES, make_fleet
from histories import rlxbench
from playwright.sync_api import expect

from rlxbench.core.series import RELATIVE, RESTATED
from rlxbench.report.numbers import figure
from rlxbench.store.asv_files.names import parse_name

pytestmark = pytest.mark.slow

SMALL = {"pattern": "matmul", "size": "small", "policy": "f32"}
HAVE_VALUES = ("disturbed", "stale", "unchecked")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    commits = make_fleet(folder)
    rlxbench(folder, "publish", "--results=results", "--output=pages")

    def as_json(*arguments):
        return json.loads(rlxbench(folder, *arguments, "--results=results", "--json", status=1)[0])

    return SimpleNamespace(
        index=(folder / "pages/index.html").as_uri(),
        commits=commits,
        short=[commit[:8] for commit in commits],
        regressions=as_json("regressions"),
        # From before the stale cell stopped to the last commit
        since_release=as_json("compare", "v2.0", "HEAD"),
    )


@pytest.fixture(scope="module")
def page(browser):
    with watched_page(browser) as page:
        yield page


@pytest.fixture
def show(page, site):
    return lambda **address: visit(page, site.index, **address)


def value_text(value, unit):
    return figure(value, unit, with_unit=True).replace(" ratio", "×")


def cell_name(row):
    pattern = parse_name(row["benchmark"]).pattern
    device, policy, size, variant = row["params"].values()
    return f"{pattern}{'' if variant == 'default' else f' {variant}'} {size} {policy} on {device}, {row['machine']}"


def link_to(main, device):
    return main.locator(f"a.figure[href*='matmul&device={device}&policy=f32&size=small']")


def figure_on_view(view, device, show, site):
    """Open a view, and return what it shows as the latest figure of `matmul small f32` on that device."""
    name = f"matmul small f32 on {device}"
    if view in ("overview", "compare", "scaling"):
        return link_to(show(view=view, **({} if view == "overview" else SMALL)), device)
    if view == "history":
        return show(view=view, rig="gpu", device=device, **SMALL).locator(".latest .figure")
    if view == "small graphs":
        main = show(view="history", rig="gpu", device="torch-cuda", **SMALL)
        return main.locator(".rival", has_text=f"{device} on gpu").locator(".figure")
    if view == "finding":
        main = show(view=view, id=site.short[fleet.ALL_SLOW])
        return main.locator(".hits > div", has_text=name).locator(".member", has_text="wall time").locator(".figure")
    return show(view=view).locator("tr", has_text=name)


@pytest.mark.parametrize("view", ["overview", "history", "small graphs", "finding", "compare", "scaling", "health"])
def test_each_state_is_shown_with_its_reason_commit_and_age(show, site, view):
    for state, (device, reason) in STATES.items():
        shown = figure_on_view(view, device, show, site)
        (row,) = [
            row
            for row in site.since_release["cells"]
            if cell_name(row) == f"matmul small f32 on {device}, gpu" and ".time_" in row["benchmark"]
        ] or [None]
        place = fleet.STOPS_AT - 1 if state == "stale" else fleet.LAST
        text = shown.text_content() + (shown.get_attribute("title") or "")
        assert state in texts(shown.locator(".badge"))[0], (state, text)
        assert reason in text and site.short[place] in text, (state, text)
        assert ("10 days ago" if state == "stale" else "1 day ago") in text
        if state == "stale":  # `compare` has no row for it, and its figure is tested below.
            assert row is None and shown.locator(".value").count() == 1
        else:
            assert texts(shown.locator(".value")) == ([figure(row["head"], "seconds")] if state in HAVE_VALUES else [])


@pytest.mark.parametrize(("base", "heading"), [("v2.0", ["Cells failed."]), ("v1.0", [])])
def test_each_state_is_shown_when_two_commits_are_compared(show, site, base, heading):
    main = show(view="diff", base=base, head=site.short[-1])
    assert texts(main.locator("h2.outcome")) == heading
    for state, (device, reason) in STATES.items():
        if state == "stale" and base == "v2.0":
            assert f"were not chosen at HEAD, or the rig was unfit: matmul small f32 on {device}" in main.text_content()
        head = main.locator("tr", has_text=f"matmul small f32 on {device}").locator(".figure").last
        assert texts(head.locator(".badge"))[0].endswith("not run" if state == "stale" else state)
        assert reason in head.text_content()


def test_a_graph_gives_each_state_its_own_shape(show):
    shapes = {"failed": "cross", "wrong": "cross", "disturbed": "diamond", "skipped": "dash", "unchecked": "hollow"}
    for state, shape in shapes.items():
        graph = show(view="history", device=STATES[state][0], **SMALL).locator(".explorable")
        assert graph.locator(f".dots.{shape}").count() == 1
        assert not graph.locator(", ".join(f".dots.{other}" for other in {*shapes.values()} - {shape})).count()


def test_a_findings_page_has_every_row_of_the_json_with_its_graph(show, site):
    lists = ("regressions", "environment_changes", "failures")
    rows = [row for name in lists for row in site.regressions[name]]
    ids = {row["group"] for row in rows}
    assert len(ids) == 8
    for finding in ids:
        main = show(view="finding", id=finding)
        own = [row for row in rows if row["group"] == finding]
        cards = main.locator(".member").count()
        assert 0 < cards == main.locator(".member .chart > svg").count() <= len(own)
        for row in own:
            series = parse_name(row["benchmark"]).series
            card = " ".join(texts(main.locator(".hits > div", has_text=cell_name(row)).locator(".member")))
            if "change" in row:
                assert f"{value_text(row['before'], row['unit'])} → {value_text(row['after'], row['unit'])}" in card
                assert f" {change_text(row['change'], row['unit'])}" in card, series
            else:
                assert row["reason"] in card


def test_the_verdicts_are_those_of_the_json(show, site):
    rows = [row for row in site.since_release["cells"] if row["base"] or row["head"]]
    rows = [row for row in rows if parse_name(row["benchmark"]).series not in (RELATIVE, *RESTATED)]
    assert len(rows) > 20
    for row in rows:
        main = show(view="diff", base="v2.0", head=site.short[-1], series=parse_name(row["benchmark"]).series.key)
        result, *sides = (
            main.locator(".pairs tbody tr", has_text=cell_name(row).removesuffix(", gpu")).locator("td").all()
        )
        values = [texts(side.locator(".value")) for side in sides]
        assert values == [[value_text(row[side], row["unit"])] if row[side] else [] for side in ("base", "head")]
        assert row["verdict"] in result.text_content()
        if row["change"] is not None:
            assert change_text(row["change"], row["unit"]) in result.text_content()


def test_a_tag_that_was_not_measured_is_charged_with_no_earlier_slowdown(show, site, page):
    main = show(view="diff")
    page.locator("[name=base]").fill("v1.1")
    page.locator("[name=head]").fill(site.commits[35].upper())
    with next_view(page):
        page.keyboard.press("Enter")
    (notice,) = texts(main.locator(".notice"))
    assert (
        f"No rig has measured v1.1. This shows {site.short[23]}..{site.short[35]}, and leaves out 2 commits" in notice
    )
    assert f"encloses yours is {site.short[20]}..{site.short[35]}" in notice
    assert texts(main.locator(".notice + .findings .hash")) == [site.short[fleet.RANGE_ENDS]]
    assert not main.locator(".pairs .badge", has_text=re.compile("worse|same")).count()
    (row,) = texts(main.locator("tr", has_text="matmul large f32 on torch-cuda").locator("td > .faint"))
    assert re.search(r"[01]\.\d %", row)
    (row,) = texts(main.locator("tr:has(td > .other)", has_text="ffn small f32 on jax-cuda"))
    assert re.search(r"[56]\d\.\d % slowerthe environment changed too", row)
    (row,) = texts(main.locator("tr", has_text="decoder"))
    assert re.search(r"throughput: [34]\.\d× slower", row)


def test_the_first_view_has_what_is_wrong_first_and_every_cell(show):
    main = show()
    assert texts(main.locator("h1")) == ["7 open findings, 4 failing cells"]
    assert main.locator(".findings:visible a.bad").count() == 7
    assert main.locator(".heat a.figure").count() == 28
    assert "+20 %" in texts(main.locator(".trend .tick.y"))
    assert "this CPU has no bf16" in main.text_content() and not main.locator(".heat td:empty").count()
    upgraded = main.locator("a.figure[href*='ffn&device=jax-cuda']")
    assert re.search(r"6\d\.\d % slower, environmentsince \w{8}driver 570\.1 → 580\.2", upgraded.text_content())


def test_a_red_box_names_the_series_that_changed_and_opens_it(show, page):
    box = show().locator("a.figure[href*='ffn&device=torch-cuda']")
    assert texts(box.locator(".reading, .change")) == ["peak memory 16.0 MB", "▲ 4.0× larger"]
    with next_view(page):
        box.click()
    expect(page.get_by_label("series")).to_have_value("peak_memory")
    assert texts(page.locator(".explorable .span text")) == ["▲ 4.0× larger"]


def test_search_narrows_findings_and_cells_and_is_in_the_address(show, page):
    main = show()
    page.get_by_label("search").press_sequentially("FFN jax")
    page.reload()
    drawn(page)
    assert len(texts(main.locator(".findings a"))) == len(texts(main.locator(".heat a.figure"))) == 1
    assert texts(main.locator(".trend h3"))[0].startswith("jax-cuda")


def test_search_finds_a_finding_by_any_cell_that_it_hit_or_a_tag_in_its_range(show, site):
    assert texts(show(search="torch-cpu").locator(".findings .id .hash")) == [site.short[fleet.ALL_SLOW]]
    assert texts(show(search="v1.1").locator(".findings .id .hash")) == [site.short[fleet.RANGE_ENDS]]


def test_search_finds_a_commit_within_a_range_and_the_words_for_a_change(show, site):
    for words in (site.commits[22], site.short[21].upper(), "kernel's epilogue"):
        main = show(search=words)
        assert texts(main.locator(".findings .id .hash")) == [site.short[fleet.RANGE_ENDS]]
        assert main.locator(".heat a.figure").count() == 2
    for word, count in (("failing", len({row["group"] for row in site.regressions["failures"]})), ("slower", 4)):
        main = show(search=word)
        assert [word in text for text in texts(main.locator(".findings .size"))] == [True] * count
        assert main.locator(".heat a.figure").count()


def test_the_menus_filter_the_findings_too(show, site):
    assert texts(show(rig="mac").locator(".findings .id .hash")) == [site.short[fleet.MAC_STOPS_AT]]
    assert not show(size="large", policy="bf16").locator(".findings").count()
    assert texts(show(size="large").locator(".findings .id .hash")) == [site.short[fleet.RANGE_ENDS]]


def test_the_address_names_the_cell_that_is_shown_and_the_title_tells_pages_apart(show, page):
    (name,) = texts(show(view="history").locator("h1"))
    pattern, size, policy, _, device = name.split()
    assert all(part in page.url for part in (f"pattern={pattern}", f"size={size}", f"={policy}", f"device={device}"))
    assert page.title().startswith(f"{name} · History · ")
    page.get_by_text("other words mean").click()
    expect(page.locator(".words dt", has_text="anchor ratio")).to_be_visible()
    page.get_by_text("other words mean").click()


def test_scaling_gives_each_points_shape_and_says_what_else_grows(show):
    main = show(view="scaling", **SMALL)
    assert all(re.search(r"m=\d+, .*n=\d+", text) for text in texts(main.locator(".rivals thead th"))[1:])
    assert "Other dimensions change too: " in main.text_content()


def test_back_returns_to_where_the_reader_was(show, page):
    link = show(view="diff").locator("th a:visible").last
    link.scroll_into_view_if_needed()
    before = page.evaluate("scrollY")
    with next_view(page):
        link.click()
    assert page.evaluate("scrollY") == 0 < before
    page.reload()  # The first view must now load its data again, which is too late for the browser's own restoring.
    with next_view(page):
        page.go_back()
    assert page.evaluate("scrollY") == before


def test_the_menu_offers_only_cells_that_have_the_series_and_adds_one_on_request(show, page):
    assert (
        not show(view="history", pattern="ffn", series="peak_memory", device="torch-cuda")
        .locator("[name=with]")
        .count()
    )
    main = show(view="history", pattern="decoder", series="p50")
    page.get_by_label("another cell").press("ArrowDown")
    assert "with=" not in page.url
    with next_view(page):
        page.get_by_role("button", name="Add").click()
    assert main.locator(".latest .figure").count() == 2


def test_a_range_lists_its_commits_and_blames_none(show, site, page):
    main = show(view="history", pattern="matmul", size="medium", device="torch-cuda")
    assert texts(main.locator(".card h2")) == ["Anchor ratio", "Wall time"]
    assert texts(main.locator(".explorable").first.locator(".rule.tag")) == ["v2.0", "v1.1", "v1.0"]
    events = main.locator(".events")
    assert "3 commits" in events.text_content() and fleet.SUBJECTS[fleet.RANGE_ENDS] not in events.text_content()
    with next_view(page):
        events.get_by_role("link").click()
    rows = texts(main.locator("table").first.locator("tbody tr"))
    for row, place in zip(rows, (23, 22, 21), strict=True):
        assert row.startswith(site.short[place]) and f"{fleet.SUBJECTS[place]}author-{place % 3}" in row
    bisect, ack = texts(main.locator(".command code"))
    assert bisect == f"rlxbench bisect {site.short[23]}" and ack.startswith(f"rlxbench ack {site.short[23]} ")
    assert texts(show(view="commit", commit=site.commits[22]).locator("h2")) == [
        "Findings whose range holds this commit"
    ]
    assert site.short[23] in show(view="finding", id=site.short[22]).locator(".findings").text_content()


def test_a_finding_has_its_stored_explanation(show, site):
    (explanation,) = site.regressions["explanations"]
    (op,) = explanation["ops"]
    (row,) = texts(show(view="finding", id=explanation["group"]).locator(".ops tbody tr"))
    assert all(text in row for text in (op["name"], op["where"], MARKUP, f"+{figure(op['head'], 'seconds')}"))


def test_only_a_sound_figure_is_ranked_or_lies_on_a_curve(show):
    main = show(view="compare", **SMALL)
    assert "fastest" in link_to(main, "torch-cuda").text_content()
    for state in ("failed", "wrong", "skipped", "disturbed", "stale"):
        assert not re.search("fastest|×", link_to(main, STATES[state][0]).text_content())
    assert "against float64" not in link_to(main, STATES["wrong"][0]).text_content()
    assert "from 2 different commits" in texts(main.locator(".notice"))[0]
    lines = show(view="scaling", **SMALL).locator(".line").evaluate_all("all => all.map(line => line.points.length)")
    assert lines == [1, 1, 1, 1, 0, 2, 3, 2]


def test_scaling_has_readable_ticks_along_a_dimension_that_varies(show):
    main = show(view="scaling", pattern="fft")
    assert texts(main.locator(".tick.x")) == ["64", "256", "1,024", "4,096"]
    assert texts(main.locator(".tick.y")) == ["20 µs", "50 µs", "100 µs", "200 µs", "500 µs", "1 ms"]
    assert not main.locator("select[name=batch]").count()  # Every other batch has one length alone.


def test_an_address_for_what_is_missing_gets_a_notice_and_an_alias_none(show, page):
    assert not show(view="history", pattern="fft", size="medium").locator(".notice").count()
    expect(page.get_by_label("size")).to_have_value("b64-n1024")
    for address in (
        {"view": "history", "rig": "gone"},
        {"view": "history", "size": "gone"},
        {"rig": "gone"},
        {"view": "gone"},
    ):
        assert "“gone”" in texts(show(**address).locator(".notice"))[0]
    main = show(view="history", pattern="matmul", size="large")
    with next_view(page):
        page.get_by_label("pattern").select_option("ffn")
    assert not main.locator(".notice").count() and "size=small" in page.url


def test_rig_health_keeps_the_versions_after_a_commit_that_did_not_build(show):
    (text,) = texts(show(view="health").locator(".rig", has_text="mlx-metal"))
    assert "mlx 0.32" in text and "the commit does not build" in text and "It has measured 34 commits." in text


def test_cells_are_added_to_a_graph_and_its_span_and_zoom_are_in_the_address(show, site, page):
    main = show(view="history", device="torch-cuda", **SMALL)
    with next_view(page):
        main.locator(".rival", has_text="mlx-metal").get_by_text("add to the graph").click()
    with next_view(page):
        page.get_by_label("span").select_option("week")
    graph = main.locator(".explorable .chart")
    assert graph.locator(".dots.full").count() == 2
    graph.press("Home")
    assert site.short[fleet.LAST - 7] in main.locator(".readout").text_content()

    box = graph.bounding_box()
    with next_view(page):
        page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 100)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] - 2, box["y"] + 100)
        page.mouse.up()
    page.reload()
    assert texts(drawn(page).locator(".explorable .tick.x"))[::2] == site.short[:-5:-1]
    assert main.locator(".latest .figure").count() == 2


def test_the_keyboard_reads_a_graph_and_keeps_its_focus(show, site, page):
    main = show(view="history", device=STATES["stale"][0], **SMALL)
    (row,) = [
        row
        for row in site.regressions["vanished"]
        if row["params"]["device"] == STATES["stale"][0] and ".time_" in row["benchmark"]
    ]
    assert row["commit"][:8] in main.locator(".readout").text_content()
    assert texts(main.locator(".readout .value")) == texts(main.locator(".latest .value"))
    main.locator(".explorable .chart").press("ArrowLeft")
    with next_view(page):
        page.keyboard.press("Enter")
    assert texts(main.locator("h1")) == [f"Change number {fleet.STOPS_AT - 2}"]
    with next_view(page):
        page.get_by_role("link", name="Scaling").press("Enter")
    expect(page.get_by_role("link", name="Scaling")).to_be_focused()
    page.get_by_label("pattern").focus()
    with next_view(page):
        page.get_by_label("pattern").select_option("matmul")
    expect(page.get_by_label("pattern")).to_be_focused()


def test_on_a_phone_a_swipe_scrolls_and_a_graph_follows_the_colour_scheme(browser, site):
    with watched_page(browser, viewport={"width": 375, "height": 700}, has_touch=True, is_mobile=True) as page:
        for address in (
            {},
            {"view": "finding", "id": site.short[fleet.ALL_SLOW]},
            {"view": "diff"},
            {"view": "health"},
        ):
            visit(page, site.index, **address)
            assert page.evaluate("document.documentElement.scrollWidth") <= 375
        heat_map = visit(page, site.index).locator(".heat .scroll").first
        left = heat_map.locator("thead th").first.bounding_box()["x"]
        heat_map.evaluate("box => box.scrollLeft = 300")
        for part in ("thead th", "tbody th"):
            assert heat_map.locator(part).first.bounding_box()["x"] == left

        graph = visit(page, site.index, view="history").locator(".explorable .chart").first
        graph.scroll_into_view_if_needed()
        before = (page.url, page.evaluate("scrollY"))
        box = graph.bounding_box()
        touches = page.context.new_cdp_session(page)
        start = {"x": box["x"] + 200, "y": box["y"] + 200}
        touches.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [start]})
        for step in range(1, 8):
            point = {"x": start["x"] - 8 * step, "y": start["y"] - 20 * step}
            touches.send("Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [point]})
        touches.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_function("before => scrollY > before", arg=before[1])
        assert page.url == before[0]

        light = graph.locator("text").first.evaluate("text => getComputedStyle(text).fill")
        page.emulate_media(color_scheme="dark")
        expect(graph.locator("text").first).not_to_have_css("fill", light)


def test_side_by_side_draws_the_speed_up_over_the_chosen_baseline_at_each_commit(show, page):
    main = show(view="compare", **SMALL)
    assert not main.locator(".speed-ups").count()
    with next_view(page):
        main.locator("select[name=baseline]").select_option("torch-cuda on gpu")
    (card,) = main.locator(".speed-ups").all()
    assert texts(card.locator("h2")) == ["Speed-up in f32 over torch-cuda on gpu"]
    cells = fleet.gpu_cells([""] * fleet.COMMITS)
    baseline, unchecked = (cells[fleet.matmul(each)][-1]["figures"]["p50"] for each in ("torch-cuda", "torch-cpu"))
    assert f"torch-cpu on gpu {value_text(baseline / unchecked, 'ratio')}" in texts(card.locator(".legend > span"))
    assert "cupy-cuda on gpu" in texts(card.locator(".legend > span"))  # It is wrong now, and has no speed-up to quote.
    # A curve has the commits at which both are sound: not a failed, disturbed or missing run.
    names = [text.split()[0] for text in texts(card.locator(".legend > span"))]
    lengths = card.locator(".line:not(.baseline)").evaluate_all("all => all.map(line => line.points.length)")
    runs = dict(zip(names, (length + len(fleet.UNMEASURED) for length in lengths), strict=True))
    assert [runs[STATES[state][0]] for state in ("failed", "disturbed", "stale")] == [
        fleet.BREAKS,
        fleet.LAST,
        fleet.STOPS_AT,
    ]

    by_policy = show(view="compare", baseline="f32", **SMALL)
    assert "no commit has a figure of both" in by_policy.text_content()
