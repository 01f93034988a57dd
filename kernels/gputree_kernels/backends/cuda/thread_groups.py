"""Thread groups on a GPU: four threads or a warp that process a tile, and blocks."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numba.cuda
import numpy as np

from gputree_kernels.backends.cuda.arguments import (
    BLOCK,
    MEDIUM_BLOCK,
    QUAD,
    SMALL_BLOCK,
    WARP,
    WARPS_PER_BLOCK,
)
from gputree_kernels.backends.cuda.shuffles import scan_warp, shuffle_xor
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.jit import device_function, interface

cuda: Any = numba.cuda
_FULL_WARP_MASK = 2**32 - 1
_SHARED_ALIGNMENT = 16  # For vector stores.
_WARP_THREADS, _BLOCK_THREADS = WARP.group_threads, BLOCK.group_threads
_QUAD_THREADS, _SMALL_BLOCK_THREADS = QUAD.group_threads, SMALL_BLOCK.group_threads
_MEDIUM_BLOCK_THREADS = MEDIUM_BLOCK.group_threads


@interface
class ScanningGroup(Protocol):
    def scan_with_total(self, value: int) -> tuple[int, int]:
        """Return both `exclusive_scan(value)` and `reduce_sum(value)`."""


class Quad(NamedTuple):
    """Four adjacent lanes. The other groups of their warp may be in other branches."""

    worker_id: int

    def get_size(self) -> int:
        return _QUAD_THREADS

    def get_rank(self) -> int:
        return to_int64(cuda.threadIdx.x) & _QUAD_THREADS - 1

    def reduce_sum(self, value: int) -> int:
        first_lane = to_int64(cuda.threadIdx.x) & _WARP_THREADS - _QUAD_THREADS
        for step in range(2):
            value += shuffle_xor(value, 1 << step, 0b1111 << first_lane)
        return value


class Warp(NamedTuple):
    worker_id: int

    def get_size(self) -> int:
        return _WARP_THREADS

    def get_rank(self) -> int:
        return to_int64(cuda.threadIdx.x) & _WARP_THREADS - 1

    def reduce_sum(self, value: int) -> int:
        for step in range(5):
            value += shuffle_xor(value, 1 << step, _FULL_WARP_MASK)
        return value

    def reduce_max(self, value: Any) -> Any:
        for step in range(5):
            value = max(value, shuffle_xor(value, 1 << step, _FULL_WARP_MASK))
        return value

    def count_votes(self, vote: int) -> tuple[int, int]:
        votes = to_int64(cuda.ballot_sync(_FULL_WARP_MASK, vote != 0))
        lower_lanes = votes & (1 << self.get_rank()) - 1
        return to_int64(cuda.popc(np.uint32(lower_lanes))), to_int64(cuda.popc(np.uint32(votes)))

    def exclusive_scan(self, value: int) -> int:
        return scan_warp(value) - value  # type: ignore[no-any-return]

    def scan_with_total(self, value: int) -> tuple[int, int]:
        inclusive = scan_warp(value)
        return inclusive - value, cuda.shfl_sync(_FULL_WARP_MASK, inclusive, _WARP_THREADS - 1)

    def synchronize(self) -> None:
        cuda.syncwarp(_FULL_WARP_MASK)

    def get_shared_array(self, like: Array, length: int) -> tuple[Array]:
        start = to_uint64((self.worker_id & WARPS_PER_BLOCK - 1) * length)
        return (cuda.shared.array(0, like.dtype, alignment=_SHARED_ALIGNMENT)[start:],)


@device_function
def _exchange_between_warps(block: Block, value: int, identity: int) -> int:
    """Return to lane `k` the `value` of warp `k`'s last lane, or `identity` past the last warp."""
    values, lane = cuda.shared.array(0, np.int64), Warp(0).get_rank()
    block.synchronize()  # The previous values have been read.
    if lane == _WARP_THREADS - 1:
        values[to_uint64(block.get_rank() >> 5)] = value
    block.synchronize()
    return values[to_uint64(lane)] if lane < block.get_size() >> 5 else identity


class Block(NamedTuple):
    """Its reductions take integers, and `REDUCTION_BYTES` of shared memory."""

    worker_id: int

    def get_size(self) -> int:
        return _BLOCK_THREADS

    def get_rank(self) -> int:
        return to_int64(cuda.threadIdx.x)

    def get_shared_array(self, like: Array, length: int) -> tuple[Array]:
        return (cuda.shared.array(0, like.dtype, alignment=_SHARED_ALIGNMENT),)

    def synchronize(self) -> None:
        cuda.syncthreads()

    def reduce_sum(self, value: int) -> int:
        return Warp(0).reduce_sum(_exchange_between_warps(self, scan_warp(value), 0))

    def reduce_max(self, value: int) -> int:
        maximum = Warp(0).reduce_max(to_int64(value))
        maximum = _exchange_between_warps(self, maximum, maximum)
        return Warp(0).reduce_max(maximum)  # type: ignore[no-any-return]

    def exclusive_scan(self, value: int) -> int:
        return self.scan_with_total(value)[0]

    def scan_with_total(self, value: int) -> tuple[int, int]:
        inclusive = scan_warp(value)
        offsets, total = Warp(0).scan_with_total(_exchange_between_warps(self, inclusive, 0))
        warp_offset = cuda.shfl_sync(_FULL_WARP_MASK, offsets, np.int32(self.get_rank() >> 5))
        return warp_offset + inclusive - value, total


class MediumBlock(Block):
    def get_size(self) -> int:
        return _MEDIUM_BLOCK_THREADS


class SmallBlock(Block):
    def get_size(self) -> int:
        return _SMALL_BLOCK_THREADS
