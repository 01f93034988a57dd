"""Resolution of the user's features, thresholds, categories, node IDs and costs to numbers."""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from gputree.data.adapters.temporal import TIME_TYPES, are_comparable, convert_times, read_time
from gputree.data.schema import Column, Schema
from gputree.estimators.base.parameters import is_integer, is_list
from gputree.formatting.options import make_name_lookup
from gputree.model.costs import compute_class_factors
from gputree.model.tree import Tree
from gputree.training.state.config import TrainingConfig
from gputree.training.tree.steering.constraints import ForcedSplit, SplitConstraints
from gputree_kernels.core.arrays import Array

_FORCED_SPLIT_KEYS = ("feature", "threshold", "categories", "left", "right")
_MAX_LISTED_VALUES = 20


def resolve_constraints(
    forced_splits: Any, feature_min_depth: Any, schema: Schema, config: TrainingConfig
) -> SplitConstraints:
    min_depths = resolve_min_depths(feature_min_depth, schema)

    def resolve_split(split: Any, name: str, depth: int) -> ForcedSplit | None:
        if split is None or (isinstance(split, Mapping) and not split):
            return None
        resolved = _resolve_forced_condition(split, name, schema)
        if depth == config.max_depth:
            raise ValueError(f"{name} is at depth {depth}, which exceeds max_depth={depth}.")
        if depth < min_depths[resolved.feature]:
            raise ValueError(
                f"{name} splits on {split['feature']!r} at depth {depth}, but its "
                f"feature_min_depth is {min_depths[resolved.feature]}."
            )
        children = tuple(
            resolve_split(split.get(side), f"{name}[{side!r}]", depth + 1)
            for side in ("left", "right")
        )
        is_multiway = config.is_multiway and schema.columns[resolved.feature].kind == "category"
        if is_multiway and any(children) and not resolved.is_explicit:
            raise ValueError(
                f"{name} has a branch per category under categorical_split='multiway', so 'left' "
                "and 'right' need 'categories'."
            )
        return resolved._replace(children=children)

    root = resolve_split(forced_splits, "forced_splits", 0)
    if root and config.max_leaf_nodes and root.split_count >= config.max_leaf_nodes:
        raise ValueError(
            f"forced_splits makes {root.split_count + 1} leaves, which exceeds "
            f"max_leaf_nodes={config.max_leaf_nodes}."
        )
    return SplitConstraints(root, min_depths)


def _resolve_forced_condition(split: Any, name: str, schema: Schema) -> ForcedSplit:
    if not (isinstance(split, Mapping) and "feature" in split):
        raise ValueError(f"{name} must be a dict with the key 'feature', not {split!r}.")
    if unknown := [key for key in split if key not in _FORCED_SPLIT_KEYS]:
        raise ValueError(f"{name} has the keys {unknown}, but only {_FORCED_SPLIT_KEYS} are valid.")
    resolved = ForcedSplit(name, _make_feature_resolver(schema, name)(split["feature"]))
    column = schema.columns[resolved.feature]
    key, other_key = "threshold", "categories"
    if column.kind == "category":
        key, other_key = other_key, key
    if split.get(other_key) is not None:
        raise ValueError(
            f"{name} has {other_key!r}, but {split['feature']!r} is of kind {column.kind!r}, "
            f"which takes {key!r}."
        )
    if (value := split.get(key)) is None:
        return resolved
    if key == "threshold":
        return resolved._replace(threshold=resolve_threshold(value, column, f"{name}[{key!r}]"))
    return resolved._replace(left_codes=_resolve_categories(value, column, f"{name}[{key!r}]"))


def resolve_min_depths(feature_min_depth: Any, schema: Schema) -> Array:
    min_depths = np.zeros(len(schema.columns), np.int64)
    if not feature_min_depth:
        return min_depths
    resolve_feature = _make_feature_resolver(schema, "feature_min_depth")
    for feature, depth in feature_min_depth.items():
        if not (is_integer(depth) and depth >= 0):
            raise ValueError(
                f"feature_min_depth must contain integers of at least 0, but {feature!r} has "
                f"{depth!r}."
            )
        min_depths[resolve_feature(feature)] = min(depth, 2**31)
    if min_depths.min() > 0:
        raise ValueError("feature_min_depth excludes every feature from the root, at depth 0.")
    return min_depths


def _make_feature_resolver(schema: Schema, name: str) -> Callable[[Any], int]:
    """Return a function that gives the index of a feature that the parameter `name` lists."""
    find_index = make_name_lookup(name, schema.names or ())

    def resolve_feature(feature: Any) -> int:
        if is_integer(feature) and 0 <= feature < len(schema.columns):
            return int(feature)
        if (index := find_index(feature)) is not None:
            return index
        choices = f"an index from 0 to {len(schema.columns) - 1}"
        if schema.names:
            choices = f"one of {list(schema.names[:_MAX_LISTED_VALUES])} or {choices}"
        raise ValueError(f"{name} names the feature {feature!r}, but a feature is {choices}.")

    return resolve_feature


def resolve_threshold(value: Any, column: Column, name: str) -> float:
    """Return the threshold that sends `value` and all lower values left."""
    if column.kind == "ordered":
        return _find_code(value, column, name) + 0.5
    if column.kind == "number":
        if _is_finite_number(value):
            return float(value) + 0.0
        raise ValueError(f"{name} must be a finite number, not {value!r}.")
    time = value
    if isinstance(value, str):
        with suppress(ValueError):
            time = datetime.datetime.fromisoformat(value)
    if isinstance(time, TIME_TYPES) and time == time:
        actual, number = read_time(time)
        if are_comparable(actual, column):
            return float(convert_times(np.array(number), actual, column))
    expected = "a timedelta"
    if column.kind != "duration":
        zone = "with" if column.time_zone else "without"
        expected = f"a {column.kind} or its ISO 8601 text, {zone} a time zone"
    raise ValueError(f"{name} must be {expected}, not {value!r}.")


def _is_finite_number(value: Any) -> bool:
    with suppress(OverflowError):
        return (
            isinstance(value, Real | Decimal)
            and not isinstance(value, bool)
            and math.isfinite(value)
        )
    return False


def _resolve_categories(categories: Any, column: Column, name: str) -> tuple[int, ...]:
    if not (is_list(categories) and len(categories)):
        raise ValueError(f"{name} must be a non-empty list, not {categories!r}.")
    codes, listed = {_find_code(category, column, name) for category in categories}, set(categories)
    for category, code in column.code_by_category.items():
        if code in codes and category not in listed:
            raise ValueError(
                f"{name} omits {category!r}, which min_category_size merges with a listed category."
            )
    return tuple(sorted(codes))


def _find_code(category: Any, column: Column, name: str) -> int:
    with suppress(KeyError, TypeError):
        return column.code_by_category[category]
    raise ValueError(
        f"{name} has {category!r}, which is not among the feature's training categories "
        f"{list(column.labels[:_MAX_LISTED_VALUES])}."
    )


def check_node_ids(nodes: Iterable[Any], tree: Tree, name: str, allows_leaves: bool) -> None:
    for node in nodes:
        if not (is_integer(node) and 0 <= node < tree.node_count):
            raise ValueError(
                f"{name} has {node!r}, but the node IDs are from 0 to {tree.node_count - 1}."
            )
        if tree.is_leaf[node] and not allows_leaves:
            raise ValueError(f"{name} has node {node}, which is a leaf and not a split.")


def resolve_cost_matrix(cost_matrix: Any, classes: tuple[Array, ...]) -> Array | None:
    """Return `Tree.costs`. `classes` has each output's classes."""
    if cost_matrix is None:
        return None
    if len(classes) > 1:
        raise ValueError(f"cost_matrix needs one output, but y has {len(classes)}.")
    labels = classes[0].tolist()
    if hasattr(cost_matrix, "loc"):  # A pandas frame is matched by its labels.
        cost_matrix = cost_matrix.to_dict("index")
    if isinstance(cost_matrix, Mapping):
        cost_matrix = _fill_cost_matrix(cost_matrix, labels)
    elements = np.array(cost_matrix, object)
    if elements.shape != (len(labels), len(labels)):
        raise ValueError(
            f"cost_matrix needs a row and a column for each of the {len(labels)} classes of y, but "
            f"its shape is {elements.shape}."
        )
    for cost in elements.flat:
        if not (_is_finite_number(cost) and abs(cost) <= 1e100):
            raise ValueError(f"cost_matrix must contain numbers within 1e100 of 0, not {cost!r}.")
    costs = elements.astype(np.float64)
    for label, row, factor in zip(labels, costs, compute_class_factors(costs), strict=True):
        if factor == 0 or row[labels.index(label)] > row.min():
            raise ValueError(
                f"cost_matrix has the row {row.tolist()} for the true class {label!r}. The correct "
                "prediction must cost the least, and some error must cost more."
            )
    return costs


def _fill_cost_matrix(cost_matrix: Mapping[Any, Any], labels: list[Any]) -> Array:
    """An omitted error costs 1, and an omitted correct prediction 0."""
    costs = (1 - np.eye(len(labels))).astype(object)
    index_by_label = {label: index for index, label in enumerate(labels)}
    for true_label, row in cost_matrix.items():
        if not isinstance(row, Mapping):
            raise ValueError(
                f"cost_matrix[{true_label!r}] must be a dict from the predicted class to the cost, "
                f"not {row!r}."
            )
        if unknown := [label for label in (true_label, *row) if label not in index_by_label]:
            raise ValueError(
                f"cost_matrix names {unknown}, but the classes of y are "
                f"{labels[:_MAX_LISTED_VALUES]}."
            )
        for predicted_label, cost in row.items():
            costs[index_by_label[true_label], index_by_label[predicted_label]] = cost
    return costs
