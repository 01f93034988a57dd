"""The peak resident memory of this process, as the Linux kernel counts it."""

from __future__ import annotations

import ctypes
import gc
import math
import re
from collections.abc import Callable
from pathlib import Path

_CLEAR_REFS = Path("/proc/self/clear_refs")
_RESET_PEAK = "5"


def track_peak_memory() -> Callable[[], float]:
    """Reset the peak, and return a function that gives its increase in bytes (NaN off Linux)."""
    if not _CLEAR_REFS.exists():
        return lambda: math.nan
    gc.collect()
    # Freed memory that the allocator kept would be reused without showing in the peak.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    _CLEAR_REFS.write_text(_RESET_PEAK)
    baseline = _read_peak_bytes()
    return lambda: _read_peak_bytes() - baseline


def _read_peak_bytes() -> int:
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
