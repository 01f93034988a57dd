"""The report of a scorecard, compared with the results of pandas, SciPy and scikit-learn."""

import re
from html import unescape

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from gputree import DecisionTreeClassifier, TreeBinner, load, report


def make_data(seed, row_count=1500, age_shift=0):
    rng = np.random.default_rng(seed)
    age, home = rng.integers(20, 70, row_count) + age_shift, rng.choice(["own", "<b>"], row_count)
    is_bad = rng.random(row_count) < 0.55 - age / 150 + 0.2 * (home == "<b>")
    return pd.DataFrame({"age": age, "home": home}), pd.Series(np.where(is_bad, "bad", "good"))


def fit_card(X, y, **parameters):
    binner = TreeBinner(**{"cuts": {"age": [30, 50]}, "event": "bad"} | parameters).fit(X, y)
    return binner.scorecard(LogisticRegression().fit(binner.transform(X), y), decimals=0)


def read_rows(page, section):
    """Return the cells of each table row in `section`, keyed by the first that is not an index."""
    html = re.search(rf'<section id="{section}">.*?</section>', page, re.DOTALL)[0]
    rows = {}
    for row in re.findall(r"<tr.*?</tr>", html, re.DOTALL):
        cells = re.findall(r"<t[dh]\b.*?</t[dh]>", row, re.DOTALL)
        texts = [unescape(re.sub(r"<.*?>", " ", cell)).strip() for cell in cells]
        key, *values = texts[texts[0].isdecimal() :]
        rows[key] = [value for value in values if value]
    return rows


def find_warnings(page):
    return re.findall(r'data-kind="(\w+)"', page)


def parse_percentage(text):
    return pytest.approx(float(text.removesuffix("%")) / 100, abs=5.1e-4)


def compute_psi(before, after):
    before, after = (pd.Series(bins).value_counts(normalize=True) for bins in (before, after))
    return ((after - before) * np.log(after / before)).sum()


X, Y = make_data(0)


def test_gini_ks_and_bins_match_the_samples():
    card, held_out = fit_card(X, Y), make_data(1)
    page = report(card, X, Y, eval_set=held_out)
    metrics, cells = read_rows(page, "performance"), read_rows(page, "points")["30 < age ≤ 50"]
    for index, (features, y) in enumerate([(X, Y), held_out]):
        scores, is_bad = card.score(features), y == "bad"
        assert metrics["Gini"][index] == f"{2 * roc_auc_score(is_bad, -scores) - 1:.3f}"
        assert metrics["KS"][index] == f"{ks_2samp(scores[is_bad], scores[~is_bad]).statistic:.3f}"
        in_bin = features.age.between(31, 50)
        assert in_bin.mean() == parse_percentage(cells[1 + 2 * index])
        assert is_bad[in_bin].mean() == parse_percentage(cells[2 + 2 * index])
    assert cells[-2:] == [f"{card[1]['woe']:.3f}", f"{card[1]['points']:.0f}"]
    assert find_warnings(page) == [] and "home = <b>" in read_rows(page, "points")
    assert unescape(re.search("<pre>(.*?)</pre>", page, re.DOTALL)[1]) == card.export("sql")


def test_score_bands_match_the_samples():
    card = fit_card(X, Y)
    scores, bands = card.score(X), list(read_rows(report(card, X, Y), "bands").items())[2:]
    for rule, (fraction, rate, predicted) in bands:
        tests = [f"score {test}" for test in rule.replace("≤", "<=").split(", ")]
        in_band = pd.DataFrame({"score": scores}).eval(" and ".join(tests))
        assert in_band.mean() == parse_percentage(fraction)
        assert (Y[in_band] == "bad").mean() == parse_percentage(rate)
        assert card.predict_proba(X)[in_band, 0].mean() == parse_percentage(predicted)
    assert len(bands) == len(set(scores)) == 6


def test_stability_of_later_samples_without_outcomes():
    card, (later, _) = fit_card(X, Y), make_data(2, age_shift=9)
    page = report(card, X, Y, eval_set=make_data(1), stability_set=later)
    rows = read_rows(page, "stability")
    age_bins = (np.searchsorted([30, 50], frame.age) for frame in (X, later))
    assert rows["age"][:2] == [f"{compute_psi(*age_bins):.3f}", "Large shift"]
    assert rows["home"][:2] == [f"{compute_psi(X.home, later.home):.3f}", "Stable"]
    scores = card.score(X), card.score(later)
    assert rows["Score"][0] == f"{compute_psi(*scores):.3f}"
    assert rows["Score"][2] == f"{scores[1].mean() - scores[0].mean():+.1f}"
    assert find_warnings(page) == ["drift"]


def test_integer_weights_give_the_metrics_of_repeated_samples():
    card, weights = fit_card(X, Y), np.arange(len(Y)) % 3
    rows = np.arange(len(Y)).repeat(weights)
    weighted, repeated = (
        report(card, X, Y, sample_weight=weights),
        report(card, X.loc[rows], Y[rows]),
    )
    assert read_rows(weighted, "performance") == read_rows(repeated, "performance")
    assert "size_mismatch" in find_warnings(weighted)


def test_edits_are_marked_and_used(tmp_path):
    card = fit_card(X, Y)
    edited = card.replace_points({"age": {0: 999}})
    edited.save(tmp_path / "card.gpt")
    page = report(load(tmp_path / "card.gpt"), X, Y)
    assert read_rows(page, "points")["age ≤ 30"][-1] == f"999 fitted: {card[0]['points']:.0f}"
    assert page.count('class="edited"') == 1 and "THEN 999" in page
    assert find_warnings(page) == ["no_held_out", "wrong_sign", "edits"]
    expected = roc_auc_score(Y == "bad", -edited.score(X))
    assert read_rows(page, "performance")["AUC"][0] == f"{expected:.3f}"


def test_rare_categories_and_small_bins_are_withheld():
    rare = X.assign(home=X.home.mask(X.index < 3, "castle"))
    page = report(fit_card(rare, Y), rare, Y)
    assert "castle" not in page and "a withheld category" in page and "<pre>" not in page
    outliers, y = X.assign(age=X.age.mask(X.index < 3, 99)), Y.mask(Y.index < 3, "bad")
    page = report(fit_card(outliers, y, cuts=None, min_samples_leaf=1, monotonic=None), outliers, y)
    assert read_rows(page, "points")["age > 84"] == ["3", "0.2%", *"\N{EN DASH}" * 3]
    assert "<pre>" not in page


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_degenerate_data_sets_render(lang):
    card, is_good = fit_card(X, Y), Y == "good"
    constant = card.replace_points(card.to_pandas().assign(points=0))
    one_class = report(constant, X, Y, eval_set=(X[is_good], Y[is_good]), lang=lang)
    assert read_rows(one_class, "performance")["Gini"][:2] == ["0.000", "\N{EN DASH}"]
    tiny = report(card, X, Y, eval_set=(X[:4], Y[:4]), stability_set=X[:1], lang=lang)
    assert find_warnings(tiny) == ["omitted", "no_held_out"]
    assert not re.search(r"\bnan\b", one_class + tiny)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": Y.replace("good", "fine")}, "'fine', which is not one of the classes"),
        ({"y": Y.astype("string").mask(Y.index == 0)}, "not one of the classes"),
        ({"y": Y[1:]}, "y has 1,499 values"),
        ({"X": X[:4], "y": Y[:4]}, "at least 5 samples"),
        ({"eval_set": (X, None)}, "In eval_set.*as stability_set"),
        ({"stability_set": X[["age"]]}, "In stability_set"),
        ({"label": "bad"}, "do not apply to a scorecard"),
        ({"tree": DecisionTreeClassifier(), "stability_set": X}, "needs a scorecard"),
    ],
)
def test_invalid_argument_raises(options, message):
    with pytest.raises(ValueError, match=message):
        report(**{"tree": fit_card(X, Y), "X": X, "y": Y} | options)
