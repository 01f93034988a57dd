"""Reading `TreeBinner`'s target: a number, or two classes of which one is the event."""

from __future__ import annotations

from numbers import Real
from typing import Any, cast

import numpy as np

from gputree.data.adapters.vectors import read_values
from gputree.data.targets import encode_classes, read_regression_targets, select_positive_index
from gputree_kernels.core.arrays import Array, to_host


def read_target(
    y: Any, n_rows: int, positive_weight_mask: Array | None
) -> tuple[Array | None, Array]:
    """Return the two classes and int32 class indices, or None and float64 targets.

    Only the samples in `positive_weight_mask` are returned.
    """
    if y is None:  # scikit-learn's estimator checks expect this message.
        raise ValueError("TreeBinner requires y to be passed, but the target y is None.")
    values = to_host(read_values(y, "y"))
    if values.ndim == 2 and values.shape[1] > 1:
        raise ValueError(f"TreeBinner needs one target, but y has {values.shape[1]} columns.")
    rows = slice(None) if positive_weight_mask is None else positive_weight_mask
    is_numeric = values.dtype.kind in "biuf" or (
        values.dtype.kind == "O" and all(isinstance(value, Real) for value in values.flat)
    )
    if is_numeric:
        targets = read_regression_targets(values, n_rows)[rows]
        if float(targets.max()) - float(targets.min()) == np.inf:
            raise ValueError("The values of y are too far apart for float64. Rescale y.")
        is_max = targets == targets.max()
        if not (is_max | (targets == targets.min())).all():
            return None, targets
        classes = np.unique(values.ravel()[rows][[targets.argmin(), targets.argmax()]])
        class_indices = is_max.astype(np.int32)
    else:
        (classes,), class_indices = encode_classes(y, n_rows)
        is_present = np.bincount(class_indices := class_indices[rows], minlength=len(classes)) > 0
        classes, class_indices = (
            classes[is_present],
            (np.cumsum(is_present, dtype=np.int32) - 1)[class_indices],
        )
    if len(classes) != 2:
        raise ValueError(
            f"TreeBinner needs two classes or a numeric target that varies, but y has "
            f"{len(classes):,} class{'es' * (len(classes) > 1)}."
        )
    return classes, class_indices


def select_event_index(
    event: Any, classes: Array, class_indices: Array, weights: Array | None
) -> int:
    """Return the index of `event` in `classes`. None selects the default positive class."""
    labels = classes.tolist()
    if event is None:
        return cast(int, select_positive_index([classes], class_indices, weights))
    if event not in labels:
        raise ValueError(f"event must be one of the classes {labels}, not {event!r}.")
    return labels.index(event)
