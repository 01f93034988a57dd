"""Selecting the samples of `validation_fraction`, in a table or in consecutive rows of one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.backends.sampling import derive_seeds, sample_uniform
from gputree_kernels.core.arrays import Array

NO_VALIDATION_MESSAGE = "validation_fraction={} leaves no validation samples."


class StratumCounts(NamedTuple):
    """Each stratum's samples before some consecutive rows, and in the whole table."""

    before: Array
    total: Array


def assign_strata(targets: Array, weights: Array | None, is_classification: bool) -> Array:
    """Return each sample's class, or 0 in regression, and -1 for weight 0."""
    strata = targets if is_classification else np.zeros(len(targets), np.int32)
    return strata if weights is None else np.where(weights > 0, strata, -1)


def select_validation_samples(
    strata: Array, fraction: float, seed: int, counts: StratumCounts | None = None
) -> Array:
    """Return a mask of `fraction` of each stratum. Stratum -1 is never selected.

    This is stratified sampling over the row order: a stratum's samples tile an interval with width
    `fraction` each, and one uniform point per unit length selects a sample. The first sample of
    each stratum always stays in the training set.
    """
    is_validation, order = np.zeros(len(strata), bool), np.argsort(strata, kind="stable")
    seeds = derive_seeds(seed, -(2**32), int(strata.max(initial=0)) + 1).tolist()
    starts = np.searchsorted(strata, np.arange(len(seeds) + 1), sorter=order)
    before, total = counts or (np.zeros_like(starts), np.diff(starts))
    for stratum, stratum_seed in enumerate(seeds):
        rows, first_rank = order[starts[stratum] : starts[stratum + 1]], int(before[stratum]) - 1
        # The points that can select these rows, with a margin for rounding.
        start = max(int(first_rank * fraction) - 2, 0)
        stop = int(min(first_rank + len(rows) + 1, total[stratum] - 1) * fraction) + 1
        uniform = sample_uniform(stratum_seed, stop - start, CpuDevice(1), start)
        ranks = ((np.arange(start, stop) + uniform) / fraction).astype(np.int64) - first_rank
        is_validation[rows[ranks[(ranks >= 0) & (ranks < len(rows))]]] = True
    return is_validation
