"""`stability` equals a reference that refits in a loop and shifts one threshold at a time."""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeClassifier as ReferenceTree

from gputree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor, stability
from gputree.estimators.analysis import generate_half_sample_masks


def make_noisy_data(seed, n_rows=400, missing_fraction=0.0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(5, 2, (n_rows, 2)), rng.integers(0, 6, n_rows)])
    signal = X[:, 0] + 0.8 * X[:, 1] + X[:, 2] + rng.normal(0, 2, n_rows)
    X[rng.random(X.shape) < missing_fraction] = np.nan
    return X, signal


def iter_matched_splits(tree, other, node=0, matched_node=0):
    """Yield each split of `tree` with its matched node in `other`."""
    if tree.children_left[node] >= 0:
        yield node, matched_node
        if tree.feature[node] == other.feature[matched_node]:
            yield from iter_matched_splits(
                tree, other, tree.children_left[node], other.children_left[matched_node]
            )
            yield from iter_matched_splits(
                tree, other, tree.children_right[node], other.children_right[matched_node]
            )


@pytest.mark.parametrize("seed", range(3))
def test_refits_equal_a_loop_of_independent_fits(seed):
    X, signal = make_noisy_data(seed)
    y = signal > 11.5
    model = DecisionTreeClassifier(max_depth=3, min_samples_leaf=20).fit(X, y)
    table = stability(model, X, y, n_resamples=40, random_state=seed)
    splits_by_node = {node: [] for node in table["node"]}
    for half in generate_half_sample_masks(len(y), 40, seed):
        refit = DecisionTreeClassifier(max_depth=3, min_samples_leaf=10).fit(X[half], y[half]).tree_
        for node, matched_node in iter_matched_splits(model.tree_, refit):
            splits_by_node[node].append(
                (refit.feature[matched_node], refit.threshold[matched_node])
            )
    assert table["split"].tolist() == model.splits()["split"].tolist()
    assert 0 < table["same_column"].min() < 0.9
    for row in table:
        split_feature, node_splits = model.tree_.feature[row["node"]], splits_by_node[row["node"]]
        thresholds = sorted(
            threshold for feature, threshold in node_splits if feature == split_feature
        )
        alternatives = [
            f"feature_{feature}" for feature, _ in node_splits if 0 <= feature != split_feature
        ]
        assert (row["found"], row["same_column"]) == (len(node_splits) / 40, len(thresholds) / 40)
        assert (row["low"], row["high"]) == (
            thresholds[len(thresholds) // 40],
            thresholds[-1 - len(thresholds) // 40],
        )
        assert row["rival"] == max(sorted(alternatives), key=alternatives.count, default="")


@pytest.mark.parametrize("n_rows", [1, 2, 7, 40])
def test_half_samples_include_each_row_with_equal_probability(n_rows):
    halves = np.array(list(generate_half_sample_masks(n_rows, 2000, 0)))
    assert (halves.sum(axis=1) == (n_rows + 1) // 2).all()
    assert halves.mean(axis=0) == pytest.approx((n_rows + 1) // 2 / n_rows, abs=0.04)


@pytest.mark.parametrize("model", [DecisionTreeClassifier, DecisionTreeRegressor, C45Classifier])
@pytest.mark.parametrize("shift", [0.0, 0.1])
def test_shifts_equal_changing_one_threshold_at_a_time(model, shift):
    X, signal = make_noisy_data(3, missing_fraction=0.1)
    y = signal if model is DecisionTreeRegressor else signal > 11.5
    model = model(max_depth=4).fit(X, y)
    tree, table = model.tree_, stability(model, X, y, n_resamples=1, shift=shift)
    assert np.nansum(table["changed_up"]) > 0
    for row in table:
        node, threshold = row["node"], row["threshold"]
        if np.isnan(threshold):
            assert np.isnan(row["changed_up"])
            continue
        in_node, child = np.ones(len(X), bool), node
        while child:
            parent = tree.parent[child]
            values, is_left = X[:, tree.feature[parent]], child == parent + 1
            accepts_missing = tree.missing == "fractional" or tree.blank_branch[parent] != is_left
            takes_branch = (values <= tree.threshold[parent]) == is_left
            in_node = in_node & np.where(np.isnan(values), accepts_missing, takes_branch)
            child = parent
        values = X[in_node, tree.feature[node]]
        down = min(
            threshold - shift * abs(threshold),
            np.nextafter(values[values <= threshold].max(), -np.inf),
        )
        up = max(threshold + shift * abs(threshold), values[values > threshold].min())
        for direction, shifted in (("down", down), ("up", up)):
            shifted_model, thresholds = copy(model), tree.threshold.copy()
            thresholds[node] = shifted
            shifted_model.tree_ = replace(tree, threshold=thresholds)
            assert (
                row[f"changed_{direction}"] == (shifted_model.predict(X) != model.predict(X)).sum()
            )
            assert (
                row[f"moved_{direction}"]
                == ((values <= shifted) != (values <= threshold)).sum()
                > 0
            )
            assert ((values <= row[f"threshold_{direction}"]) == (values <= shifted)).all()


def test_shift_on_integer_feature_crosses_one_value():
    X = np.repeat(np.arange(6.0), 30).reshape(-1, 1)
    y = X[:, 0] > 2
    [row] = stability(DecisionTreeClassifier().fit(X, y), X, y, n_resamples=10)
    assert (row["same_column"], row["low"], row["high"]) == (1, 2.5, 2.5)
    assert (row["threshold_down"], row["threshold_up"]) == (1, 3)
    assert row["changed_down"] == row["changed_up"] == 30


def test_nodes_on_the_same_feature_have_separate_ranges():
    X = np.random.default_rng(0).uniform(0, 100, (2000, 1))
    y = (X[:, 0] > 40) & (X[:, 0] < 90)
    first, second = stability(DecisionTreeClassifier().fit(X, y), X, y, random_state=0)
    assert 39 < first["low"] <= first["high"] < 41
    assert 89 < second["low"] <= second["high"] < 91


@pytest.mark.parametrize("model", [DecisionTreeClassifier(max_depth=2), C45Classifier(max_depth=2)])
def test_children_of_categorical_split_are_matched_by_category(model):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((3000, 2)), columns=["u", "v"])
    X.insert(0, "kind", rng.choice(["b", "c"], 3000))
    y = np.where(X.kind == "b", X.u > 0.9, X.v > 0.1)
    X.loc[0, "kind"] = "a"  # Half of the refits lack it, which renumbers the branches.
    table = stability(model.fit(X, y), X, y, n_resamples=10, random_state=0)
    assert table["column"][0] == "kind" and sorted(table["column"][1:]) == ["u", "v"]
    assert (table["same_column"] == 1).all()
    assert table["range"][0] == "" and np.isnan(table["moved_up"][0])


def test_date_threshold_shifts_by_a_fraction_of_the_range():
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=101).date}).loc[
        np.arange(808) // 8
    ]
    y = np.arange(808) // 8 > 49
    [row] = stability(DecisionTreeClassifier().fit(X, y), X, y, n_resamples=5, random_state=0)
    assert row["range"] == "2020-02-19 to 2020-02-19"
    assert row["changed_down"] == row["changed_up"] == 80


def test_zero_weight_equals_removing_the_sample():
    X, signal = make_noisy_data(4)
    y, is_positive = signal > 11.5, np.arange(400) % 3 > 0
    model = DecisionTreeClassifier(max_depth=2).fit(X, y, is_positive)
    weighted = stability(model, X, y, 5, random_state=1, sample_weight=is_positive)
    assert weighted.to_pandas().equals(
        stability(model, X[is_positive], y[is_positive], 5, 0.1, 1).to_pandas()
    )


def test_pruning_does_not_change_the_remaining_splits():
    X, signal = make_noisy_data(5)
    model = DecisionTreeClassifier().fit(X, y := signal > 11.5)
    unpruned = stability(model, X, y, 10, random_state=0)
    pruned = stability(model.prune(n_leaves=2), X, y, 10, random_state=0)
    for name in ("same_column", "low", "high", "moved_up"):
        assert pruned[name].tolist() == unpruned[name][:1].tolist()
    assert stability(model.prune(n_leaves=1), X, y, 2) == []


def test_invalid_argument_error_names_the_argument():
    X, signal = make_noisy_data(6)
    model = DecisionTreeClassifier(max_depth=1).fit(X, y := signal > 11.5)
    for name, value in (("n_resamples", 0), ("shift", -1), ("shift", "a"), ("random_state", "a")):
        with pytest.raises(ValueError, match=name):
            stability(model, X, y, **{name: value})
    with pytest.raises(NotFittedError):
        stability(DecisionTreeClassifier(), X, y)
    with pytest.raises(TypeError, match="gputree tree"):
        stability(ReferenceTree().fit(X, y), X, y)
