"""Reading the scikit-learn parameters that `plot_tree` and `export_graphviz` share."""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree.formatting.named_tree import NamedTree, build_named_tree
from gputree.formatting.options import Names, check_choice
from gputree_kernels.core.arrays import Array


def read_plotted_tree(model: Any, feature_names: Names, class_names: Names | bool) -> NamedTree:
    return build_named_tree(
        model, feature_names, None if isinstance(class_names, bool) else class_names
    )


def has_legend(label: str) -> bool:
    check_choice("label", label, ("all", "root", "none"))
    return label != "none"


def parse_fill_colors(fill_colors: Any, named_tree: NamedTree) -> Array | None:
    """Return `PlotStyle.fill_colors`."""
    if fill_colors is None:
        return None
    from matplotlib.colors import to_rgb

    class_count = int(named_tree.tree.n_classes[0])
    if isinstance(fill_colors, str) or not hasattr(fill_colors, "__len__"):
        raise ValueError(f"fill_colors must be a list of colors, not {fill_colors!r}.")
    if len(fill_colors) != class_count:
        raise ValueError(
            f"fill_colors has {len(fill_colors)} elements but tree has {class_count} classes."
        )
    try:
        return (np.array(list(map(to_rgb, fill_colors))) * 255).astype(np.int64)
    except ValueError as error:
        raise ValueError(f"fill_colors must hold Matplotlib colors: {error}") from error
