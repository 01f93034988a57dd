"""Per-row values on the host, and sums of them that do not depend on how the rows are sharded."""

from __future__ import annotations

import math

import numpy as np

from gputree.training.state.config import TrainingConfig
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.core.fixed_point import SUM_BITS


class HostRows:
    """This process's rows with positive weight. All processes must make the same calls."""

    def __init__(self, config: TrainingConfig) -> None:
        self._config, self._communicator = config, config.communicator
        weights = None if config.weights is None else to_host(config.weights)
        self.indices = np.arange(config.table.n_rows) if weights is None else weights.nonzero()[0]
        self.n_global_rows = int(self._communicator.allreduce_sum(len(self.indices)))
        self.weights = np.ones(len(self.indices))  # Their mean is 1.
        if weights is not None:
            self.weights = self.normalize(weights[self.indices])
            self.weights /= self.compute_mean(self.weights)

    def normalize(self, values: Array) -> Array:
        """Scale `values` by a power of two, so that the largest magnitude is in [0.5, 1)."""
        return np.ldexp(values, -self._find_exponent(values))

    def _find_exponent(self, values: Array) -> int:
        return math.frexp(self._communicator.allreduce_max(np.abs(values).max(initial=0.0)))[1]

    def sum_by_group(self, values: Array, groups: Array, n_groups: int) -> Array:
        """Sum in fixed point, over all processes."""
        shift = SUM_BITS - self.n_global_rows.bit_length() - self._find_exponent(values)
        sums = np.zeros(n_groups, np.int64)
        np.add.at(sums, groups, np.rint(np.ldexp(values, shift)).astype(np.int64))
        return np.ldexp(self._communicator.allreduce_sum(sums).astype(np.float64), -shift)

    def count_by_group(self, groups: Array, n_groups: int) -> Array:
        return self._communicator.allreduce_sum(np.bincount(groups, minlength=n_groups))

    def compute_mean(self, values: Array) -> float:
        total = self.sum_by_group(values, np.zeros(len(values), np.intp), 1)[0]
        return float(total / self.n_global_rows)

    def assign_folds(self, n_folds: int, seed: int) -> Array:
        """Return each row's fold. Every `n_folds` consecutive rows have one row in each fold."""
        numbers = np.arange(len(self.indices))
        if shard := self._config.shard:
            starts = np.cumsum([0, *(part.n_rows for part in shard.row_ranges)])[:-1]
            first_rows = np.array([part.first_row for part in shard.row_ranges])
            numbers += shard.repeat_per_row((first_rows - starts).tolist())
        n_blocks = self.n_global_rows // n_folds + 1
        # Unlike the methods of a Generator, the raw stream is the same in every NumPy version.
        rotations = np.random.PCG64([seed, n_folds]).random_raw(n_blocks) % np.uint64(n_folds)
        return (numbers + rotations.astype(np.int64)[numbers // n_folds]) % n_folds
