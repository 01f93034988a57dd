"""Holding out samples of a partitioned table: a validation set, or cross-validation folds.

Both select the same rows as a fit in memory does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gputree.data.weights import read_sample_weights
from gputree.distributed.partitions import delay, gather_delayed
from gputree.distributed.summary import TargetEncoding
from gputree.training.ensemble.holdout import (
    NO_VALIDATION_MESSAGE,
    StratumCounts,
    assign_strata,
    select_validation_samples,
)
from gputree_kernels.core.arrays import Array, to_host

type Partitions = list[tuple[Any, ...]]  # Delayed X, y and sample_weight.
# Takes the targets and a mask of positive weights. Yields training masks and validation indices.
type FoldFunction = Callable[[Array, Array], Iterable[tuple[Array, Array]]]


def split_validation_partitions(
    partitions: Partitions,
    encoding: TargetEncoding,
    choose_fraction: Callable[[int], float | None],
    seed: int,
) -> tuple[Partitions, Partitions | None]:
    """Return the partitions with weight 0 for the validation samples, and for the others.

    `choose_fraction` takes the row count, and returns `BaseBoosting._choose_validation_fraction`.
    """
    shared = delay(encoding)
    counts = np.array(gather_delayed(delay(_count_strata)(shared, y, w) for _, y, w in partitions))
    if not (fraction := choose_fraction(int(counts.sum()))):
        return partitions, None if fraction is None else partitions
    counts = counts[:, 1:]
    masks = [
        delay(_select_rows)(shared, y, weights, fraction, seed, before, counts.sum(axis=0))
        for (_, y, weights), before in zip(partitions, counts.cumsum(axis=0) - counts, strict=True)
    ]
    if not any(gather_delayed(map(delay(np.any), masks))):
        raise ValueError(NO_VALIDATION_MESSAGE.format(fraction))
    training, validation = (
        [
            (X, y, delay(_mask_weights)(weights, mask, is_kept))
            for (X, y, weights), mask in zip(partitions, masks, strict=True)
        ]
        for is_kept in (False, True)
    )
    return training, validation


def _read_strata(encoding: TargetEncoding, y: Any, weights: Any) -> Array:
    if len(y) == 0:
        return np.empty(0, np.int32)
    return assign_strata(*encoding.encode_targets(len(y), y, weights), bool(encoding.classes))


def _count_strata(encoding: TargetEncoding, y: Any, weights: Any) -> Array:
    """Return the row count of each stratum, from stratum -1 on."""
    n_strata = max(sum(map(len, encoding.classes)), 1)
    return np.bincount(_read_strata(encoding, y, weights) + 1, minlength=1 + n_strata)


def _select_rows(
    encoding: TargetEncoding, y: Any, weights: Any, fraction: float, seed: int, *counts: Array
) -> Array:
    strata = _read_strata(encoding, y, weights)
    return select_validation_samples(strata, fraction, seed, StratumCounts(*counts))


def _mask_weights(weights: Any, mask: Array, is_kept: bool) -> Array:
    if weights is None or len(mask) == 0:
        return (mask == is_kept).astype(np.float64)
    return to_host(read_sample_weights(weights, len(mask), allow_all_zero=True)) * (mask == is_kept)


def assign_partition_folds(
    partitions: Partitions, encoding: TargetEncoding, make_folds: FoldFunction
) -> list[Array]:
    """Return each partition's training and validation masks by fold, as packed bits.

    The masks cover the samples with weight > 0. A fold depends on a shuffle of all rows, so the
    client collects the targets.
    """
    shared = delay(encoding)
    parts = gather_delayed(delay(_read_targets)(shared, y, w) for _, y, w in partitions)
    sizes = [0 if part is None else int(part[1].sum()) for part in parts]
    targets, is_positive = map(np.concatenate, zip(*filter(None, parts), strict=True))
    del parts
    folds = []
    for is_training, validation_rows in make_folds(targets, is_positive):
        masks = np.array([is_training, np.zeros_like(is_training)])
        masks[1, validation_rows] = True
        by_partition = np.split(masks.compress(is_positive, axis=1), np.cumsum(sizes[:-1]), axis=1)
        folds.append([np.packbits(part, axis=1) for part in by_partition])
    return [
        np.array([fold[index] for fold in folds], np.uint8).reshape(len(folds), 2, -(-size // 8))
        for index, size in enumerate(sizes)
    ]


def _read_targets(encoding: TargetEncoding, y: Any, weights: Any) -> tuple[Array, Array] | None:
    if len(y) == 0:
        return None
    targets, weights = encoding.encode_targets(len(y), y, weights)
    return targets, np.ones(len(y), bool) if weights is None else weights > 0


def unpack_folds(packed: list[Array], row_counts: Iterable[int]) -> list[tuple[Array, Array]]:
    """Return the training mask and the validation indices of each fold, for some partitions."""
    parts = zip(packed, row_counts, strict=True)
    masks = np.concatenate([np.unpackbits(bits, 2, count) for bits, count in parts], axis=2)
    return [(training.view(bool), np.flatnonzero(validation)) for training, validation in masks]
