"""The target of a surrogate search: the branch that the primary split gives each sample."""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record, get_sample_index
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import Counters
from gputree_kernels.targets import BaseTarget, Sums

N_SUMS = 3


class _SurrogateFields(NamedTuple):
    weights: None
    # A sample's weight: positive if it goes left, negative if right, 0 if its value is missing.
    signed_weights: Array


class SurrogateTarget(_SurrogateFields, BaseTarget):
    """`Sums.weight` counts the samples with a branch; the target sums are the branches' weights."""

    def count_target_sums(self, node: Record) -> int:
        return 2

    def get_bin_width(self, node: Record) -> int:
        return N_SUMS

    def load(self, elements: Array, offset: int, n_sums: int) -> Sums:
        target_sums = elements[to_uint64(offset + 1)], elements[to_uint64(offset + 2)]
        return Sums(elements[to_uint64(offset)], target_sums)

    def make_zero_sums(self, elements: Array, offset: int, n_sums: int) -> Sums:
        return Sums(to_int64(0), (to_int64(0), to_int64(0)))

    def add_sample(self, sums: Sums, key: int, weight: int) -> Sums:
        signed_weight = to_int64(self.signed_weights[get_sample_index(key)])
        right_weight = -signed_weight & signed_weight >> 63
        target_sums = (
            sums.target_sums[0] + signed_weight + right_weight,
            sums.target_sums[1] + right_weight,
        )
        return Sums(sums.weight + to_int64(signed_weight != 0), target_sums)

    def get_sample_statistics(self, sample_index: int, sample: int) -> tuple[int, int]:
        signed_weight = to_int64(self.signed_weights[to_uint64(sample_index)])
        return abs(signed_weight), 1 + to_int64(signed_weight < 0)

    def accumulate(self, counters: Counters, offset: int, statistics: tuple[int, int]) -> None:
        counters.add(offset, to_int64(statistics[0] != 0))
        counters.add(offset + statistics[1], statistics[0])

    def add_bin(self, sums: Sums, elements: Array, offset: int, sign: int) -> Sums:
        left = sums.target_sums[0] + sign * elements[to_uint64(offset + 1)]
        right = sums.target_sums[1] + sign * elements[to_uint64(offset + 2)]
        return Sums(sums.weight + sign * elements[to_uint64(offset)], (left, right))
