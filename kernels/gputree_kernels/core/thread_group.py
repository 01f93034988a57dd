"""Thread groups: the threads that cooperate on one work item.

A kernel strides over its item by `group.get_size()`, and reduces through its group. For a single
thread, as always on the CPU, that compiles to the plain loop. On a GPU a warp can run the same
kernel with coalesced reads and writes. `backends.cuda.thread_groups` has the GPU's groups.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.primitives import add_pair, atomic_add
from gputree_kernels.jit import device_function, interface


@interface
class Counters(Protocol):
    """An array of counters, in global or in shared memory."""

    def add(self, element: int, value: int) -> None: ...

    def add_pair(self, element: int, first: int, second: int) -> None:
        """Add to two adjacent 64-bit elements."""


@interface
class ThreadGroup(Protocol):
    @property
    def worker_id(self) -> int:
        """An ID that no other group running at the same time has."""

    def get_size(self) -> int: ...

    def get_rank(self) -> int:
        """Return this thread's index in the group. Rank 0 writes the results of reductions."""

    def reduce_sum(self, value: int) -> int: ...

    def reduce_max(self, value: Any) -> Any: ...

    def count_votes(self, vote: int) -> tuple[int, int]:
        """Return how many threads of lower rank have `vote == 1`, and how many do in total."""

    def exclusive_scan(self, value: int) -> int:
        """Return the sum of `value` over the threads of lower rank."""

    def synchronize(self) -> None:
        """Wait for all threads of the group, whose writes are then visible."""


class DirectCounters(NamedTuple):
    elements: Array

    def add(self, element: int, value: int) -> None:
        atomic_add(self.elements, element, value)

    def add_pair(self, element: int, first: int, second: int) -> None:
        add_pair(self.elements, element, first, second)


class SingleThread(NamedTuple):
    worker_id: int

    def get_size(self) -> int:
        return 1

    def get_rank(self) -> int:
        return 0

    def reduce_sum(self, value: int) -> int:
        return value

    def reduce_max(self, value: Any) -> Any:
        return value

    def count_votes(self, vote: int) -> tuple[int, int]:
        return 0, vote

    def exclusive_scan(self, value: int) -> int:
        return 0

    def synchronize(self) -> None:
        pass


@device_function
def allocate_range(group: ThreadGroup, offset: int, size: int) -> tuple[int, int]:
    """Give each thread `size` elements from `offset` on. Return its start, and the next offset."""
    return offset + group.exclusive_scan(size), offset + group.reduce_sum(size)


@device_function
def get_thread_span(group: ThreadGroup, count: int) -> tuple[int, int]:
    """Return this thread's range, if each takes a consecutive part of `count` elements."""
    length = (count + group.get_size() - 1) // group.get_size()
    return min(group.get_rank() * length, count), min((group.get_rank() + 1) * length, count)


@device_function
def compute_destination(
    group: ThreadGroup, is_left: int, left: int, right: int
) -> tuple[int, int, int]:
    """Return this thread's destination in a stable partition, and the next `left` and `right`."""
    left_before, n_left = group.count_votes(is_left)
    if_left, if_right = left + left_before, right + group.get_rank() - left_before
    # Arithmetic, as a branch here would be mispredicted half the time.
    destination = if_right ^ (if_left ^ if_right) & -is_left
    return destination, left + n_left, right + group.get_size() - n_left
