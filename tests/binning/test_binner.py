"""`TreeBinner`, compared with scikit-learn's trees and with directly computed statistics."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import tree as scikit_tree
from sklearn.metrics import log_loss
from sklearn.utils import estimator_checks

from gputree import TreeBinner, load

LETTERS = {letter: letter for letter in "abcdefg"}


@estimator_checks.parametrize_with_checks([TreeBinner()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("encode", ["woe", "onehot"])
def test_scikit_learn_feature_name_checks(encode):
    for check in (
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ):
        check("TreeBinner", TreeBinner(encode=encode))


def make_problem(seed, is_binary=True, n_rows=600):
    """Return a nonlinear feature with missing and special values, a categorical one, and y."""
    rng = np.random.default_rng(seed)
    x, kind = rng.integers(0, 200, n_rows) / 4, rng.integers(0, 8, n_rows)
    signal = rng.choice([-1, 1]) * x / 20 + np.sin(x / 4) + kind % 3 + rng.normal(size=n_rows)
    x = np.choose(rng.choice(3, n_rows, p=[0.8, 0.1, 0.1]), [x, np.nan, -999])
    X = pd.DataFrame({"x": x, "kind": np.array([*"abcdefg", None])[kind]})
    return X, (signal > np.quantile(signal, 0.7)).astype(int) if is_binary else signal


def get_column_bins(binner, column):
    return binner.table_.to_pandas().query("column == @column").reset_index(drop=True)


def compute_loss(y, groups):
    """Return the log loss or squared error when each group predicts its mean."""
    means = pd.Series(y).groupby(groups).transform("mean")
    return log_loss(y, means) if y.dtype.kind == "i" else ((y - means) ** 2).mean()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("is_binary", [True, False])
def test_bin_loss_is_at_most_that_of_scikit_learn_leaves(seed, is_binary):
    X, y = make_problem(seed, is_binary)
    x, regular_targets = X.x[X.x >= 0].to_numpy(), y[X.x >= 0]
    reference = scikit_tree.DecisionTreeRegressor()
    if is_binary:
        reference = scikit_tree.DecisionTreeClassifier(criterion="entropy")
    for size in (2, 50):
        binner = TreeBinner(3 + seed, size, None, special_values=[-999]).fit(X, y)
        reference.set_params(max_leaf_nodes=3 + seed, min_samples_leaf=size).fit(
            x[:, None], regular_targets
        )
        edges = binner.bins_[0].divisions.edges
        if size == 2:
            assert edges.tolist() == sorted(reference.tree_.threshold[reference.tree_.feature == 0])
        assert len(edges) < 3 + seed and np.bincount(edges.searchsorted(x)).min() >= size
        assert (
            compute_loss(regular_targets, edges.searchsorted(x))
            <= compute_loss(regular_targets, reference.apply(x[:, None])) + 1e-12
        )


@pytest.mark.parametrize("monotonic", [None, "auto"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_steep_tail_gets_two_bins(monotonic, sign):
    x = np.arange(1000.0)
    y = (x >= 902) * 1.0 + (x >= 950) * 0.5  # The greedy split leaves too few rows for a second.
    table = TreeBinner(3, 0.05, monotonic).fit(sign * x[:, None], y).table_
    assert table["rows"][:3][::sign].tolist() == [900, 50, 50]


@pytest.mark.parametrize("monotonic", [None, "increasing", "auto"])
def test_step_function_gets_an_exact_edge(monotonic):
    x = np.random.default_rng(0).permutation(5000)[:, None] / 10
    table = TreeBinner(monotonic=monotonic).fit(x, x[:, 0] > 123.4).table_
    assert table["rule"].tolist() == ["x0 <= 123.45", "x0 > 123.45", "x0 is missing"]
    assert len(TreeBinner(monotonic="decreasing").fit(x, x[:, 0] > 123.4).table_) == 2


@pytest.mark.parametrize("seed", range(4))
def test_table_statistics_match_the_rows_selected_by_each_rule(seed):
    X, y = make_problem(seed)
    binner = TreeBinner(special_values={"x": [-999], "kind": ["c"]}).fit(X, y)
    encoded = {
        name: binner.set_params(encode=name).transform(X) for name in ("woe", "ordinal", "onehot")
    }
    assert (encoded["onehot"].sum(axis=1) == 2).all()
    for index, row in enumerate(binner.table_):
        query = row["rule"].replace(" is missing", ".isna()").replace(" = ", " == ")
        in_bin = X.eval(query.replace("{", "[").replace("}", "]"), resolvers=[LETTERS]).to_numpy()
        if row["rule"].startswith("x <="):
            in_bin = in_bin & (X.x != -999).to_numpy()
        events, non_events = y[in_bin].sum() / y.sum(), (1 - y[in_bin]).sum() / (1 - y).sum()
        assert (row["rows"], row["events"]) == (in_bin.sum(), y[in_bin].sum())
        assert (row["share"], row["rate"]) == (in_bin.mean(), y[in_bin].mean())
        if events and non_events:
            assert row["woe"] == pytest.approx(np.log(non_events / events))
        assert row["iv"] == pytest.approx((non_events - events) * row["woe"])
        column = list(X).index(row["column"])
        assert (encoded["woe"][in_bin, column] == row["woe"]).all()
        assert ((encoded["ordinal"][:, column] == row["bin"]) == in_bin).all()
        assert (encoded["onehot"][:, index] == in_bin).all()
    assert binner.iv_ == pytest.approx([get_column_bins(binner, name).iv.sum() for name in X])
    assert get_column_bins(binner, "kind").rule.tolist()[-2:] == ["kind = c", "kind is missing"]
    assert get_column_bins(binner, "kind").rate[:-2].is_monotonic_increasing


def test_a_numeric_target_is_encoded_by_its_means():
    X, y = make_problem(0, is_binary=False)
    binner = TreeBinner().fit(X, y + 1e9)
    bin_indices = TreeBinner(encode="ordinal").fit_transform(X, y + 1e9)
    for column in range(2):
        deviations = pd.Series(y).groupby(bin_indices[:, column]).transform("mean") - y.mean()
        assert binner.transform(X)[:, column] == pytest.approx(deviations, abs=1e-7)
        assert binner.iv_[column] == pytest.approx(deviations.abs().mean())
    assert binner.table_["mean"] == pytest.approx(binner.table_["woe"] + y.mean() + 1e9, abs=1e-6)


@pytest.mark.parametrize("factor", [2.0**-700, -(2.0**700)])
def test_bins_are_invariant_to_target_scale(factor):
    X, y = make_problem(1, is_binary=False)
    expected = TreeBinner(monotonic="auto").fit_transform(X, y) * factor
    assert (TreeBinner(monotonic="auto").fit_transform(X, y * factor) == expected).all()


@pytest.mark.parametrize("seed", range(8))
def test_monotonic_auto_follows_the_correlation_sign(seed):
    X, y = make_problem(seed, is_binary=seed < 6)
    binner = TreeBinner(8, 0.02, "auto", [-999]).fit(X, y)
    direction, table = np.sign(X.x[X.x >= 0].corr(pd.Series(y))), get_column_bins(binner, "x")[:-2]
    assert binner.bins_[0].direction == direction and 3 <= len(table) <= 8
    assert (np.diff(table["rate" if seed < 6 else "mean"]) * direction > 0).all()
    assert (np.diff(table.woe) * direction * (-1 if seed < 6 else 1) >= 0).all()
    assert table.rows.min() >= 12


@pytest.mark.parametrize("is_binary", [True, False])
def test_weights_equal_repeats_and_bins_ignore_row_order_and_n_jobs(is_binary):
    X, y = make_problem(1, is_binary, n_rows=40_000)
    X = X.assign(kind=X.x % 3)
    weights, order = np.arange(len(y)) % 4, np.random.default_rng(0).permutation(len(y))
    repeated_indices = np.repeat(np.arange(len(y)), weights)
    weighted = TreeBinner(n_jobs=1).fit(X, y, weights).transform(X)
    assert weighted == pytest.approx(
        TreeBinner().fit(X.iloc[repeated_indices], y[repeated_indices]).transform(X)
    )
    shuffled = TreeBinner(n_jobs=4).fit(X.iloc[order], y[order], weights[order])
    assert (shuffled.transform(X) == weighted).all()


def test_zero_weight_samples_add_no_category_or_class():
    X, y = make_problem(6)
    is_positive, labels = (X.kind != "a").to_numpy(), np.array(["no", "yes"], object)[y]
    weighted = TreeBinner().fit(X, np.where(is_positive, labels, "unknown"), is_positive)
    assert weighted.table_ == TreeBinner().fit(X[is_positive], labels[is_positive]).table_


def test_extreme_weights_give_finite_statistics():
    X, y = make_problem(5)
    X = X[["x"]]
    unweighted = TreeBinner(monotonic="auto").fit_transform(X, y)
    for factor in (1e-12, 0.3):
        scaled = TreeBinner(monotonic="auto").fit(X, y, np.full(len(y), factor))
        assert scaled.transform(X) == pytest.approx(unweighted)
    wide_range = TreeBinner(monotonic="auto").fit(X, y, np.geomspace(1e-20, 1e20, len(y)))
    assert np.isfinite(wide_range.transform(X)).all() and np.isfinite(wide_range.iv_).all()


def test_pure_and_empty_bins_have_finite_ordered_woe():
    x = np.r_[[np.nan] * 30, [-1] * 30, [0] * 60, [1] * 900, [2] * 100]
    y = np.r_[[0] * 30, [1] * 30, [0] * 60, [0] * 899, 1, [0] * 80, [1] * 20]
    table = TreeBinner(monotonic="auto", special_values=[-1, -2]).fit(x[:, None], y).table_
    good, nearly_good, _, bad, empty, missing = table["woe"]
    assert np.isfinite(table["woe"]).all() and np.isfinite(table["iv"]).all()
    assert good >= nearly_good > missing > empty == 0 > bad
    assert table["rate"][[0, 3, 4, 5]].tolist() == [0, 1, y.mean(), 0]


@pytest.mark.parametrize("scale", [1, 2.5])
def test_bins_too_small_to_estimate_have_zero_woe(scale):
    x = np.r_[[np.nan] * 2, [-1] * 29, [-2] * 30, [0] * 900, [1] * 100, [2] * 3]
    y = np.r_[[1] * 61, [0] * 900, [0, 1] * 50, [1] * 3]
    binner = TreeBinner(special_values=[-1, -2], cuts={0: [0.5, 1.5]})
    # A fractional weight is not a frequency, and adds no rows.
    table = binner.fit(x[:, None], y, np.full(len(y), scale)).table_
    assert table["rows"].tolist() == [900, 100, 3, 29, 30, 2]
    assert (table["woe"] == 0).tolist() == [False, False, True, True, False, True]
    assert ((table["iv"] == 0) == (table["woe"] == 0)).all() and (table["rate"][2:] == 1).all()
    numeric = binner.fit(x[:, None], y + np.arange(len(y)) / 1e4).table_
    assert ((numeric["woe"] == 0) == (table["woe"] == 0)).all()
    assert binner.fit(x[:, None], y, np.full(len(y), 20)).table_["woe"].all()


def test_columns_without_regular_values_have_zero_woe():
    X = pd.DataFrame({"empty": np.nan, "same": 3.0, "code": -1, "none": None, "z": ["z"] * 40})
    binner = TreeBinner(special_values=[-1, "z"]).fit(X, np.arange(40) % 2)
    assert (binner.iv_ == 0).all()
    assert (binner.transform(X.assign(empty=1.0, code=5, none="new", z="new")) == 0).all()


def test_unseen_category_is_missing_and_rare_special_category_is_not_merged():
    X, y = make_problem(2)
    X.loc[:2, "kind"] = ["rare", "rarer", "refused"]
    binner = TreeBinner(special_values=["refused"], min_category_size=5, encode="ordinal").fit(X, y)
    labels = ["rare", "rarer", "refused", "new", None]
    rare, rarer, refused, new, missing = binner.transform(X[:5].assign(kind=labels))[:, 1]
    assert rare == rarer < refused == missing - 1 == new - 1


def test_max_bins_by_column_equals_separate_fits():
    X, y = make_problem(0, n_rows=3000)
    binner = TreeBinner({"x": 3}, monotonic=None).fit(X, y)
    assert binner.bins_[0].divisions.n_regular == 3 < binner.bins_[1].divisions.n_regular
    expected = [TreeBinner(3, monotonic=None).fit_transform(X[["x"]], y)]
    expected.append(TreeBinner().fit_transform(X[["kind"]], y))
    assert (binner.transform(X) == np.hstack(expected)).all()


@pytest.mark.parametrize(("max_bins", "bin_count"), [(2, 3), (3, 3), (4, 4)])
def test_category_groups_are_bins_and_other_categories_are_fitted(max_bins, bin_count):
    X, y = make_problem(0)
    groups = [["c", "a"], ["b"]]
    binner = TreeBinner(max_bins, category_groups={"kind": groups}, encode="ordinal").fit(X, y)
    table, bin_indices = get_column_bins(binner, "kind"), binner.transform(X)[:, 1]
    assert table.rule[:2].tolist() == ["kind in {a, c}", "kind = b"]
    assert len(table) - 1 == bin_count and table.rate[2:-1].is_monotonic_increasing
    for index, group in enumerate(groups):
        assert ((bin_indices == index) == X.kind.isin(group)).all()
        assert table.rate[index] == y[X.kind.isin(group)].mean()


def test_category_groups_may_hold_rare_unseen_or_all_categories(tmp_path):
    X = pd.DataFrame({"code": [1] * 50 + [2] * 50 + [3, 4]})
    y = np.r_[np.arange(50) < 10, np.arange(50) < 30, True, True]
    binner = TreeBinner(categorical_features=["code"], min_category_size=5, encode="ordinal")
    binner.set_params(category_groups={"code": [[1, 3], np.array([2, 9]), [4]]})
    with pytest.warns(UserWarning, match=r"\[9\] for 'code', which no training sample has"):
        binner.fit(X, y).save(tmp_path / "bins.gpt")
    later = pd.DataFrame({"code": [1, 2, 3, 4, 9, 10]})
    assert load(tmp_path / "bins.gpt").transform(later)[:, 0].tolist() == [0, 1, 0, 2, 1, 3]
    assert (binner.table_["woe"] == 0).tolist() == [False, False, True, True]


def test_special_value_matches_float32_input():
    X, y = make_problem(3)
    X = X[["x"]].replace(-999, -999.9)
    binner = TreeBinner(special_values=[-999.9]).fit(X.astype(np.float32), y)
    assert binner.table_[-2]["rule"] == "x = -999.9"
    assert binner.table_[-2]["rows"] == (X.x < 0).sum()
    assert (binner.transform(X) == binner.transform(X.astype(np.float32))).all()


TENTHS = np.repeat(np.arange(1, 11) / 10, 30)


@pytest.mark.parametrize(
    "make_table",
    [
        lambda x: x[:, None],
        lambda x: x.astype(np.float32)[:, None],
        lambda x: x.astype(np.float16)[:, None],
        lambda x: pd.DataFrame({"x": x.astype(np.float32), "wide": x}),
        lambda x: pd.DataFrame({"x": x, "text": "a"}).astype({"x": "Float32"}),
        lambda x: pd.DataFrame({"x": x, "text": "a"}).astype({"x": "float32[pyarrow]"}),
        lambda x: pl.DataFrame({"x": x.astype(np.float32), "wide": x}),
    ],
)
@pytest.mark.parametrize("cuts", [[0.3, 0.6, 0.7], np.array([0.3, 0.6, 0.7], np.float32)])
def test_a_value_that_prints_as_an_edge_is_on_the_edge(make_table, cuts):
    binner = TreeBinner(cuts={0: cuts}, special_values={0: [0.9]}, encode="ordinal")
    binner.fit(make_table(TENTHS), np.arange(300) % 2)
    assert binner.table_["rows"][:6].tolist() == [90, 90, 30, 60, 30, 0]
    assert binner.table_[1]["rule"].startswith("0.3 < ")
    assert binner.transform(make_table(TENTHS[60:61]))[0, 0] == 0


def test_float64_edges_are_exact_and_accept_float32():
    binner = TreeBinner(cuts={0: [0.3, 1000000.1]}, special_values=[0.9], encode="ordinal")
    expected = binner.fit_transform(TENTHS[:, None], np.arange(300) % 2)
    assert (binner.transform(TENTHS.astype(np.float32)[:, None]) == expected).all()
    above = [[np.nextafter(0.3, 1)], [0.30000001], [1000000.125]]
    assert binner.transform(above)[:, 0].tolist() == [1, 1, 2]
    widened = TENTHS.astype(np.float32).astype(np.float64)[:, None]
    assert binner.fit(widened, np.arange(300) % 2).table_[0]["rows"] == 60


def test_specified_cuts_are_independent_of_the_data():
    days = [dt.date(2020, 1, day) for day in range(1, 7)]
    X = pl.DataFrame({"age": [18, 25, 26, 40, 41, 90], "day": days, "size": [*"SSMMLL"]})
    X = X.with_columns(pl.col("size").cast(pl.Enum([*"SML"])))
    cuts = {"age": [-np.inf, 25, 40, 100, np.inf], 1: [days[2]], "size": ["M"]}
    binner = TreeBinner(2, cuts=cuts, special_values={"day": days[:1]}, encode="ordinal")
    actual = binner.fit_transform(X, [0, 1] * 3).T.tolist()
    assert actual == [[0, 0, 1, 1, 2, 2], [2, 0, 0, 1, 1, 1], [0, 0, 0, 0, 1, 1]]
    assert binner.table_["rule"][[1, 3, 5, 7, 9]].tolist() == [
        *("25 < age <= 40", "age > 100", "day <= 2020-01-03", "day = 2020-01-01", "size in {S, M}")
    ]


def test_many_edges_separate_tiny_and_infinite_values():
    x = np.r_[-np.inf, np.arange(60) * 1e-9, np.inf, np.nan][:, None]
    binner = TreeBinner(100, 1, None, encode="ordinal").fit(x, np.arange(63) % 2)
    assert binner.transform(x)[:, 0].tolist() == list(range(63))


def test_event_defaults_to_the_rarer_string_label():
    X, y = make_problem(4)
    expected = TreeBinner().fit_transform(X, y)
    for labels in (["good", "bad"], ["no", "yes"], [False, True], [0.5, 1.5]):
        binner = TreeBinner().fit(X, np.array(labels)[y])
        assert binner.event_ == labels[1] and (binner.transform(X) == expected).all()
    assert TreeBinner(event=0).fit_transform(X, y) == pytest.approx(-expected)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"max_bins": 1}, "max_bins must be"),
        ({"min_samples_leaf": 1.0}, "min_samples_leaf must be"),
        ({"encode": "label"}, "encode must be"),
        ({"event": 2}, "event must be"),
        ({"monotonic": "up"}, "monotonic must be"),
        ({"monotonic": [1, 0]}, "monotonic must be"),
        ({"monotonic": {"kind": 1}}, "'kind', whose categories have no order"),
        ({"special_values": -999}, "special_values needs a list"),
        ({"special_values": [[1]]}, "special_values needs a flat list"),
        ({"special_values": {"x": ["none"]}}, "special_values gives"),
        ({"max_bins": {"x": 1}}, "max_bins must be"),
        ({"max_bins": {"y": 3}}, "max_bins names 'y'"),
        ({"monotonic": {"kind": "peak"}}, "'kind', whose categories have no order"),
        ({"category_groups": [["a"]]}, "category_groups must be"),
        ({"category_groups": {"kind": ["a", "b"]}}, "list of non-empty lists"),
        ({"category_groups": {"kind": [[]]}}, "list of non-empty lists"),
        ({"category_groups": {"kind": [["a", None]]}}, "None, which cannot be a category"),
        ({"category_groups": {"kind": [["a"], ["b", "a"]]}}, "'a' for 'kind'.*earlier group"),
        ({"category_groups": {"kind": [["a"]]}, "special_values": ["a"]}, "is a special value"),
        ({"category_groups": {"x": [[1, 2]]}}, "Use cuts for ordered values"),
        ({"cuts": [1]}, "cuts must be"),
        ({"cuts": {"y": [1]}}, "'y', which is not a column"),
        ({"cuts": {"x": [2, 1]}}, "must be increasing"),
        ({"cuts": {"x": [np.nan]}}, "must be increasing"),
        ({"cuts": {"kind": ["a"]}}, "no order"),
    ],
)
def test_invalid_parameter_error_names_the_parameter(parameters, message):
    binner = TreeBinner(**parameters)
    with pytest.raises(ValueError, match=message):
        binner.fit(*make_problem(0))
    assert not hasattr(binner, "bins_") and not hasattr(binner, "table_")


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, 1, 1], "1 class"),
        (["a", "b", "c"], "3 classes"),
        ([0, 1, np.nan], "NaN"),
        (["a", "b", None], "NaN"),
        ([0, 1], "inconsistent lengths"),
        ([[0, 1]] * 3, "one target"),
        ([0, -1e308, 1.5e308], "Rescale y"),
    ],
)
def test_invalid_target_raises(y, message):
    with pytest.raises(ValueError, match=message):
        TreeBinner().fit([[1.0], [2.0], [3.0]], y)
