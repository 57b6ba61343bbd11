"""How reports show a model's series, and a figure whose output was not checked against float64."""

import csv
import io
from dataclasses import replace

import pytest
from browsing import texts, visit, watched_page
from histories import NoRepository, noisy, write
from model_histories import CATALOG, UNCHECKED, compare_last_two, figures, measurement, review_of, runs, write_logs

from rlxbench.analysis.history.review import review
from rlxbench.core.cell import CheckKind, Precision
from rlxbench.core.series import THROUGHPUT
from rlxbench.report import comparison as comparison_report
from rlxbench.report import regressions as regressions_report
from rlxbench.report.comment import as_comment
from rlxbench.report.markdown import as_markdown
from rlxbench.report.numbers import figure
from rlxbench.report.rows import as_csv, as_row
from rlxbench.report.sheets import notes, sheets, tally
from rlxbench.report.site.writing import About, write_pages
from rlxbench.report.terminal import TextConsole, as_text

ON_A_GPU = figures(p95=0.011, kernel_p50=0.009, kernel_cold=0.0095, compile_time=21.5)
MARKUP = "=<b>|\x1b[2J\n*x*/s"


def outcome(**fields):
    return measurement(**{"figures": ON_A_GPU} | fields).outcome


def catalog_with_unit(unit):
    decoder = CATALOG.patterns["decoder"]
    series = tuple(replace(each, unit=unit) if each == THROUGHPUT else each for each in decoder.series)
    return replace(CATALOG, patterns={"decoder": type("Decoder", (decoder,), {"series": series})})


def printed(show, subject):
    text = io.StringIO()
    show(TextConsole(file=text, color_system=None), subject, everything=False)
    return text.getvalue()


def unchecked(history):
    return [fields | UNCHECKED for fields in history]


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (12345.0, "tokens/s", "12.3 k tokens/s"),
        (999_900.0, "Tokens/s", "1.00 M Tokens/s"),
        (87.65, "images/s", "87.7 images/s"),
        (52012.3, "GFLOP/s", "52012 GFLOP/s"),
    ],
)
def test_a_rate_gets_a_prefix_unless_its_unit_has_one(value, unit, text):
    assert figure(value, unit, with_unit=True) == text


def test_a_models_sheet_leads_with_its_main_figures_and_fits_a_terminal():
    outcomes = [outcome(), outcome(device="torch-cpu", reference=Precision.FLOAT32)]
    lines = as_text(sheets(CATALOG, outcomes)).splitlines()
    assert " ".join(lines[1].split()) == "size policy device p50 throughput mean peak memory compile time error"
    assert "12.3 k tokens/s" in lines[3] and lines[4].endswith("1.0e-07 (f32)")
    assert "cold device clock" in lines[-4] and max(map(len, lines)) <= 105


def test_a_model_with_few_figures_has_one_sheet():
    assert len(list(sheets(CATALOG, [outcome(figures=figures())]))) == 1


def test_a_unit_stays_text():
    catalog = catalog_with_unit(MARKUP)
    assert "12.3 k =<b>|[2J *x*/s" in as_text(sheets(catalog, [outcome()]))
    assert r"=\<b\>\|" in as_markdown(sheets(catalog, [outcome()]), [])
    (row,) = csv.DictReader(io.StringIO(as_csv([outcome()], catalog)))
    assert row["throughput_unit"] == "'=<b>|[2J\n*x*/s"


def test_new_columns_come_after_those_of_the_first_release():
    columns = as_csv([outcome()], CATALOG).splitlines()[0].split(",")
    assert columns[16:21] == ["launches", "error", "roofline", "disturbed", "checked"]


def test_a_run_says_how_each_output_was_checked():
    outcomes = [outcome(**UNCHECKED), outcome(policy="bf16", reference=Precision.FLOAT32, check=CheckKind.ROUNDING)]
    rows = [as_row(each, CATALOG) for each in outcomes]
    assert [(row["checked"], row["reference"]) for row in rows] == [(False, None), (True, "float32")]
    assert as_text(sheets(CATALOG, outcomes)).splitlines()[3].endswith("unchecked")
    assert [row["check"] for row in rows] == ["none", "rounding"]
    assert [note.reason for note in notes(outcomes)] == [
        "unchecked, as the model has switched the check of its output off",
        "checked only for rounding, against its own code in float32",
    ]
    assert tally(outcomes) == "2 ok (1 unchecked)"


@pytest.mark.parametrize("side", [0, 1])
def test_a_comparison_marks_a_cell_that_either_side_left_unchecked(tmp_path, side):
    history = runs([0.01, 0.05])
    history[side] |= UNCHECKED
    comparison = compare_last_two(tmp_path, history)
    assert {row["checked"] for row in comparison_report.as_json(comparison)["cells"]} == {False}
    assert "torch-cuda [unchecked]" in printed(comparison_report.show_comparison, comparison)
    assert r"torch-cuda \[unchecked\]" in as_comment(comparison)


def test_an_unchecked_cell_is_named_even_if_nothing_changed(tmp_path):
    history = unchecked(runs([0.01] * 8))
    comparison = compare_last_two(tmp_path / "compare", history)
    assert "unchecked" in printed(comparison_report.show_comparison, comparison)
    assert "unchecked" in printed(regressions_report.show_review, review_of(tmp_path / "history", history))


def test_a_finding_is_unchecked_if_the_figures_around_it_are(tmp_path):
    history = runs([0.01] * 6 + [0.02] * 6 + [0.06] * 6)
    found = review_of(tmp_path, [*history[:9], *unchecked(history[9:])])
    assert [regressions_report.headline(each).endswith("[unchecked]") for each in found.findings] == [True, False]
    assert {row["checked"] for row in regressions_report.as_json(found)["regressions"]} == {True, False}


def test_a_plain_benchmark_is_unchecked(tmp_path):
    write(tmp_path, {"suite.time_sort": noisy([1] * 6 + [2] * 6)})
    (row,) = regressions_report.as_json(review(tmp_path, NoRepository(tmp_path), tmp_path))["regressions"]
    assert row["checked"] is False


def test_stock_asv_compare_marks_an_unchecked_cell(users_project):
    commits = [users_project.first, users_project.commit()]
    write_logs(users_project.results, unchecked(runs([0.01, 0.05])), commits.__getitem__)
    write(users_project.results, {"suite.time_sort": [1, 1]}, commits=commits.__getitem__)
    table = users_project.asv("compare", *commits)
    assert "Plain asv benchmarks and commands are unchecked" in table
    (row,) = [line for line in table.splitlines() if "track_throughput" in line]
    assert row.startswith("| + ") and "tokens/s" in row and "[unchecked]" in row


def write_dashboard(folder, history, catalog=CATALOG):
    """Return the address of the pages, which are written without the model's suite."""
    results = write_logs(folder / "results", history, catalog=catalog)
    repository = NoRepository(folder)
    about = About("project", "", results, repository, replace(CATALOG, patterns={}))
    write_pages(folder / "html", review(results, repository, folder), about)
    return (folder / "html/index.html").as_uri()


def test_the_dashboard_has_no_latest_figure_or_error_that_the_last_run_lacks(tmp_path, browser):
    index = write_dashboard(tmp_path, [*runs([0.01] * 2, compile_time=20), *unchecked(runs([0.01]))])
    with watched_page(browser) as page:
        latest = visit(page, index, view="history", series="compile_time").locator(".latest")
        assert not latest.locator(".value").count()
        assert texts(latest.locator(".reason")) == ["the cell runs, but gives no compile time"]
        (text,) = texts(visit(page, index, view="history").locator(".latest"))
        assert "unchecked" in text and "error" not in text


def test_the_dashboard_shows_the_unit_and_how_the_output_was_checked(tmp_path, browser):
    history = [*unchecked(runs([0.01] * 2)), {"figures": figures(), "policy": "bf16", "reference": "float32"}]
    index = write_dashboard(tmp_path, history, catalog_with_unit("<i>tokens</i>/s"))
    expected = [
        ({"view": "overview", "policy": "f32"}, ["k <i>tokens</i>/s", "unchecked"]),
        ({"view": "overview", "policy": "bf16"}, ["checked against float32"]),
        ({"view": "compare"}, ["unchecked", "error 1.0e-7 against float32"]),
        ({"view": "history", "policy": "f32", "series": "throughput"}, ["k <i>tokens</i>/s", "○ unchecked"]),
    ]
    with watched_page(browser) as page:
        for address, phrases in expected:
            (text,) = texts(visit(page, index, **address))
            assert all(phrase in text for phrase in phrases), text
