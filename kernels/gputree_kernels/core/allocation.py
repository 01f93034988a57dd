"""Allocating from two arrays with one prefix sum of a thread group."""

from __future__ import annotations

from gputree_kernels.core.layout import LOW_HALF
from gputree_kernels.core.primitives import to_int64
from gputree_kernels.core.thread_group import ThreadGroup, allocate_range
from gputree_kernels.jit import device_function

type Pair = tuple[int, int]


@device_function
def allocate_range_pair(group: ThreadGroup, offsets: Pair, sizes: Pair) -> tuple[Pair, Pair]:
    """Apply `allocate_range` to both elements. Each size's sum over the group must be < 2**31."""
    start, total = allocate_range(group, to_int64(0), to_int64(sizes[0]) << 32 | sizes[1])
    starts = offsets[0] + (start >> 32), offsets[1] + (start & LOW_HALF)
    return starts, (offsets[0] + (total >> 32), offsets[1] + (total & LOW_HALF))
