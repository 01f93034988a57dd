"""Estimates of the peak memory of training. The constants are measured, in bytes."""

from __future__ import annotations

import math

from gputree.model.node_values import ELEMENTS_PER_CHUNK
from gputree.training.splitters.unsorted import supports_unsorted_search
from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import has_missing_values
from gputree.training.tree.frontier import INITIAL_NODES
from gputree.training.tree.tasks import MIN_TASK_VALUES
from gputree_kernels.backends.base import Device
from gputree_kernels.core.arrays import is_on_gpu
from gputree_kernels.split.histogram.branches import CODES_PER_ROW

# Per node: on the device during growth; on the host at the peak of assembly, after the working
# arrays are freed; in a multiway tree, whose last levels hold most nodes; in a fold's tree with
# its pruning path.
GROWING_NODE_BYTES, ASSEMBLED_NODE_BYTES, MULTIWAY_NODE_BYTES, FOLD_NODE_BYTES = 110, 200, 370, 220
FRONTIER_NODE_BYTES = 500  # Per node of a level.
NODE_OUTPUT_BYTES = 32  # Per node and output, if there are several outputs.
LISTED_CATEGORY_BYTES = 40  # A category in a split, at the peak of assembly.
BIN_BYTES = 48  # The edges of a bin, in all their representations.
# In a sparse table: per row; per stored value, besides three copies of it; and per column.
SLOT_BYTES, STORED_VALUE_BYTES, SPARSE_COLUMN_BYTES = 25, 14, 100
# With half of the values missing, the tasks on the path to a leaf total about this many roots.
FRACTIONAL_COPIES = 6
# The depth within which most categories are listed. Deeper nodes are small, or leaves.
LISTING_DEPTH = 12


class MemoryEstimate:
    """Peak memory of one tree. Set `keeps_a_copy` if it grows on a copy of the presorted data."""

    def __init__(self, config: TrainingConfig, keeps_a_copy: bool = False) -> None:
        self._config, table = config, config.table
        self._category_counts = [count for count in table.n_categories or () if count]
        self._n_numeric = table.n_columns - len(self._category_counts)
        self._has_folds = keeps_a_copy and config.n_trees == 1
        self._has_sample_fractions = config.missing == "fractional" and any(
            has_missing_values(block, None) for block in table.blocks
        )
        # The maximum number of samples per row that exist at once.
        self._copies = (
            FRACTIONAL_COPIES if self._has_sample_fractions else 1 + config.has_multiway_splits
        )
        self._copies += keeps_a_copy
        # The selection mask and the bootstrap counts.
        self._sample_bytes = 16 * table.n_rows * keeps_a_copy
        self.n_nodes = 2 * self._count_leaves()

    def estimate_device_bytes(self, device: Device) -> int:
        """Return the size of the working arrays on the device that grows the tree."""
        config, n_rows = self._config, self._config.table.n_rows
        # Two index buffers, branches and targets; then the fixed-point targets and weights.
        bytes_per_row = 16 + 1 + 8 + 8 * (not config.n_classes) + 24 * (config.weights is not None)
        # Squared targets, for branch and bound.
        bytes_per_row += 8 * (config.criterion == "squared_error" and config.uses_presorting)
        root_bytes = n_rows * (bytes_per_row + 16 * (config.n_outputs - 1))
        shared_bytes = (
            32 * min(n_rows * config.n_outputs, config.width * self.n_nodes) * (config.width > 2)
        )
        if self._category_counts:
            shared_bytes += self._estimate_histogram_bytes(
                len(self._category_counts), max(self._category_counts), device
            )
            n_codes = min(CODES_PER_ROW * n_rows, max(self._category_counts) * self.n_nodes)
            shared_bytes += n_codes * (4 if config.is_multiway else 1)
        if (matrix := config.table.sparse_matrix) is not None:
            root_bytes += SLOT_BYTES * n_rows
            shared_bytes += (STORED_VALUE_BYTES + 3 * matrix.dtype.itemsize) * matrix.nnz
            shared_bytes += SPARSE_COLUMN_BYTES * config.table.n_columns
        elif self._n_numeric and config.max_bins is not None:
            n_bins = min(config.max_bins, n_rows)
            # Sorting adapts to the free memory, but needs at least one column and a copy of it.
            shared_bytes += max(
                self._estimate_histogram_bytes(self._n_numeric, n_bins, device), 16 * n_rows
            )
            shared_bytes += BIN_BYTES * self._n_numeric * n_bins
        n_sorted_columns = (
            config.table.n_columns if config.criterion == "absolute_error" else self._n_numeric
        )
        if config.uses_presorting and config.communicator.is_distributed:
            # `RefinementSplitter` has two tables of bins, and may copy the values.
            value_bytes = max(block.itemsize for block in config.table.blocks)
            n_value_bytes = 2 + value_bytes * bool(self._category_counts)
            shared_bytes += n_rows * (n_value_bytes * n_sorted_columns + 24)
            n_sorted_columns = 0
        if n_sorted_columns and supports_unsorted_search(config, device):
            # Up to two copies of the values, and each thread's keys, values and sorting scratch.
            itemsize = max(4, *(block.itemsize for block in config.table.blocks))
            shared_bytes += n_rows * (2 * itemsize * n_sorted_columns + 24 * device.host_threads)
        elif config.uses_presorting and n_sorted_columns:
            root_bytes += 4 * n_rows + device.estimate_presorted_bytes(
                n_rows, n_sorted_columns, config.width
            )
            shared_bytes += self._estimate_presort_extras(device)
        # A small table's levels are not divided into tasks until they are many times its size.
        small_task_bytes = min(
            96 * root_bytes, min(config.max_depth or 11, 11) * 8 * MIN_TASK_VALUES
        )
        small_task_bytes *= self._has_sample_fractions
        shared_bytes += GROWING_NODE_BYTES * self.n_nodes
        shared_bytes += FRONTIER_NODE_BYTES * min(self.n_nodes, 2 * INITIAL_NODES)
        return max(self._copies * root_bytes, small_task_bytes) + shared_bytes + self._sample_bytes

    def estimate_host_bytes(self, working_bytes: int) -> int:
        """`working_bytes` is host memory that is held during growth and freed before assembly."""
        config, n_nodes = self._config, self.n_nodes
        growing_node_bytes = MULTIWAY_NODE_BYTES * config.has_multiway_splits
        assembled_node_bytes = ASSEMBLED_NODE_BYTES
        if config.n_outputs > 1:
            assembled_node_bytes += NODE_OUTPUT_BYTES * config.n_outputs
        category_bytes = LISTED_CATEGORY_BYTES * self._count_listed_categories()
        probability_bytes = 20 * min(n_nodes * sum(config.n_classes), ELEMENTS_PER_CHUNK)
        if not self._has_folds:
            assembly_bytes = n_nodes * assembled_node_bytes + probability_bytes * (
                config.n_outputs > 1
            )
            return (
                max(working_bytes + n_nodes * growing_node_bytes, assembly_bytes) + category_bytes
            )
        return (
            working_bytes
            + n_nodes * (FOLD_NODE_BYTES - ASSEMBLED_NODE_BYTES + assembled_node_bytes)
            + category_bytes
            + probability_bytes
        )

    def _count_leaves(self) -> int:
        config, n_rows = self._config, self._config.table.n_rows
        # Even random labels leave runs of one class.
        mismatch_probability = (
            1 - 1 / min(math.prod(config.n_classes), n_rows) if config.n_classes else 1
        )
        limits = [
            n_rows
            * mismatch_probability
            ** (1 if self._has_sample_fractions or config.has_multiway_splits else 2)
        ]
        limits += [n_rows / config.min_samples_leaf, 4 * n_rows / config.min_samples_split]
        if config.min_weight_fraction_leaf:
            limits.append(1 / config.min_weight_fraction_leaf)
        n_branches = max(2, *self._category_counts) if config.has_multiway_splits else 2
        if config.max_leaf_nodes:  # Some nodes are grown speculatively.
            limits.append(2 * n_branches * config.max_leaf_nodes)
        return max(1, int(min(*limits, n_branches ** min(config.max_depth or 31, 31))))

    def _count_listed_categories(self) -> int:
        if not self._category_counts:
            return 0
        depth = min(self._config.max_depth or LISTING_DEPTH, LISTING_DEPTH)
        max_categories, n_rows = max(self._category_counts), self._config.table.n_rows
        n_listed = sum(min(max_categories << level, n_rows // 3) for level in range(depth))
        return min(n_listed, max_categories * self.n_nodes // 2)

    def _estimate_histogram_bytes(self, n_columns: int, n_bins: int, device: Device) -> int:
        config, n_rows = self._config, self._config.table.n_rows
        bin_bytes = n_rows * n_columns * (1 + (n_bins >= 2**8) + 2 * (n_bins >= 2**16))
        feature_bytes = 8 * (n_bins + 1) * (config.width + 3)
        n_groups, group_size = device.get_scratch_shape(feature_bytes)
        budget = device.get_histogram_tuning(
            n_rows, n_columns, config.criterion == "newton"
        ).budget_bytes
        return (
            bin_bytes * (1 + (config.n_trees > 1)) + budget + n_groups * group_size * feature_bytes
        )

    def _estimate_presort_extras(self, device: Device) -> int:
        config, table = self._config, self._config.table
        needs_transfer = is_on_gpu(table.blocks[0]) == (device.name == "cpu")
        n_bytes = max(block.nbytes for block in table.blocks) if needs_transfer else 0
        n_float_copies = config.use_random_thresholds + (config.max_bins is not None)
        n_bytes += 8 * table.n_rows * self._n_numeric * n_float_copies
        if config.criterion == "absolute_error":
            n_bytes += table.n_rows * (28 * config.n_outputs + 64 * device.column_batch_size)
        return n_bytes
