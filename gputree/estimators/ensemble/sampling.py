"""The records from which a forest draws its trees' bootstrap samples again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gputree.serialization.container import require
from gputree.training.ensemble.forest import Bootstrap
from gputree.training.state.weights import simplify_weights
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.core.arrays import Array

# A fit's sample count, bootstrap size and weights. It is empty after a fit on Dask.
type Sampling = tuple[Any, ...]
# For each earlier fit of a warm start that sampled differently: its trees' seeds and its sampling.
type EarlierSamplings = Sequence[tuple[list[int], Sampling]]


def make_draw_counter(sampling: Sampling) -> Callable[[int], Array]:
    """Return the function from a tree's seed to the number of times that it drew each row."""
    row_count, draw_count, weights = sampling
    if draw_count is None:
        return lambda seed: np.ones(row_count, np.int64)
    bootstrap = Bootstrap(simplify_weights(weights), row_count, draw_count, CpuDevice(1), None)
    return lambda seed: bootstrap.sample_counts(np.array([seed], np.uint64))[0]


def group_seeds(
    seeds: list[int], sampling: Sampling, earlier: EarlierSamplings
) -> list[tuple[list[int], Sampling]]:
    """Return `earlier`, followed by `sampling` with the `seeds` that `earlier` does not list."""
    earlier_seeds = {seed for group, _ in earlier for seed in group}
    return [*earlier, ([seed for seed in seeds if seed not in earlier_seeds], sampling)]


def is_same_sampling(first: Sampling, second: Sampling) -> bool:
    return len(first) == len(second) and all(map(np.array_equal, first, second))


def check_sampling(sampling: Sampling) -> None:
    """Raise `ModelFileError` unless `sampling` is valid."""
    row_count, draw_count, weights = sampling or (1, None, None)
    has_valid_weights = weights is None or (
        weights.shape == (row_count,) and weights.min() >= 0 < weights.max()
    )
    has_valid_counts = row_count > 0 and (draw_count is None or draw_count > 0)
    require(has_valid_weights and has_valid_counts, "sampling_ is invalid")
