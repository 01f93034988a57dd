"""Clearing histogram buffers, and computing a histogram as its parent's minus its sibling's."""

from __future__ import annotations

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.layout import HistogramStorage
from gputree_kernels.split.histogram.plan import (
    PARENT_BUFFER,
    PARENT_SUM,
    RENUMBERED_CLASSES,
    SIBLING_BUFFER,
)

ELEMENTS_PER_ITEM = 1024
BINS_PER_ITEM = 256


@device_function
def clear_buffers(
    item: int, group: ThreadGroup, storage: HistogramStorage, buffers: Array, items_per_buffer: int
) -> None:
    """Zero up to `ELEMENTS_PER_ITEM` elements of one of `buffers`."""
    task = item // items_per_buffer
    base = buffers[task] * storage.buffer_length
    begin = (item - task * items_per_buffer) * ELEMENTS_PER_ITEM
    end = min(begin + ELEMENTS_PER_ITEM, storage.buffer_length)
    for offset in range(base + begin + group.get_rank(), base + end, group.get_size()):
        storage.elements[to_uint64(offset)] = 0


@device_function
def _drop_absent_classes(
    parent_totals: Array | None, elements: Array, offset: int, first_sum: int, width: int
) -> None:
    """Renumber a bin's classes as the children do, omitting those absent from the parent."""
    if parent_totals is not None:
        n_kept = 0
        for k in range(width):
            weight, elements[to_uint64(offset + k)] = elements[to_uint64(offset + k)], 0
            elements[to_uint64(offset + n_kept)] = weight
            n_kept += to_int64(parent_totals[to_uint64(first_sum + 1 + k)] > 0)


@device_function
def subtract_bins(
    group: ThreadGroup,
    storage: HistogramStorage,
    subtraction: Array,
    parent_totals: Array | None,
    first_bin: int,
    stop_bin: int,
) -> None:
    """Subtract a range of a sibling's histogram from its parent's, in place."""
    stride, width = storage.stride, subtraction[RENUMBERED_CLASSES]
    begin, end = first_bin * stride, min(stop_bin * stride, storage.buffer_length)
    parent = storage.elements[subtraction[PARENT_BUFFER] * storage.buffer_length + begin :]
    sibling = storage.elements[subtraction[SIBLING_BUFFER] * storage.buffer_length + begin :]
    if width == 0:
        for offset in range(group.get_rank(), end - begin, group.get_size()):
            parent[to_uint64(offset)] -= sibling[to_uint64(offset)]
        return
    for offset in range(group.get_rank() * stride, end - begin, group.get_size() * stride):
        _drop_absent_classes(parent_totals, parent, offset, subtraction[PARENT_SUM], width)
        for k in range(stride):
            parent[to_uint64(offset + k)] -= sibling[to_uint64(offset + k)]


@device_function
def subtract_siblings(
    item: int,
    group: ThreadGroup,
    storage: HistogramStorage,
    subtractions: Array,
    parent_totals: Array | None,
    items_per_buffer: int,
) -> None:
    first_bin = item % items_per_buffer * BINS_PER_ITEM
    subtraction = subtractions[item // items_per_buffer]
    subtract_bins(group, storage, subtraction, parent_totals, first_bin, first_bin + BINS_PER_ITEM)
