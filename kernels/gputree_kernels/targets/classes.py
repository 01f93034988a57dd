"""Classification targets: each target sum is the total weight of one class."""

from __future__ import annotations

from typing import Any, NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.fixed_point import SMALL_WEIGHT
from gputree_kernels.core.layout import LOW_HALF, Record, get_sample_index
from gputree_kernels.core.primitives import atomic_add, multiply_unfused, to_uint64
from gputree_kernels.core.thread_group import Counters
from gputree_kernels.targets import BaseTarget, ScalarTarget, Sums, VectorTarget, get_sample_weight


class _ClassTarget(BaseTarget):
    def get_sample_statistics(self: Any, sample_index: int, sample: int) -> tuple[int, int]:
        return get_sample_weight(self.weights, sample_index << 1), sample & LOW_HALF

    def accumulate(self, counters: Counters, offset: int, statistics: tuple[int, int]) -> None:
        counters.add(offset + statistics[1], statistics[0])

    def compute_imbalance(
        self, left: int, left_weight: int, total: int, total_weight: int
    ) -> float:
        if total_weight < SMALL_WEIGHT:
            return float(left * total_weight - total * left_weight)
        # Compare with the other classes, so that a dominant class causes no cancellation.
        right, others_left = total - left, left_weight - left
        others_right = total_weight - total - others_left
        return multiply_unfused(float(left), float(others_right)) - multiply_unfused(
            float(right), float(others_left)
        )

    def bound_imbalance_change(
        self, target_sum: int, weight: int, deviation_sum: int, total: int, total_weight: int
    ) -> float:
        increase = multiply_unfused(float(target_sum), float(total_weight - total))
        return increase + multiply_unfused(float(weight - target_sum), float(total))


class _BinaryFields(NamedTuple):
    weights: Array | None


class _MulticlassFields(NamedTuple):
    weights: Array | None
    labels: Array


class _MultiOutputFields(NamedTuple):
    weights: Array | None
    labels: Array  # Shape (n_samples, n_outputs).
    row_labels: Array
    n_first: int  # The first output's number of classes, whose sums add up to a bin's weight.


class BinaryTarget(_BinaryFields, ScalarTarget, _ClassTarget):
    """Two classes. The target sum is the weight of class 0, flagged by each key's lowest bit."""

    def encode(
        self, node: Record, sample_index: int, sample: int, weight: int, totals: Array
    ) -> Any:
        class1_weight = weight * (sample & 1)
        return weight - class1_weight, class1_weight

    def add_sample(self, sums: Sums, key: int, weight: int) -> Sums:
        return Sums(sums.weight + weight, (sums.target_sums[0] + weight * (key & 1),))

    def add_statistics(self, sums: Sums, statistics: tuple[int, int]) -> Sums:
        return self.add_sample(sums, ~statistics[1], statistics[0])

    def add_bin(self, sums: Sums, elements: Array, offset: int, sign: int) -> Sums:
        weight0 = sign * elements[to_uint64(offset)]
        weight1 = sign * elements[to_uint64(offset + 1)]
        return Sums(sums.weight + weight0 + weight1, (sums.target_sums[0] + weight0,))

    def get_target_range(self, node: Record) -> Any:
        return 0, 1

    def get_square_sum(self, elements: Array, offset: int) -> int:
        return 0

    def get_upper_corners(
        self, target_range: Any, weight: int, target_sum: int, square_sum: int
    ) -> Any:
        return ((target_sum, target_sum),)

    def expand_classes(self, sums: Sums) -> Sums:
        return Sums(sums.weight, (sums.target_sums[0], sums.weight - sums.target_sums[0]))


class MulticlassTarget(_MulticlassFields, VectorTarget, _ClassTarget):
    """One target sum per class. Labels index only the classes present in the node's parent."""

    def encode(
        self, node: Record, sample_index: int, sample: int, weight: int, totals: Array
    ) -> Any:
        label = sample & LOW_HALF
        self.labels[to_uint64(sample_index)] = label
        atomic_add(totals, node["first_sum"] + 1 + label, weight)
        return 0, 0

    def add_sample(self, sums: Sums, key: int, weight: int) -> Sums:
        sums.target_sums[to_uint64(self.labels[get_sample_index(key)])] += weight
        return Sums(sums.weight + weight, sums.target_sums)

    def add_statistics(self, sums: Sums, statistics: tuple[int, int]) -> Sums:
        sums.target_sums[to_uint64(statistics[1])] += statistics[0]
        return Sums(sums.weight + statistics[0], sums.target_sums)

    def add_bin(self, sums: Sums, elements: Array, offset: int, sign: int) -> Sums:
        weight = sums.weight
        for k in range(len(sums.target_sums)):
            target_sum = sign * elements[to_uint64(offset + k)]
            sums.target_sums[k] += target_sum
            weight += target_sum
        return Sums(weight, sums.target_sums)


class MultiOutputClassTarget(_MultiOutputFields, VectorTarget, _ClassTarget):
    """One target sum per class of each output, concatenated over the outputs."""

    def encode(
        self, node: Record, sample_index: int, sample: int, weight: int, totals: Array
    ) -> Any:
        for output in range(self.labels.shape[1]):
            label = self.row_labels[to_uint64(sample >> 32), output]
            self.labels[to_uint64(sample_index), output] = label
            atomic_add(totals, node["first_sum"] + 1 + label, weight)
        return 0, 0

    def add_sample(self, sums: Sums, key: int, weight: int) -> Sums:
        for output in range(self.labels.shape[1]):
            sums.target_sums[to_uint64(self.labels[get_sample_index(key), output])] += weight
        return Sums(sums.weight + weight, sums.target_sums)

    def get_sample_statistics(self, sample_index: int, sample: int) -> tuple[int, int]:
        return get_sample_weight(self.weights, sample_index << 1), sample_index

    def accumulate(self, counters: Counters, offset: int, statistics: tuple[int, int]) -> None:
        for output in range(self.labels.shape[1]):
            counters.add(offset + self.labels[to_uint64(statistics[1]), output], statistics[0])

    def add_bin(self, sums: Sums, elements: Array, offset: int, sign: int) -> Sums:
        weight = sums.weight
        for k in range(len(sums.target_sums)):
            target_sum = sign * elements[to_uint64(offset + k)]
            sums.target_sums[k] += target_sum
            weight += target_sum * (k < self.n_first)
        return Sums(weight, sums.target_sums)
