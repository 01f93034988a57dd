"""SIMD prediction equals traversal bit for bit, for any thresholds, tree shape and input layout."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ensemble_data import make_class_labels, make_ensemble_data
from gputree import GradientBoostingClassifier
from gputree.data.table import Table
from gputree.model.packed import pack_trees
from gputree.model.predictor import get_predictor
from gputree.model.simd_predictor import SimdPredictor, supports_simd
from gputree.model.tree import UNDEFINED, CategoricalSplits
from random_trees import build_tree

MAX_FLOAT = np.finfo(float).max
EXTREMES = [-np.inf, -MAX_FLOAT, -1e39, -5e-324, 0.0, 5e-324, 1e-40, 1e39, MAX_FLOAT, np.inf]
# Per numeric feature, the distribution of its thresholds. The last two features are categorical.
THRESHOLD_SAMPLERS = [
    lambda rng: rng.normal(),
    lambda rng: rng.integers(-20, 20) / 2,
    lambda rng: rng.lognormal(0, 30) * rng.choice([-1, 1]),
    lambda rng: 1.7e15 + rng.integers(1000),
    lambda rng: 1 + rng.integers(50) * 2.0**-52,
    lambda rng: rng.choice(EXTREMES),
    lambda rng: np.inf,
]
CATEGORY_COUNTS = [3, 200]
N_FEATURES = len(THRESHOLD_SAMPLERS) + len(CATEGORY_COUNTS)


def make_random_tree(rng, n_leaves, is_chain):
    nodes, categories = [], []

    def grow(parent, leaf_count):
        node, feature = len(nodes), rng.integers(N_FEATURES)
        if leaf_count == 1:
            nodes.append((parent, UNDEFINED, UNDEFINED, 0))
            return
        if feature < len(THRESHOLD_SAMPLERS):
            nodes.append((parent, feature, THRESHOLD_SAMPLERS[feature](rng), rng.integers(2)))
        else:
            nodes.append((parent, feature, np.nan, rng.integers(2)))
            codes = np.unique(rng.integers(CATEGORY_COUNTS[feature - N_FEATURES], size=20))
            categories.extend((node, code, rng.integers(2)) for code in codes)
        left_count = rng.choice([1, leaf_count - 1]) if is_chain else rng.integers(1, leaf_count)
        grow(node, left_count)
        grow(node, leaf_count - left_count)

    grow(-1, n_leaves)
    levels = CategoricalSplits(*np.array(categories, np.int32).reshape(-1, 3).T)
    arrays = map(np.array, zip(*nodes, strict=True))
    return build_tree(N_FEATURES, *arrays, rng=rng, n_classes=0, n_outputs=1, levels=levels)


def make_rows(rng, trees, n_rows):
    """Values at and next to the thresholds. Only the last rows have missing values."""
    columns = []
    for feature in range(len(THRESHOLD_SAMPLERS)):
        thresholds = trees.threshold[trees.feature == feature]
        with np.errstate(over="ignore"):
            neighbors = np.nextafter(thresholds, [[-np.inf], [np.inf]]).ravel()
        columns.append(rng.choice([*thresholds, *neighbors, *EXTREMES, -0.0], n_rows))
    rows = np.column_stack(columns + [rng.integers(n + 3, size=n_rows) for n in CATEGORY_COUNTS])
    # Without a tie, the table lookup decides.
    rows[: n_rows // 2, :2] = rng.normal(0, 3, (n_rows // 2, 2))
    rows[-300:][rng.random((300, N_FEATURES)) < 0.2] = np.nan
    return rows


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("n_groups", "n_jobs"), [(1, 1), (3, 3)])
def test_random_trees_equal_traversal(seed, n_groups, n_jobs, monkeypatch):
    monkeypatch.setattr("gputree.model.simd_predictor.CHUNK_ELEMENTS", 1)
    rng = np.random.default_rng(seed)
    sizes = [1, 2, 256, 256, *rng.integers(1, 257 if seed % 2 else 30, 14)]
    trees = pack_trees([make_random_tree(rng, n, index % 3 == 0) for index, n in enumerate(sizes)])
    assert supports_simd(trees)
    simd_predictor, predictor = SimdPredictor(trees), get_predictor(trees)
    rows = make_rows(rng, trees, 4301)
    with np.errstate(over="ignore"):
        narrow_rows = rows.astype(np.float32)
    integers = rng.integers(0, 9, (len(rows), 2))
    mixed_blocks = narrow_rows[:, :1], integers, rows[:, 3:].copy(order="F")
    node_ids = np.arange(trees.node_count)
    for blocks, node_values in [
        ((rows,), trees.prediction),
        ((rows[::-1],), node_ids),
        ((np.asfortranarray(rows),), node_ids),
        ((narrow_rows,), node_ids),
        ((np.asfortranarray(narrow_rows),), trees.prediction),
        (mixed_blocks, trees.prediction),
    ]:
        actual = simd_predictor.sum_values(
            Table(blocks, *rows.shape), node_values, n_jobs, n_groups
        )
        table = Table((np.hstack(blocks, dtype=float).copy(order="C"),), *rows.shape)
        values = predictor.reorder_values(node_values)
        assert_array_equal(actual, predictor.sum_values(table, values, 1, n_groups))


def test_tree_with_more_than_256_leaves_is_not_supported():
    rng = np.random.default_rng(0)
    assert not supports_simd(pack_trees([make_random_tree(rng, 257, False)] * 4))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_large_batch_equals_small_batches(n_classes):
    X, signal = make_ensemble_data()
    model = GradientBoostingClassifier(n_estimators=6, categorical_features=[3])
    model.fit(X, make_class_labels(signal, n_classes))
    frame = pd.DataFrame(np.tile(X, (14, 1))).astype({0: float, 3: "category"})
    for predict in (model.predict_proba, model.apply):
        expected = np.concatenate([predict(X[:300]), predict(X[300:])] * 14)
        assert_array_equal(predict(frame), expected)
    assert vars(get_predictor(model._get_predictor().packed_trees))["_simd_predictor"]
