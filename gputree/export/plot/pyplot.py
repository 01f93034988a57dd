"""`plot_tree`, which imports Matplotlib only when it is called."""

from __future__ import annotations

from numbers import Real
from typing import Any

from gputree.export.plot.arguments import has_legend, parse_fill_colors, read_plotted_tree
from gputree.export.plot.drawing import draw_tree
from gputree.export.plot.labels import PlotStyle
from gputree.formatting.options import Names


def plot_tree(
    decision_tree: Any,
    *,
    max_depth: int | None = None,
    feature_names: Names = None,
    class_names: Names | bool = None,
    label: str = "all",
    filled: bool = True,
    impurity: bool = False,
    node_ids: bool = False,
    proportion: bool = True,
    rounded: bool = True,
    precision: int = 3,
    ax: Any = None,
    fontsize: float | None = None,
    fill_colors: Any = None,
    rate_of: object = None,
    output: int | None = None,
) -> list[Any]:
    """Plot a decision tree with Matplotlib.

    The tree extends from left to right. Each box shows a node's prediction, class rate and fraction
    of the training samples, and each leaf has a 95% confidence interval. The parameters are those
    of `sklearn.tree.plot_tree`, plus `rate_of` and `output`.

    Parameters
    ----------
    decision_tree : estimator
        A fitted gputree decision tree, such as `DecisionTreeClassifier`, `DecisionTreeRegressor` or
        `C45Classifier`.
    max_depth : int, default=None
        The maximum depth to plot. If None, a tree of up to 64 leaves is plotted in full, and a
        larger one to the greatest depth, at most 12, that has up to 64 boxes in the last column.
        The caption says if the tree is truncated. At most 10,000 nodes can be plotted.
    feature_names : array-like of shape (n_features,), default=None
        The feature names. If None, the names seen in `fit` are used, or else "feature_0",
        "feature_1" and so on.
    class_names : array-like of shape (n_classes,) or bool, default=None
        The class names in the order of `classes_`, or one such list per output. If None or a bool,
        `classes_` is used. Ignored for regression.
    label : {"all", "root", "none"}, default="all"
        "none" omits the legend. "all" and "root" both show it.
    filled : bool, default=True
        Whether to color the boxes by their class rate or predicted value.
    impurity : bool, default=False
        Whether to show each node's impurity.
    node_ids : bool, default=False
        Whether to show each node's ID.
    proportion : bool, default=True
        Whether to show each node's fraction of the training weight instead of its sample count.
    rounded : bool, default=True
        Whether the boxes have rounded corners.
    precision : int, default=3
        The significant digits of predicted values and impurities. Thresholds are exact.
    ax : matplotlib.axes.Axes, default=None
        The axes to clear and draw on. If None, the current axes are used, or a new figure of the
        plot's size if no figure is open.
    fontsize : float, default=None
        The font size in points. If None, the text scales with the axes.
    fill_colors : list of Matplotlib colors, default=None
        One color per class, or a single color for regression. A box has the color of its predicted
        class, which fades to white as the margin over the next class decreases. If None, the
        default palette is used. Ignored if `filled=False`.
    rate_of : class label, default=None
        The class whose rate is shown, by its name in `class_names` if that is specified. If None,
        it is `positive_class_` for two classes, and otherwise each node's predicted class.
    output : int, default=None
        The output to show, for a multi-output tree. If None, all predictions are shown, and the
        first output determines the colors and intervals.

    Returns
    -------
    texts : list of matplotlib.text.Text
        The text artists of the plot.

    See Also
    --------
    export_text : Build a text report of the rules of a decision tree.

    Examples
    --------
    >>> from gputree import DecisionTreeClassifier, plot_tree
    >>> tree = DecisionTreeClassifier().fit([[20], [40]], ["paid", "risky"])
    >>> texts = plot_tree(tree, feature_names=["age"])
    >>> "age ≤ 30" in [text.get_text() for text in texts]
    True
    """
    legend = has_legend(label)
    if fontsize is not None and not (isinstance(fontsize, Real) and float(fontsize) > 0):
        raise ValueError(f"fontsize must be a positive number or None, not {fontsize!r}.")
    named_tree = read_plotted_tree(decision_tree, feature_names, class_names)
    try:
        from gputree.export.plot.artists import render_scene
    except ImportError as error:
        raise ImportError(
            "plot_tree needs Matplotlib: install the plot extra, or use export('svg')."
        ) from error
    colors = parse_fill_colors(fill_colors, named_tree) if filled else None
    scene = draw_tree(
        named_tree,
        max_depth,
        PlotStyle(filled, impurity, node_ids, proportion, precision, colors),
        label=rate_of,
        output=output,
        rounded=rounded,
        legend=legend,
    )
    return render_scene(scene, ax, fontsize)
