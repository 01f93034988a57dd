"""Weighted means and quantiles on the device, bit-identical for any row order.

The `launch_*` methods leave their results on the device, so a program can record them.
"""

from __future__ import annotations

import math

import numpy as np

from gputree.training.state.communicator import LOCAL_COMMUNICATOR, Communicator
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.frontier import Workspace
from gputree_kernels.backends.launcher import KernelFunction, Launcher
from gputree_kernels.boosting.losses import ROWS_PER_ITEM
from gputree_kernels.boosting.reductions import (
    ScaleRule,
    Selection,
    WeightedValues,
    build_digit_histograms,
    clear_copies,
    select_digit,
    sum_by_group,
    sum_values,
    write_means,
)
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.core.fixed_point import SUM_BITS

MAX_DIGIT_BITS = 11
_CACHE_LINE_WORDS = 16  # Keeps the threads' copies of a result on different cache lines.


class WeightedReducer:
    """Reductions over rows with non-negative integer `weights`. None means that all are 1.

    A `launch_*` method takes the weights to use, which must not exceed these.
    """

    def __init__(
        self,
        device: Device,
        n_rows: int,
        weights: Array | None,
        has_integer_weights: bool,
        communicator: Communicator = LOCAL_COMMUNICATOR,
    ) -> None:
        self.device = device
        self.n_rows = n_rows
        self.weights = weights
        self.has_integer_weights = has_integer_weights
        self.communicator, self.n_items = communicator, -(-n_rows // ROWS_PER_ITEM)
        sizes = np.array([n_rows, n_rows if weights is None else int(weights.sum())])
        self.n_global_rows, self.total = communicator.allreduce_sum(sizes).tolist()
        self.workspace = Workspace(device)

    def get_copies(self, name: str, n_elements: int) -> Array:
        """Return the copies of a result. They are zero at first."""
        n_copies = self.device.count_copies(max(n_elements, 32 * _CACHE_LINE_WORDS))
        row_shape = (n_elements + _CACHE_LINE_WORDS,)
        return self.workspace.get_array((name, n_elements), n_copies, np.int64, row_shape, 0)

    def get_zero_groups(self) -> Array:
        return self.workspace.get_array("zero_groups", self.n_rows, np.int32, fill_value=0)

    def make_scale_rule(self, bits: int = SUM_BITS) -> ScaleRule:
        return ScaleRule(math.ldexp(1.0, bits - self.total.bit_length()), self.has_integer_weights)

    def launch_rows(
        self, launcher: Launcher, kernel: KernelFunction, work_per_row: int, *arguments: object
    ) -> None:
        launcher.run_groups(kernel, self.n_items, work_per_row * self.n_rows, *arguments)

    def launch_maxima(
        self,
        launcher: Launcher,
        maxima: Array,
        kernel: KernelFunction,
        *arguments: object,
        work: int = 1,
    ) -> None:
        """Reset `maxima`, and launch a kernel over the rows that raises them."""
        launcher.run(clear_copies, len(maxima), 0, maxima)
        self.launch_rows(launcher, kernel, work, *arguments)
        self.communicator.allreduce_copies(self.device, maxima, np.maximum)

    def launch_means(
        self,
        launcher: Launcher,
        values: Array,
        weights: Array | None,
        maxima: Array,
        means: Array,
        groups: Array | None = None,
    ) -> None:
        """Write the mean of each group, or of all rows. See `WeightedValues` for `maxima`."""
        rows = WeightedValues(values, weights, maxima, self.make_scale_rule())
        sums = self._launch_sums(launcher, rows, groups, len(means))
        launcher.run(write_means, len(means), 0, maxima, rows.rule, sums, means)

    def _launch_sums(
        self, launcher: Launcher, rows: WeightedValues, groups: Array | None, n_groups: int
    ) -> Array:
        sums = self.get_copies("sums", 2 * n_groups)
        if groups is None:
            self.launch_rows(launcher, sum_values, 1, rows, sums)
        else:
            self.launch_rows(launcher, sum_by_group, 2, rows, groups, sums)
        self.communicator.allreduce_copies(self.device, sums)
        return sums

    def launch_quantiles(
        self,
        launcher: Launcher,
        values: Array,
        weights: Array | None,
        groups: Array,
        quantile: float,
        quantiles: Array,
    ) -> None:
        """Write each group's lowest value with at least `quantile` of the weight at or below it."""
        n_groups = len(quantiles)
        max_bits = min(max((self.n_global_rows // n_groups).bit_length() - 2, 2), MAX_DIGIT_BITS)
        get_array = self.workspace.get_array
        state = get_array("key_prefixes", n_groups), get_array("remaining_weights", n_groups)
        digit_weights = self.get_copies("digit_weights", n_groups << max_bits)
        selection, shift = Selection(*state, digit_weights, float(quantile), quantiles), 64
        while shift:
            bits = min(max_bits, shift)
            shift -= bits
            arguments = (selection, shift, bits)
            self.launch_rows(
                launcher, build_digit_histograms, 2, values, weights, groups, *arguments
            )
            self.communicator.allreduce_copies(self.device, digit_weights)
            launcher.run_groups(select_digit, n_groups, digit_weights.size, *arguments)

    # The remaining methods wait for the device, and return their results on the host.

    def compute_max(self, values: Array) -> float:
        return self.communicator.allreduce(float(values.max()) if self.n_rows else -math.inf, max)

    def compute_min(self, values: Array) -> float:
        return self.communicator.allreduce(float(values.min()) if self.n_rows else math.inf, min)

    def compute_mean(self, values: Array) -> float:
        max_abs = max(-self.compute_min(values), self.compute_max(values))
        maxima, mean = self._upload_maximum(max_abs), self.device.xp.empty(1)
        self.launch_means(self.device, values, self.weights, maxima, mean)
        return float(mean[0])

    def _upload_maximum(self, value: float) -> Array:
        return self.device.upload(np.array([[value]]).view(np.int64))

    def sum_weights(self, weights: Array | None, groups: Array, n_groups: int) -> Array:
        zeros = self.device.xp.zeros(self.n_rows)
        rows = WeightedValues(zeros, weights, self._upload_maximum(1.0), self.make_scale_rule())
        sums = self._launch_sums(self.device, rows, groups, n_groups)
        totals = to_host(sums).sum(axis=0)[: 2 * n_groups : 2]
        sums.fill(0)
        return totals  # type: ignore[no-any-return]

    def compute_quantile(self, values: Array, quantile: float) -> float:
        result = self.device.xp.empty(1)
        groups = self.get_zero_groups()
        self.launch_quantiles(self.device, values, self.weights, groups, quantile, result)
        return float(result[0])
