"""Conversion of `y` to float64 targets for regression, or to class indices for classification.

Also selects the default positive class, for the classifiers, `TreeBinner` and the command line.
"""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np

from gputree.data.adapters.arrays import check_real, is_missing
from gputree.data.adapters.dask import is_dask_collection
from gputree.data.adapters.dataframes import as_column, as_frame, get_frame_columns
from gputree.data.adapters.dictionary import (
    DictionaryEncodedColumn,
    factorize_native,
    factorize_objects,
)
from gputree.data.adapters.vectors import (
    as_floats,
    check_finite,
    check_length,
    make_missing_value_error,
    read_values,
)
from gputree.data.limits import check_available_memory, check_class_count
from gputree_kernels.core.arrays import Array, get_namespace, to_host

# Integer labels up to this magnitude are encoded by counting instead of sorting.
_COUNTING_LIMIT = 2**16
# The classes are first guessed from this many rows.
_PROBE_ROWS = 1024


def read_regression_targets(y: Any, n_rows: int) -> Array:
    """Return float64 targets of shape (n_rows,), or (n_rows, n_outputs) for several outputs."""
    outputs = [as_floats(read_values(output, "y"), "y") for output in _split_outputs(y, n_rows)]
    targets = _join_outputs(outputs)
    check_finite(float(targets.min()), float(targets.max()), "y")
    return targets


def encode_classes(y: Any, n_rows: int) -> tuple[tuple[Array, ...], Array]:
    """Return each output's sorted classes, on the host, and each sample's int32 class index."""
    classes, class_indices = zip(*map(_encode_output, _split_outputs(y, n_rows)), strict=True)
    check_class_count(max(map(len, classes)))
    return classes, _join_outputs(class_indices)


def fit_encode_classes(y: Any, n_rows: int) -> tuple[tuple[Array, ...], Array]:
    """`encode_classes` for a classifier's complete `y`, which needs enough samples per class."""
    classes, class_indices = encode_classes(y, n_rows)
    check_class_count(max(map(len, classes)), n_rows)
    return classes, class_indices


def match_classes(y: Any, n_rows: int, classes: Sequence[Array]) -> Array:
    """Return each sample's index in the fitted `classes`. An unseen label raises ValueError."""
    outputs = _split_outputs(y, n_rows)
    check_output_count(len(outputs), len(classes))
    matched = []
    for (labels, indices), fitted in zip(map(_encode_output, outputs), classes, strict=True):
        index_by_label = {label: index for index, label in enumerate(fitted)}
        for label in labels:
            if label not in index_by_label:
                raise ValueError(f"y holds the label '{label}', which is not in classes_.")
        fitted_indices = np.array([index_by_label[label] for label in labels], np.int32)
        matched.append(get_namespace(indices).asarray(fitted_indices).take(indices))
    return _join_outputs(matched)


def check_output_count(n_outputs: int, n_fitted: int) -> None:
    if n_outputs != n_fitted:
        raise ValueError(f"y has {n_outputs} output(s), but the model was fitted on {n_fitted}.")


def _split_outputs(y: Any, n_rows: int) -> list[Any]:
    """Return a 1-D array or a data frame library's column for each output."""
    # scikit-learn's estimator checks match the opening words of this message.
    if y is None:
        raise ValueError("y should be a 1d array with one target per row, but it is None.")
    if hasattr(y, "to_numpy") and len(getattr(y, "shape", "1")) == 1:
        outputs = [y]
    elif hasattr(y, "columns") and not is_dask_collection(y) and (frame := as_frame(y)) is not None:
        _check_target_memory(*frame.shape)
        outputs = get_frame_columns(frame)
    else:
        array = read_values(y, "y")
        if array.ndim not in (1, 2):
            raise ValueError(f"y must be 1-D or 2-D, but its shape is {array.shape}.")
        _check_target_memory(len(array), array.size // max(len(array), 1))
        outputs = [array] if array.ndim == 1 else list(array.T)
    if not outputs:
        raise ValueError("y has no columns.")
    check_length(len(outputs[0]), n_rows, "y")
    return outputs


def _check_target_memory(n_rows: int, n_outputs: int) -> None:
    if n_outputs > 1:  # Each output is converted, and then all are stacked.
        operation = f"Reading {n_outputs:,} outputs for {n_rows:,} rows of y"
        check_available_memory(12 * n_rows * n_outputs, operation, "Use fewer outputs.")


def _join_outputs(outputs: Sequence[Array]) -> Array:
    return outputs[0] if len(outputs) == 1 else get_namespace(outputs[0]).stack(outputs, axis=1)


def _encode_output(output: Any) -> tuple[Array, Array]:
    """Return the sorted classes and the class indices, as every `_encode_*` function does."""
    data = factorize_native(as_column(output))
    return _encode_array(read_values(output, "y")) if data is None else _encode_dictionary(data)


def _encode_array(labels: Array) -> tuple[Array, Array]:
    kind = labels.dtype.kind
    if kind in "OT":
        try:
            data = factorize_objects(labels)
        except TypeError as error:
            raise ValueError(f"Unknown label type in y: {error}.") from None
        return _encode_dictionary(data)
    if kind in "US":
        return _encode_by_search(labels)
    if kind in "Mm":
        if np.isnat(labels).any():
            raise make_missing_value_error("y")
        return _encode_by_search(labels)
    check_real(labels, "y")
    minimum, maximum = float(labels.min()), float(labels.max())
    check_finite(minimum, maximum, "y")
    if minimum >= -_COUNTING_LIMIT and maximum <= _COUNTING_LIMIT:
        integers = labels.astype(np.int32)
        if kind == "f":
            _check_discrete(labels, integers)
        classes, indices = _encode_by_counting(integers, int(minimum), int(maximum))
        return classes.astype(labels.dtype), indices
    if kind == "f":
        _check_discrete(labels, get_namespace(labels).floor(labels))
    return _encode_by_search(labels)


def _check_discrete(labels: Array, rounded: Array) -> None:
    if (labels != rounded).any():
        raise ValueError(
            "y holds continuous values, and a classifier needs class labels. "
            "Use DecisionTreeRegressor, or convert the values to integers or strings."
        )


def _encode_by_counting(labels: Array, minimum: int, maximum: int) -> tuple[Array, Array]:
    """Encode int32 `labels`, which are overwritten."""
    xp = get_namespace(labels)
    span = maximum - minimum + 1
    if minimum:
        labels -= minimum
    if span <= 2:
        return np.arange(minimum, maximum + 1), labels
    # Counting is the slow step, and the first rows usually hold every class.
    for subset in (labels[:_PROBE_ROWS], labels):
        is_class = to_host(xp.bincount(subset, minlength=span)) > 0
        index_by_label = np.where(is_class, np.cumsum(is_class, dtype=np.int32) - 1, -1)
        indices = labels if is_class.all() else xp.asarray(index_by_label).take(labels)
        if int(indices.min()) == 0:
            break
    return np.flatnonzero(is_class) + minimum, indices


def _encode_by_search(labels: Array) -> tuple[Array, Array]:
    xp = get_namespace(labels)
    # Sorting every label is slow, so guess the classes from a subset and add those it lacks.
    classes = xp.unique(labels[:: max(1, len(labels) // _PROBE_ROWS)])
    indices = xp.searchsorted(classes, labels)
    unmatched = labels[classes[xp.minimum(indices, len(classes) - 1)] != labels]
    if len(unmatched):
        classes = xp.unique(xp.concatenate([classes, unmatched]))
        check_class_count(len(classes))
        indices = xp.searchsorted(classes, labels)
    return to_host(classes), indices.astype(np.int32)


def _encode_dictionary(data: DictionaryEncodedColumn) -> tuple[Array, Array]:
    if data.indices.min() < 0:
        raise make_missing_value_error("y")
    used_indices = np.flatnonzero(np.bincount(data.indices))
    labels = [data.dictionary[index] for index in used_indices.tolist()]
    check_class_count(len(set(labels)))  # Before sorting, which is slow.
    if any(map(is_missing, labels)):
        raise make_missing_value_error("y")
    classes, label_indices = _sort_labels(labels)
    class_indices = np.zeros(len(data.dictionary), np.int32)
    class_indices[used_indices] = label_indices
    return classes, class_indices.take(data.indices)


def _sort_labels(labels: list[Any]) -> tuple[Array, Array]:
    if all(isinstance(label, Number | np.bool_) for label in labels):
        numeric = np.array(labels)
        if numeric.dtype.kind != "O" and numeric.tolist() == labels:
            return _encode_array(numeric)
    try:
        return np.unique(np.fromiter(labels, dtype=object), return_inverse=True)
    except TypeError as error:
        raise ValueError(f"y mixes labels of types that cannot be sorted: {error}.") from None


def needs_class_totals(classes: Sequence[Array]) -> bool:
    """Whether `select_positive_index` reads the targets."""
    return len(classes) == 1 and len(classes[0]) == 2 and isinstance(classes[0][0], str)


def select_positive_index(
    classes: Sequence[Array], targets: Array, weights: Array | None
) -> int | None:
    """Return the index of the positive class, or None unless there is one binary output.

    It is the greater of two numbers, or the text with less total weight: alphabetical order would
    select "good" over "bad", and invert a scorecard. `classes` has each output's sorted classes,
    and `targets` each sample's class index.
    """
    if not needs_class_totals(classes):
        return 1 if list(map(len, classes)) == [2] else None
    if weights is None:
        return int(2 * int(targets.sum()) <= targets.size)
    # On the host, because a floating-point sum on a GPU could resolve a tie differently.
    totals = np.bincount(to_host(targets).ravel(), to_host(weights), 2)
    return int(totals[1] <= totals[0])
