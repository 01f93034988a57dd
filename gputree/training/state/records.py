"""The results of growth that the host computes, and that have no place in a node's record."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gputree.model.tree import NO_CATEGORICAL_SPLITS, CategoricalSplits
from gputree.training.state.tiles import expand_ranges
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array


class LevelSurrogates(NamedTuple):
    """A level's surrogates of one rank. `categorical_splits.split_index` indexes its arrays."""

    node_id: Array
    feature: Array
    lower_ref: Array  # The splitter's references to the values adjacent to the threshold.
    upper_ref: Array
    is_reversed: Array
    agreement: Array
    adjusted_agreement: Array
    categorical_splits: CategoricalSplits


def read_categorical_splits(
    frontier: Frontier, split_indices: Array, starts: Array, lengths: Array
) -> CategoricalSplits:
    """Return the given ranges of the frontier's listed categories, one for each split."""
    if len(split_indices) == 0:
        return NO_CATEGORICAL_SPLITS
    positions = expand_ranges(starts, lengths)
    used = slice(int((starts + lengths).max()))
    codes, branches = (
        frontier.device.read(column[used]).take(positions) for column in frontier.listed_categories
    )
    return CategoricalSplits(split_indices.astype(np.int32).repeat(lengths), codes, branches)


def concatenate_categorical_splits(parts: Iterable[CategoricalSplits]) -> CategoricalSplits:
    """The result is unsorted: `reindex` sorts it by `split_index`."""
    return CategoricalSplits(*map(np.concatenate, zip(NO_CATEGORICAL_SPLITS, *parts, strict=True)))
