"""Orderings of a node's categories, in which a subset split is a single threshold.

With one target sum, the ordering by category mean contains the best subset (Fisher 1958, Breiman et
al. 1984). With several, the first principal component of the means is a good ordering (Coppersmith
et al. 1999), and so is the ordering by each target sum.
"""

from __future__ import annotations

from gputree_kernels.core.fixed_point import get_exponent_bound
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import multiply_unfused, to_uint64
from gputree_kernels.core.random import sample_fraction
from gputree_kernels.core.sort_keys import to_sort_key64
from gputree_kernels.core.sorting import sort_indices, sort_keys
from gputree_kernels.jit import device_function
from gputree_kernels.split.categorical.base import CategoryScratch
from gputree_kernels.split.histogram.scan import Histogram, ScanContext, get_bin_sums
from gputree_kernels.split.scan import SplitContext, get_node_sums

# An ordering below these values is the index of the target sum to order by.
PRINCIPAL_AXIS, RANDOM_ORDER = 12, 13
POWER_STEPS = 8


@device_function
def _project_on_principal_axis(
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
    scratch: CategoryScratch,
    n_categories: int,
) -> None:
    """Set each category's key to its projection on the principal axis, found by power iteration."""
    occupied, keys = scratch.occupied[scan.thread], scratch.keys[scan.thread]
    axis, total = scratch.axis[scan.thread], get_node_sums(context, node)
    n = len(total.target_sums)
    for k in range(n):
        axis[n + k] = 1.0 / (k + 1) - 0.37  # Any start not orthogonal to the axis converges.
        axis[2 * n + k] = total.target_sums[k] / total.weight
    for _ in range(POWER_STEPS):
        max_component = 2.0**-500
        for k in range(n):
            max_component = max(max_component, abs(axis[n + k]))
        for k in range(n):
            axis[k], axis[n + k] = axis[n + k] / max_component, 0.0
        for index in range(n_categories):
            sums, _ = get_bin_sums(context, node, scan, histogram, occupied[index])
            key, inverse_weight = 0.0, 1 / sums.weight
            for k in range(n):
                deviation = axis[3 * n + k] = (
                    multiply_unfused(float(sums.target_sums[k]), inverse_weight) - axis[2 * n + k]
                )
                key += multiply_unfused(deviation, axis[k])
            keys[occupied[index]] = key
            coefficient = multiply_unfused(key, sums.weight / total.weight)
            for k in range(n):
                axis[n + k] += multiply_unfused(coefficient, axis[3 * n + k])


@device_function
def write_category_keys(
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
    scratch: CategoryScratch,
    n_categories: int,
    ordering: int,
) -> None:
    """Write each category's key under `ordering` to `scratch.keys`."""
    occupied, keys = scratch.occupied[scan.thread], scratch.keys[scan.thread]
    if ordering == PRINCIPAL_AXIS:
        _project_on_principal_axis(context, node, scan, histogram, scratch, n_categories)
    for index in range(n_categories):
        category = occupied[index]
        if ordering == RANDOM_ORDER:
            keys[category] = sample_fraction(node, scan.feature, 1 + category)
        elif ordering != PRINCIPAL_AXIS:
            sums, _ = get_bin_sums(context, node, scan, histogram, category)
            keys[category] = sums.target_sums[ordering] / sums.weight


@device_function
def rank_categories(scratch: CategoryScratch, thread: int, n_categories: int) -> None:
    """Write the categories to `scratch.ranked`, sorted by key and then by code.

    Each key's lowest bits are replaced by an index for the sort. The few keys that differ only in
    those bits are sorted again afterwards.
    """
    occupied, keys, ranked = scratch.occupied[thread], scratch.keys[thread], scratch.ranked[thread]
    packed, sort_scratch = scratch.sorting[thread], scratch.sorting[thread, n_categories:]
    mask = (1 << get_exponent_bound(float(n_categories + 1))) - 1
    for index in range(n_categories):
        packed[index] = to_sort_key64(keys[to_uint64(occupied[index])]) & ~mask | index
    sort_keys(packed, 0, n_categories, 0, sort_scratch)
    run_start, is_sorted = 0, True
    for index in range(n_categories):
        category = ranked[index] = occupied[to_uint64(packed[index] & mask)]
        is_sorted &= keys[to_uint64(ranked[max(index - 1, run_start)])] <= keys[to_uint64(category)]
        if index + 1 == n_categories or (packed[index + 1] ^ packed[index]) & ~mask:
            if not is_sorted:
                sort_indices(ranked, run_start, index + 1, keys)
            run_start, is_sorted = index + 1, True
