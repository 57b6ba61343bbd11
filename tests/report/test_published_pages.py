"""`rlxbench publish --results DIR --output DIR`, on real results and on plain benchmarks, and behind a cache."""

import base64
import json
import math
import random
from collections import defaultdict
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from browsing import MARKUP, drawn, next_view, serving, texts, visit, watched_page
from histories import COLUMNS, H200_SLOWED, NoRepository, commit, noisy, rlxbench, unpack_h200, write
from playwright.sync_api import expect
from support import files_in

from rlxbench.analysis.history.review import review
from rlxbench.core.series import RESTATED
from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.report.numbers import figure
from rlxbench.report.site.tiles import RUNS_PER_TILE
from rlxbench.report.site.trend import trends_of
from rlxbench.report.site.writing import About, write_pages
from rlxbench.store.asv_files.names import parse_name
from rlxbench.workflows.publish import publish_pages


def publish(results, commit_url=""):
    """Write the pages beside the results, in this process, and return their address."""
    repository = NoRepository(results)
    about = About("project", commit_url, results, repository, BUILT_IN)
    write_pages(results.parent / "pages", review(results, repository, results), about)
    return (results.parent / "pages/index.html").as_uri()


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page


def test_two_clicks_lead_to_the_graph_of_each_series_that_a_finding_hit(tmp_path, page):
    results, _ = unpack_h200(tmp_path)
    stored = files_in(results)
    rlxbench(tmp_path, "publish", "--results=results", "--output=pages")
    assert files_in(results) == stored
    rows = json.loads(rlxbench(tmp_path, "regressions", "--results=results", "--json", status=1)[0])["regressions"]
    reached = defaultdict(set)
    for row in rows:
        name = parse_name(row["benchmark"])
        if name.series in RESTATED:  # Its levels stand beside those of its time.
            continue
        cell = "{} {size} {policy} on {device}".format(name.pattern, **row["params"])
        main = visit(page, (tmp_path / "pages/index.html").as_uri())
        finding = main.locator(".findings").get_by_role("link", name=row["group"])
        expect(finding).to_be_in_viewport()
        with next_view(page):
            finding.click()
        with next_view(page):
            main.locator(".hits > div", has_text=cell).locator(f"a.whole[href$='={name.series.key}']").click()
        assert texts(main.locator("h1")) == [cell]
        assert page.get_by_label("series").input_value() == name.series.key
        assert main.locator(".explorable .span.bad").count() == 1
        levels = [figure(row[side], row["unit"], with_unit=True) for side in ("before", "after")]
        assert " → ".join(levels) in main.locator(".events").text_content()
        reached[row["group"]].add(cell)
    assert reached == H200_SLOWED


class CachingHandler(SimpleHTTPRequestHandler):
    """Lets browsers keep every file for ten minutes, as GitHub Pages does, and keeps each answer itself too."""

    def __init__(self, *arguments, kept, **options):
        self.kept = kept
        super().__init__(*arguments, **options)

    def do_GET(self):
        if self.path not in self.kept:
            file = self.server.folder / self.path.partition("?")[0].lstrip("/")
            if not file.is_file():
                self.send_error(404)
                return
            self.kept[self.path] = file.read_bytes()
        self.send_response(200)
        self.send_header("Cache-Control", "max-age=600")
        self.send_header("Content-Type", self.guess_type(self.path.partition("?")[0]))
        self.end_headers()
        self.wfile.write(self.kept[self.path])

    def log_message(self, *arguments):
        pass


def test_a_publish_behind_a_cache_reaches_a_reload_and_an_open_tab(tmp_path, browser, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = write(tmp_path / "mine/.asv/results", {"time_a": [1.0] * 8}, "west")
    publish_pages(results, tmp_path / "pages")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(CachingHandler, kept={}))
    server.folder = tmp_path / "pages"
    with serving(server) as root, browser.new_page() as reloaded, browser.new_page() as left_open:
        for page in (reloaded, left_open):
            assert texts(visit(page, f"{root}index.html").locator("h1")) == ["No open findings"]
            assert page.title() == "No open findings · Overview · mine"
        write(results, {"time_a": [1.0] * 8 + [2.0] * 4}, "west")
        write(results, {"time_a": [7.0] * 12}, "east")  # This rig now comes first.
        publish_pages(results, tmp_path / "pages")

        reloaded.reload()
        assert texts(drawn(reloaded).locator("h1")) == ["1 open finding"]
        left_open.locator(".heat a.figure").click()
        expect(left_open.locator(".latest .value")).to_have_text("2.00 s")


def write_grid(results, runs, rig="rig", kinds=(MARKUP, "fast")):
    """Write a plain benchmark whose time is n microseconds, and half that for the second kind."""
    params = [["10", "100", "1000"], [repr(kind) for kind in kinds]]
    about = {"name": "m.time_sort", "unit": "seconds", "params": params, "param_names": ["n", "device"]}
    write(results, {}, rig, runs=range(runs))
    (results / "benchmarks.json").write_text(json.dumps({"version": 2, "m.time_sort": about}))
    for path in results.glob(f"{rig}/*-env.json"):
        row = [[1e-6 * n * factor for n in (10, 100, 1000) for factor in (1, 0.5)], params]
        data = json.loads(path.read_text()) | {"result_columns": COLUMNS, "results": {"m.time_sort": row}}
        path.write_text(json.dumps(data))
    return results


def test_a_plain_benchmark_has_its_own_parameters_on_every_view(tmp_path, page):
    index = publish(write_grid(tmp_path / "results", 3))
    main = visit(page, index)
    assert texts(main.locator(".parameters"))[:3] == [f"10, {MARKUP}", "10, fast", f"100, {MARKUP}"]
    with next_view(page):
        main.get_by_role("link", name="100, fast").click()
    with next_view(page):
        page.locator("select[name=p-n]").select_option("1000")
    assert texts(main.locator("h1, .latest .value")) == ["m.time_sort (n=1000, device=fast)", "500 µs"]
    assert texts(main.locator(".rival h3")) == [f"device={MARKUP}", "device=fast"]
    assert texts(visit(page, index, view="compare").locator(".rank")) == ["★ fastest", "2.00×"]
    assert texts(visit(page, index, view="scaling").locator(".tick.x")) == ["10", "100", "1,000"]


def test_parameters_that_differ_only_in_their_quotes_stay_apart(tmp_path, page):
    index = publish(write_grid(tmp_path / "results", 3, kinds=(1, "1")))
    assert texts(visit(page, index).locator(".parameters"))[:2] == ["10, 1", "10, '1'"]


def test_odd_values_and_an_accepted_failure_are_worded_truly(tmp_path, page):
    series = {"track_from_zero": [0] * 8 + [2] * 6, "time_huge": [1e40] * 14, "time_lost": [1] * 11 + [None] * 3}
    results = write(tmp_path / "results", series)
    benchmarks = json.loads((results / "benchmarks.json").read_text())
    benchmarks["track_from_zero"]["unit"] = "errors"
    (results / "benchmarks.json").write_text(json.dumps(benchmarks))
    found = review(results, NoRepository(results), results)
    found.acknowledgements.add(next(each for each in found.findings if each.id == commit(11)[:8]), "dropped")
    index = publish(results)
    main = visit(page, index)
    assert texts(main.locator("a.figure[href*=from_zero] .change")) == ["▲ higher"]
    assert texts(main.locator("a.figure[href*=huge] .value")) == ["1.00e+40 s"]
    assert visit(page, index, view="finding", id=commit(11)[:8]).text_content().count("dropped") == 1


def test_benchmarks_that_have_gained_parameters_or_are_gone_do_not_stand_for_todays(tmp_path, page):
    results = write_grid(tmp_path / "results", 6)
    index_file = (results / "benchmarks.json").read_text()
    write(results, {"a.time_gone": [1, None], "m.time_sort": [5, 5]})  # These replace the first two runs.
    (results / "benchmarks.json").write_text(index_file)
    index = publish(results)
    assert texts(visit(page, index).locator("h1")) == ["No open findings"]
    assert texts(visit(page, index, view="compare").locator(".rank")) == ["★ fastest", "2.00×"]
    assert texts(visit(page, index, view="scaling").locator(".tick.x")) == ["10", "100", "1,000"]
    main = visit(page, index, view="history", pattern="m.time_sort", **{"p-n": "100", "p-device": "fast"})
    assert texts(main.locator(".notice, .latest .value")) == ["50.0 µs"]
    for missing in ({"variant": "7, gone"}, {"p-k": "gone"}):
        assert (
            "gone”" in texts(visit(page, index, view="history", pattern="m.time_sort", **missing).locator(".notice"))[0]
        )


def test_every_run_of_a_long_history_is_shown_with_the_commands_digits(tmp_path, page):
    generator = random.Random(0)
    edges = [0.360457, 0.0009996, 999.6, 1e-10, 12345.678, 0.125, 1.125]
    values = [*edges, *(10 ** generator.uniform(-9, 4) for _ in range(RUNS_PER_TILE)), None, 1e40]
    index = publish(write(tmp_path / "results", {"time_a": values}), "https://example.invalid/commit")
    graph = visit(page, index, view="history").locator(".explorable .chart")
    graph.press("Home")
    read = graph.evaluate(
        """(graph, count) => Array.from({ length: count }, () => {
            const text = document.querySelector(".readout .reading").textContent.trim();
            graph.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
            return text;
        })""",
        len(values) - 1,
    )
    assert read == [figure(value, "seconds") if value else "✕ failed" for value in values[:-1]]
    link = visit(page, index, view="commit", commit=commit(0)).get_by_role("link", name=commit(0))
    assert link.get_attribute("href") == f"https://example.invalid/commit/{commit(0)}"


def test_a_new_commit_leaves_the_older_tiles_as_they_were(tmp_path):
    values = noisy([1] * (RUNS_PER_TILE + 2))
    tiles = []
    for name, own in (("before", values[:-1]), ("after", values)):
        publish(write(tmp_path / name / "results", {"time_a": own}))
        tiles.append({path.name for path in (tmp_path / name).glob("pages/data/tile-*")})
    assert len(tiles[0]) == len(tiles[1]) == 2 and len(tiles[0] & tiles[1]) == 1


def trend_of(results):
    found = review(results, NoRepository(results), results).survey
    (trend,) = trends_of(found.histories[0], {fitted.row: fitted for fitted in found.fitted_series})
    return np.frombuffer(base64.b64decode(trend["values"]), "<f4")


def test_a_trend_is_the_geometric_mean_of_levels_and_ignores_cells_that_join_or_leave(tmp_path):
    series = {"time_a": [1, 1, 4, 4, 4], "time_b": [9, 9, 9, 9, ...], "time_c": [..., ..., ..., 500, 1000]}
    series = {name: [value for value in values for _ in range(6)] for name, values in series.items()}
    series["time_b"][3] = 20
    series["time_a"][-1] = 3
    expected = np.repeat([1, 1, 2, 2, 2 * math.sqrt(2)], 6)
    np.testing.assert_allclose(trend_of(write(tmp_path, series)), expected, rtol=1e-6)
    np.testing.assert_allclose(trend_of(write(tmp_path, series, version=lambda run: str(run > 11)))[12:24], 1)


def test_no_level_is_drawn_across_the_runs_of_another_environment(tmp_path, page):
    results = write(tmp_path / "results", {"time_a": noisy([1] * 30)}, facts=lambda run: {"os": str(10 <= run < 20)})
    assert visit(page, publish(results), view="history").locator(".explorable .level").count() == 3


def test_a_change_is_not_shown_beside_a_figure_that_is_back_below_it(tmp_path, page):
    # An earlier pair of lucky runs keeps the detector from calling the last two a change.
    before = [1] * 8 + [0.7] + [1] * 8 + [0.7] + [1] * 8 + [1.1] * 20
    index = publish(
        write(tmp_path / "results", {"time_back": noisy([*before, 0.85, 0.85]), "time_on": noisy([*before, 1.1, 0.85])})
    )
    main = visit(page, index)
    assert not main.locator("a.figure[href*=time_back] .change").count()
    assert texts(main.locator("a.figure[href*=time_on] .since")) == [f"since {commit(26)[:8]}"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "--results needs --output"),
        (["--output=mine"], "did not write: notes.txt"),
        (["--output=mine/notes.txt"], "is a file"),
        (["--output=html"], "holds asv's site"),
        (["--output=."], "holds the current folder or the results"),
        (["--output=results/pages"], "is inside the results"),
    ],
)
def test_an_output_that_would_lose_something_is_refused(tmp_path, options, words):
    write(tmp_path / "results", {"time_a": [1]})
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("Mine")
    (tmp_path / "html").mkdir()
    for name in ("asv.js", "info.json"):
        (tmp_path / "html" / name).write_text('{"asv-version": "0.6.6"}')
    before = files_in(tmp_path)
    _, error = rlxbench(tmp_path, "publish", "--results=results", *options, status=2)
    assert words in " ".join(error.split())
    assert files_in(tmp_path) == before
