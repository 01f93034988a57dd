"""The report's statistics, parsed from the page and compared with pandas, SciPy and sklearn."""

import re
import string
import tomllib
from html import unescape
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.exceptions import NotFittedError

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, report
from loans import fit_on_loans, split_loans


def render_report(model, X, y, **options):
    return report(model, X, y, n_resamples=5, **options)


def extract_text(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def get_element(page, name):
    return re.search(rf'(?s)<(\w+) id="{name}".*?</\1>', page)[0]


def parse_table(html):
    rows = re.findall(r"(?s)<tr.*?</tr>", html)
    cells = [list(map(extract_text, re.findall(r"(?s)<td.*?</td>", row))) for row in rows]
    return list(filter(None, cells))


def parse_numbers(text):
    matches = re.findall(r"(-?\d[\d,]*\.?\d*)(%?)", text)
    return [float(digits.replace(",", "")) / (100 if sign else 1) for digits, sign in matches]


def get_metric_values(page, name):
    return [parse_numbers(cell)[0] for cell in parse_table(get_element(page, name))[0][:2]]


def get_warning_kinds(page):
    return set(re.findall(r'data-kind="(\w+)"', page))


def parse_segments(page):
    leaves = map(int, re.findall(r'data-leaf="(\d+)"', page))
    return dict(zip(leaves, parse_table(get_element(page, "segments")), strict=True))


@pytest.fixture(scope="module")
def weighted_report():
    """A tree with class weights, its training and held-out sets, and its report."""
    model, (training, held_out) = fit_on_loans(class_weight="balanced"), split_loans()
    return model, training, held_out, render_report(model, *training, eval_set=held_out)


def test_segments_have_observed_rates_under_class_weights(weighted_report):
    model, training, held_out, page = weighted_report
    actual = parse_segments(page)
    assert len(actual) == model.get_n_leaves()
    for (X, y), start in ((training, 2), (held_out, 6)):
        for leaf, is_bad in (y == "yes").groupby(model.apply(X)):
            rows, fraction, rate, lift = map(parse_numbers, actual[leaf][start : start + 4])
            interval = stats.binomtest(is_bad.sum(), len(is_bad)).proportion_ci(method="wilson")
            assert rows + fraction == pytest.approx([len(is_bad), len(is_bad) / len(y)], abs=6e-4)
            assert rate == pytest.approx([is_bad.mean(), *interval], abs=1e-3)
            assert lift == pytest.approx([is_bad.mean() / (y == "yes").mean()], abs=6e-3)
    rates = [parse_numbers(row[4])[0] for row in actual.values()]
    assert rates == sorted(rates, reverse=True)
    assert get_warning_kinds(page) == {"miscalibrated"}


def test_finding_matches_the_held_out_set(weighted_report):
    model, _, (X, y), page = weighted_report
    top_leaves = list(map(int, re.findall(r'data-leaf="(\d+)" class="top-segment"', page)))
    is_inside = np.isin(model.apply(X), top_leaves)
    fraction, captured = is_inside.mean(), is_inside[y == "yes"].mean()
    assert captured > 2 * fraction
    assert (
        f"hold {fraction:.0%} of samples and {captured:.0%} of those with defaulted = yes." in page
    )
    unrelated = X, y.sample(frac=1, random_state=0)
    assert "do not confirm it" in render_report(model, *weighted_report[1], eval_set=unrelated)


@pytest.mark.parametrize("has_weights", [False, True])
def test_classification_metrics_match_scikit_learn(weighted_report, has_weights):
    model, training, held_out, page = weighted_report
    datasets = [
        (X, y, X["age"] // 10 - 2 if has_weights else None) for X, y in (training, held_out)
    ]
    if has_weights:
        page = render_report(model, *training, sample_weight=datasets[0][2], eval_set=datasets[1])
    for index, (X, y, weights) in enumerate(datasets):
        arguments = {"y_true": y == "yes", "sample_weight": weights}
        scores = model.predict_proba(X)[:, 1]
        fpr, tpr, _ = metrics.roc_curve(y_score=scores, **arguments)
        expected = {
            "auc": metrics.roc_auc_score(y_score=scores, **arguments),
            "pr_auc": metrics.average_precision_score(y_score=scores, **arguments),
            "ks": (tpr - fpr).max(),
            "brier": metrics.brier_score_loss(y_proba=scores, **arguments),
        }
        actual = {name: get_metric_values(page, name)[index] for name in expected}
        assert actual == pytest.approx(expected, abs=6e-4)


def test_regression_statistics_match_references():
    rng = np.random.default_rng(0)
    X = rng.random((1200, 3))
    y = 100 * (X[:, 0] > 0.7) + 20 * X[:, 1] + rng.exponential(5, 1200)
    model = DecisionTreeRegressor(max_depth=2).fit(X[:800], y[:800])
    X, X_held, y, y_held = X[:800], X[800:], y[:800], y[800:]
    page, predicted = render_report(model, X, y, eval_set=[(X_held, y_held)]), model.predict(X_held)
    for name, metric in (("r2", metrics.r2_score), ("mae", metrics.mean_absolute_error)):
        assert get_metric_values(page, name)[1] == pytest.approx(
            metric(y_held, predicted), abs=1e-3
        )
    for leaf, leaf_targets in pd.Series(y_held).groupby(model.apply(X_held)):
        interval = stats.ttest_1samp(leaf_targets, 0).confidence_interval()
        assert parse_numbers(parse_segments(page)[leaf][8]) == pytest.approx(
            [leaf_targets.mean(), *interval], rel=5e-3
        )
    assert f"{y_held[X_held[:, 0] > 0.7].sum() / y_held.sum():.0%} of the total y" in page
    assert "Distribution of residuals" in page and "AUC" not in page

    importances = parse_table(get_element(page, "importance"))
    assert [row[0] for row in importances] == ["feature_0", "feature_1"]
    # Permuting the only strong feature adds twice its explained variance to the squared error.
    explained = np.var(100 * (X_held[:, 0] > 0.7)) / np.var(y_held)
    assert parse_numbers(importances[0][1])[0] == pytest.approx(2 * explained, rel=0.1)
    assert "of the total" not in render_report(model, X, y - 50)


def test_stability_separates_signal_splits_from_noise():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 100, (1000, 6)), columns=list("abcdef"), dtype=float)
    y = (X["a"] > 29) ^ (rng.random(1000) < 0.05)
    page = report(DecisionTreeClassifier(max_depth=2).fit(X, y), X, y, n_resamples=20)
    root, *others = map(
        extract_text, re.findall(r"(?s)<article>.*?</article>", get_element(page, "splits"))
    )
    assert root.startswith("Stable a ≤ 29.5") and "100% of refits" in root
    assert f"{(X['a'] <= 29).mean():.0%} of the values here" in root
    down, up = X["a"].between(27, 29).sum(), X["a"].between(30, 32).sum()
    assert f"{down} going down, {up} going up" in root
    assert len(others) == 2 and not any(text.startswith("Stable") for text in others)


@pytest.mark.parametrize(
    ("values", "low", "high"),
    [
        ([1, 2, 3, 4], "1", "3"),
        ([0, 0, 1, 1], "below all values", "1"),
        ([1, 99, 101, 200], "90", "110"),
    ],
)
def test_splits_show_the_shifted_thresholds(values, low, high):
    X, y = np.repeat(values, 20).reshape(-1, 1) * 1.0, np.repeat([0, 1], 40)
    model = DecisionTreeClassifier().fit(X, y)
    down = 20 if low[0].isdigit() else 40
    expected = f"moves to {low} or to {high}: {down} going down, {down} going up"
    assert expected in render_report(model, X, y)
    assert f"上调至 {high} 则" in render_report(model, X, y, lang="zh")


def test_segments_show_the_leaf_numbers_of_apply(weighted_report):
    model, (X, _), _, page = weighted_report
    rows = parse_table(get_element(page, "segments"))
    row_counts = {int(row[0].split("leaf ")[1]): parse_numbers(row[2])[0] for row in rows}
    assert row_counts == pd.Series(model.apply(X)).value_counts().to_dict()
    assert f"Segment 1 · leaf {next(iter(row_counts))} ·" in page
    assert set(map(int, re.findall(r"leaf (\d+)", get_element(page, "tree")))) == set(row_counts)


def test_a_branch_lists_only_the_categories_that_reach_it():
    X = pd.DataFrame({"grade": [*"abc"] * 20})
    y = X["grade"].map({"a": 0.0, "b": 10.0, "c": 11.0})
    outline = extract_text(
        get_element(render_report(DecisionTreeRegressor().fit(X, y), X, y), "tree")
    )
    assert re.findall(r"grade (= \w|in {.*?})", outline) == ["= a", "in {b, c}", "= b", "= c"]


def test_drift_detects_shifted_features(weighted_report):
    model, (X, y), (X_held, y_held), _ = weighted_report
    X_held = X_held.assign(age=X_held["age"] + 15, home=X_held["home"].replace("own", "boat"))
    page = render_report(model, X, y, eval_set=(X_held, y_held))
    actual = {row[0].split()[0]: row[1:] for row in parse_table(get_element(page, "drift"))}
    assert {name for name, row in actual.items() if row[1] != "Stable"} == {"age", "home"}
    before, after = (frame["purpose"].value_counts(normalize=True) for frame in (X, X_held))
    psi = ((after - before) * np.log(after / before)).sum()
    assert float(actual["purpose"][0]) == pytest.approx(psi, abs=6e-4)
    assert parse_numbers(actual["home"][3])[0] == pytest.approx(
        (X_held["home"] == "boat").mean(), abs=1e-3
    )
    assert "drift" in get_warning_kinds(page)


@pytest.mark.filterwarnings("ignore:.*ID")
def test_overfitted_model_gets_warnings_and_discloses_no_id():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "customer": [f"secret{index}" for index in range(600)],
            "row": np.arange(600),
            "note": np.where(rng.random(600) < 0.7, np.nan, rng.random(600)),
        }
    )
    y = np.arange(600) % 25 == 0
    model = DecisionTreeClassifier(categorical_split="subset").fit(X[:400], y[:400])
    page = render_report(model, X[:400], y[:400], eval_set=(X[400:], y[400:]))
    assert get_warning_kinds(page) == {
        "overfit",
        "small_leaves",
        "ids",
        "mostly_missing",
        "imbalance",
        "drift",
    }
    assert "new ones: customer, row." in page and "withheld categories" in page
    assert "secret" not in page and "CASE" not in page
    assert {"no_held_out", "size_mismatch"} <= get_warning_kinds(render_report(model, X, y))


def test_page_contains_no_individual_feature_value_or_target():
    rng = np.random.default_rng(0)
    X, y = rng.uniform(1e6, 9e6, (3000, 2)), rng.uniform(1e6, 9e6, 3000)
    page = render_report(DecisionTreeRegressor().fit(X, y), X, y)
    assert len(page) < 200_000 and "SQL of a tree with over 500" in page
    shown = np.round(parse_numbers(extract_text(page[page.index("<body>") :])))
    # A few may coincide with the thousands of seven-digit values.
    assert np.isin(np.round([*X.ravel(), *y]), shown).sum() <= 2


def test_positive_class_selection(weighted_report):
    model, (X, y), *_ = weighted_report
    assert "defaulted = no" in render_report(model, X, y, label="no")
    X = np.arange(40.0).reshape(-1, 1)
    for labels, expected in ((["bad", "good"], "y = bad"), ([0, 1], "y = 1")):
        y = np.repeat(labels, [10, 30])
        assert expected in render_report(DecisionTreeClassifier().fit(X, y), X, y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_edge_case_data_renders_no_nan_or_infinity(seed):
    rng = np.random.default_rng(seed)
    n_rows, values = [1, 3, 12, 150][seed % 4], [np.nan, -np.inf, np.inf, 0, 1e-9, 1, 2, 1e300]
    X, is_regression = rng.choice(values, (2, n_rows, 3)), seed % 3 == 0
    y = rng.integers(0, 1 + seed % 5, n_rows) * (-1e-9 if is_regression else 1)
    model = (DecisionTreeRegressor if is_regression else DecisionTreeClassifier)().fit(X[0], y)
    page = render_report(model, X[0], y, eval_set=(X[1], np.sort(y)), lang=["en", "zh"][seed % 2])
    assert not re.search(r"\bnan\b", page) and not re.search(r'(d|x|y|style)="[^"]*inf', page)


def test_languages_have_the_same_keys_and_fields():
    def load_fields(language):
        source = files("gputree.reporting") / "languages" / f"{language}.toml"
        return {
            key: {field for _, field, *_ in string.Formatter().parse(template) if field}
            for key, template in tomllib.loads(source.read_text(encoding="utf-8")).items()
            if not key.endswith("_one")
        }

    assert load_fields("en") == load_fields("zh")


def test_invalid_arguments_preserve_the_existing_file(weighted_report, tmp_path):
    model, (X, y), held_out, page = weighted_report
    path = tmp_path / "report.html"
    assert render_report(model, X, y, path=path, eval_set=held_out) is None
    for options, message in [
        ({"lang": "fr"}, "lang must be"),
        ({"label": "maybe"}, "label must be"),
        ({"eval_set": X}, "eval_set must be"),
        ({"eval_set": [held_out, held_out]}, "eval_set must be"),
        ({"eval_set": (X, y[:5])}, "In eval_set"),
    ]:
        with pytest.raises(ValueError, match=message):
            render_report(model, X, y, path=path, **options)
    with pytest.raises(NotFittedError):
        render_report(DecisionTreeClassifier(), X, y, path=path)
    assert path.read_text(encoding="utf-8") == page
