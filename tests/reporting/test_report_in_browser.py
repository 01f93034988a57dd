"""The report in headless Chromium. `--basetemp` keeps the screenshots and PDFs for inspection."""

import re
import shutil
import warnings

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from gputree import DecisionTreeClassifier, TreeBinner, report
from loans import fit_on_loans, split_loans

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")

SECTIONS = ["warnings", "tree", "segments", "performance", "pruning", "splits", "importance"]
SECTIONS += ["drift", "sql"]
OVERLAPPING_LABELS = """() => [...document.querySelectorAll("svg")].flatMap((chart) => {
    const texts = [...chart.querySelectorAll("text")].map((t) => [t.textContent, t.getBBox()]);
    const overlaps = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width
        && a.y < b.y + b.height - 2 && b.y < a.y + a.height - 2;
    return texts.filter(([, a], index) => texts.slice(0, index).some(([, b]) => overlaps(a, b)));
})"""
PAPER_WIDTH = 688  # A4 within the page's margins, in CSS pixels.


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=CHROMIUM)
        yield chromium.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
        chromium.close()


@pytest.fixture
def open_in_browser(browser, tmp_path):
    """A function that opens a report. The page must make no other request and log no error."""
    path, page, requests, errors = tmp_path / "report.html", browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))

    def open_report(model, X, y, **options):
        report(model, X, y, path, **{"n_resamples": 10} | options)
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert (requests, errors) == ([path.as_uri()], [])


def measure_overflow(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    return page.evaluate("document.documentElement.scrollWidth") - width


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_page_fits_desktop_mobile_and_print_widths(open_in_browser, lang, tmp_path):
    training, held_out = split_loans()
    model = fit_on_loans(max_depth=7, min_samples_leaf=5)
    page = open_in_browser(model, *training, eval_set=held_out, lang=lang)
    assert page.locator("section").evaluate_all("all => all.map(s => s.id)") == SECTIONS
    assert measure_overflow(page, 380) <= 0 and measure_overflow(page, 1000) <= 0
    assert page.evaluate(OVERLAPPING_LABELS) == []
    page.screenshot(path=tmp_path / "screen.png")
    if lang == "zh":
        untranslated_words = " ".join(
            map(str, [*training[0].columns, *training[0].to_numpy().ravel()])
        )
        untranslated_words += " defaulted yes gputree min_samples_leaf Brier Spark"
        words = set(re.findall(r"\b[A-Z]?[a-z_]{3,}\b", page.inner_text("body").split("SQLite")[0]))
        assert words <= set(untranslated_words.split())

    count_collapsed = "document.querySelectorAll('#tree details:not([open])').length"
    page.evaluate(f"addEventListener('beforeprint', () => (collapsedInPrint = {count_collapsed}))")
    pdf = page.pdf(path=tmp_path / "printed.pdf", format="A4")
    assert 4 <= len(re.findall(rb"/Type /Page\b", pdf)) <= 14
    assert page.evaluate("collapsedInPrint") == 0 < page.evaluate(count_collapsed)
    page.emulate_media(media="print")
    assert (
        measure_overflow(page, PAPER_WIDTH) <= 0 and not page.locator("button").first.is_visible()
    )


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_scorecard_page_fits_desktop_mobile_and_print_widths(open_in_browser, lang):
    (X, y), held_out = split_loans()
    binner = TreeBinner().fit(X, y)
    with warnings.catch_warnings(action="ignore"):  # Noise columns may get the wrong sign.
        card = binner.scorecard(LogisticRegression().fit(binner.transform(X), y), decimals=0)
    options = {"eval_set": held_out, "stability_set": X[:500], "n_resamples": None}
    page = open_in_browser(card, X, y, lang=lang, **options)
    assert measure_overflow(page, 380) <= 0 and measure_overflow(page, 1000) <= 0
    assert page.evaluate(OVERLAPPING_LABELS) == []
    page.emulate_media(media="print")
    assert measure_overflow(page, PAPER_WIDTH) <= 0


def test_user_text_is_escaped_in_tree_and_copied_sql(open_in_browser):
    name, label = "<b>收入</b> {event}", "</pre><img src=x>'\r\n&amp;"
    X = pd.DataFrame({name: [label] * 30 + ["{{ 1 + 1 }}"] * 50})
    y = pd.Series(["<i>bad</i>"] * 30 + ["good"] * 50, name='"</title><script>')
    model = DecisionTreeClassifier().fit(X, y)
    page = open_in_browser(model, X, y)
    assert page.title().endswith('"</title><script> = <i>bad</i>')
    assert page.locator("img").count() == 0 and page.locator("script").count() == 1

    branch = page.locator("#tree").get_by_text(f"{name} = {label!r}")
    assert branch.is_visible()
    page.locator("#tree summary").click()
    assert not branch.is_visible()

    page.get_by_text("PostgreSQL").click()
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()
    expected = model.export("sql", dialect="postgres", result="probability", label="<i>bad</i>")
    assert page.evaluate("navigator.clipboard.readText()") == expected
