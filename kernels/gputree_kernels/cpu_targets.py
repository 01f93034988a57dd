"""The instruction sets for which kernels are precompiled, and which of them this CPU supports."""

from __future__ import annotations

import sys
from typing import NamedTuple

from llvmlite import binding
from numba.core.codegen import get_host_cpu_features

# The x86-64 psABI's microarchitecture levels, in LLVM's names.
_V2_FEATURES = {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}
_V3_FEATURES = _V2_FEATURES | {
    "avx",
    "avx2",
    "bmi",
    "bmi2",
    "f16c",
    "fma",
    "lzcnt",
    "movbe",
    "xsave",
}
_V4_FEATURES = _V3_FEATURES | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}


class PortableTarget(NamedTuple):
    cpu_name: str  # LLVM's.
    features: frozenset[str]  # What its code requires of a CPU.


X86_64_V3 = PortableTarget("x86-64-v3", frozenset(_V3_FEATURES))
X86_64_V4 = PortableTarget("x86-64-v4", frozenset(_V4_FEATURES))
ARMV8 = PortableTarget("generic", frozenset())


def get_platform() -> tuple[str, str]:
    """Return what determines the object format and ABI. LLVM's triple has the OS version too."""
    return binding.get_process_triple().partition("-")[0], sys.platform


def _list_portable_targets() -> list[PortableTarget]:
    """Return this architecture's targets, fastest first."""
    architecture = get_platform()[0]
    if architecture == "x86_64":
        return [X86_64_V4, X86_64_V3]
    return [ARMV8] if architecture in ("aarch64", "arm64") else []


def parse_features(feature_string: str) -> set[str]:
    """Return the enabled features of an LLVM string such as "+avx,-avx512f"."""
    return {feature[1:] for feature in feature_string.split(",") if feature.startswith("+")}


def list_supported_targets(feature_string: str) -> list[PortableTarget]:
    """Return the targets whose code runs on this CPU, fastest first.

    `feature_string` is Numba's, which its environment variables can restrict or extend.
    """
    features = parse_features(feature_string) & parse_features(get_host_cpu_features())
    return [target for target in _list_portable_targets() if target.features <= features]
