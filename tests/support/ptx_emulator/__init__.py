"""Runs a PTX kernel on the CPU with warp semantics, checks its accesses and counts its work.

`docs/gpu.md` describes what it detects, its counters and its limits.
"""

from ptx_emulator.kernel import Kernel, KernelFault

__all__ = ["Kernel", "KernelFault"]
