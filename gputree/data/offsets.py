"""Reading `offset`, which boosting adds to its raw predictions."""

from __future__ import annotations

from typing import Any

from gputree.data.adapters.vectors import as_floats, check_finite, check_length, read_values
from gputree_kernels.core.arrays import Array, to_host


def read_offsets(offset: Any, n_rows: int, n_classes: int, name: str = "offset") -> Array | None:
    """Return a host array with a column per raw prediction. A regressor has 0 classes."""
    if offset is None:
        return None
    values, n_columns = to_host(read_values(offset, name)), n_classes if n_classes > 2 else 1
    if values.shape[1:] != (n_columns,) and not (values.ndim == 1 == n_columns):
        expected = "(n_samples,)" if n_columns == 1 else f"(n_samples, {n_columns})"
        raise ValueError(f"{name} must have shape {expected}, not {values.shape}.")
    check_length(len(values), n_rows, name)
    values = as_floats(values.ravel(), name)
    check_finite(values.min(initial=0.0), values.max(initial=0.0), name)
    return values.reshape(n_rows, n_columns)
