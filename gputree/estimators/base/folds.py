"""The cross-validation folds that an estimator's `cv` parameter describes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from gputree.estimators.base.parameters import draw_seed, is_integer
from gputree_kernels.core.arrays import Array


def make_folds(
    cv: Any, targets: Array, is_classification: bool, weights: Array, random_state: Any
) -> Iterator[tuple[Array, Array]]:
    """Yield each fold's training mask and validation indices."""
    has_positive_weight = weights > 0
    if is_integer(cv):
        seed = 0 if random_state is None else draw_seed(random_state)
        labels = targets.reshape(len(targets), -1)[:, 0] if is_classification else None
        fold_indices = _assign_folds(int(cv), labels, has_positive_weight, seed)
        for fold in range(cv):
            yield fold_indices != fold, np.flatnonzero(fold_indices == fold)
        return
    for pair in cv.split(np.zeros((len(targets), 1)), targets) if hasattr(cv, "split") else cv:
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise ValueError("cv must yield pairs of training and validation indices.")
        is_training, is_validation = (
            _convert_to_mask(rows, len(targets)) & has_positive_weight for rows in pair
        )
        if not (is_training.any() and is_validation.any()):
            raise ValueError(
                "cv has a fold without training or validation samples with weight > 0."
            )
        yield is_training, np.flatnonzero(is_validation)


def _assign_folds(
    n_folds: int, labels: Array | None, has_positive_weight: Array, seed: int
) -> Array:
    """Return each sample's fold, shuffled and stratified by `labels`, or -1 for weight 0."""
    rows = np.flatnonzero(has_positive_weight)
    if len(rows) < n_folds:
        raise ValueError(
            f"cv={n_folds} needs at least {n_folds} samples with weight > 0, but there are "
            f"n_samples={len(rows)}."
        )
    np.random.default_rng(seed).shuffle(rows)
    if labels is not None:  # NumPy uses a radix sort for narrow integers.
        narrow_labels = labels.astype(np.min_scalar_type(labels.max()))
        rows = rows[np.argsort(narrow_labels[rows], kind="stable")]
    fold_indices = np.full(len(has_positive_weight), -1, np.min_scalar_type(-n_folds))
    for fold in range(n_folds):
        fold_indices[rows[fold::n_folds]] = fold
    return fold_indices


def _convert_to_mask(rows: Any, n_rows: int) -> Array:
    mask = np.zeros(n_rows, bool)
    try:
        mask[np.asarray(rows) if len(rows) else []] = True
    except (IndexError, TypeError) as error:
        raise ValueError(f"cv must yield indices or masks for {n_rows} samples: {error}") from None
    return mask
