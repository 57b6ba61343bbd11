"""A measured project's whole site in Chromium: our pages, asv's, and the links between them."""

import http.client
import math
import re
import sys
from pathlib import Path

import pytest
from browsing import MARKUP, serving, watched_page
from histories import noisy, write
from playwright.sync_api import expect
from support import PACE, Project, require

from rlxbench.report.server import local_server

LIBRARIES = Path(sys.prefix, "asv-libraries", "node_modules")
# asv's pages load these from CDNs. The tests answer with npm's copies, and reach no network.
COPIES = {
    "jquery-3.3.1.min.js": "jquery/dist/jquery.min.js",
    **{
        f"jquery.flot{part}.min.js": f"jquery.flot/jquery.flot{part}.js"
        for part in ("", ".time", ".selection", ".categories")
    },
    "jquery.flot.orderBars.js": "flot-orderbars/js/jquery.flot.orderBars.js",
    "stupidtable.min.js": "stupid-table-plugin/stupidtable.min.js",
    "md5.min.js": "blueimp-md5/js/md5.min.js",
    "bootstrap.min.js": "bootstrap/dist/js/bootstrap.min.js",
    "bootstrap.min.css": "bootstrap/dist/css/bootstrap.min.css",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("site"))
    project.profile(patterns=["matmul", "nth_order"], sizes=["tiny", "n64", "n128"], policies=["f32", "bf16"])
    project.plant(PACE.format(0.001))
    commits = [project.commit() for _ in range(3)]
    project.plant(PACE.format(0.003))
    project.slow = project.commit(f"{MARKUP} Slow it")
    commits += [project.slow, project.commit(), project.commit()]
    project.asv("run", f"{project.first}..HEAD")
    name = f"{MARKUP}.{MARKUP}.time_{MARKUP}"
    write(
        project.path / "results",
        {name: noisy([1, 1, 1, 5, 5, 5])},
        "other",
        commits=commits.__getitem__,
        facts=lambda run: {MARKUP: MARKUP},
    )
    (project.path / "results/other/machine.json").write_text(f'{{"version": 1, "machine": "other", "cpu": "{MARKUP}"}}')
    project.asv("publish")
    index = project.path / "html" / "index.html"
    index.write_text(re.sub(r' integrity="[^"]*"', "", index.read_text()))  # npm's copies are not minified alike.
    return project


@pytest.fixture(scope="module")
def address(project):
    with serving(local_server(project.path, 0)) as root:
        yield f"{root}html/"


@pytest.fixture
def page(browser):
    require(LIBRARIES.is_dir(), "the libraries that `make test` installs with npm")

    def answer(route):
        route.fulfill(
            path=LIBRARIES / COPIES[Path(route.request.url).name], headers={"Access-Control-Allow-Origin": "*"}
        )

    with watched_page(browser) as page:
        page.route(re.compile("^https:"), answer)
        yield page


def test_from_the_overview_to_the_regressions_commit_and_on_to_asvs_graph(page, address, project):
    page.goto(address)
    page.get_by_text("rlxbench overview").click()
    expect(page.locator("h1")).to_contain_text("open finding")
    page.get_by_role("link", name=project.slow[:8]).filter(has_text="open").first.click()
    page.get_by_role("link", name=project.slow[:8], exact=True).first.click()
    expect(page.locator("h1")).to_have_text(f"{MARKUP} Slow it")
    expect(page.get_by_text(project.slow)).to_be_visible()
    page.get_by_role("link", name="Overview").click()
    page.locator("a.figure[href*='pattern=matmul'][href*='policy=f32']").first.click()
    page.get_by_text("This graph on asv's page").click()
    expect(page.locator("#main-graph canvas").first).to_be_visible()
    expect(page.locator("#title")).to_have_text("models.Matmul.time_matmul")


def test_asvs_list_has_our_sizes_and_commits_and_no_figure_for_a_failing_cell(page, tmp_path):
    project = Project(tmp_path)
    commits = [project.commit() for _ in range(18)]
    series = {
        "m.time_twice": noisy([1] * 6 + [1.2] * 6 + [1.8] * 6),
        "m.track_gflops": noisy([100] * 6 + [25] * 12),
        "m.time_failing": [1] * 16 + [None] * 2,
    }
    write(project.path / "results", series, commits=commits.__getitem__)
    project.asv("publish")
    index = project.path / "html" / "index.html"
    index.write_text(re.sub(r' integrity="[^"]*"', "", index.read_text()))
    rows = project.json("regressions", status=1)["regressions"]
    with serving(local_server(project.path, 0)) as root:
        page.goto(f"{root}html/#/summarylist")
        listed = page.locator("#summarylist-body tr", has_text="m.time_failing").locator("td")
        expect(listed).to_have_text(["m.time_failing", "", "", ""])
        for name in ("m.time_twice", "m.track_gflops"):
            total = math.prod(1 + row["change"] for row in rows if row["benchmark"] == name) - 1
            row = page.locator("#summarylist-body tr", has_text=name)
            expect(row.locator(".positive-change")).to_contain_text(f"+{100 * total:.1f}%")
            expect(row.locator(".change-date")).to_contain_text(commits[6][:8])
    (rate,) = [row for row in rows if "gflops" in row["benchmark"]]
    (percent,) = re.findall(
        r"<title[^>]*>([\d.]+)% m.track_gflops", (project.path / "html/regressions.xml").read_text()
    )
    assert float(percent) == pytest.approx(100 * rate["change"], abs=0.1)


def test_every_page_works_from_a_file_on_a_phone(page, project):
    page.set_viewport_size({"width": 375, "height": 700})
    page.route(re.compile("^https:"), lambda route: route.abort())
    page.goto((project.path / "html/rlxbench/index.html").as_uri())
    for name, words in (
        ("History", "Click a run"),
        ("Compare commits", "The verdicts are those of"),
        ("Side by side", "error "),
        ("Scaling", "n128"),
        ("Rig health", "NumPy has no bf16 arithmetic"),
        ("Overview", MARKUP),
        ("asv's pages", "Run rlxbench serve"),
    ):
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("main")).to_contain_text(words)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_names_stay_text_on_asvs_pages(page, address):
    # asv asks for the graph of every rig, and only one has this benchmark.
    page.route(re.compile("/machine-rig/.*onerror"), lambda route: route.fulfill(json=[]))
    page.goto(address)
    page.locator(".benchmark-text", has_text="onerror").hover()
    expect(page.locator(".tooltip")).to_contain_text(MARKUP)
    page.locator(".benchmark-text", has_text="onerror").click()
    page.locator("#graph-display a.btn", has_text="other").hover()
    expect(page.locator(".tooltip")).to_contain_text(MARKUP)
    assert not page.locator("img[src=x]").count()
    page.get_by_text("Benchmark list").click()
    page.locator("#summarylist-display a.btn", has_text="other").hover()
    expect(page.locator(".tooltip")).to_contain_text(MARKUP)
    page.get_by_role("link", name="Regressions").click()
    expect(page.locator("#regressions-body")).to_contain_text(MARKUP)


def test_serve_answers_on_loopback_and_to_its_own_name_only(project):
    with local_server(project.path, 0) as server:
        assert server.server_address[0] == "127.0.0.1"
    process = project.start("rlxbench", "serve", "--port=0")
    try:
        port = int(re.search(r"127\.0\.0\.1:(\d+)/", process.stdout.readline())[1])
        for host, status in (("localhost", 200), ("elsewhere.invalid", 403)):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", "/rlxbench/", headers={"Host": host})
            assert connection.getresponse().status == status
    finally:
        process.kill()
        process.communicate()
