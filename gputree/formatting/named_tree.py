"""`NamedTree`, a fitted tree with its feature and class names."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.validation import check_is_fitted

from gputree.data.schema import Column
from gputree.formatting.options import Names, check_at_least, replace_names
from gputree.model.costs import compute_class_scores
from gputree.model.predict import has_dense_probabilities
from gputree.model.structure import get_used_features
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array


class NamedColumns(Protocol):
    """The feature names and column metadata that formatting a condition requires."""

    @property
    def names(self) -> list[str]: ...

    @property
    def columns(self) -> tuple[Column, ...]: ...


@dataclass(frozen=True)
class NamedTree:
    """The input of every export: a fitted tree with its feature and class names."""

    tree: Tree
    columns: tuple[Column, ...]
    names: list[str]
    has_names: bool  # If False, `names` are generated and columns are accessed by index.
    classes: list[list[Any]]  # Per output; empty in a regression tree.
    has_mean_values: bool = True  # False for medians, and under monotonic constraints.
    positive_index: int | None = None  # Of the model's `positive_class_`, if it has one.
    features_with_missing: tuple[int, ...] | None = None  # In training. None if unknown.

    @property
    def is_fractional(self) -> bool:
        return self.tree.missing == "fractional"

    @cached_property
    def used_features(self) -> list[int]:
        return get_used_features(self.tree)

    def resolve_output(self, output: int | None) -> int:
        """Validate `output` and return its index. None is valid for a single-output tree."""
        n_outputs = self.tree.n_outputs
        if output is None and n_outputs > 1:
            raise ValueError(f"This tree has {n_outputs} outputs. Choose one with output=0 and up.")
        check_at_least("output", output, 0, allow_none=True)
        if output is not None and output >= n_outputs:
            raise ValueError(f"output must be less than {n_outputs}, not {output}.")
        return int(output or 0)

    def resolve_class(self, label: object, output: int) -> int | None:
        """Return the index of `label`; by default of the positive class, or the second of two."""
        if not self.classes:
            if label is not None:
                raise ValueError(f"label={label!r} names a class, but a regression tree has none.")
            return None
        labels = self.classes[output]
        if label is None and self.positive_index is not None:
            return self.positive_index
        if label is None:
            return 1 if len(labels) == 2 else None
        if label not in labels:
            raise ValueError(f"label must be one of the classes {labels[:20]}, not {label!r}.")
        return labels.index(label)

    def get_predictions(self, output: int) -> Array:
        """Return each node's predicted value or class index."""
        return self.tree.prediction.reshape(self.tree.node_count, -1)[:, output]

    def get_class_slice(self, output: int) -> slice:
        """Return the columns of `output` in a table that has one column per class."""
        start = sum(map(len, self.classes[:output]))
        return slice(start, start + len(self.classes[output]))

    def get_leaf_probabilities(self, output: int) -> csr_array:
        """Return the leaves' probabilities, nodes by classes, bit-identical to `predict_proba`."""
        tree, class_slice = self.tree, self.get_class_slice(output)
        if has_dense_probabilities(tree):
            return csr_array(tree.node_values[:, class_slice] * tree.is_leaf[:, None])
        return tree.leaf_shares[:, class_slice]

    def get_leaf_scores(self, output: int) -> csr_array:
        """Return the leaves' terms of the sums whose argmax is a fractional prediction."""
        if self.tree.costs is None:
            return self.get_leaf_probabilities(output)
        return csr_array(compute_class_scores(self.tree) * self.tree.is_leaf[:, None])

    def get_class_probabilities(self, output: int, class_index: int) -> Array:
        """Return column `class_index` of `get_leaf_probabilities`."""
        return self.get_leaf_probabilities(output)[:, [class_index]].toarray()[:, 0]

    def format_leaf_probabilities(self, output: int, pattern: str) -> list[str]:
        """Return a dict literal per leaf. `pattern` formats a class index and its probability."""
        probabilities = self.get_leaf_probabilities(output)
        pairs = list(
            map(pattern.format, probabilities.indices.tolist(), probabilities.data.tolist())
        )
        leaves = np.flatnonzero(self.tree.is_leaf)
        leaf_slices = map(
            slice, probabilities.indptr[leaves].tolist(), probabilities.indptr[leaves + 1].tolist()
        )
        return [f"{{{', '.join(pairs[class_slice])}}}" for class_slice in leaf_slices]

    def get_exportable_classes(self, output: int) -> list[Any]:
        """Return the class labels, after checking that each can be written as a literal."""
        for label in self.classes[output]:
            if not isinstance(label, str | int | float):
                raise ValueError(
                    f"The class {label!r} is not text, a number or a boolean, so it cannot be "
                    "exported. Pass class_names."
                )
        return self.classes[output]

    def list_exportable_classes(self) -> list[list[Any]]:
        """Return `get_exportable_classes` of each output."""
        return list(map(self.get_exportable_classes, range(len(self.classes))))


def build_named_tree(
    model: Any, feature_names: Names = None, class_names: Names = None
) -> NamedTree:
    """Return the `NamedTree` of a fitted estimator, with names overridden where specified."""
    check_is_fitted(model)
    tree = getattr(model, "tree_", None)
    if not isinstance(tree, Tree):
        package = type(model).__module__.partition(".")[0]
        raise TypeError(
            f"This needs a single gputree tree, not {package}'s {type(model).__name__}."
        )
    schema = model.schema_
    default_names = [f"feature_{column}" for column in range(tree.n_features)]
    names = replace_names("feature_names", schema.names or default_names, feature_names)
    has_names = schema.names is not None or feature_names is not None
    classes = []
    if tree.leaf_classes.n_classes and tree.n_outputs == 1:
        classes = [replace_names("class_names", model.classes_, class_names)]
    elif tree.leaf_classes.n_classes:
        names_by_output = replace_names("class_names", [None] * tree.n_outputs, class_names)
        classes = [
            replace_names("class_names", *pair)
            for pair in zip(model.classes_, names_by_output, strict=True)
        ]
    has_mean_values = (
        len(tree.bounds) == 0 and getattr(model, "criterion", None) != "absolute_error"
    )
    names, positive_index = list(map(str, names)), getattr(model, "positive_index_", None)
    return NamedTree(
        tree,
        schema.columns,
        names,
        has_names,
        classes,
        has_mean_values,
        positive_index,
        features_with_missing=schema.features_with_missing,
    )
