"""Text export, in the indented layout of `sklearn.tree.export_text`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gputree.formatting.conditions import TreeConditions
from gputree.formatting.estimates import compute_training_estimates
from gputree.formatting.named_tree import NamedTree, build_named_tree
from gputree.formatting.options import Names, check_at_least
from gputree.formatting.size_limit import check_size, collect_within_limit
from gputree.formatting.text import (
    ConditionFormatter,
    compute_required_digits,
    escape_unprintable,
    format_exact,
    format_precise_percent,
    format_significant,
)


def export_text(
    decision_tree: Any,
    *,
    feature_names: Names = None,
    class_names: Names = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int | None = 2,
    show_weights: bool = False,
) -> str:
    """Build a text report of the rules of a decision tree.

    The report has one line per branch and per leaf. If a feature had missing values in training,
    the branch that they take ends in "or missing".

    Parameters
    ----------
    decision_tree : estimator
        A fitted gputree decision tree, such as `DecisionTreeClassifier`, `DecisionTreeRegressor` or
        `C45Classifier`.
    feature_names : array-like of shape (n_features,), default=None
        The feature names. If None, the names seen in `fit` are used, or else "feature_0",
        "feature_1" and so on.
    class_names : array-like of shape (n_classes,), default=None
        The class names in the order of `classes_`, or one such list per output. If None, `classes_`
        is used. Ignored for regression.
    max_depth : int or None, default=10
        The depth of the deepest splits to print, where the root has depth 0. Each deeper subtree is
        summarized in one line. If None, the whole tree is printed.
    spacing : int, default=3
        The number of spaces per indentation level, at least 1.
    decimals : int or None, default=2
        The number of decimals of values and weights. Thresholds are always exact, and are padded to
        this many decimals. If None, all numbers are exact.
    show_weights : bool, default=False
        Whether a classifier's leaves show the weight of each class. They always do with
        `missing="fractional"`, because predictions then depend on the weights.

    Returns
    -------
    report : str
        The rules, with a newline after each line.

    See Also
    --------
    plot_tree : Plot a decision tree.

    Examples
    --------
    >>> from gputree import DecisionTreeClassifier, export_text
    >>> X, y = [[20], [40], [float("nan")]], ["paid", "risky", "risky"]
    >>> tree = DecisionTreeClassifier().fit(X, y)
    >>> print(export_text(tree, feature_names=["age"]), end="")
    |--- age <= 30.00
    |   |--- class: paid
    |--- age >  30.00 or missing
    |   |--- class: risky
    """
    named_tree = build_named_tree(decision_tree, feature_names, class_names)
    return to_text(
        named_tree,
        max_depth=max_depth,
        spacing=spacing,
        decimals=decimals,
        show_weights=show_weights,
    )


def to_text(
    named_tree: NamedTree,
    *,
    max_depth: int | None = None,
    spacing: int = 3,
    decimals: int | None = None,
    show_weights: bool = False,
    show_rates: bool = False,
) -> str:
    check_at_least("max_depth", max_depth, 0, allow_none=True)
    check_at_least("spacing", spacing, 1)
    check_at_least("decimals", decimals, 0, allow_none=True)
    depths, subtree_ends = named_tree.tree.topology
    last_depth = None if max_depth is None else max_depth + 1
    check_size(int(depths[depths <= (last_depth or len(depths))].sum()) * (spacing + 1))
    conditions = TreeConditions(named_tree)
    formatter = ConditionFormatter(named_tree, decimals or 0, operators=("<=", "> "))
    format_leaf = (
        _make_summary_formatter(named_tree)
        if show_rates
        else _make_leaf_formatter(named_tree, decimals, show_weights)
    )
    indent, dash = "|" + " " * spacing, "|" + "-" * spacing

    def iter_lines() -> Iterator[str]:
        for node, depth, condition, _ in conditions.iter_preorder(last_depth):
            if condition:
                yield f"{indent * (depth - 1)}{dash} {formatter.format_condition(condition)}\n"
            if conditions.is_leaf[node]:
                yield f"{indent * depth}{dash} {format_leaf(node)}\n"
            elif depth == last_depth:
                n_levels = depths[node : subtree_ends[node]].max() - depth + 1
                summary = f", {format_leaf(node)}" if show_rates else ""
                yield f"{indent * depth}{dash} truncated branch of depth {n_levels}{summary}\n"

    return "".join(collect_within_limit(iter_lines()))


def _make_summary_formatter(named_tree: NamedTree) -> Callable[[int], str]:
    """Return a function that formats a node's rounded prediction, class rate and row count."""
    tree, output = named_tree.tree, 0
    if tree.n_outputs > 1:
        raise ValueError(f"show_rates needs a tree with one output, not {tree.n_outputs}.")
    predictions = named_tree.get_predictions(output)
    positive_class = named_tree.resolve_class(None, output)
    digits = compute_required_digits(float(predictions.min()), float(predictions.max()), 4)

    def format_summary(node: int) -> str:
        row_count = tree.n_node_samples[node]
        rows_text = f"{row_count:,.0f} row{'s' * int(row_count != 1)}"
        if not named_tree.classes:
            return f"value: {format_significant(float(predictions[node]), digits)} ({rows_text})"
        labels, predicted_class = named_tree.classes[output], predictions[node]
        rate = format_precise_percent(
            compute_training_estimates(named_tree, np.array([node]), output, positive_class).mean[0]
        )
        reported_class = labels[predicted_class if positive_class is None else positive_class]
        class_name = escape_unprintable(labels[predicted_class])
        return f"class: {class_name} ({rate} {escape_unprintable(reported_class)}; {rows_text})"

    return format_summary


def _make_leaf_formatter(
    named_tree: NamedTree, decimals: int | None, show_weights: bool
) -> Callable[[int], str]:
    tree = named_tree.tree
    format_number = format_exact if decimals is None else f"{{:.{decimals}f}}".format
    outputs = [named_tree.get_predictions(output).tolist() for output in range(tree.n_outputs)]
    labels = [list(map(escape_unprintable, classes)) for classes in named_tree.classes]
    leaf_classes = tree.leaf_classes
    starts, classes, weights = (
        array.tolist()
        for array in (leaf_classes.starts, leaf_classes.classes, leaf_classes.weights)
    )
    zeros = [format_number(0.0)] * sum(map(len, labels))
    class_slices = list(map(named_tree.get_class_slice, range(len(labels))))

    def format_values(node: int) -> str:
        return f"value: [{', '.join([format_number(values[node]) for values in outputs])}]"

    def format_classes(node: int) -> str:
        predicted_labels = [
            output_labels[class_indices[node]]
            for output_labels, class_indices in zip(labels, outputs, strict=True)
        ]
        text = (
            f"class: {predicted_labels[0]}"
            if len(predicted_labels) == 1
            else f"class: [{', '.join(predicted_labels)}]"
        )
        # With missing="fractional", predictions depend on the leaves' class weights.
        if not (show_weights or named_tree.is_fractional):
            return text
        weight_texts = zeros.copy()
        for offset in range(starts[node], starts[node + 1]):
            weight_texts[classes[offset]] = format_number(weights[offset] * tree.weight_unit)
        lists = [f"[{', '.join(weight_texts[class_slice])}]" for class_slice in class_slices]
        return f"weights: {', '.join(lists)} {text}"

    return format_classes if labels else format_values
