"""Collective communication for training on rows that several processes hold.

Every process runs the same grower on its shard of the rows. The inputs of each decision are
allreduced first. They are integer sums and extremes, so the model equals that of a single process.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gputree.data.table import Table
from gputree.training.state.weights import WeightStatistics
from gputree_kernels.backends.base import Device
from gputree_kernels.core.arrays import Array
from gputree_kernels.split.histogram.thresholds import BinRanges


class CheckpointLog(NamedTuple):
    saved: list[Any]  # By earlier attempts of the same fit, in order.
    save: Callable[[Any], None]


class Communicator:
    """The communicator of a single process, and the base class of distributed ones.

    All processes of a group must make the same calls in the same order.
    """

    is_distributed = False

    def allreduce[Value](self, value: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Reduce `value` over all processes. `combine` must be associative and commutative."""
        return value

    def allreduce_sum(self, value: Any) -> Any:
        """Sum an integer, or a host array of integers, over all processes."""
        return value

    def allreduce_max(self, value: Any) -> Any:
        return self.allreduce(value, np.maximum)

    def allreduce_copies(
        self,
        device: Device,
        copies: Array,
        combine: Callable[[Array, Array], Array] = np.add,
        identity: Any = 0,
    ) -> None:
        """Reduce the rows of a device array, in all processes, into its first row.

        The other rows become `identity`. A single process leaves its rows to the next kernel.
        """
        if self.is_distributed:
            rows = device.read(copies)
            rows[0] = self.allreduce(reduce(combine, rows).copy(), combine)
            rows[1:] = identity
            device.write(copies, rows)

    def count_work(self, n_units: int) -> None:
        """Report `n_units` of completed work to the progress display."""

    def open_checkpoint_log(self) -> CheckpointLog | None:
        """Return the log of the next boosting run, or None if a fit cannot be resumed."""
        return None


LOCAL_COMMUNICATOR = Communicator()


class RowRange(NamedTuple):
    """Consecutive rows of the global table. Only rows with positive weight are counted."""

    first_row: int
    n_rows: int
    weight_before: int  # In the units of `RowWeights.to_integers`.


class ShardFolds(NamedTuple):
    """A shard's part of the folds of `ccp_alpha="cv"`."""

    rows: list[tuple[Array, Array]]  # Each fold's training mask and validation indices.
    table: Table  # Of feature values.


class Shard(NamedTuple):
    """Marks a configuration's table as part of a global table."""

    communicator: Communicator
    # Of the numeric columns, if the table has bin indices. None if it has the feature values.
    ranges: BinRanges | None
    weights: WeightStatistics | None
    row_ranges: tuple[RowRange, ...]
    n_rows: int  # Of the global table.
    folds: ShardFolds | None = None
    # The global bin edges for the trial fits of exact boosting, which are binned.
    trial_edges: list[Array] | None = None

    def repeat_per_row(self, range_values: list[int]) -> Array:
        """Expand one value per row range to one value per row."""
        return np.repeat(range_values, [row_range.n_rows for row_range in self.row_ranges])
