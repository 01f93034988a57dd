"""Conversion of `sample_weight` and `class_weight` to one float64 weight per sample.

`convert_to_case_counts` rescales weights to *cases*, the unit of C4.5's minimum sizes and error
estimates.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from gputree.data.adapters.vectors import (
    as_floats,
    check_finite,
    check_length,
    read_values,
    to_same_device,
)
from gputree_kernels.core.arrays import Array, get_namespace, to_host

# Fractional weights such as 1 and 0.001 express importance, not 1,000 cases in one sample.
MAX_MEAN_MULTIPLE = 10
MAX_EXACT_COUNT = 2**53
_ROUNDING_TOLERANCE = 1e-9


def read_sample_weights(sample_weight: Any, n_rows: int, allow_all_zero: bool = False) -> Array:
    """Validate `sample_weight`. `allow_all_zero` is for a partition of the samples."""
    values = read_values(sample_weight, "sample_weight")
    if values.ndim == 0:
        values = get_namespace(values).broadcast_to(values, (n_rows,))
    if values.ndim != 1:
        raise ValueError(f"sample_weight must be a number or 1-D, but its shape is {values.shape}.")
    check_length(len(values), n_rows, "sample_weight")
    weights = as_floats(values, "sample_weight")
    _check_weights(weights, "sample_weight", allow_all_zero)
    return weights


def apply_class_weights(
    class_weight: Any,
    classes: Sequence[Array],
    class_indices: Array,
    weights: Array | None,
    allow_all_zero: bool = False,
    balance_weighted_totals: bool = False,
) -> Array:
    """Return each sample's weight times the weight of its class in every output, as a new array.

    "balanced" equalizes the classes' sample counts, or their weights if `balance_weighted_totals`.
    """
    if isinstance(class_weight, str):
        class_weight = [class_weight] * len(classes)
    elif isinstance(class_weight, Mapping):
        class_weight = [class_weight]
    if len(class_weight) != len(classes):
        raise ValueError(
            f"class_weight needs one dict for each output of y. It has {len(class_weight)}, "
            f"and y has {len(classes)}."
        )
    xp, combined = get_namespace(class_indices), weights
    outputs = class_indices.reshape(len(class_indices), -1).T
    for output_class_weight, labels, output in zip(class_weight, classes, outputs, strict=True):
        if isinstance(output_class_weight, str):
            sample_weights = weights if balance_weighted_totals else None
            class_factors = compute_balanced_weights(
                sum_class_weights(output, sample_weights, len(labels))
            )
        else:
            class_factors = _look_up_class_weights(output_class_weight, labels.tolist())
        factors = xp.asarray(class_factors).take(output)
        if combined is not None:
            with np.errstate(over="ignore"):
                factors *= combined
        combined = factors
    name = "class_weight" if weights is None else "class_weight * sample_weight"
    assert combined is not None
    _check_weights(combined, name, allow_all_zero)
    return combined


def compute_balanced_weights(totals: Array) -> Array:
    """Return each class's factor, from the totals of `sum_class_weights`."""
    exact_totals = list(map(Fraction, totals.tolist()))
    mean = sum(exact_totals) / len(exact_totals)
    return np.array([float(min(mean / (total or 1), sys.float_info.max)) for total in exact_totals])


def sum_class_weights(class_indices: Array, weights: Array | None, class_count: int) -> Array:
    """Return each class's total weight, on the host: an exact `Fraction`, or a sample count.

    Exact totals depend on neither the row order nor the partitioning.
    """
    if weights is None:
        return to_host(get_namespace(class_indices).bincount(class_indices, minlength=class_count))
    mantissas, exponents = np.frexp(to_host(weights))
    row_keys = (exponents.astype(np.int64) * class_count) + to_host(class_indices)
    keys, groups = np.unique(row_keys, return_inverse=True)
    # The halves of 2**31 mantissas of 53 bits add up without overflow.
    sums = np.zeros((2, len(keys)), np.int64)
    halves = np.divmod(np.ldexp(mantissas, 53).astype(np.int64), 2**27)
    for half_sums, half in zip(sums, halves, strict=True):
        np.add.at(half_sums, groups, half)
    totals = np.full(class_count, Fraction(0))
    for key, high, low in zip(keys.tolist(), *sums.tolist(), strict=True):
        exponent, class_index = divmod(key, class_count)
        totals[class_index] += (high * 2**27 + low) * Fraction(2) ** (exponent - 53)
    return totals


def _look_up_class_weights(class_weight: Mapping[Any, Any], labels: list[Any]) -> Array:
    for label, weight in class_weight.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
            raise ValueError(
                f"class_weight must be finite and not negative, but {label!r} has {weight!r}."
            )
    # A fold may lack a class, and a class may be left at weight 1. Both at once suggest a typo.
    label_set = set(labels)
    unknown = [label for label in class_weight if label not in label_set]
    if unknown and not label_set.issubset(class_weight):
        unweighted = [label for label in labels if label not in class_weight]
        raise ValueError(
            f"class_weight names {unknown}, which y does not hold, and omits {unweighted}."
        )
    return np.array([class_weight.get(label, 1.0) for label in labels], dtype=np.float64)


def _check_weights(weights: Array, name: str, allow_all_zero: bool) -> None:
    minimum, maximum = float(weights.min()), float(weights.max())
    check_finite(minimum, maximum, name)
    if minimum < 0:
        raise ValueError(f"{name} must not be negative, but it holds {minimum}.")
    if maximum == 0 and not allow_all_zero:
        raise ValueError(f"{name} is zero for every row, which leaves nothing to fit.")
    if maximum * len(weights) == np.inf:
        with np.errstate(over="ignore"):
            if float(weights.sum()) == np.inf:
                raise ValueError(f"{name} adds up to more than float64 holds. Scale it down.")


def convert_to_case_counts(weights: Array) -> Array:
    """Return `weights` without their common factor.

    Integers, and small multiples of the minimum weight, become the smallest integers in the same
    proportion. Other weights get a mean of 1 over the samples with weight > 0.
    """
    counts = to_host(weights).copy()
    is_positive = counts > 0
    counts[is_positive] = _remove_common_factor(counts[is_positive])
    return to_same_device(counts, weights)


def _remove_common_factor(weights: Array) -> Array:
    relative = weights / weights.max()
    mean = math.fsum(relative) / len(relative)  # `fsum` does not depend on the row order.
    if mean <= MAX_MEAN_MULTIPLE * relative.min():
        multiples = relative / relative.min()
        if np.allclose(multiples, multiples.round(), rtol=_ROUNDING_TOLERANCE, atol=0):
            return multiples.round()
    if weights.max() < MAX_EXACT_COUNT and (weights == weights.round()).all():
        return weights / np.gcd.reduce(weights.astype(np.int64))
    return np.maximum(relative / mean, math.ulp(0))  # Underflow must not drop a sample.
