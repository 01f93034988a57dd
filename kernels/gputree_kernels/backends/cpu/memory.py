"""Host memory: how much this process can still allocate, and the reuse of large allocations."""

from __future__ import annotations

import contextlib
import weakref
from collections import deque
from pathlib import Path

import numpy as np
import psutil

from gputree_kernels.core.arrays import Array

# For cgroups versions 2 and 1: the file with a container's limit, and the name of the statistic for
# memory that cannot be reclaimed.
_CGROUPS = (
    ("/sys/fs/cgroup/memory.max", "anon"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "total_rss"),
)


def get_free_host_memory() -> int:
    free_bytes = [psutil.virtual_memory().available]
    for limit_path, statistic_name in _CGROUPS:
        with contextlib.suppress(OSError, ValueError, KeyError):  # This limit does not exist.
            lines = Path(limit_path).with_name("memory.stat").read_text().splitlines()
            used = dict(line.split() for line in lines)[statistic_name]
            free_bytes.append(int(Path(limit_path).read_text()) - int(used))
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            free_bytes.append(address_space - process.memory_info().vms)
    return max(0, int(min(free_bytes)))


class BufferCache:
    """Reuses the memory of the last released array, because the system must zero new pages."""

    def __init__(self) -> None:
        self._released: deque[Array] = deque(maxlen=1)

    def empty(self, size: int) -> Array:
        """Return an uninitialized int64 array of length `size`."""
        memory = np.empty(0, np.int64)
        with contextlib.suppress(IndexError):
            memory = self._released.pop()
        if not size <= len(memory) <= size + size // 8:
            del memory
            # The next request may be slightly larger.
            memory = np.empty(size + size // 64, np.int64)
        # Views keep an array alive only if it is not itself a view of another.
        array = np.frombuffer(memory.data, np.int64, size)
        weakref.finalize(array, self._released.append, memory)
        return array
