"""Treelite export: the trees with their leaf values, and the inverse link as the postprocessor."""

from __future__ import annotations

from typing import Any

import numpy as np
import treelite
from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

from gputree.data.limits import check_available_memory
from gputree.export.ensemble import NamedEnsemble
from gputree.export.runtimes.binary_tree import binarize_tree, check_missing_strategy
from gputree.export.runtimes.encoding import build_model_properties, resolve_dtype
from gputree.model.tree import LEAF, Tree
from gputree_kernels.core.arrays import Array

_POSTPROCESSORS = {
    "identity": "identity",
    "log": "exponential",
    "logit": "sigmoid",
    "softmax": "softmax",
}


def to_treelite(ensemble: NamedEnsemble, dtype: Any) -> treelite.Model:
    check_missing_strategy(ensemble, "Treelite")
    dtype, first_tree = resolve_dtype(dtype, ensemble), ensemble.metadata.tree
    leaf_shape = (first_tree.n_outputs, first_tree.max_n_classes)
    n_leaves = sum(named_tree.tree.n_leaves for named_tree in ensemble.trees)
    check_available_memory(
        2 * dtype.itemsize * n_leaves * leaf_shape[0] * leaf_shape[1],
        f"A Treelite model of {n_leaves:,} leaves with the shape {leaf_shape}",
        "to_onnx stores only the nonzero probabilities.",
    )
    _check_value_range(ensemble, dtype)
    builder = _make_builder(ensemble, dtype, leaf_shape)
    # The columns of the dense leaf vector, which pads each output to `max_n_classes`.
    is_class = np.arange(leaf_shape[1]) < first_tree.n_classes[:, None]
    padded_columns = np.flatnonzero(is_class)
    for tree_index, named_tree in enumerate(ensemble.trees):
        tree = named_tree.tree
        if ensemble.is_boosted:
            leaf_values = tree.node_values
        else:
            leaf_values = np.zeros((tree.node_count, is_class.size))
            values = ensemble.get_leaf_values(tree_index).tocoo()
            leaf_values[values.row, padded_columns[values.col]] = values.data
        _add_tree(builder, tree, leaf_values, dtype)
    return builder.commit()


def _check_value_range(ensemble: NamedEnsemble, dtype: np.dtype) -> None:
    arrays = [ensemble.baseline, *(named_tree.tree.prediction for named_tree in ensemble.trees)]
    maximum = max(float(np.abs(array).max()) for array in arrays)
    if maximum > float(np.finfo(dtype).max):
        raise ValueError(
            f"dtype={dtype.name!r} cannot hold the model's value {maximum:g}. Use dtype='float64'."
        )


def _make_builder(
    ensemble: NamedEnsemble, dtype: np.dtype, leaf_shape: tuple[int, int]
) -> ModelBuilder:
    metadata, n_trees = ensemble.metadata, len(ensemble.trees)
    class_counts = metadata.tree.n_classes.tolist()
    # -1 marks a tree whose leaf vector covers all targets, or all classes.
    target_ids, class_ids = ([-1 if size > 1 else 0] * n_trees for size in leaf_shape)
    base_scores = [0.0] * (leaf_shape[0] * leaf_shape[1])
    if ensemble.is_boosted:
        class_counts, base_scores = [ensemble.n_trees_per_round], ensemble.baseline.tolist()
        class_ids = [index % ensemble.n_trees_per_round for index in range(n_trees)]
    task_type = "kMultiClf" if metadata.classes else "kRegressor"
    return ModelBuilder(
        threshold_type=dtype.name,
        leaf_output_type=dtype.name,
        metadata=Metadata(
            num_feature=len(metadata.columns),
            task_type="kBinaryClf" if ensemble.link == "logit" else task_type,
            average_tree_output=not ensemble.is_boosted,
            num_target=leaf_shape[0],
            num_class=class_counts,
            leaf_vector_shape=leaf_shape,
        ),
        tree_annotation=TreeAnnotation(n_trees, target_ids, class_ids),
        postprocessor=PostProcessorFunc(
            "identity_multiclass"
            if metadata.classes and not ensemble.is_boosted
            else _POSTPROCESSORS[ensemble.link]
        ),
        base_scores=base_scores,
        attributes=build_model_properties(ensemble),
    )


def _add_tree(builder: ModelBuilder, tree: Tree, leaf_values: Array, dtype: np.dtype) -> None:
    binary_tree = binarize_tree(tree)
    nodes = zip(
        binary_tree.feature.tolist(),
        _round_down(binary_tree.threshold, dtype).tolist(),
        binary_tree.true_child.tolist(),
        binary_tree.false_child.tolist(),
        binary_tree.is_missing_true.tolist(),
        strict=True,
    )
    builder.start_tree()
    for node, (feature, threshold, true_child, false_child, is_missing_true) in enumerate(nodes):
        builder.start_node(node)
        branches = {
            "default_left": is_missing_true,
            "left_child_key": true_child,
            "right_child_key": false_child,
        }
        if true_child == LEAF:
            values = leaf_values[node].tolist()
            builder.leaf(values if len(values) > 1 else values[0])
        elif node in binary_tree.categories:
            codes = binary_tree.categories[node]
            builder.categorical_test(
                feature, category_list=codes, category_list_right_child=False, **branches
            )
        else:
            builder.numerical_test(feature, threshold, opname="<=", **branches)
        builder.end_node()
    builder.end_tree()


def _round_down(thresholds: Array, dtype: np.dtype) -> Array:
    """Return the greatest values of `dtype` up to `thresholds`, which split its values alike."""
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(dtype)
        return np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)
