"""Targets: what each sample adds to the integer sums from which a criterion computes gains.

target sum
    A weighted class count, or a weighted sum of target values, in the node's fixed point.
element
    One integer of a flat array of sums, such as a histogram.
imbalance
    `left * total_weight - total * left_weight` for one target sum. It is zero if both children have
    the node's mean.

During a scan, a single target sum is held in a one-element tuple, and so in a register. Several are
held in an array. Criteria index both in the same way.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record, get_sample_index
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import Counters
from gputree_kernels.jit import device_function, interface


class Sums(NamedTuple):
    """The total weight of a set of samples, and their target sums as a tuple or an array."""

    weight: int
    target_sums: Any


@interface
class Target(Protocol):
    """The operations that kernels need from a target type."""

    @property
    def weights(self) -> Array | None:
        """Each sample's fixed-point weight in its current node, or None if all weights are 1."""

    def encode(
        self, node: Record, sample_index: int, sample: int, weight: int, totals: Array
    ) -> Any:
        """Store a sample's fixed-point target for the current level.

        Return its contributions to the two target sums that are accumulated in registers, or add
        them to `totals` directly and return zeros.
        """

    def count_target_sums(self, node: Record) -> int:
        """Return how many of the node's target sums a scan has to track."""

    def get_bin_width(self, node: Record) -> int:
        """Return the number of elements per bin in a scratch histogram of `node`."""

    def get_bin_stride(self, stride: int, counts_rows: bool) -> int:
        """Return `stride`, the elements per bin in a buffer, as a constant where possible."""

    def load(self, elements: Array, offset: int, n_sums: int) -> Sums:
        """Return the sums that start at `elements[offset]`. They may be a view of `elements`."""

    def store(self, sums: Sums, elements: Array, offset: int) -> None:
        """Write the weight to `elements[offset]`, followed by the target sums."""

    def add_sample(self, sums: Sums, key: int, weight: int) -> Sums:
        """Return `sums` plus the sample with packed key `key`. May modify `sums` in place."""

    def make_zero_sums(self, elements: Array, offset: int, n_sums: int) -> Sums:
        """Return sums of zero, which may be a view of `elements[offset:]`."""

    def get_sample_statistics(self, sample_index: int, sample: int) -> tuple[int, int]:
        """Return a sample's weight, and its label or weighted target."""

    def prefetch_sample(self, sample: int) -> None:
        """Prefetch what `get_sample_statistics` will read, unless that access is sequential."""

    def decode_row_count(self, weight: int) -> int:
        """Return a proxy for the row count of a bin that stores none. It is 0 only if empty."""

    def accumulate(self, counters: Counters, offset: int, statistics: tuple[int, int]) -> None:
        """Add a sample's `statistics` to the histogram bin that starts at element `offset`."""

    def add_statistics(self, sums: Sums, statistics: tuple[int, int]) -> Sums:
        """Return `sums` plus a sample's `statistics`. May modify `sums` in place."""

    def add_bin(self, sums: Sums, elements: Array, offset: int, sign: int) -> Sums:
        """Return `sums` plus `sign` times the bin at `offset`. May modify `sums` in place."""

    def expand_classes(self, sums: Sums) -> Sums:
        """Return `sums` with a target sum for every class, including an implicit one."""

    def compute_imbalance(
        self, left: int, left_weight: int, total: int, total_weight: int
    ) -> float:
        """Return `left * total_weight - total * left_weight` with minimal cancellation."""

    def compute_deviation(self, before: Sums, after: Sums, mean: float) -> int:
        """Return one scan step's term of the `deviation_sum` for `bound_imbalance_change`."""

    def bound_imbalance_change(
        self, target_sum: int, weight: int, deviation_sum: int, total: int, total_weight: int
    ) -> float:
        """Return an upper bound on the total variation of the imbalance within a tile.

        `target_sum`, `weight` and `deviation_sum` are sums over the tile's samples.
        """


@interface
class BoundedTarget(Protocol):
    """A target with one target sum, whose bins bound the sums of any subset of their samples."""

    def get_target_range(self, node: Record) -> Any:
        """Return the minimum and maximum target sum per unit of weight.

        Further items of the tuple are passed on to `get_upper_corners`.
        """

    def get_square_sum(self, elements: Array, offset: int) -> int:
        """Return the `square_sum` of the bin at `offset`, for `get_upper_corners`."""

    def get_upper_corners(
        self, target_range: Any, weight: int, target_sum: int, square_sum: int
    ) -> Any:
        """Return the upper vertices (weight, target sum) of a polygon that bounds subset sums.

        The other vertices are the origin, `(weight, target_sum)`, and that point minus each upper
        vertex. The polygon contains the sums of every subset of the samples.
        """


@device_function
def get_sample_weight(weights: Array | None, key: int) -> int:
    """Return the fixed-point weight of the sample with packed key or payload `key`."""
    if weights is None:
        return 1
    return weights[get_sample_index(key)]


@device_function
def add_if_selected(
    target: Target, sums: Sums, statistics: tuple[int, int], is_selected: int
) -> Sums:
    """`add_statistics` if `is_selected` is 1. One sum is masked, as a branch would mispredict."""
    if is_selected == 0 and len(sums.target_sums) > 1:
        return sums
    return target.add_statistics(sums, (statistics[0] & -is_selected, statistics[1] & -is_selected))


class BaseTarget:
    """Default implementations of `Target` methods."""

    def get_bin_width(self, node: Record) -> int:
        return to_int64(node["width"])

    def get_bin_stride(self, stride: int, counts_rows: bool) -> int:
        return stride

    def prefetch_sample(self, sample: int) -> None:
        pass

    def decode_row_count(self, weight: int) -> int:
        return weight

    def compute_deviation(self, before: Sums, after: Sums, mean: float) -> int:
        return 0

    def expand_classes(self, sums: Sums) -> Sums:
        return sums

    def store(self, sums: Sums, elements: Array, offset: int) -> None:
        elements[to_uint64(offset)] = sums.weight
        for k in range(len(sums.target_sums)):
            elements[to_uint64(offset + 1 + k)] = sums.target_sums[k]


class ScalarTarget(BaseTarget):
    """Base of targets with one target sum, which is held in a register."""

    def count_target_sums(self, node: Record) -> int:
        return 1

    def get_bin_stride(self, stride: int, counts_rows: bool) -> int:
        return 2 + to_int64(counts_rows)

    def load(self, elements: Array, offset: int, n_sums: int) -> Sums:
        return Sums(elements[to_uint64(offset)], (elements[to_uint64(offset + 1)],))

    def make_zero_sums(self, elements: Array, offset: int, n_sums: int) -> Sums:
        return Sums(to_int64(0), (to_int64(0),))


class VectorTarget(BaseTarget):
    """Base of targets with several target sums, which are held in an array."""

    def add_statistics(self: Any, sums: Sums, statistics: tuple[int, int]) -> Sums:
        """With several outputs, the second statistic is the sample index."""
        return self.add_sample(sums, statistics[1] << 1, statistics[0])  # type: ignore[no-any-return]

    def count_target_sums(self, node: Record) -> int:
        return to_int64(node["width"])

    def load(self, elements: Array, offset: int, n_sums: int) -> Sums:
        return Sums(elements[to_uint64(offset)], elements[offset + 1 : offset + 1 + n_sums])

    def make_zero_sums(self, elements: Array, offset: int, n_sums: int) -> Sums:
        for k in range(1 + n_sums):
            elements[to_uint64(offset + k)] = 0
        return self.load(elements, offset, n_sums)
