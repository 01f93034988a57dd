"""The text and fill color of each node in a plot."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree.formatting.estimates import (
    NodeEstimates,
    compute_training_estimates,
    get_reported_classes,
)
from gputree.formatting.named_tree import NamedTree
from gputree.formatting.options import check_at_least
from gputree.formatting.text import (
    compute_required_digits,
    escape_unprintable,
    format_percent,
    format_significant,
)
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array

# Okabe and Ito's palette, which is distinguishable with color blindness.
_PALETTE = np.array(
    [
        (86, 180, 233),
        (230, 159, 0),
        (0, 158, 115),
        (204, 121, 167),
        (213, 94, 0),
        (240, 228, 66),
        (0, 114, 178),
        (153, 153, 153),
    ]
)
_MIN_OPACITY, _MAX_OPACITY = 0.06, 0.85  # Dark text must stay legible.


class PlotStyle(NamedTuple):
    """The display options, as `plot_tree` documents them."""

    filled: bool = True
    impurity: bool = False
    node_ids: bool = False
    proportion: bool = True
    precision: int = 3
    fill_colors: Array | None = None  # RGB from 0 to 255, a row per class.


class NodeLabels(NamedTuple):
    """Lists and arrays have one element per plotted node."""

    titles: list[str]  # The prediction.
    rates: list[str]  # Empty in regression, where the title is the mean.
    sizes: list[str]
    details: list[str]
    fill_colors: list[str]
    estimates: NodeEstimates
    statistic_name: str  # Describes `estimates.mean`.
    has_common_statistic: bool  # If False, each node reports the rate of its predicted class.


def build_node_labels(
    named_tree: NamedTree, nodes: Array, style: PlotStyle, output: int | None, label: object
) -> NodeLabels:
    """Return the labels of `nodes`.

    If `output` is None, the titles list all outputs, and the first output determines the color.
    """
    check_at_least("precision", style.precision, 0)
    tree, digits = named_tree.tree, max(style.precision, 1)
    shown_outputs = range(tree.n_outputs) if output is None else [named_tree.resolve_output(output)]
    output = shown_outputs[0]
    positive_class = named_tree.resolve_class(label, output)
    estimates = compute_training_estimates(named_tree, nodes, output, positive_class)
    per_output = [_format_predictions(named_tree, nodes, index, digits) for index in shown_outputs]
    titles = list(map(", ".join, zip(*per_output, strict=True)))
    if named_tree.classes:
        rates = _format_percents(estimates.mean)
        class_name = (
            "the predicted class"
            if positive_class is None
            else named_tree.classes[output][positive_class]
        )
        statistic_name = f"rate of {escape_unprintable(class_name)}"
    else:
        rates = [""] * len(nodes)
        statistic_name = "mean" if named_tree.has_mean_values else "prediction"
        estimates = estimates._replace(mean=named_tree.get_predictions(output)[nodes])
    if tree.n_outputs > 1:
        statistic_name += f" in output {output}"
    sizes = _format_percents(estimates.fraction)
    if not style.proportion:
        sizes = [f"{row_count:,.0f}" for row_count in estimates.row_counts.tolist()]
    detail_columns = [[f"#{node}" for node in nodes.tolist()]] if style.node_ids else []
    if style.impurity:
        detail_columns.append(
            [f"impurity {format_significant(value, digits)}" for value in tree.impurity[nodes]]
        )
    details = list(map(", ".join, zip(*detail_columns, strict=True))) or [""] * len(nodes)
    fill_colors = ["#ffffff"] * len(nodes)
    if style.fill_colors is not None:
        fill_colors = _compute_custom_colors(named_tree.tree, nodes, style.fill_colors)
    elif style.filled:
        fill_colors = _compute_default_colors(
            named_tree, nodes, estimates.mean, output, positive_class
        )
    has_common_statistic = positive_class is not None or not named_tree.classes
    return NodeLabels(
        titles, rates, sizes, details, fill_colors, estimates, statistic_name, has_common_statistic
    )


def _format_percents(fractions: Array) -> list[str]:
    unique_values, inverse = np.unique(fractions, return_inverse=True)
    return np.array(list(map(format_percent, unique_values.tolist())), object)[inverse].tolist()


def _format_predictions(named_tree: NamedTree, nodes: Array, output: int, digits: int) -> list[str]:
    values = named_tree.get_predictions(output)[nodes]
    if named_tree.classes:
        class_names = list(map(escape_unprintable, named_tree.classes[output]))
        return np.array(class_names, object)[values].tolist()
    digits = compute_required_digits(float(values.min()), float(values.max()), digits)
    return [format_significant(value, digits) for value in values.tolist()]


def _compute_default_colors(
    named_tree: NamedTree, nodes: Array, means: Array, output: int, positive_class: int | None
) -> list[str]:
    if named_tree.classes and positive_class is None:
        predicted_classes = get_reported_classes(named_tree, nodes, output, positive_class)
        palette_indices = predicted_classes % len(_PALETTE)
        uniform_rate = 1 / max(len(named_tree.classes[output]), 2)
        intensities = np.clip((means - uniform_rate) / (1 - uniform_rate), 0, 1)
    else:
        # Blue below the average of all rows, and orange above it.
        differences = means / 2 - means[0] / 2
        palette_indices = (differences > 0).astype(np.intp)
        intensities = np.abs(differences) / np.maximum(
            np.where(palette_indices, differences.max(), -differences.min()), 5e-324
        )
    opacities = _MIN_OPACITY + (_MAX_OPACITY - _MIN_OPACITY) * intensities
    return _format_colors(255 - (255 - _PALETTE[palette_indices]) * opacities[:, None])


def _compute_custom_colors(tree: Tree, nodes: Array, fill_colors: Array) -> list[str]:
    """Blend with white as scikit-learn does: by the class margin, the value or the impurity."""
    if tree.n_outputs == 1 and tree.max_n_classes > 1:
        probabilities = tree.node_values[nodes]
        second, first = np.sort(probabilities, axis=1)[:, -2:].T
        colors = fill_colors[tree.prediction[nodes]]
        opacities = (first - second) / (1 - second)
    else:
        half_values = (tree.node_values[:, 0] if tree.n_outputs == 1 else -tree.impurity) / 2
        colors = fill_colors[0]
        opacities = (half_values[nodes] - half_values.min()) / (np.ptp(half_values) or 1)
    return _format_colors(np.rint(opacities[:, None] * colors + (1 - opacities[:, None]) * 255))


def _format_colors(rgb: Array) -> list[str]:
    unique_values, inverse = np.unique(rgb.astype(np.int64) @ [65536, 256, 1], return_inverse=True)
    return np.array([f"#{color:06x}" for color in unique_values.tolist()], object)[inverse].tolist()
