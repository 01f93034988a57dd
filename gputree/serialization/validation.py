"""Validation of the trees and the schema that a model file holds.

Kernels do no bounds checking, so every index in a loaded tree is verified before prediction. Each
`check_*` function raises `ModelFileError`.
"""

from __future__ import annotations

import math
from typing import Any, get_args

import numpy as np

from gputree.data.schema import (
    Category,
    Column,
    ColumnFormat,
    ColumnKind,
    DateOrder,
    DecimalMark,
    Schema,
    TrainingFile,
)
from gputree.model.tree import (
    LEAF,
    MAX_NODES,
    UNDEFINED,
    CategoricalSplits,
    LeafClassWeights,
    MissingStrategy,
    SurrogateSplits,
    Tree,
)
from gputree.serialization.container import require
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import MAX_SAMPLES

INTEGER, FLOAT, BOOL = (np.int32, np.int64), (np.float64,), (np.bool_,)


def is_positive_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and bool(value > 0)


def is_in_range(values: Array, limits: Any) -> bool:
    return bool(((values >= 0) & (values < limits)).all())


def is_sorted(values: Array) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def check_arrays(record: Any, length: int, **types: tuple[type, ...]) -> None:
    """Check that each attribute named in `types` is a 1-D array of `length` and such a dtype."""
    for name, allowed in types.items():
        array = getattr(record, name)
        is_valid = type(array) is np.ndarray and array.shape == (length,) and array.dtype in allowed
        require(is_valid, f"{type(record).__name__}.{name} has the wrong type or length")


def count_codes(schema: Schema) -> Array:
    """Validate `schema`, and return each column's number of category codes."""
    columns, names = schema.columns, schema.names
    are_names = names is None or (len(names) == len(columns) and set(map(type, names)) == {str})
    require(are_names, "the names do not match the columns")
    features = schema.features_with_missing or ()
    require(
        all(type(feature) is int and 0 <= feature < len(columns) for feature in features),
        "features_with_missing is out of range",
    )
    for column in columns:
        require(
            type(column) is Column and column.kind in get_args(ColumnKind.__value__),
            "a column's kind is unknown",
        )
        require(
            column.category_types <= set(get_args(Category.__value__)),
            "a category is neither text nor a number",
        )
        require(len(set(column.labels)) == len(column.codes), "categories and codes do not match")
        limit = MAX_SAMPLES if column.omitted_types else len(column.codes)
        are_codes = all(type(code) is int and 0 <= code < limit for code in column.codes)
        require(are_codes, "a category's code is out of range")
    return np.array([max(column.codes, default=-1) + 1 for column in columns])


def check_training_file(record: TrainingFile) -> None:
    require(type(record) is TrainingFile, "training_file has the wrong type")
    for column in record.columns:
        require(
            type(column) is ColumnFormat
            and type(column.name) is str
            and column.decimal_mark in (None, *get_args(DecimalMark.__value__))
            and column.date_order in (None, *get_args(DateOrder.__value__))
            and isinstance(column.unit, str | None),
            "a column format in training_file is invalid",
        )
    names = {column.name for column in record.columns}
    require(
        record.target in names
        and {record.weight, record.offset} <= {None, *names}
        and all(type(value) is str for value in record.missing_values)
        and isinstance(record.min_year, int | None)
        and 0 <= record.holdout < 1
        and type(record.seed) is int,
        "an option in training_file is invalid",
    )


def check_tree(tree: Tree, schema: Schema) -> None:
    """Raise `ModelFileError` unless `tree` is consistent and matches `schema`."""
    require(type(tree) is Tree and type(schema) is Schema, "the tree or its columns are missing")
    n_codes = count_codes(schema)
    require(
        is_positive_integer(tree.n_features) and tree.n_features == len(n_codes),
        "n_features is wrong",
    )
    require(
        tree.missing in get_args(MissingStrategy.__value__), f"missing={tree.missing!r} is unknown"
    )
    n_children = _check_nodes(tree)
    _check_weights(tree)
    _check_predictions(tree)
    _check_costs_and_edits(tree)
    splits = ~tree.is_leaf
    require(is_in_range(tree.feature[splits], tree.n_features), "a split's feature is out of range")
    require(
        is_in_range(tree.blank_branch[splits], n_children[splits]), "a blank_branch is out of range"
    )
    require(
        (tree.threshold[tree.splits_on_blank] == np.inf).all(),
        "a split on missingness has a finite threshold",
    )
    _check_split_conditions(tree, n_children, n_codes, "split")
    _check_surrogates(tree.surrogates, n_children, n_codes)


def _check_nodes(tree: Tree) -> Array:
    """Check the tree's structure, and return each node's number of children."""
    n_nodes = tree.node_count
    require(0 < n_nodes <= MAX_NODES, f"the tree has {n_nodes} nodes")
    check_arrays(tree, n_nodes, parent=INTEGER, feature=INTEGER, threshold=FLOAT)
    check_arrays(tree, n_nodes, blank_branch=INTEGER, splits_on_blank=BOOL, impurity=FLOAT)
    check_arrays(tree, n_nodes, n_node_samples=INTEGER, node_weights=FLOAT)
    nodes, parents = np.arange(n_nodes), tree.parent[1:]
    require(
        tree.parent[0] == LEAF and is_in_range(parents, nodes[1:]), "a node precedes its parent"
    )
    n_children = np.bincount(parents, minlength=n_nodes)
    require(((n_children == 0) == (tree.feature == UNDEFINED)).all(), "leaves and children differ")
    require((n_children != 1).all(), "a split has one branch")
    spans = tree.topology.subtree_ends - nodes
    sizes = 1 + np.bincount(parents, spans[1:], n_nodes)
    require((spans == sizes).all(), "the nodes are not in depth-first order")
    return n_children


def _check_weights(tree: Tree) -> None:
    weights = tree.node_weights
    require(is_in_range(weights, np.inf) and weights[0] > 0, "a node's weight is out of range")
    require(0 < tree.weight_unit < math.inf, "weight_unit is out of range")
    require((tree.n_node_samples >= 0).all(), "n_node_samples is negative")


def _check_predictions(tree: Tree) -> None:
    leaf_classes, prediction = tree.leaf_classes, tree.prediction
    require(
        type(leaf_classes) is LeafClassWeights
        and all(map(is_positive_integer, leaf_classes.n_classes)),
        "class counts are wrong",
    )
    is_valid = type(prediction) is np.ndarray and prediction.ndim in (1, 2) and prediction.size > 0
    is_valid = is_valid and prediction.dtype in (INTEGER if leaf_classes.n_classes else FLOAT)
    require(is_valid and len(prediction) == tree.node_count, "predictions do not match the nodes")
    bounds = tree.bounds
    is_valid = type(bounds) is np.ndarray and bounds.shape in ((0, 2), (tree.node_count, 2))
    require(
        is_valid and bounds.dtype in FLOAT and (bounds[:, 0] <= bounds[:, 1]).all(),
        "bounds are wrong",
    )
    if not leaf_classes.n_classes:
        require(np.isfinite(prediction).all(), "a prediction is not finite")
        return
    require(len(leaf_classes.n_classes) == tree.n_outputs, "predictions do not match the outputs")
    require(is_in_range(prediction, tree.n_classes), "a predicted class index is out of range")
    check_arrays(leaf_classes, tree.node_count + 1, starts=INTEGER)
    require(
        leaf_classes.starts[0] == 0 and is_sorted(leaf_classes.starts),
        "the class table is out of order",
    )
    check_arrays(leaf_classes, leaf_classes.starts[-1], classes=INTEGER, weights=FLOAT)
    require(
        is_in_range(leaf_classes.classes, sum(leaf_classes.n_classes)),
        "a leaf holds an unknown class",
    )
    require(is_in_range(leaf_classes.weights, np.inf), "a class's weight is out of range")
    element_nodes = np.repeat(np.arange(tree.node_count), np.diff(leaf_classes.starts))
    totals = np.bincount(element_nodes, leaf_classes.weights / tree.n_outputs, tree.node_count)
    expected = np.where(tree.is_leaf, tree.node_weights, 0)
    require(np.allclose(totals, expected, 1e-6, 0), "class weights do not add up to their leaves'")


def _check_costs_and_edits(tree: Tree) -> None:
    if tree.edits is not None:
        check_arrays(tree, tree.node_count, edits=(np.uint8,))
    if (costs := tree.costs) is not None:
        is_valid = type(costs) is np.ndarray and costs.ndim == 2 and costs.dtype in FLOAT
        is_valid = is_valid and costs.shape == 2 * tuple(tree.leaf_classes.n_classes)
        require(is_valid and np.isfinite(costs).all(), "the costs do not match the classes")


def _check_split_conditions(
    splits: Tree | SurrogateSplits, n_branches: Array, n_codes: Array, split_type: str
) -> None:
    """Each split has a threshold and two branches, or lists categories. Leaves have no branch."""
    categories = splits.levels
    require(
        type(categories) is CategoricalSplits, f"the categories of the {split_type}s are missing"
    )
    check_arrays(
        categories, len(categories.split_index), split_index=INTEGER, code=INTEGER, branch=INTEGER
    )
    require(
        is_in_range(categories.split_index, len(n_branches)),
        f"a category belongs to no {split_type}",
    )
    require(
        is_in_range(categories.branch, n_branches[categories.split_index]),
        "a category's branch is out of range",
    )
    require(
        is_in_range(categories.code, n_codes[splits.feature[categories.split_index]]),
        "a split lists an unknown category code",
    )
    keys = (categories.split_index.astype(np.int64) << 32) + categories.code
    require((np.diff(keys) > 0).all(), "the categories of the splits are not sorted")
    has_categories = np.bincount(categories.split_index, minlength=len(n_branches)) > 0
    has_threshold = (n_branches == 2) & ~np.isnan(splits.threshold)
    is_valid = np.where(
        has_categories, np.isnan(splits.threshold), has_threshold | (n_branches == 0)
    )
    require(is_valid.all(), f"a {split_type} has neither a threshold nor categories, or both")


def _check_surrogates(surrogates: SurrogateSplits, n_children: Array, n_codes: Array) -> None:
    require(type(surrogates) is SurrogateSplits, "the surrogates are missing")
    count = len(surrogates.node)
    check_arrays(surrogates, count, node=INTEGER, feature=INTEGER, threshold=FLOAT)
    check_arrays(surrogates, count, is_reversed=BOOL, agreement=FLOAT, adjusted_agreement=FLOAT)
    has_valid_nodes = is_in_range(surrogates.node, len(n_children)) and is_sorted(surrogates.node)
    require(
        has_valid_nodes and n_children[surrogates.node].all(), "a surrogate belongs to no split"
    )
    require(is_in_range(surrogates.feature, len(n_codes)), "a surrogate's feature is out of range")
    _check_split_conditions(surrogates, n_children[surrogates.node], n_codes, "surrogate")
