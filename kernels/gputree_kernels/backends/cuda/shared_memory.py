"""Shared memory: access from a thread group, and histogram counters in it."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from gputree_kernels.backends.cuda.intrinsics import add_shared, clear_shared
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function, interface

BANK_BYTES = 4
CLEARED_BYTES = 16  # Per instruction.


@interface
class SharedMemoryGroup(ThreadGroup, Protocol):
    def get_shared_array(self, like: Array, length: int) -> tuple[Array]:
        """Return this group's `length` elements of dynamic shared memory, with `like`'s dtype."""


@device_function
def get_element_bytes(row_bytes: int, is_wide: bool | None) -> int:
    """Return the distance between `SharedCounters`."""
    return row_bytes if is_wide is None else 2 * row_bytes


@device_function
def _add_to_counter(counters: SharedCounters, element: int, distance: int, value: int) -> None:
    """Add to counter `element + distance`. `distance` must be a compile-time constant."""
    element_bytes = get_element_bytes(counters.row_bytes, counters.is_wide)
    address = counters.address + element * element_bytes
    if counters.is_wide is None:
        add_shared(address, distance * element_bytes, value, None)
    else:
        add_shared(address, distance * element_bytes, value, counters.row_bytes)


class SharedCounters(NamedTuple):
    """Counters from byte `address` of shared memory on, in 32-bit words `row_bytes` apart."""

    address: int
    row_bytes: int  # A compile-time constant.
    is_wide: bool | None  # True if each counter has a low and a high word.

    def add(self, element: int, value: int) -> None:
        _add_to_counter(self, element, 0, value)

    def add_pair(self, element: int, first: int, second: int) -> None:
        _add_to_counter(self, element, 0, first)
        _add_to_counter(self, element, 1, second)


@device_function
def clear_shared_bytes(group: ThreadGroup, address: int, n_bytes: int) -> None:
    """Zero from an aligned `address` on, up to the next multiple of `CLEARED_BYTES`."""
    begin, step = address + group.get_rank() * CLEARED_BYTES, group.get_size() * CLEARED_BYTES
    while begin < address + n_bytes:
        clear_shared(begin)
        begin += step
