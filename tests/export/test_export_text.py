"""The text export matches the fitted tree and scikit-learn's layout."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from sklearn.exceptions import NotFittedError

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, export_text, load
from model_files.make import FIXTURE_DIRECTORY


def fit_stump(low, high):
    return DecisionTreeClassifier().fit([[low], [high]], [0, 1])


def parse_printed_threshold(model, **options):
    return export_text(model, **options).split()[3]


@pytest.mark.parametrize("estimator_class", [DecisionTreeClassifier, DecisionTreeRegressor])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_depth": 0},
        {"max_depth": 2, "spacing": 1},
        {"show_weights": True, "decimals": 3, "spacing": 5},
        {"feature_names": ["age"], "class_names": np.array(["x", "y", "z"])},
    ],
    ids=str,
)
def test_layout_matches_scikit_learn_without_missing_values(estimator_class, options):
    rng = np.random.default_rng(0)
    # These weights sum exactly. With others, rounding makes scikit-learn split pure nodes.
    data = np.arange(30.0)[:, None], rng.integers(0, 3, 30), rng.integers(64, 128, 30) / 64
    reference = getattr(sklearn.tree, estimator_class.__name__)(max_depth=4).fit(*data)
    text = export_text(estimator_class(max_depth=4).fit(*data), **options)
    assert text == sklearn.tree.export_text(reference, **options)


@pytest.mark.parametrize(
    ("missing_class", "left_ending", "right_ending"),
    [("a", " or missing", ""), ("b", "", " or missing")],
)
def test_default_branch_is_marked_or_missing(missing_class, left_ending, right_ending):
    frame = pd.DataFrame({"rate": [0.0012, 0.0034, np.nan]})
    assert export_text(DecisionTreeClassifier().fit(frame, ["a", "b", missing_class])) == (
        f"|--- rate <= 0.0023{left_ending}\n"
        "|   |--- class: a\n"
        f"|--- rate >  0.0023{right_ending}\n"
        "|   |--- class: b\n"
    )


def test_split_on_missingness_prints_present_and_missing():
    model = DecisionTreeRegressor().fit([[3.0]] * 4 + [[np.nan]] * 4, [0] * 4 + [1 / 3] * 4)
    assert export_text(model).splitlines() == [
        "|--- feature_0 is present",
        "|   |--- value: [0.00]",
        "|--- feature_0 is missing",
        "|   |--- value: [0.33]",
    ]


@pytest.mark.parametrize(
    ("low", "high", "decimals", "expected"),
    [
        (0.1, 0.2, 0, "0.15"),
        (0.1, 0.2, 20, "0.15000000000000000000"),
        (8000.0, 12000.0, 0, "10000"),
        (8000.0, 12000.0, 2, "10000.00"),
        (4e-9, 5e-9, 2, "4.5e-09"),
    ],
)
def test_decimals_only_pads_thresholds(low, high, decimals, expected):
    assert parse_printed_threshold(fit_stump(low, high), decimals=decimals) == expected


@pytest.mark.parametrize(
    ("low", "high"),
    [(1.0, np.nextafter(1, 2)), (1.2e308, 1.6e308), (0.0, 5e-324), (-np.inf, 0.0), (0.0, np.inf)],
)
def test_printed_threshold_equals_stored_threshold(low, high):
    model = fit_stump(low, high)
    threshold = float(parse_printed_threshold(model))
    assert threshold == model.tree_.threshold[0]
    assert low <= threshold < high


def test_single_leaf_prints_its_label():
    assert export_text(DecisionTreeClassifier().fit([[0.0]], ["only"])) == "|--- class: only\n"


@pytest.mark.parametrize(
    ("values", "first_line"),
    [
        (["b", "missing", "c"], "x in {b, 'missing'}"),
        (["b", "a, b", "c"], "x in {'a, b', b}"),
        (pd.Categorical(["S", "M", "L"], ["S", "M", "L"], ordered=True), "x <= M"),
        ([dt.date(2024, 2, day) for day in (1, 28, 29)], "x <= 2024-02-28"),
        (
            pd.to_datetime([0, 1, 2], unit="h", utc=True).tz_convert("Asia/Tokyo"),
            "x <= 1970-01-01 01:30:00 UTC",
        ),
        (pd.to_timedelta([-50, -49, 1], "h"), "x <= -1 day 0:00:00"),
    ],
)
def test_conditions_are_formatted_by_column_kind(values, first_line):
    model = DecisionTreeClassifier().fit(pd.DataFrame({"x": values}), [0, 0, 1])
    assert f"|--- {first_line}" in export_text(model).splitlines()


@pytest.mark.parametrize(
    ("missing", "left", "right"),
    [
        ("surrogate", "[if missing: z >  1.50; then here]", "[if missing: z <= 1.50]"),
        ("fractional", "or 75% of missing values", "or 25% of missing values"),
    ],
)
def test_surrogate_and_fractional_routing_is_printed(missing, left, right):
    frame = pd.DataFrame({"x": [1, 2, 3, 4] * 2, "z": [4, 3, 2, 1] * 2})
    frame = pd.concat([frame, pd.DataFrame({"x": [np.nan], "z": [np.nan]})])
    model = DecisionTreeClassifier(missing=missing, max_depth=1)
    text = export_text(model.fit(frame, [0, 0, 0, 1] * 2 + [0]))
    assert text.splitlines()[::2] == [f"|--- x <= 3.50 {left}", f"|--- x >  3.50 {right}"]


def test_export_prints_values_exactly():
    model = DecisionTreeRegressor().fit([[0], [1]], [0, 1e-9])
    assert model.export("text").endswith("value: [1e-09]\n")


def test_deep_tree_is_printed_in_full_or_truncated():
    model = DecisionTreeClassifier().fit(np.arange(1500.0)[:, None], np.arange(1500) % 2)
    assert model.get_depth() == 1499
    assert export_text(model, max_depth=None).count("class:") == 1500
    assert "truncated branch of depth 1489\n" in export_text(model)


def test_control_characters_are_escaped():
    model = DecisionTreeClassifier().fit(
        pd.DataFrame({"âge\r\n": [0.0, 1.0]}), ["\x1b[0m", "\u2028"]
    )
    lines = export_text(model).splitlines()
    assert len(lines) == 4
    assert lines[0].startswith(r"|--- âge\r\n <= 0.50")
    assert lines[1].endswith(r"class: \x1b[0m")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("feature_names", ["a", "b"]),
        ("feature_names", "a"),
        ("class_names", ["a"]),
        ("max_depth", -1),
        ("spacing", 0),
        ("decimals", 1.5),
    ],
)
def test_invalid_option_error_names_the_option(name, value):
    with pytest.raises(ValueError, match=f"^{name} must"):
        export_text(fit_stump(0.0, 1.0), **{name: value})


def test_only_fitted_gputree_trees_are_printed():
    with pytest.raises(NotFittedError):
        export_text(DecisionTreeClassifier())
    with pytest.raises(TypeError, match="gputree tree"):
        export_text(sklearn.tree.DecisionTreeClassifier().fit([[0]], [0]))
    with pytest.raises(TypeError, match="single gputree tree, not gputree's RandomForest"):
        export_text(load(FIXTURE_DIRECTORY / "forest_classifier.gpt"))


def test_show_rates_prints_rate_and_row_count():
    X = np.arange(9.0).reshape(-1, 1)
    model = DecisionTreeClassifier(max_depth=2).fit(X, list("aaaaabbab"))
    assert model.export("text", show_rates=True, max_depth=0).splitlines()[1::2] == [
        "|   |--- class: a (0% b; 5 rows)",
        "|   |--- truncated branch of depth 2, class: b (75% b; 4 rows)",
    ]
    model = DecisionTreeRegressor(max_depth=1).fit(X[:4], [1, 1, 2, 12345.678])
    assert model.export("text", show_rates=True).splitlines()[1::2] == [
        "|   |--- value: 1.333 (3 rows)",
        "|   |--- value: 12,346 (1 row)",
    ]
