"""Constraints on the constructor parameters, and their resolution for a given data set.

A constraint is a predicate, with a description of the valid values for the error message. The
`resolve_*` functions convert fractions to counts, and feature names to indices.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from gputree.data.schema import Schema
from gputree_kernels.core.arrays import Array


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def is_auto(value: object) -> bool:
    return _is_one_of(value, "auto")


def _is_float(value: object) -> bool:
    return isinstance(value, float | np.floating)


def _is_real(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_number(value: object) -> bool:
    return _is_float(value) or is_integer(value)


def _is_one_of(value: object, *choices: str) -> bool:
    return isinstance(value, str) and value in choices


def is_list(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)


def _make_choice_constraint(*choices: str) -> tuple[Callable[[Any], bool], str]:
    return lambda value: _is_one_of(value, *choices), " or ".join(map(repr, choices))


_DEVICE_PATTERN = re.compile(r"auto|cpu|cuda(:[0-9]+)?")
_BOOLEAN = (lambda value: isinstance(value, bool | np.bool_), "a bool")
_FRACTION = (lambda value: _is_number(value) and 0 < value < 1, "a number in (0, 1)")
_NON_NEGATIVE = (
    lambda value: _is_number(value) and 0 <= value < math.inf,
    "a finite number of at least 0",
)

# name: (predicate, description of the valid values)
_CONSTRAINTS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "max_depth": (
        lambda value: value is None or (is_integer(value) and value >= 1),
        "None or an integer of at least 1",
    ),
    "min_samples_split": (
        lambda value: (is_integer(value) and value >= 2) or (_is_float(value) and 0 < value <= 1),
        "an integer of at least 2 or a float in (0, 1]",
    ),
    "min_samples_leaf": (
        lambda value: (is_integer(value) and value >= 1) or (_is_float(value) and 0 < value < 1),
        "an integer of at least 1 or a float in (0, 1)",
    ),
    "min_weight_fraction_leaf": (
        lambda value: _is_number(value) and 0 <= value <= 0.5,
        "a number in [0, 0.5]",
    ),
    "min_impurity_decrease": _NON_NEGATIVE,
    "max_features": (
        lambda value: (
            value is None
            or _is_one_of(value, "sqrt", "log2")
            or (is_integer(value) and value >= 1)
            or (_is_float(value) and 0 < value <= 1)
        ),
        "None, 'sqrt', 'log2', an integer of at least 1 or a float in (0, 1]",
    ),
    "random_state": (
        lambda value: (
            value is None
            or isinstance(value, np.random.RandomState)
            or (is_integer(value) and 0 <= value < 2**63)
        ),
        "None, a numpy.random.RandomState or an integer in [0, 2**63)",
    ),
    "class_weight": (
        lambda value: (
            value is None
            or isinstance(value, Mapping)
            or _is_one_of(value, "balanced")
            or (isinstance(value, list) and all(isinstance(item, Mapping) for item in value))
        ),
        "None, 'balanced', a dict from label to weight or a list of such dicts",
    ),
    "splitter": _make_choice_constraint("best", "random"),
    "max_leaf_nodes": (
        lambda value: value is None or (is_integer(value) and value >= 2),
        "None or an integer of at least 2",
    ),
    "monotonic_cst": (
        lambda value: value is None or isinstance(value, Mapping) or is_list(value),
        "None, a dict by column name or a list with -1, 0 or 1 for each column",
    ),
    "forced_splits": (
        lambda value: value is None or isinstance(value, Mapping),
        "None or a dict with the key 'feature'",
    ),
    "feature_min_depth": (
        lambda value: value is None or isinstance(value, Mapping),
        "None or a dict from feature name or index to depth",
    ),
    "cost_matrix": (
        lambda value: value is None or isinstance(value, Mapping) or is_list(value),
        "None, a square matrix or a dict of dicts, indexed by true and then predicted class",
    ),
    "missing": _make_choice_constraint("learn", "surrogate", "fractional"),
    "max_surrogates": (lambda value: is_integer(value) and value >= 0, "an integer of at least 0"),
    "categorical_features": (
        lambda value: value is None or _is_one_of(value, "from_dtype") or is_list(value),
        "'from_dtype', None, or a list of column names, of indices or of booleans",
    ),
    "categorical_split": _make_choice_constraint("regularized", "subset", "multiway"),
    "min_category_size": (
        lambda value: is_integer(value) and value >= 1,
        "an integer of at least 1",
    ),
    "ccp_alpha": (
        lambda value: (_is_number(value) and value >= 0) or _is_one_of(value, "cv", "cv-1se"),
        "a number of at least 0, 'cv' or 'cv-1se'",
    ),
    "cv": (
        lambda value: (
            (is_integer(value) and value >= 2)
            or (not isinstance(value, str | bytes) and hasattr(value, "split"))
            or (not isinstance(value, str | bytes) and isinstance(value, Iterable))
        ),
        "an integer of at least 2, a splitter or an iterable of (train, test) indices",
    ),
    "scoring": (
        lambda value: value is None or isinstance(value, str) or callable(value),
        "None, the name of a scorer or a scorer",
    ),
    "device": (
        lambda value: isinstance(value, str) and _DEVICE_PATTERN.fullmatch(value) is not None,
        "'auto', 'cpu', 'cuda' or 'cuda:N'",
    ),
    "n_jobs": (
        lambda value: value is None or (is_integer(value) and value != 0),
        "None or an integer other than 0",
    ),
    "max_bins": (
        lambda value: value is None or (is_integer(value) and 2 <= value <= 65535),
        "None or an integer from 2 to 65535",
    ),
    "confidence": (
        lambda value: value is None or (_is_real(value) and 0 < value <= 0.5),
        "None or in (0, 0.5]",
    ),
    "min_cases": (
        lambda value: _is_real(value) and 0 < value < math.inf,
        "a finite number above 0",
    ),
    "subtree_raising": _BOOLEAN,
    "n_estimators": (lambda value: is_integer(value) and value >= 1, "an integer of at least 1"),
    "bootstrap": _BOOLEAN,
    "warm_start": _BOOLEAN,
    "oob_score": (lambda value: _BOOLEAN[0](value) or callable(value), "a bool or a metric"),
    "max_samples": (
        lambda value: (
            value is None
            or (is_integer(value) and 1 <= value < 2**31)
            or (_is_float(value) and 0 < value < math.inf)
        ),
        "None, an integer in [1, 2**31) or a float above 0",
    ),
    "learning_rate": _NON_NEGATIVE,
    "l2_regularization": _NON_NEGATIVE,
    "l1_regularization": _NON_NEGATIVE,
    "tweedie_power": (
        lambda value: _is_number(value) and 1 < value < 2,
        "a number in (1, 2)",
    ),
    "interaction_cst": (
        lambda value: (
            value is None
            or _is_one_of(value, "pairwise", "no_interactions")
            or (is_list(value) and all(map(is_list, value)))
        ),
        "None, 'pairwise', 'no_interactions' or a list of lists of column names or indices",
    ),
    "max_iter": (lambda value: is_integer(value) and value >= 1, "an integer of at least 1"),
    "early_stopping": (
        lambda value: _BOOLEAN[0](value) or _is_one_of(value, "auto"),
        "a bool or 'auto'",
    ),
    "quantile": (lambda value: value is None or _FRACTION[0](value), "None or a number in (0, 1)"),
    "category_smoothing": _NON_NEGATIVE,
    "category_encoding": _make_choice_constraint("auto", "target", "subset"),
    "tol": _NON_NEGATIVE,
    "subsample": (lambda value: _is_number(value) and 0 < value <= 1, "a number in (0, 1]"),
    "alpha": _FRACTION,
    "validation_fraction": _FRACTION,
    "n_iter_no_change": (
        lambda value: value is None or (is_integer(value) and value >= 1),
        "None or an integer of at least 1",
    ),
    "init": (
        lambda value: value is None or _is_one_of(value, "zero") or hasattr(value, "fit"),
        "None, 'zero' or an estimator",
    ),
    "verbose": (
        lambda value: isinstance(value, int | np.integer | np.bool_) and bool(value >= 0),
        "a bool or an integer of at least 0",
    ),
}
_CONSTRAINTS["max_features_per_tree"] = _CONSTRAINTS["max_features"]


def check_parameters(parameters: Mapping[str, Any]) -> None:
    """Raise `ValueError` if an item of `parameters` violates its constraint."""
    for name, (is_valid, expected) in _CONSTRAINTS.items():
        if name in parameters and not is_valid(parameters[name]):
            raise ValueError(f"{name} must be {expected}, not {parameters[name]!r}.")
    if parameters.get("categorical_split") == "multiway":
        for name, value in (("missing", "surrogate"), ("criterion", "absolute_error")):
            if parameters.get(name) == value:
                raise ValueError(
                    f"{name}={value!r} needs splits with two branches, so it is incompatible with "
                    "categorical_split='multiway'."
                )
    for name in ("forced_splits", "feature_min_depth"):
        if parameters.get(name) and parameters.get("missing") == "fractional":
            raise ValueError(
                f"{name} is incompatible with missing='fractional'. Use 'learn' or 'surrogate'."
            )


def store_parameters(arguments: Mapping[str, Any]) -> None:
    """Set an attribute of `self` for each other item of `arguments`, an `__init__`'s `locals()`."""
    for name, value in arguments.items():
        if name != "self":
            setattr(arguments["self"], name, value)


def resolve_sample_count(limit: int | float, n_rows: int) -> int:
    """Convert a `min_samples_*` limit to a count, clipped to `n_rows + 1`."""
    return math.ceil(limit * n_rows) if _is_float(limit) else min(int(limit), n_rows + 1)


def resolve_max_features(max_features: int | float | str | None, n_columns: int) -> int:
    if max_features is None:
        return n_columns
    if isinstance(max_features, str):
        return max(1, int(math.sqrt(n_columns) if max_features == "sqrt" else math.log2(n_columns)))
    return max(1, int(max_features * n_columns if _is_float(max_features) else max_features))


def draw_seed(random_state: int | np.random.RandomState | None) -> int:
    """Return a seed. None uses NumPy's global generator, so `numpy.random.seed` controls it."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**63, dtype=np.int64))
    return int(random_state)


def resolve_categorical_features(
    categorical_features: Any, n_columns: int, names: tuple[str, ...] | None
) -> frozenset[int] | None:
    """Return the indices of the categorical features, or None if their dtypes decide."""
    if isinstance(categorical_features, str):
        return None
    features = [] if categorical_features is None else list(categorical_features)
    if features and all(isinstance(feature, bool | np.bool_) for feature in features):
        if len(features) != n_columns:
            raise ValueError(
                f"categorical_features is a mask of {len(features)} values, but X has "
                f"{n_columns} columns. A boolean mask must have shape (n_features,)."
            )
        return frozenset(np.flatnonzero(features).tolist())
    if all(map(is_integer, features)):
        for feature in features:
            if not 0 <= feature < n_columns:
                raise ValueError(
                    f"categorical_features contains {feature}, but a column index must be in "
                    f"[0, n_features - 1], here from 0 to {n_columns - 1}."
                )
        return frozenset(map(int, features))
    if not all(isinstance(feature, str) for feature in features):
        raise ValueError(
            "categorical_features must be an array-like of bool, int or str, that is all names, "
            f"all indices or all booleans: {categorical_features!r}."
        )
    _check_feature_names(features, names, "categorical_features")
    requested_names = set(features)
    return frozenset(index for index, name in enumerate(names or ()) if name in requested_names)


def resolve_monotonic_cst(
    monotonic_cst: Any, schema: Schema, n_classes: tuple[int, ...]
) -> Array | None:
    """Return `TrainingConfig.monotonic_cst`, which is None if no feature is constrained."""
    if monotonic_cst is None:
        return None
    if isinstance(monotonic_cst, Mapping):
        _check_feature_names(monotonic_cst, schema.names, "monotonic_cst")
        monotonic_cst = [
            monotonic_cst.get(name, 0) for name in schema.names or [None] * len(schema.columns)
        ]
    if len(monotonic_cst) != len(schema.columns):
        raise ValueError(
            f"monotonic_cst has {len(monotonic_cst)} values, but X has "
            f"{len(schema.columns)} columns."
        )
    for index, (direction, column) in enumerate(zip(monotonic_cst, schema.columns, strict=True)):
        if not (isinstance(direction, Real) and direction in (-1, 0, 1)):
            raise ValueError(f"monotonic_cst must contain only -1, 0 and 1, not {direction!r}.")
        if direction and column.n_categories:
            column_name = schema.names[index] if schema.names else index
            raise ValueError(
                f"monotonic_cst constrains {column_name!r}, whose categories have no order."
            )
    if max(n_classes, default=0) > 2:
        raise ValueError(f"monotonic_cst needs two classes, but y has {max(n_classes)}.")
    directions = np.array(list(monotonic_cst), np.int8)
    return directions if directions.any() else None


def _check_feature_names(
    requested_names: Iterable[Any], names: tuple[str, ...] | None, parameter: str
) -> None:
    known_names = set(names or ())
    if unknown := [name for name in requested_names if name not in known_names]:
        problem = "has no such columns" if names else "has no column names"
        raise ValueError(f"{parameter} names {unknown}, but X {problem}.")
