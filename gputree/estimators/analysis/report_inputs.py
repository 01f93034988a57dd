"""Reading the arguments that the reports of trees and of scorecards share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gputree.data.adapters.source import open_source
from gputree.data.schema import Category, Schema
from gputree.data.weights import read_sample_weights
from gputree.inspection.category_counts import count_categories
from gputree_kernels.core.arrays import to_host


def count_training_categories(
    schema: Schema, trained_count: int, X: Any, sample_weight: Any
) -> dict[int, dict[Category, float]]:
    """Count in the raw X, as `min_category_size` gives rare categories one common code."""
    features = [index for index, column in enumerate(schema.columns) if column.is_categorical]
    if not features:
        return {}
    source, row_mask = open_source(X), None
    if sample_weight is not None:
        row_mask = to_host(read_sample_weights(sample_weight, source.n_rows)) > 0
    row_count = source.n_rows if row_mask is None else np.count_nonzero(row_mask)
    # If X has more rows than the model was trained on, only this fraction counts.
    fraction = min(trained_count / row_count, 1.0)
    return {
        feature: {
            category: count * fraction
            for category, count in count_categories(source, feature, row_mask).items()
        }
        for feature in features
    }


def read_eval_set[Data](read_dataset: Callable[..., Data], eval_set: Any) -> Data:
    """Return `read_dataset` of the X, y and optional sample_weight in `eval_set`."""
    if isinstance(eval_set, list | tuple) and len(eval_set) == 1:  # As in XGBoost and LightGBM.
        (eval_set,) = eval_set
    is_multiple = isinstance(eval_set, list) and all(isinstance(item, tuple) for item in eval_set)
    if is_multiple or not (isinstance(eval_set, list | tuple) and len(eval_set) in (2, 3)):
        raise ValueError("eval_set must be one (X, y) or (X, y, sample_weight).")
    with prefix_errors("eval_set"):
        return read_dataset(*eval_set)


@contextmanager
def prefix_errors(parameter: str) -> Iterator[None]:
    """Name `parameter` in a `ValueError`, whose message would otherwise refer to X and y."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In {parameter}: {error}") from error


def get_target_name(y: Any, output: int) -> str:
    name = list(y.columns)[output] if hasattr(y, "columns") else getattr(y, "name", None)
    return name if name and isinstance(name, str) else "y"
