"""Validation of feature names and counts at prediction, and of float64 precision in training.

scikit-learn's estimator checks, and users' warning filters, match phrases in the messages about
features. Every split compares in float64, so none could separate values that float64 merges.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Sequence

import numpy as np

from gputree.data.schema import Schema
from gputree_kernels.core.arrays import Array, get_namespace

# float64 represents every integer up to this magnitude.
EXACT_INTEGER_LIMIT = 2**53
_MAX_NAMES_SHOWN = 10


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Emit a warning that points to the innermost stack frame outside gputree."""
    frame, stack_level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("gputree."):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, category, stacklevel=stack_level)


def check_columns(
    n_columns: int, names: tuple[str, ...] | None, schema: Schema, model: str
) -> None:
    """Check the columns of X against `schema`. `model` names the estimator in messages."""
    if names is not None and schema.names is not None and names != schema.names:
        raise ValueError(_describe_mismatch(names, schema.names))
    if n_columns != len(schema.columns):
        raise ValueError(
            f"X has {n_columns} features, but {model} is expecting {len(schema.columns)} features "
            "as input."
        )
    if (names is None) != (schema.names is None):
        mismatch = (
            f"X has feature names, but {model} was fitted without them"
            if schema.names is None
            else f"X does not have valid feature names, but {model} was fitted with them"
        )
        warn_caller(f"{mismatch}. Columns are matched by position.")


def _describe_mismatch(actual: tuple[str, ...], fitted: tuple[str, ...]) -> str:
    details = _list_names("Feature names unseen at fit time", set(actual) - set(fitted))
    details += _list_names("Feature names seen at fit time, yet now missing", {*fitted} - {*actual})
    details = details or [
        "Feature names must be in the same order as they were in fit.",
        "Select them with X[list(model.feature_names_in_)].",
    ]
    lines = ["The feature names should match those that were passed during fit.", *details]
    return "\n".join(lines) + "\n"


def _list_names(heading: str, names: set[str]) -> list[str]:
    lines = [f"- {name}" for name in sorted(names)[:_MAX_NAMES_SHOWN]]
    if len(names) > _MAX_NAMES_SHOWN:
        lines.append(f"- and {len(names) - _MAX_NAMES_SHOWN} more")
    return [f"{heading}:", *lines] if names else []


def make_precision_error(column_name: object) -> ValueError:
    return ValueError(
        f"Column {column_name!r} of X needs more precision than float64 has: distinct values in "
        "it would become equal. Subtract an offset from it, or cast it to float64 to accept the "
        "loss."
    )


def check_precision(block: Array, column_names: Sequence[object]) -> None:
    """Raise if widening to float64 would merge two values in one column of a 2-D block."""
    if not may_round(block):
        return
    for index, column_name in enumerate(column_names):
        column = block[:, index]
        if may_round(column):
            sorted_values = get_namespace(column).sort(column)
            with np.errstate(over="ignore"):
                widened = sorted_values.astype(np.float64)
            if ((sorted_values[1:] != sorted_values[:-1]) & (widened[1:] == widened[:-1])).any():
                raise make_precision_error(column_name)


def may_round(values: Array) -> bool:
    if values.dtype.kind == "f":
        return values.dtype.itemsize > 8
    if values.dtype.itemsize < 8 or values.size == 0:
        return False
    return int(values.max()) > EXACT_INTEGER_LIMIT or int(values.min()) < -EXACT_INTEGER_LIMIT
