"""The report discloses no category, class or leaf value with fewer than 5 training samples."""

import re

import numpy as np
import pandas as pd
import pytest

from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.data.schema import Column
from gputree.reporting.disclosure import find_rare_categories
from test_report import (
    extract_text,
    get_element,
    get_warning_kinds,
    parse_numbers,
    parse_segments,
    parse_table,
    render_report,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*ID")

SALARIES = {"clerk": 30_000, "engineer": 70_000, "manager": 110_000}


def make_salaries(ceo_salary, ceo_count=1):
    """Three common titles of 60 rows each, followed by the CEO's rows."""
    X = pd.DataFrame({"title": [*SALARIES] * 60 + ["CEO"] * ceo_count})
    return X, X["title"].map(SALARIES | {"CEO": ceo_salary}).rename("salary")


def get_body(page):
    return page[page.index("<body>") :]


def remove_fit_metrics(page):
    """Remove what depends on the total variance: R², RMSE, importance and the pruning curve."""
    for name in ("pruning", "importance", "r2", "rmse", "mae", "bias"):
        page = page.replace(get_element(page, name), "")
    return page


@pytest.mark.parametrize("lang", ["en", "zh"])
@pytest.mark.parametrize("ceo_count", [1, 4])
def test_page_is_independent_of_a_small_leaf_value(lang, ceo_count):
    pages, held_out = [], make_salaries(500_000, ceo_count=6)
    for salary in (987_654, 4_321_987):
        X, y = make_salaries(salary, ceo_count)
        model = DecisionTreeRegressor().fit(X, y)
        page = render_report(model, X, y, eval_set=held_out, lang=lang)
        assert (
            "CEO" not in page
            and "CASE" not in page
            and "5" in extract_text(get_element(page, "sql"))
        )
        assert not np.isclose(parse_numbers(extract_text(get_body(page))), salary, rtol=1e-3).any()
        assert all(title in page and f"{mean:,}" in page for title, mean in SALARIES.items())
        pages.append(remove_fit_metrics(page.replace(get_element(page, "warnings"), "")))
    assert pages[0] == pages[1]


def test_five_rows_are_published():
    X, y = make_salaries(987_654, ceo_count=5)
    page = render_report(DecisionTreeRegressor().fit(X, y), X, y)
    assert "title = CEO" in page and "987,654" in page and "987654" in get_element(page, "sql")
    assert f"against {y.mean():,.0f} overall" in page and "exclude" not in page


def test_no_small_leaf_mean_follows_by_subtraction():
    rng = np.random.default_rng(0)
    X = rng.random((200, 3))
    y = X.sum(axis=1) + rng.normal(0, 0.3, 200)
    model = DecisionTreeRegressor(max_depth=5).fit(X, y)
    cells = re.findall(
        r'<span class="cell">(.*?)</span>', get_element(render_report(model, X, y), "tree")
    )
    is_published = np.array([bool(parse_numbers(cell)) for cell in cells[5::3]])
    membership = model.decision_path(X).toarray().T
    assert 10 < is_published.sum() < len(membership) == len(is_published)
    # Rows that no published mean separates form the smallest groups with a computable mean.
    published = membership[is_published]
    _, group_sizes = np.unique(published[:, published.any(axis=0)], axis=1, return_counts=True)
    assert group_sizes.min() >= 5


def test_page_is_independent_of_a_small_leaf_class():
    X = pd.DataFrame({"x": [0.0] * 40 + [1.0] * 40 + [2.0] * 3})
    y = np.array(["a"] * 40 + ["b"] * 40 + ["a"] * 3)
    model = DecisionTreeClassifier().fit(X, y)
    page = render_report(model, X, y)
    (small_leaf,) = set(model.apply(X[-3:]))
    assert list(parse_segments(page))[-1] == small_leaf
    assert not any(map(parse_numbers, parse_segments(page)[small_leaf][4:]))
    assert re.findall(r'<span class="predicts">(\w*)<', page) == ["Predicts", "", "a", "", "b", ""]
    assert "CASE" not in page


@pytest.mark.parametrize(
    ("dtype", "parameters"),
    [
        ("str", {}),
        ("str", {"min_category_size": 5}),
        ("str", {"missing": "surrogate"}),
        ("ordered", {}),
        ("one-hot", {}),
    ],
)
def test_rare_categories_are_withheld(dtype, parameters):
    names = [f"secret{index:02}" for index in range(40)]
    X = pd.DataFrame({"patient": names * 3 + ["walk-in", "referred"] * 100})
    y = X["patient"].isin([*names[20:], "walk-in"])
    if dtype == "ordered":
        categories = ["referred", *names, "secret unused", "walk-in"]
        X = X.astype(pd.CategoricalDtype(categories, ordered=True))
    elif dtype == "one-hot":
        X = pd.get_dummies(X)
    elif "missing" in parameters:
        X.insert(0, "score", y * 1.0)
    model = DecisionTreeClassifier(max_depth=3, **parameters).fit(X, y)
    for lang in ("zh", "en"):
        page = render_report(
            model, X, y, eval_set=(pd.concat([X, X]), pd.concat([y, y])), lang=lang
        )
        assert "secret" not in page
    assert "fewer than 5 training samples" in get_element(page, "sql")
    assert "walk-in" in page or "missing" in parameters


def test_rows_with_zero_weight_do_not_make_a_category_common():
    X, y = make_salaries(110_000, ceo_count=8)
    weights = (np.arange(len(y)) < len(y) - 4) * 1.0
    model = DecisionTreeRegressor().fit(X, y, weights)
    assert "CEO" not in render_report(model, X, y, sample_weight=weights)


@pytest.mark.parametrize("spelling", ["RENT ", "rent.", "\N{FULLWIDTH LATIN SMALL LETTER R}ent"])
def test_rare_spelling_is_published_only_if_merged_with_a_common_category(spelling):
    categories, row_counts = ("rent", spelling, "secret"), {"rent": 50, spelling: 1, "secret": 1}
    assert find_rare_categories(Column("category", categories, (0, 0, 0)), row_counts) == {2}
    assert find_rare_categories(Column("category", categories, (0, 1, 2)), row_counts) == {1, 2}


def test_rare_category_of_an_unused_column_keeps_the_sql():
    X, y = make_salaries(0, ceo_count=0)
    X["office"] = ["secret"] + ["main"] * (len(y) - 1)
    page = render_report(DecisionTreeRegressor().fit(X, y), X, y)
    assert "CASE" in page and "secret" not in page


@pytest.mark.parametrize("labels", [["flu", "cold", "secret"], ["flu", "flu", "secret"]])
def test_rare_class_is_withheld(labels):
    X, y = np.arange(83.0).reshape(-1, 1), np.repeat(labels, [50, 30, 3])
    page = render_report(DecisionTreeClassifier(min_samples_leaf=5).fit(X, y), X, y)
    assert "secret" not in page and ("y = cold" in page) == ("cold" in labels)


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_too_few_samples_give_no_statistics(lang):
    X, y = make_salaries(987_654, ceo_count=0)
    model = DecisionTreeRegressor().fit(X, y)
    pages = [
        render_report(model, X, y, eval_set=(X[:4], y[:4] * factor), lang=lang) for factor in (1, 7)
    ]
    assert pages[0] == pages[1] and "too_few_held_out" in get_warning_kinds(pages[0])
    pages = []
    for targets in (y[:3], y[:3] * 7):
        model = DecisionTreeRegressor().fit(X[:3], targets)
        pages.append(render_report(model, X[:3], targets, eval_set=(X, y), lang=lang))
    assert pages[0] == pages[1] and get_warning_kinds(pages[0]) == {"too_few_rows"}


def test_page_is_independent_of_which_few_held_out_rows_have_a_value():
    X, y = make_salaries(0, ceo_count=0)
    model = DecisionTreeRegressor().fit(X, y)
    X_held = pd.DataFrame({"title": ["manager"] + ["engineer"] * 2 + ["clerk"] * 30})
    pages = [
        render_report(model, X, y, eval_set=(X_held, [*targets, *[30_000] * 30]))
        for targets in ([90_000, 80_000, 80_000], [130_000, 60_000, 60_000])
    ]
    assert parse_table(get_element(pages[0], "segments")) == parse_table(
        get_element(pages[1], "segments")
    )
    gains = [re.search(r"(?s)<h3>Gains.*?</figure>", page)[0] for page in pages]
    assert gains[0] == gains[1]


def test_shifted_threshold_is_withheld_if_it_is_one_row_value():
    X = np.r_[np.arange(50.0), 7_654_321 + np.arange(50.0)].reshape(-1, 1)
    y = X[:, 0] > 100
    splits = get_element(render_report(DecisionTreeClassifier().fit(X, y), X, y), "splits")
    assert "7654321" not in splits.replace(",", "") and "next higher value (withheld)" in splits
