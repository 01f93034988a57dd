"""The training data on the device, and the strategy that says what the trees are fitted to."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import numpy as np

from gputree.data.table import Table
from gputree.training.state.config import TrainingConfig
from gputree.training.state.weights import RowWeights, simplify_weights
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.criteria import Criterion
from gputree_kernels.grow.partition import SampleWeighting
from gputree_kernels.split.histogram.layout import CountsRows
from gputree_kernels.targets import Target


class HistogramLayout(NamedTuple):
    """What each histogram bin holds."""

    dtype: np.dtype
    stride: int  # Elements per bin.
    counts_rows: CountsRows  # Whether the last element is a sample count.
    relabels_classes: bool = False  # A child's class indices differ from its parent's.
    has_gradient_pairs: bool = False  # Selects the device's tuning and the SIMD scan.


class NodeSamples(Protocol):
    """The fields of a `SamplePartition` from which node statistics are computed."""

    data: TrainingData
    indices: Array
    target: Target
    weighting: SampleWeighting


class TargetStrategy(ABC):
    """Everything in tree growth that depends on what the trees are fitted to.

    `LabelStrategy` fits the user's `y`. Boosting supplies a strategy that fits gradients.
    """

    has_impurity = True  # Whether the criterion computes one.
    # Keep numeric and categorical columns in one table of bins, even if that widens the bins.
    needs_one_table = False
    # Allow histograms with one bin per distinct value to replace an exact search.
    allows_exact_binning = True

    @abstractmethod
    def make_target(self, data: TrainingData, n_samples: int) -> Target:
        """Return the target through which kernels read each sample's weight and value."""

    @abstractmethod
    def make_histogram_layout(self, data: TrainingData) -> HistogramLayout: ...

    @abstractmethod
    def make_criterion(self, data: TrainingData) -> Criterion: ...

    @abstractmethod
    def get_gain_degree(self, config: TrainingConfig) -> int:
        """Multiplying the targets by c multiplies a gain by this power of c."""

    @abstractmethod
    def compute_statistics(
        self, frontier: Frontier, samples: NodeSamples, criterion: Criterion
    ) -> Array | None:
        """Write the nodes' totals and records. Return the predictions of several outputs."""

    @property
    def min_child_weight(self) -> float:
        return 0.0

    def reports_left_sums(self, data: TrainingData) -> bool:
        """Whether the search reports the sums of the left child, which give both totals."""
        return False


class TrainingData:
    """The targets and weights on the device, with the properties that select kernels."""

    def __init__(self, config: TrainingConfig, device: Device, strategy: TargetStrategy) -> None:
        self.strategy = strategy
        self.config, self.device, self.communicator = config, device, config.communicator
        weights = None if config.weights is None else device.upload(config.weights)
        self.weights = simplify_weights(weights, config.shard.weights if config.shard else None)
        self.targets = device.xp.ascontiguousarray(device.upload(config.targets))
        if len(config.n_classes) > 1:
            self.targets = self.targets + device.upload(np.cumsum([0, *config.n_classes[:-1]]))
        self.has_sample_fractions = config.missing == "fractional" and any(
            has_missing_values(block, self.weights.rows) for block in config.table.blocks
        )
        self.is_weighted = self.has_sample_fractions or self.weights.values is not None
        self.has_integer_weights = (
            self.weights.has_integer_weights and not self.has_sample_fractions
        )
        # If false, the samples are partitioned in place.
        self.uses_scatter = self.has_sample_fractions or config.has_multiway_splits
        self.tree_stride = 0  # See `SampleWeighting`.
        self.sums_squares = False  # Whether each histogram bin also sums the squared targets.

    def replace_weights(self, weights: RowWeights) -> TrainingData:
        """Return a copy whose `weights.values` has `n_rows` consecutive weights per tree."""
        data = copy.copy(self)
        data.weights, data.tree_stride = weights, self.config.table.n_rows
        data.is_weighted = True
        data.has_integer_weights = weights.has_integer_weights and not self.has_sample_fractions
        return data

    def make_root_samples(self) -> Array:
        """Return `row << 32 | label` for each row with positive weight."""
        config, xp = self.config, self.device.xp
        samples = xp.arange(0, config.table.n_rows << 32, 1 << 32, dtype=np.int64)
        if len(config.n_classes) == 1:
            samples |= self.targets
        if self.weights.rows is not None:
            samples = samples[self.weights.rows]
        if config.criterion == "absolute_error":  # Equal sort keys are then ordered by target.
            first_output = self.targets.reshape(len(self.targets), -1)[:, 0]
            samples = samples.take(first_output.take(samples >> 32).argsort())
        return samples


def has_missing_values(block: Array, rows: Array | None) -> bool:
    """Return whether `block` has a NaN in `rows`, or in any row if `rows` is None."""
    if block.dtype.kind != "f" or not math.isnan(float(block.min())):
        return False
    if rows is None:
        return True
    return bool(np.isnan(to_host(block.min(axis=1))[to_host(rows)]).any())


class ColumnSelection(NamedTuple):
    """The columns that one splitter searches."""

    table: Table
    # Per feature: its column index in `table`, or -1. None if `table` has all features.
    columns: Array | None

    def upload_columns(self, device: Device) -> Array | None:
        return None if self.columns is None else device.upload(self.columns)

    def get_column_indices(self, features: Array) -> Array:
        """Map feature indices to column indices. Negative indices are unchanged."""
        if self.columns is None:
            return features
        return np.where(features < 0, features, self.columns[features])


def select_columns(table: Table, is_selected: Array) -> ColumnSelection:
    """Return the columns for which `is_selected` is true, as views."""
    blocks, offset = [], 0
    for block in table.blocks:
        block_mask = is_selected[offset : offset + block.shape[1]]
        edges = np.flatnonzero(np.diff(block_mask, prepend=False, append=False))
        blocks += [block[:, start:stop] for start, stop in edges.reshape(-1, 2).tolist()]
        offset += block.shape[1]
    n_categories = table.n_categories and tuple(np.array(table.n_categories)[is_selected].tolist())
    selected = Table(tuple(blocks), table.n_rows, int(is_selected.sum()), n_categories=n_categories)
    return ColumnSelection(selected, np.where(is_selected, np.cumsum(is_selected) - 1, -1))
