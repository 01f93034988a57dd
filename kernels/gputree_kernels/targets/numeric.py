"""Regression targets: a target sum adds weight times target, in the node's fixed point."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.fixed_point import compute_node_scale, quantize_weighted
from gputree_kernels.core.layout import Record, get_sample_index
from gputree_kernels.core.math import compute_poisson_deviance
from gputree_kernels.core.primitives import multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.thread_group import Counters
from gputree_kernels.targets import ScalarTarget, Sums, VectorTarget, get_sample_weight


class _NumericImbalance:
    def compute_imbalance(
        self, left: int, left_weight: int, total: int, total_weight: int
    ) -> float:
        right, right_weight = float(total - left), float(total_weight - left_weight)
        return multiply_unfused(float(left), right_weight) - multiply_unfused(
            right, float(left_weight)
        )


class ScalarNumericTarget(ScalarTarget, _NumericImbalance):
    """Base of targets whose bins hold a weight and one target sum."""

    def accumulate(self, counters: Counters, offset: int, scaled: tuple[int, int]) -> None:
        counters.add_pair(offset, scaled[0], scaled[1])

    def add_statistics(self, sums: Sums, scaled: tuple[int, int]) -> Sums:
        return Sums(sums.weight + scaled[0], (sums.target_sums[0] + scaled[1],))

    def add_bin(self, sums: Sums, elements: Array, offset: int, sign: int) -> Sums:
        weight = sign * elements[to_uint64(offset)]
        target_sum = sign * elements[to_uint64(offset + 1)]
        return Sums(sums.weight + weight, (sums.target_sums[0] + target_sum,))

    def compute_deviation(self, before: Sums, after: Sums, mean: float) -> int:
        expected = to_int64(multiply_unfused(float(after.weight - before.weight), mean))
        # The added 1 covers the truncation of `expected`.
        return abs(after.target_sums[0] - before.target_sums[0] - expected) + 1

    def bound_imbalance_change(
        self, target_sum: int, weight: int, deviation_sum: int, total: int, total_weight: int
    ) -> float:
        return multiply_unfused(float(deviation_sum), float(total_weight))


class _RegressionFields(NamedTuple):
    weights: Array | None
    target_sums: Array
    values: Array


class RegressionTarget(_RegressionFields, ScalarNumericTarget):
    """One output. A node's totals also hold the sum of squares, for its variance."""

    def encode(
        self, node: Record, sample_index: int, sample: int, weight: int, totals: Array
    ) -> Any:
        value = self.values[to_uint64(sample >> 32)]
        scaled = multiply_unfused(value - node["target_offset"], node["target_scale"])
        midpoint, scale = compute_node_scale(node)
        distance = multiply_unfused(value - midpoint, scale)
        target_sum = quantize_weighted(scaled, weight, node["quantization_steps"])
        self.target_sums[to_uint64(sample_index)] = target_sum
        return target_sum, quantize_weighted(
            multiply_unfused(distance, distance), weight, node["quantization_steps"]
        )

    def add_sample(self, sums: Sums, key: int, weight: int) -> Sums:
        return Sums(
            sums.weight + weight, (sums.target_sums[0] + self.target_sums[get_sample_index(key)],)
        )

    def get_sample_statistics(self, sample_index: int, sample: int) -> tuple[int, int]:
        return get_sample_weight(self.weights, sample_index << 1), self.target_sums[
            to_uint64(sample_index)
        ]


class PoissonTarget(RegressionTarget):
    """Non-negative targets for the Poisson criterion, which are not centered."""

    def encode(
        self, node: Record, sample_index: int, sample: int, weight: int, totals: Array
    ) -> Any:
        value = self.values[to_uint64(sample >> 32)]
        scaled, steps = multiply_unfused(value, node["target_scale"]), node["quantization_steps"]
        # A positive target must stay positive: a child with a target sum of 0 is forbidden.
        target_sum = max(
            quantize_weighted(scaled, weight, steps),
            to_int64(value > 0) * (weight if steps > 1 else 1),
        )
        self.target_sums[to_uint64(sample_index)] = target_sum
        return target_sum, quantize_weighted(
            compute_poisson_deviance(value, node["high"]), weight, steps
        )


class _MultiOutputRegressionFields(NamedTuple):
    weights: Array | None
    target_sums: Array  # Shape (n_samples, n_outputs).


class MultiOutputRegressionTarget(_MultiOutputRegressionFields, VectorTarget, _NumericImbalance):
    """One target sum per output, on a common scale. Each output is encoded by its own target."""

    def get_bin_width(self, node: Record) -> int:
        return 1 + to_int64(node["width"])

    def add_sample(self, sums: Sums, key: int, weight: int) -> Sums:
        for output in range(len(sums.target_sums)):
            sums.target_sums[output] += self.target_sums[get_sample_index(key), output]
        return Sums(sums.weight + weight, sums.target_sums)

    def get_sample_statistics(self, sample_index: int, sample: int) -> tuple[int, int]:
        return get_sample_weight(self.weights, sample_index << 1), sample_index

    def accumulate(self, counters: Counters, offset: int, scaled: tuple[int, int]) -> None:
        counters.add(offset, scaled[0])
        for output in range(self.target_sums.shape[1]):
            counters.add(offset + 1 + output, self.target_sums[to_uint64(scaled[1]), output])

    def add_bin(self, sums: Sums, elements: Array, offset: int, sign: int) -> Sums:
        for output in range(len(sums.target_sums)):
            sums.target_sums[output] += sign * elements[to_uint64(offset + 1 + output)]
        return Sums(sums.weight + sign * elements[to_uint64(offset)], sums.target_sums)

    def bound_imbalance_change(
        self, target_sum: int, weight: int, deviation_sum: int, total: int, total_weight: int
    ) -> float:
        return math.inf
