"""`export_graphviz`: the DOT export, with the parameters of scikit-learn's function."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from gputree.export.plot.arguments import has_legend, parse_fill_colors, read_plotted_tree
from gputree.export.plot.dot import GraphOptions, build_dot
from gputree.export.plot.labels import PlotStyle
from gputree.formatting.options import Names


def export_graphviz(
    decision_tree: Any,
    out_file: str | PathLike[str] | TextIO | None = None,
    *,
    max_depth: int | None = None,
    feature_names: Names = None,
    class_names: Names | bool = None,
    label: str = "all",
    filled: bool = False,
    leaves_parallel: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rotate: bool = False,
    rounded: bool = False,
    special_characters: bool = False,
    precision: int = 3,
    fontname: str = "helvetica",
    fill_colors: Any = None,
) -> str | None:
    """Export a decision tree in Graphviz's DOT format.

    The parameters are those of `sklearn.tree.export_graphviz`. Each edge is labeled with its
    condition, so categorical splits, multiway splits and missing values are drawn correctly.

    Parameters
    ----------
    decision_tree : estimator
        A fitted gputree decision tree.
    out_file : str, path, text file or None, default=None
        The file to write, in UTF-8 if given by name. If None, the text is returned.
    max_depth : int, default=None
        The maximum depth to export. If None, the whole tree is exported.
    feature_names : array-like of shape (n_features,), default=None
        The feature names. If None, the names seen in `fit` are used, or else "feature_0",
        "feature_1" and so on.
    class_names : array-like of shape (n_classes,) or bool, default=None
        The class names in the order of `classes_`, or one such list per output. If None or a bool,
        `classes_` is used. Ignored for regression.
    label : {"all", "root", "none"}, default="all"
        "none" omits the caption. "all" and "root" both show it.
    filled : bool, default=False
        Whether to color the boxes by their class rate or predicted value.
    leaves_parallel : bool, default=False
        Whether to align all leaves.
    impurity : bool, default=True
        Whether to show each node's impurity.
    node_ids : bool, default=False
        Whether to show each node's ID.
    proportion : bool, default=False
        Whether to show each node's fraction of the training weight instead of its sample count.
    rotate : bool, default=False
        Whether the tree extends from left to right instead of downwards.
    rounded : bool, default=False
        Whether the boxes have rounded corners.
    special_characters : bool, default=False
        Accepted for compatibility with scikit-learn. Labels are always plain text.
    precision : int, default=3
        The significant digits of predicted values and impurities. Thresholds are exact.
    fontname : str, default="helvetica"
        The name of the font.
    fill_colors : list of Matplotlib colors, default=None
        One color per class, or a single color for regression. Ignored if `filled=False`.

    Returns
    -------
    dot : str or None
        The DOT source, or None if it was written to `out_file`.

    Examples
    --------
    >>> from gputree import DecisionTreeClassifier, export_graphviz
    >>> tree = DecisionTreeClassifier().fit([[20], [40]], ["paid", "risky"])
    >>> "age <= 30" in export_graphviz(tree, feature_names=["age"])
    True
    """
    if not isinstance(fontname, str):
        raise ValueError(f"fontname must be a string, not {fontname!r}.")
    if not (out_file is None or isinstance(out_file, str | PathLike) or hasattr(out_file, "write")):
        raise ValueError(f"out_file must be a path, a text file or None, not {out_file!r}.")
    named_tree = read_plotted_tree(decision_tree, feature_names, class_names)
    colors = parse_fill_colors(fill_colors, named_tree) if filled else None
    style = PlotStyle(filled, impurity, node_ids, proportion, precision, colors)
    options = GraphOptions(has_legend(label), leaves_parallel, rotate, rounded, fontname)
    dot = build_dot(named_tree, max_depth, None, None, style, options)
    if out_file is None:
        return dot
    if isinstance(out_file, str | PathLike):
        Path(out_file).write_text(dot, encoding="utf-8")
    else:
        out_file.write(dot)
    return None
