"""Device memory: how much CuPy can still allocate, and chunked uploads of large arrays."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from gputree_kernels.backends.cpu.pool import parallel_for
from gputree_kernels.core.arrays import Array

CHUNK_BYTES = 2**26
STAGING_THREADS = 8  # Enough to saturate the bus.


def get_free_bytes(xp: ModuleType, gpu: Any) -> int:
    """Return the driver's free memory plus what the allocator's pool holds. `gpu` is current."""
    free = int(gpu.mem_info[0])
    rmm_allocator = getattr(sys.modules.get("rmm.allocators.cupy"), "rmm_cupy_allocator", None)
    if rmm_allocator is not None and xp.cuda.get_allocator() is rmm_allocator:
        return free + _get_rmm_pool_bytes(sys.modules["rmm"].mr.get_current_device_resource())
    pool = xp.get_default_memory_pool()
    free, limit = free + pool.free_bytes(), pool.get_limit()
    return int(min(free, limit - pool.used_bytes()) if limit else free)


def _get_rmm_pool_bytes(resource: Any) -> int:
    """RMM reports the bytes in use only with statistics enabled; otherwise this is a bound."""
    used = 0
    while resource is not None:
        if hasattr(resource, "pool_size"):
            return int(max(resource.pool_size() - used, 0))
        if hasattr(resource, "allocation_counts"):
            used = max(used, resource.allocation_counts.current_bytes)
        resource = getattr(resource, "upstream_mr", None)
    return 0


def upload_chunks(xp: ModuleType, block: Array, n_threads: int) -> Iterator[tuple[int, Array]]:
    """Yield the start row and the GPU copy of each chunk of rows.

    The host stages a chunk in pinned memory while the GPU receives and processes the previous one.
    """
    chunk_rows = max(1, CHUNK_BYTES // (block.shape[1] * block.itemsize))
    is_column_major = abs(block.strides[0]) < abs(block.strides[1])
    n_threads = min(n_threads, STAGING_THREADS)
    for start_row in range(0, len(block), chunk_rows):
        rows = block[start_row : start_row + chunk_rows]
        pinned = np.frombuffer(xp.cuda.alloc_pinned_memory(rows.nbytes), rows.dtype, rows.size)
        staged = pinned.reshape(rows.shape, order="F" if is_column_major else "C")
        rows_per_thread = -(-len(rows) // n_threads)
        slices = [
            slice(start, start + rows_per_thread) for start in range(0, len(rows), rows_per_thread)
        ]
        parallel_for(partial(_copy_slice, rows, staged), slices, n_threads)
        xp.cuda.get_current_stream().synchronize()  # So that at most two chunks are pinned.
        yield start_row, xp.asarray(staged)


def _copy_slice(source: Array, destination: Array, row_slice: slice, worker_id: int) -> None:
    destination[row_slice] = source[row_slice]
